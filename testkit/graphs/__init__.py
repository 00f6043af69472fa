"""Small and random graphs."""
