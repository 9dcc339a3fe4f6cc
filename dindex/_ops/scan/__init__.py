"""Running reductions within segments."""
