"""What a call or a task does to concrete arrays. The names here are the eager ``Engine``."""

from dindex._core.arrays import to_device_of
from dindex._eager.checks import checked, validate
from dindex._eager.index import by_ids
from dindex._eager.lengths import index_of_runs
from dindex._eager.reading import take
from dindex._eager.reducing import ranges, reduce
from dindex._eager.rows import from_rows, rowwise, to_rows, with_rows
from dindex._eager.runs import cumsum

__all__ = [
    "by_ids", "checked", "cumsum", "from_rows", "index_of_runs", "ranges", "reduce", "rowwise",
    "take", "to_device_of", "to_rows", "validate", "with_rows",
]  # fmt: skip
