"""Putting kernels to the test."""
