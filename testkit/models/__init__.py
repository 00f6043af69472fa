"""Whole networks: seeded, published and trained."""
