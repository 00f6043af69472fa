"""Sample files."""
