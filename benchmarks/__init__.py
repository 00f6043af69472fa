"""Benchmarks of dnnlfuse against its peers. Run them from the repository's root."""
