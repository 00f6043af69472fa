"""Plans: built once for a set of input shapes, and run often."""
