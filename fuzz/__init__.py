"""Coverage-guided fuzzing, which is too slow for CI."""
