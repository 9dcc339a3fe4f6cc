"""The gradients of bags."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, TypeAlias, get_args

from dindex._blocks import bags, slopes
from dindex._blocks.checks import bag_rows
from dindex._blocks.context import working_on
from dindex._blocks.rows import rounded
from dindex._ops import options
from dindex._ops.bags import BagReducer, bag_operands, check_bags, entries
from dindex._ops.gradients.common import (
    EXTREMES,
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
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import run

BagInput: TypeAlias = Literal["table", "weights"]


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
    table, indices, weights, index = bag_operands(
        table, indices, weights, ids, num_segments, sorted, mode
    )
    g, row_dtype = numbers(g, "g"), check_bags(table, indices, weights, index, reduce, mode)
    reduction_of(reduce, row_dtype)  # What the bag refuses has no gradient.
    e, dtype = engine(table, indices, index.source, weights, g), gradient_dtype(g, row_dtype)
    check_g(g, (index.size, *table.shape[1:]), 0)
    _check_wanted(wrt, sparse, weights)
    require_known(table.shape[0])
    shape = indices.shape
    with working_on(table):
        g, indices = (
            segment_rows(e, e.to_device_of(g, table), index, 0),
            e.to_device_of(indices, table),
        )
        weights = None if weights is None else e.to_device_of(weights, table)
        _, _, indices, weights, drop = entries(e, table, indices, weights, mode)
        # An entry counts if both its row and its bag exist.
        rows = e.rowwise(bag_rows, INT64, indices, len(table), drop, BlockInfo.FIRST)
        bag_ids = e.checked(e.by_ids(index, rows)).ids
        bag_ids = e.rowwise(bags.kept_ids, INT64, bag_ids, index.size, rows, len(table))
        by_bag, by_row = (
            SegmentIndex(bag_ids, index.size, drop=True),
            SegmentIndex(rows, len(table), drop=True),
        )
        if reduce in EXTREMES:
            picked = spread(e, table, by_row)
            operands = _weighted(e, picked, weights, row_dtype), by_bag, g
            shares = run(e.plan_extreme_gradient, operands, EXTREMES[reduce], True, dtype)
        else:
            shares = per_row_share(e, g, by_bag, dtype, reduce)
        if weights is not None and wrt == "weights":
            if reduce in EXTREMES:
                parts = e.rowwise(slopes.times, dtype, shares, picked, dtype)
                dots = e.rowwise(
                    slopes.summed_to, dtype, parts, weights.ndim, dtype, ndim=weights.ndim
                )
            else:
                dots = _dots(e, table, rows, shares, bag_ids, weights.ndim, dtype)
            return e.from_rows(dots, shape, range(len(shape)))
        factors = None if weights is None else e.rowwise(rounded, dtype, weights, dtype)
        if reduce in EXTREMES:
            source = RowSource(_weighted(e, shares, factors, dtype))
        else:
            # The same entries, read the other way round, are a bag over the rows of g.
            source = RowSource(shares, 0, bag_ids, factors, True)
        if sparse or reduce in EXTREMES:
            rows = e.rowwise(bags.kept_ids, INT64, rows, len(table), bag_ids, index.size)
        if sparse:
            return e.reduce_present(source, rows, len(table), reduction_of("sum", dtype))
        return e.reduce(source, replace(by_row, given_ids=rows), reduction_of("sum", dtype))


def _check_wanted(wrt: str, sparse: bool, weights: Array | None) -> None:
    options.choice(wrt, "wrt", get_args(BagInput))
    if wrt == "weights" and weights is None:
        raise ValueError('wrt="weights" needs the weights that the bags were made with')
    if wrt == "weights" and sparse:
        raise ValueError('sparse=True gives rows of the table, so it needs wrt="table"')


def _dots(
    e: Engine, table: Array, rows: Array, shares: Array, ids: Array, ndim: int, dtype: DType
) -> Array:
    """For each entry and head, its row of the table times its bag's row of ``shares``."""
    if ndim == table.ndim:
        table, shares = table[..., None], shares[..., None]
    if table.ndim == ndim + 1:
        return run(e.plan_dot, (table, rows, shares, ids), True, dtype)
    parts = run(e.plan_dot, (table, rows, shares, ids), True, dtypes.widened(dtype))
    return e.rowwise(slopes.summed_to, dtype, parts, ndim, dtype, ndim=ndim)


def _weighted(e: Engine, rows: Array, weights: Array | None, dtype: DType) -> Array:
    return rows if weights is None else e.rowwise(bags.weighted, dtype, rows, weights, dtype)
