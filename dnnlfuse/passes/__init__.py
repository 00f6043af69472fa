"""Graph to graph. Each pass takes a typed graph and returns one that gives the same answers."""
