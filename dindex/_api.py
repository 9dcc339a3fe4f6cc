"""The public names that ``dindex`` loads on first use, but for those of clusters and tables."""

from dindex._core.errors import IndexRangeError, UnsortedIdsError
from dindex._ops.bag.api import embedding_bag
from dindex._ops.bag.prepared import Bags
from dindex._ops.dot.api import gather_dot
from dindex._ops.gather.api import gather, gather_nd, take_along_axis
from dindex._ops.keys.api import factorize, index_of
from dindex._ops.masks.api import one_hot, one_hot_to_index, sequence_mask
from dindex._ops.order.api import segment_argsort, segment_quantile, segment_topk
from dindex._ops.ragged.api import pad, reverse_sequence, unpad
from dindex._ops.reduce.api import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_reduce,
    segment_sum,
)
from dindex._ops.scan.api import segment_cumsum, segment_scan
from dindex._ops.scatter.api import scatter, scatter_along_axis, scatter_nd
from dindex._ops.segments.api import segment_ranges, validate_segment_ids
from dindex._ops.segments.prepared import Segments
from dindex._ops.softmax.api import segment_softmax

__all__ = [
    "Bags", "IndexRangeError", "Segments", "UnsortedIdsError", "embedding_bag", "factorize",
    "gather", "gather_dot", "gather_nd", "index_of", "one_hot", "one_hot_to_index", "pad",
    "reverse_sequence", "scatter", "scatter_along_axis", "scatter_nd", "segment_argsort",
    "segment_cumsum", "segment_max", "segment_mean", "segment_min", "segment_prod",
    "segment_quantile", "segment_ranges", "segment_reduce", "segment_scan", "segment_softmax",
    "segment_sum", "segment_topk", "sequence_mask", "take_along_axis", "unpad",
    "validate_segment_ids",
]  # fmt: skip
