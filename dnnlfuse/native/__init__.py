"""Our own C kernels, for what oneDNN lacks or does slowly. They are optional, and know nothing of graphs."""
