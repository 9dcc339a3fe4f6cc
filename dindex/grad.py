"""Gradients. Each takes ``g``, the gradient of a result, and the arguments that made it."""

from dindex._ops.gradients import embedding_bag, gather, segment_reduce, segment_softmax

__all__ = ["embedding_bag", "gather", "segment_reduce", "segment_softmax"]
