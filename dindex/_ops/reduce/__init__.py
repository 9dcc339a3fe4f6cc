"""Reducing the rows of each segment."""
