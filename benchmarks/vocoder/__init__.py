"""Memory over a long run of a vocoder."""
