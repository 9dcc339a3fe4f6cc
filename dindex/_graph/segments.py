"""The segment ops, for an index in any form."""

import math

from dindex._blocks import lengths, slopes, spreading
from dindex._graph import reductions
from dindex._graph.checks import checked, checked_ids
from dindex._graph.chunks import chunked, together
from dindex._graph.distinct import factorize
from dindex._graph.index import by_ids
from dindex._graph.maps import compress, greatest, rowwise
from dindex._graph.pull import take
from dindex._graph.rows import to_device_of
from dindex._graph.runs import running_sums
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import BOOL, INT64, Constant, DType
from dindex._spec.indexing import own_row
from dindex._spec.reducers import BY_OP, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step
from dindex._spec.terms import Op


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None = None,
    chunks: Shape | None = None,
) -> Array:
    index = by_ids(index, source.rows if source.indices is None else source.indices)
    return reductions.reduce(source, index, reduction, fill, chunks)


def plan_reduce(
    _: object, reduction: Reduction, fill: Constant | None, chunks: Shape | None
) -> Step:
    return lambda source, index, out: reduce(source, index, reduction, fill, chunks)


def reduce_present(
    source: RowSource, ids: Array, size: int, reduction: Reduction
) -> tuple[Array, Array]:
    """A graph needs a size, so there is a segment for as many ids as could be distinct."""
    # One more for each side on which an id can be out of range.
    most = size + 2 if math.isnan(ids.size) else min(ids.size, size + 2)
    index = SegmentIndex(factorize(ids)[0], most, checked=True)
    values = reduce(source, index, reduction)
    own = reduce(RowSource(ids), index, Reduction("max", INT64), chunks=chunked(values).chunks[0])
    own = together(chunked(own), chunked(values))[0]
    kept = rowwise(_in_range, BOOL, own, size)
    return compress(own, kept), compress(values, kept)


def ranges(index: SegmentIndex) -> tuple[Array, Array]:
    if index.offsets is None:
        return reductions.ranges(index)
    borders = index.offsets[:-1], index.offsets[1:]
    rows = greatest(index.offsets) if math.isnan(index.rows) else index.rows
    starts = rowwise(lengths.run_starts, INT64, *borders, rows)
    return starts, rowwise(lengths.run_lengths, INT64, *borders)


def scan(x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
    return running_sums(x, checked_ids(by_ids(index, x)) if index else None, dtype)


def plan_softmax(_: object, dtype: DType) -> Step:
    def step(rows: Array, index: SegmentIndex) -> Array:
        index, work = by_ids(index, rows), dtypes.widened(dtype)
        exps = rowwise(spreading.exp_less, work, rows, _of_own(Op.MAX, rows, index), work)
        shares = rowwise(spreading.share, dtype, exps, _of_own(Op.ADD, exps, index), dtype)
        return _without_dropped(shares, index)

    return step


def plan_softmax_gradient(_: object, dtype: DType) -> Step:
    def step(shares: Array, index: SegmentIndex, g: Array) -> Array:
        index, g = checked(by_ids(index, shares)), to_device_of(g, shares)
        work = dtypes.widened(dtype)
        means = _of_own(Op.ADD, rowwise(slopes.times, work, g, shares, work), index)
        return _without_dropped(rowwise(slopes.of_share, dtype, g, shares, means, dtype), index)

    return step


def plan_extreme_gradient(_: object, op: Op, split: bool, dtype: DType) -> Step:
    def step(rows: Array, index: SegmentIndex, g: Array) -> Array:
        index = by_ids(index, rows)
        hits = rowwise(spreading.ties_with, BOOL, rows, _of_own(op, rows, index))
        if split:
            counts = reduce(RowSource(hits), index, Reduction("sum", INT64))
            g = rowwise(spreading.divide, dtype, g, counts, False, dtype)
        return rowwise(spreading.only_where, dtype, _spread(g, index), hits, dtype)

    return step


def _in_range(ids: Array, size: int) -> Array:
    return (ids >= 0) & (ids < size)


def _without_dropped(rows: Array, index: SegmentIndex) -> Array:
    if not index.drop:
        return rows
    return rowwise(spreading.zero_dropped, rows.dtype, rows, index.ids, index.size)


def _spread(table: Array, index: SegmentIndex) -> Array:
    return take(table, index.ids, 0, own_row(table.dtype), index.bounds)


def _of_own(op: Op, rows: Array, index: SegmentIndex) -> Array:
    """For each row, its whole segment folded by ``op``."""
    reduction = Reduction(BY_OP[op], rows.dtype.newbyteorder("="))
    return _spread(reduce(RowSource(rows), index, reduction), index)
