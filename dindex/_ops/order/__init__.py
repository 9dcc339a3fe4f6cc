"""Ops that need the values of each segment in order."""
