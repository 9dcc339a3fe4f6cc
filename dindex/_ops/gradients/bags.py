"""The gradients of bags."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from dindex import _blocks
from dindex._blocks import bags, edges, slopes
from dindex._blocks.checks import bag_rows
from dindex._blocks.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.bags import BagReducer, bag_operands, check_bags, entries
from dindex._ops.gradients.common import (
    EXTREMES,
    as_dtype,
    check_g,
    gradient_dtype,
    per_row_share,
    segment_rows,
    spread,
)
from dindex._ops.index import Ids, SegmentMode
from dindex._ops.inputs import ArrayLike, Result, engine, numbers
from dindex._ops.reductions import reduction_of
from dindex._spec import dtypes
from dindex._spec.arrays import Array, require_known
from dindex._spec.dtypes import INT64, DType
from dindex._spec.engine import Engine
from dindex._spec.indexing import BlockInfo
from dindex._spec.segments import Edges, RowSource, SegmentIndex
from dindex._spec.steps import Step, deferred, prepared_by, run

BagInput: TypeAlias = Literal["table", "weights"]
#: The table, the indices, the weights, the bags and g.
_Operands: TypeAlias = tuple[Array, Array, Array | None, SegmentIndex, Array]


def embedding_bag(
    g: ArrayLike,
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids | None = None,
    num_segments: int | None = None,
    *,
    reduce: BagReducer = "sum",
    weights: ArrayLike | None = None,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    sparse: bool = False,
    wrt: BagInput = "table",
) -> Result:
    """The gradient of ``dindex.embedding_bag`` with respect to its table or its weights.

    Parameters
    ----------
    g
        The gradient of the bags.
    table, indices, ids, num_segments, reduce, weights, sorted, mode
        As they were given to the bag.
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
    operands = bag_operands(table, indices, weights, ids, num_segments, sorted, mode)
    return run(_plan, (*operands, numbers(g, "g")), reduce, mode, sparse, wrt)


class _Entries(NamedTuple):
    """The entries of some bags, flat. One counts if both its row and its bag exist."""

    rows: Array
    bags: SegmentIndex
    weights: Array | None
    #: The gradient of each bag's sum; or for a minimum or maximum, of each weighted row.
    shares: Array
    #: For a minimum or maximum, each entry's row of the table.
    picked: Array | None = None
    #: The same entries, if the bags have kept them.
    kept: Edges | None = None


def _plan(operands: _Operands, reduce: str, mode: str, sparse: bool, wrt: str) -> Step:
    table, indices, weights, index, g = operands
    row_dtype = check_bags(table, indices, weights, index, reduce, mode)
    reduction_of(reduce, row_dtype)  # What the bag refuses has no gradient.
    e, dtype = engine(table, indices, index.source, weights, g), gradient_dtype(g, row_dtype)
    check_g(g, (index.size, *table.shape[1:]), 0)
    _check_wanted(wrt, sparse, weights)
    require_known(table.shape[0])
    # A share of g may be too small for a 16-bit float, though the sum of many is not.
    work = dtype if reduce == "sum" else dtypes.widened(dtype)
    shape, size, summed = indices.shape, len(table), reduction_of("sum", work)
    drop, add_up = mode == "drop", deferred(e.plan_reduce, summed, None, None)
    is_bag = wrt == "table" and not sparse and reduce not in EXTREMES
    recurs = is_bag and e is _blocks and edges.may_recur(table, indices, index, drop, by_row=True)
    dots = deferred(e.plan_dot, True, dtypes.widened(work))

    def flat(
        table: Array, indices: Array, weights: Array | None, index: SegmentIndex, g: Array
    ) -> _Operands:
        g = segment_rows(e, e.to_device_of(g, table), index, 0)
        weights = None if weights is None else e.to_device_of(weights, table)
        _, _, rows, weights, _ = entries(e, table, e.to_device_of(indices, table), weights, mode)
        assert rows is not None
        return table, rows, weights, e.by_ids(index, rows), g

    def shared(
        table: Array, rows: Array, weights: Array | None, index: SegmentIndex, g: Array
    ) -> _Entries:
        kept = edges.find_or_keep(rows, size, drop, index) if recurs else None
        if not (drop or kept):
            rows = e.rowwise(bag_rows, INT64, rows, size, False, BlockInfo.FIRST)
        index = e.checked(index)
        if drop and reduce != "sum":
            ids = e.rowwise(bags.kept_ids, INT64, index.ids, index.size, rows, size)
            index = SegmentIndex(ids, index.size, drop=True)
        if reduce not in EXTREMES:
            shares = per_row_share(e, g, index, work, reduce)
            return _Entries(rows, index, weights, shares, kept=kept)
        picked = spread(e, table, SegmentIndex(rows, size, drop=True))
        operands = _weighted(e, picked, weights, row_dtype), index, g
        shares = run(e.plan_extreme_gradient, operands, EXTREMES[reduce], True, work)
        return _Entries(rows, index, weights, shares, picked)

    def of_weights(table: Array, own: _Entries) -> Array:
        rows, index, weights, shares, picked, _ = own
        assert weights is not None
        if picked is not None:
            parts = e.rowwise(slopes.times_unless_zero, work, shares, picked, work)
        elif weights.ndim < table.ndim:
            parts = dots(table, rows, shares, index.ids)
        else:
            parts = dots(table[..., None], rows, shares[..., None], index.ids)
        sums = e.rowwise(slopes.summed_to, dtype, parts, weights.ndim, dtype, ndim=weights.ndim)
        return e.from_rows(sums, shape, range(len(shape)))

    def of_table(_: Array, own: _Entries) -> Result:
        rows, index, weights, shares, picked, kept = own
        factors = None if weights is None else as_dtype(e, weights, work)
        if picked is None:
            # The same entries, read the other way round, are a bag over the rows of g.
            source = RowSource(shares, 0, index.ids, factors, True)
        else:
            source = RowSource(_weighted(e, shares, factors, work))
        if kept:
            return as_dtype(e, e.reduce(*edges.by_row(source, kept), summed), dtype)
        if sparse or picked is not None:
            rows = e.rowwise(bags.kept_ids, INT64, rows, size, index.ids, index.size)
        if sparse:
            rows, values = e.reduce_present(source, rows, size, summed)
            return rows, as_dtype(e, values, dtype)
        return as_dtype(e, add_up(source, SegmentIndex(rows, size, drop=True), None), dtype)

    gradient = of_weights if wrt == "weights" else of_table

    def step(table: Array, *others: Any) -> Result:
        with working_on(table):
            return gradient(table, shared(table, *others))

    return prepared_by(flat, lambda *_: step, operands)


def _check_wanted(wrt: str, sparse: bool, weights: Array | None) -> None:
    options.choice(wrt, "wrt", get_args(BagInput))
    if wrt == "weights" and weights is None:
        raise ValueError('wrt="weights" needs the weights that the bags were made with')
    if wrt == "weights" and sparse:
        raise ValueError('sparse=True gives rows of the table, so it needs wrt="table"')


def _weighted(e: Engine, rows: Array, weights: Array | None, dtype: DType) -> Array:
    return rows if weights is None else e.rowwise(bags.weighted, dtype, rows, weights, dtype)
