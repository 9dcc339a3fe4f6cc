"""Writing by index."""
