"""The public functions. Each checks its arguments once, and is written once for both engines."""

from dindex._ops.bags import embedding_bag, gather_dot
from dindex._ops.gathers import gather, gather_nd, take_along_axis
from dindex._ops.index import Segments
from dindex._ops.keys import factorize, index_of
from dindex._ops.masks import one_hot, one_hot_to_index, sequence_mask
from dindex._ops.order import segment_argsort, segment_quantile, segment_topk
from dindex._ops.ragged import pad, reverse_sequence, unpad
from dindex._ops.reductions import (
    segment_max,
    segment_mean,
    segment_min,
    segment_prod,
    segment_reduce,
    segment_sum,
)
from dindex._ops.scatters import scatter, scatter_along_axis, scatter_nd
from dindex._ops.segments import (
    segment_cumsum,
    segment_ranges,
    segment_scan,
    segment_softmax,
    validate_segment_ids,
)
from dindex._spec.errors import IndexRangeError, UnsortedIdsError

__all__ = [
    "IndexRangeError", "Segments", "UnsortedIdsError", "embedding_bag", "factorize", "gather",
    "gather_dot", "gather_nd", "index_of", "one_hot", "one_hot_to_index", "pad", "reverse_sequence",
    "scatter", "scatter_along_axis", "scatter_nd", "segment_argsort", "segment_cumsum",
    "segment_max", "segment_mean", "segment_min", "segment_prod", "segment_quantile",
    "segment_ranges", "segment_reduce", "segment_scan", "segment_softmax", "segment_sum",
    "segment_topk", "sequence_mask", "take_along_axis", "unpad", "validate_segment_ids",
]  # fmt: skip
