"""Build reductions by several reducers at once, and of only the segments that occur."""

import math
from collections.abc import Sequence

from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import BOOL, INT64, Constant
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Union
from dindex._dask.chunks import chunked, on_one_device
from dindex._dask.index import by_ids_or_runs
from dindex._dask.maps import compress, rowwise
from dindex._dask.reductions import reduce_union
from dindex._dask.segments import reduce
from dindex._ops.keys.lazy import factorize


def reduce_together(
    source: RowSource,
    index: SegmentIndex,
    reductions: Sequence[Reduction],
    fills: Sequence[Constant | None],
    chunks: Shape | None,
) -> tuple[Array, ...]:
    union = Union(tuple(reductions), source.rows.dtype.newbyteorder("="))
    return reduce_union(source, by_ids_or_runs(index, source), union, fills, chunks)


def reduce_present(
    source: RowSource, ids: Array, size: int, reduction: Reduction
) -> tuple[Array, Array]:
    """Reduce the segments that occur. A graph needs a size, so it allows for the most possible."""
    # One more for each side on which an id can be out of range.
    most = size + 2 if math.isnan(ids.size) else min(ids.size, size + 2)
    index = SegmentIndex(factorize(ids)[0], most, checked=True)
    values = reduce(source, index, reduction)
    own = reduce(RowSource(ids), index, Reduction("max", INT64), chunks=chunked(values).chunks[0])
    own = on_one_device(chunked(own), chunked(values))[0]
    kept = rowwise(_in_range, BOOL, own, size)
    return compress(own, kept), compress(values, kept)


def _in_range(ids: Array, size: int) -> Array:
    return (ids >= 0) & (ids < size)
