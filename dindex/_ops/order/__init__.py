"""Quantiles, top-k and sorting within segments."""
