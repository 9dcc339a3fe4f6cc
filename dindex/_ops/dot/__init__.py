"""Dot products of rows that are picked by index."""
