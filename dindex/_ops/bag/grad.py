"""The gradients of bags."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias, get_args

from dindex import _eager
from dindex._core import dtypes
from dindex._core.arrays import Array, require_known
from dindex._core.dtypes import INT64, DType
from dindex._core.engine import Engine
from dindex._core.indexing import BlockInfo
from dindex._core.opdef import ArrayLike, ArrayMeta, Ids, Result, Size, op
from dindex._core.reducers import LINEAR, REDUCERS
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager import bags
from dindex._eager.checks import bag_rows
from dindex._eager.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.bag import eager
from dindex._ops.bag.api import BagReducer, bag_operands, bag_reduction, flat_entries, row_dtype
from dindex._ops.bag.prepared import Bags
from dindex._ops.dot.api import dot_rows
from dindex._ops.inputs import engine, numbers, on_device_of
from dindex._ops.reduce import formulas
from dindex._ops.reduce.api import reduce_present
from dindex._ops.reduce.broadcast import (
    as_dtype,
    broadcast_to_rows,
    check_g,
    gradient_dtype,
    per_row_gradient,
    segment_rows,
)
from dindex._ops.reduce.grad import extreme_grad
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.segments.prepared import SegmentMode

BagInput: TypeAlias = Literal["table", "weights"]


def _result(g: ArrayMeta, table: ArrayMeta, weights: ArrayMeta | None, wrt: str) -> list[ArrayMeta]:
    dtype = gradient_dtype(g.dtype, row_dtype(table.dtype, weights and weights.dtype))
    return [ArrayMeta(weights.shape if weights and wrt == "weights" else table.shape, dtype)]


@op(_result, name="grad.embedding_bag")
def embedding_bag(
    g: ArrayLike,
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids | None = None,
    num_segments: Size | None = None,
    *,
    reduce: BagReducer = "sum",
    weights: ArrayLike | None = None,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    sparse: bool = False,
    wrt: BagInput = "table",
) -> Result:
    """Return the gradient of ``dindex.embedding_bag`` with respect to its table or weights.

    Parameters
    ----------
    g
        The gradient of the bags.
    table, indices, ids, num_segments, reduce, weights, sorted, mode
        As in ``dindex.embedding_bag``, to which they were given.
    sparse
        Give only the rows of the table that were read, as ``grad.gather`` does.
    wrt
        The input whose gradient is wanted.

    Returns
    -------
    gradient
        Of the shape of that input, or ``(rows, values)``. Entries that tie for a minimum or
        maximum share ``g``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.embedding_bag([[4.0], [1.0]], [[7.0], [8.0]], [0, 1, 1], [0, 0, 1], reduce="mean")
    array([[2.],
           [3.]])
    >>> dx.grad.embedding_bag([[2.0]], [[7.0], [8.0]], [[0, 1]], weights=[[3, 1]], wrt="weights")
    array([[14., 16.]])
    """
    dimensions.beside(table, g, 0, ("table", "g"))
    g = numbers(g, "g")
    _check_wanted(wrt, sparse, weights)
    if isinstance(indices, Bags) and wrt == "table" and not sparse and reduce in LINEAR:
        table, weights = indices._check_call(table, ids, num_segments, weights, mode)
        if (found := _by_transpose(g, table, indices, weights, reduce)) is not None:
            return found
    table, indices, weights, index, drop = bag_operands(
        table, indices, weights, ids, num_segments, sorted, mode
    )
    e, (dtype, work) = (
        engine(table, indices, index.source, weights, g),
        _dtypes(g, table, weights, index.size, reduce),
    )
    require_known(table.shape[0])
    with on_device_of(table):
        g, shape = segment_rows(e, e.to_device_of(g, table), index, 0), indices.shape
        rows, weights = (
            x if x is None else flat_entries(e.to_device_of(x, table), shape)
            for x in (indices, weights)
        )
        source = RowSource(table, 0, rows, weights, drop)
        if e is _eager and not sparse and eager.has_program(source, g, reduce):
            result = eager.linear_grad(source, index, g, reduce, wrt)
        else:
            with working_on(table):
                entries = _entry_gradients(e, source, index, g, reduce, work)
                if wrt == "table":
                    return _of_table(e, source, entries, sparse, dtype, work)
                result = _of_weights(e, source, entries, dtype, work)
        return result if wrt == "table" else e.from_rows(result, shape, range(len(shape)))


class _EntryGradients(NamedTuple):
    """The entries of some bags, flat. One counts if both its row and its bag exist."""

    rows: Array
    bags: SegmentIndex
    #: The gradient of each bag's sum; or for a minimum or maximum, of each weighted row.
    parts: Array
    #: For a minimum or maximum, each entry's row of the table.
    picked: Array | None = None


def _by_transpose(
    g: Array, table: Array, pattern: Bags, weights: Array | None, reduce: str
) -> Array | None:
    """Return the gradient of the table of linear ``Bags``, if their transpose is prepared."""
    e = engine(table, pattern._like, weights, g)
    dtype, work = _dtypes(g, table, weights, pattern.num_segments, reduce)
    with on_device_of(table):
        g, weights = e.to_device_of(g, table), flat_entries(weights, pattern._shape)
        factors = None if weights is None else as_dtype(e, weights, work)
        if e is _eager:
            sums = eager.transposed_grad(pattern, g, factors, reduce, reduction_of("sum", work))
            return as_dtype(e, sums, dtype)
        from dindex._ops.bag import lazy

        found = lazy.transposed_grad(pattern, g, table, factors, reduce, reduction_of("sum", work))
        return None if found is None else as_dtype(e, found, dtype)


def _dtypes(
    g: Array, table: Array, weights: Array | None, size: int, reduce: str
) -> tuple[DType, DType]:
    """Check ``g`` and the reducer, and return the dtypes of the gradient and of the work."""
    factors = None if weights is None else weights.dtype
    bag_reduction(reduce, table.dtype, factors)  # What the bag refuses has no gradient.
    check_g(g, (size, *table.shape[1:]), 0)
    dtype = gradient_dtype(g.dtype, row_dtype(table.dtype, factors))
    # A part of g may be too small for a 16-bit float, though the sum of many is not.
    return dtype, dtype if _is_sum(reduce) else dtypes.widened(dtype)


def _is_sum(reduce: str) -> bool:
    return reduce in LINEAR and not REDUCERS[reduce].divides


def _entry_gradients(
    e: Engine, source: RowSource, index: SegmentIndex, g: Array, reduce: str, work: DType
) -> _EntryGradients:
    table, rows, weights, size = source.rows, source.indices, source.weights, len(source.rows)
    assert rows is not None
    if not source.drop:
        rows = e.rowwise(bag_rows, INT64, rows, size, False, BlockInfo.FIRST)
    index = e.checked(e.by_ids(index, rows))
    if source.drop and not _is_sum(reduce):
        ids = e.rowwise(bags.kept_ids, INT64, index.ids, index.size, rows, size)
        index = SegmentIndex(ids, index.size, drop=True)
    if reduce in LINEAR:
        return _EntryGradients(rows, index, per_row_gradient(e, g, index, work, reduce))
    picked = broadcast_to_rows(e, table, SegmentIndex(rows, size, drop=True))
    dtype = row_dtype(table.dtype, None if weights is None else weights.dtype)
    parts = extreme_grad(e, g, _weighted(e, picked, weights, dtype), index, reduce, True, work)
    return _EntryGradients(rows, index, parts, picked)


def _of_weights(
    e: Engine, source: RowSource, entries: _EntryGradients, dtype: DType, work: DType
) -> Array:
    table, weights, (rows, index, parts, picked) = source.rows, source.weights, entries
    assert weights is not None
    if picked is not None:
        products = e.rowwise(formulas.times_unless_zero, work, parts, picked, work)
    elif weights.ndim < table.ndim:
        products = dot_rows(table, rows, parts, index.ids, True, dtypes.widened(work))
    else:
        products = dot_rows(
            table[..., None], rows, parts[..., None], index.ids, True, dtypes.widened(work)
        )
    return e.rowwise(formulas.summed_to, dtype, products, weights.ndim, dtype, ndim=weights.ndim)


def _of_table(
    e: Engine, source: RowSource, entries: _EntryGradients, sparse: bool, dtype: DType, work: DType
) -> Result:
    (rows, index, parts, picked), size, summed = (
        entries,
        len(source.rows),
        reduction_of("sum", work),
    )
    factors = None if source.weights is None else as_dtype(e, source.weights, work)
    if picked is None:
        # The same entries, read the other way round, are a bag over the rows of g.
        transposed = RowSource(parts, 0, index.ids, factors, True)
    else:
        transposed = RowSource(_weighted(e, parts, factors, work))
    if sparse or picked is not None:
        rows = e.rowwise(bags.kept_ids, INT64, rows, size, index.ids, index.size)
    if sparse:
        rows, values = reduce_present(transposed, rows, size, summed)
        return rows, as_dtype(e, values, dtype)
    return as_dtype(e, e.reduce(transposed, SegmentIndex(rows, size, drop=True), summed), dtype)


def _check_wanted(wrt: str, sparse: bool, weights: Array | None) -> None:
    options.choice(wrt, "wrt", get_args(BagInput))
    if wrt == "weights" and weights is None:
        raise ValueError('wrt="weights" needs the weights that the bags were made with')
    if wrt == "weights" and sparse:
        raise ValueError('sparse=True gives rows of the table, so it needs wrt="table"')


def _weighted(e: Engine, rows: Array, weights: Array | None, dtype: DType) -> Array:
    return rows if weights is None else e.rowwise(bags.weighted, dtype, rows, weights, dtype)
