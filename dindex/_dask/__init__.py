"""Build Dask graphs. The names here are the lazy ``Engine``.

Arguments may be Dask arrays or concrete ones. Nothing here computes, except ``validate``.
"""

from dindex._dask.checks import checked, validate
from dindex._dask.gather import take
from dindex._dask.index import by_ids, index_of_runs, with_rows
from dindex._dask.maps import rowwise
from dindex._dask.rows import from_rows, to_device_of, to_rows
from dindex._dask.segments import cumsum, ranges, reduce

__all__ = [
    "by_ids", "checked", "cumsum", "from_rows", "index_of_runs", "ranges", "reduce", "rowwise",
    "take", "to_device_of", "to_rows", "validate", "with_rows",
]  # fmt: skip
