"""Gradients. Each takes ``g``, the gradient of a result, and the arguments that made it."""

from dindex._ops.bag.grad import embedding_bag
from dindex._ops.gather.grad import gather
from dindex._ops.reduce.grad import segment_reduce
from dindex._ops.softmax.grad import segment_softmax

__all__ = ["embedding_bag", "gather", "segment_reduce", "segment_softmax"]
