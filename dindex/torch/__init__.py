"""dindex for PyTorch: the same functions on tensors, with autograd and ``torch.compile``."""

from dindex.torch import _autograd
from dindex.torch._functions import function_of as _function_of
from dindex.torch._keys import factorize
from dindex.torch._modules import Embedding, EmbeddingBag, EmbeddingBagCollection, TableOptimizer
from dindex.torch._prepared import Bags, Segments

_autograd.register()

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
segment_scan = _function_of("segment_scan")
segment_quantile = _function_of("segment_quantile")
segment_topk = _function_of("segment_topk")
segment_argsort = _function_of("segment_argsort")
embedding_bag = _function_of("embedding_bag")
gather_dot = _function_of("gather_dot")
index_of = _function_of("index_of")
pad = _function_of("pad")
unpad = _function_of("unpad")
reverse_sequence = _function_of("reverse_sequence")

__all__ = [
    "Bags", "Embedding", "EmbeddingBag", "EmbeddingBagCollection", "Segments", "TableOptimizer",
    "embedding_bag", "factorize", "gather", "gather_dot", "gather_nd", "index_of", "one_hot",
    "one_hot_to_index", "pad", "reverse_sequence", "scatter", "scatter_along_axis", "scatter_nd",
    "segment_argsort", "segment_cumsum", "segment_max", "segment_mean", "segment_min",
    "segment_prod", "segment_quantile", "segment_ranges", "segment_reduce", "segment_scan",
    "segment_softmax", "segment_sum", "segment_topk", "sequence_mask", "take_along_axis", "unpad",
    "validate_segment_ids",
]  # fmt: skip
