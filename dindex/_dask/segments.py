"""Build reductions, ranges and running sums for an index in any form."""

import math

from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._dask import reductions
from dindex._dask.checks import checked_ids
from dindex._dask.index import by_ids, by_ids_or_runs
from dindex._dask.maps import greatest, rowwise
from dindex._dask.runs import running_sums
from dindex._eager import lengths


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None = None,
    chunks: Shape | None = None,
) -> Array:
    return reductions.reduce(source, by_ids_or_runs(index, source), reduction, fill, chunks)


def ranges(index: SegmentIndex) -> tuple[Array, Array]:
    if index.offsets is None:
        return reductions.ranges(index)
    borders = index.offsets[:-1], index.offsets[1:]
    rows = greatest(index.offsets) if math.isnan(index.rows) else index.rows
    starts = rowwise(lengths.run_starts, INT64, *borders, rows)
    return starts, rowwise(lengths.run_lengths, INT64, *borders)


def cumsum(x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
    return running_sums(x, checked_ids(by_ids(index, x)) if index else None, dtype)
