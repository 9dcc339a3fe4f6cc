"""Segment ids in any of their forms."""
