"""dindex for PyTorch: the same functions on tensors, with autograd and ``torch.compile``."""

from dindex.torch import _backward
from dindex.torch._functions import function_of as _function_of
from dindex.torch._modules import Embedding, EmbeddingBag
from dindex.torch._segments import Segments

_backward.register()

gather = _function_of("gather")
gather_nd = _function_of("gather_nd")
take_along_axis = _function_of("take_along_axis")
scatter = _function_of("scatter")
scatter_nd = _function_of("scatter_nd")
scatter_along_axis = _function_of("scatter_along_axis")
sequence_mask = _function_of("sequence_mask")
one_hot = _function_of("one_hot")
one_hot_to_index = _function_of("one_hot_to_index")
validate_segment_ids = _function_of("validate_segment_ids")
segment_ranges = _function_of("segment_ranges")
segment_reduce = _function_of("segment_reduce")
segment_sum = _function_of("segment_sum")
segment_prod = _function_of("segment_prod")
segment_mean = _function_of("segment_mean")
segment_min = _function_of("segment_min")
segment_max = _function_of("segment_max")
segment_softmax = _function_of("segment_softmax")
segment_cumsum = _function_of("segment_cumsum")
embedding_bag = _function_of("embedding_bag")
gather_dot = _function_of("gather_dot")
factorize = _function_of("factorize")
pad = _function_of("pad")
unpad = _function_of("unpad")
reverse_sequence = _function_of("reverse_sequence")

__all__ = [
    "Embedding", "EmbeddingBag", "Segments",
    "embedding_bag", "factorize", "gather", "gather_dot", "gather_nd", "one_hot",
    "one_hot_to_index", "pad", "reverse_sequence", "scatter", "scatter_along_axis", "scatter_nd",
    "segment_cumsum", "segment_max", "segment_mean", "segment_min", "segment_prod",
    "segment_ranges", "segment_reduce", "segment_softmax", "segment_sum", "sequence_mask",
    "take_along_axis", "unpad", "validate_segment_ids",
]  # fmt: skip
