"""The ``Engine`` of lazy calls, which builds Dask graphs.

Arguments may be Dask arrays or concrete ones. Nothing here computes, except ``validate``.
"""

from dindex._graph.checks import checked, validate
from dindex._graph.distinct import factorize, factorize_together, index_of
from dindex._graph.dots import plan_dot
from dindex._graph.hot import find_hot, plan_expand
from dindex._graph.index import by_ids, index_of_runs, with_rows
from dindex._graph.indexing import plan_gather, plan_scatter, rows_named
from dindex._graph.maps import rowwise
from dindex._graph.order import argsort, count_distinct, pad_segments, quantiles, topk
from dindex._graph.pull import take
from dindex._graph.ragged import pad, reverse, unpad
from dindex._graph.rows import from_rows, to_device_of, to_rows
from dindex._graph.scans import running
from dindex._graph.segments import (
    plan_extreme_gradient,
    plan_reduce,
    plan_softmax,
    plan_softmax_gradient,
    ranges,
    reduce,
    reduce_present,
    scan,
)
from dindex._graph.together import reduce_together

__all__ = [
    "argsort", "by_ids", "checked", "count_distinct", "factorize", "factorize_together", "find_hot",
    "from_rows", "index_of", "index_of_runs", "pad", "pad_segments", "plan_dot", "plan_expand",
    "plan_extreme_gradient", "plan_gather", "plan_reduce", "plan_scatter", "plan_softmax",
    "plan_softmax_gradient", "quantiles", "ranges", "reduce", "reduce_present", "reduce_together",
    "reverse", "rows_named", "rowwise", "running", "scan", "take", "to_device_of", "to_rows",
    "topk", "unpad", "validate", "with_rows",
]  # fmt: skip
