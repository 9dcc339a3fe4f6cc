"""What follows from the order of each segment's values."""

segment_quantile = segment_topk = segment_argsort = None
