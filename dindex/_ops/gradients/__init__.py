"""Gradients. That of a pull is a push, and that of a push is a pull."""

from dindex._ops.gradients.bags import BagInput, embedding_bag
from dindex._ops.gradients.gathers import gather, of_read
from dindex._ops.gradients.reductions import Differentiable, segment_reduce
from dindex._ops.gradients.segments import segment_cumsum, segment_softmax

__all__ = [
    "BagInput", "Differentiable", "embedding_bag", "gather", "of_read", "segment_cumsum",
    "segment_reduce", "segment_softmax",
]  # fmt: skip
