"""A thin ctypes binding to oneDNN's C API. It knows nothing of graphs."""
