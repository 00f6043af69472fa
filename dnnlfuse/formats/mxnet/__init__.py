"""MXNet checkpoints: a symbol file, a parameter file, and their translation to a graph."""
