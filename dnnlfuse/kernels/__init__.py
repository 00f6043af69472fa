"""Lowering a chain to steps: on our C kernels, on oneDNN, as a view, or in NumPy."""
