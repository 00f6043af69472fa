"""What we tell users about a model. Each report prints as a table and converts to plain data."""
