"""Real MXNet as an oracle, and its files."""
