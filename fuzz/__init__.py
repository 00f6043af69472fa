"""Fuzzing that is too slow for CI."""
