"""A race on shapes that change from call to call."""
