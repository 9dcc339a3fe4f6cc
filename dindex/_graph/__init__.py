"""The engine of lazy calls: the names of ``dindex._blocks``, building Dask graphs.

Arguments may be Dask arrays or concrete ones. Nothing here computes, except ``validate``.
"""

from dindex._graph.checks import checked, validate
from dindex._graph.distinct import factorize
from dindex._graph.hot import find_hot
from dindex._graph.maps import compress, greatest, rowwise, widen
from dindex._graph.pull import take
from dindex._graph.reductions import ranges, reduce, scatter
from dindex._graph.rows import beside, broadcast, from_rows, to_rows
from dindex._graph.runs import run_ids, scan

__all__ = [
    "beside", "broadcast", "checked", "compress", "factorize", "find_hot", "from_rows", "greatest",
    "ranges", "reduce", "rowwise", "run_ids", "scan", "scatter", "take", "to_rows", "validate",
    "widen",
]  # fmt: skip
