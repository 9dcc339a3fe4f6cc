"""Several reductions from one reading of the rows."""

reduce_together = None
