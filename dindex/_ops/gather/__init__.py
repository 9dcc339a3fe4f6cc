"""Reading by index."""
