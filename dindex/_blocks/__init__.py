"""What a task does to concrete arrays. The names here are also the engine of eager calls.

``dindex._graph`` offers the same names for Dask arrays, so that each op is written once.
"""

from dindex._blocks.checks import checked, validate
from dindex._blocks.distinct import factorize
from dindex._blocks.finishing import ranges, reduce, scatter
from dindex._blocks.hot import find_hot
from dindex._blocks.reading import take
from dindex._blocks.rows import broadcast, compress, from_rows, greatest, rowwise, to_rows, widen
from dindex._blocks.runs import run_ids, scan
from dindex._spec.arrays import beside

__all__ = [
    "beside", "broadcast", "checked", "compress", "factorize", "find_hot", "from_rows", "greatest",
    "ranges", "reduce", "rowwise", "run_ids", "scan", "scatter", "take", "to_rows", "validate",
    "widen",
]  # fmt: skip
