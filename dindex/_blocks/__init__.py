"""What a task does to concrete arrays. The names here are also the ``Engine`` of eager calls."""

from dindex._blocks.checks import checked, validate
from dindex._blocks.distinct import factorize
from dindex._blocks.dots import plan_dot
from dindex._blocks.hot import find_hot, plan_expand
from dindex._blocks.index import by_ids, rows_named
from dindex._blocks.keys import factorize_together, index_of
from dindex._blocks.lengths import index_of_runs
from dindex._blocks.order import argsort, count_distinct, quantiles, topk
from dindex._blocks.ragged import pad, pad_segments, reverse, unpad
from dindex._blocks.reading import plan_gather, take
from dindex._blocks.reducing import plan_reduce, ranges, reduce, reduce_present
from dindex._blocks.rows import from_rows, rowwise, to_rows, with_rows
from dindex._blocks.running import running
from dindex._blocks.runs import scan
from dindex._blocks.spreading import plan_extreme_gradient, plan_softmax, plan_softmax_gradient
from dindex._blocks.together import reduce_together
from dindex._blocks.writing import plan_scatter
from dindex._spec.arrays import to_device_of

__all__ = [
    "argsort", "by_ids", "checked", "count_distinct", "factorize", "factorize_together", "find_hot",
    "from_rows", "index_of", "index_of_runs", "pad", "pad_segments", "plan_dot", "plan_expand",
    "plan_extreme_gradient", "plan_gather", "plan_reduce", "plan_scatter", "plan_softmax",
    "plan_softmax_gradient", "quantiles", "ranges", "reduce", "reduce_present", "reduce_together",
    "reverse", "rows_named", "rowwise", "running", "scan", "take", "to_device_of", "to_rows",
    "topk", "unpad", "validate", "with_rows",
]  # fmt: skip
