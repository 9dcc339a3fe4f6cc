"""Masks and one-hot rows."""
