"""From a chain of nodes to runnable steps: oneDNN primitives, views, or the NumPy reference."""
