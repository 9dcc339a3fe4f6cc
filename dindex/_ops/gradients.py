"""Gradients. That of a pull is a push, and that of a push is a pull."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from dindex._blocks import bags, products
from dindex._blocks.checks import bag_rows
from dindex._blocks.context import working_on
from dindex._blocks.rows import rounded
from dindex._blocks.spreading import divide
from dindex._ops import dimensions, layout, options
from dindex._ops.bags import BagReducer, bag_operands, check_bags, entries
from dindex._ops.gathers import READ_MODES, ReadMode
from dindex._ops.index import Ids, SegmentMode, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, integers, numbers
from dindex._ops.reductions import reduction_of
from dindex._ops.segments import without_dropped
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Shape, require_known
from dindex._spec.dtypes import INT64, DType
from dindex._spec.engine import Engine
from dindex._spec.indexing import BlockInfo, Lookup, own_row
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step, prepared_by, run
from dindex._spec.terms import Op

_EXTREMES = {"min": Op.MIN, "max": Op.MAX}
Differentiable: TypeAlias = Literal["sum", "prod", "mean", "sqrt_n", "min", "max"]


def gather(
    g: ArrayLike,
    indices: ArrayLike,
    x_shape: tuple[int, ...],
    axis: int = 0,
    *,
    batch_dims: int = 0,
    mode: ReadMode = "raise",
    reproducible: bool = False,
) -> Result:
    """The gradient of ``dindex.gather`` with respect to ``x``.

    Parameters
    ----------
    g
        The gradient of the gather's result.
    indices, axis, batch_dims, mode
        As they were given to the gather.
    x_shape
        The shape of ``x``.
    reproducible
        Add the rows of a repeated index so that their order changes no bit.

    Returns
    -------
    gradient
        Of shape ``x_shape``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.gather([1.0, 2.0, 4.0], [2, 0, 2], (3,))
    array([2., 0., 5.])
    """
    dimensions.gathered(g, indices, axis, batch_dims)
    operands = numbers(g, "g"), integers(indices, "indices")
    sizes = x_shape if hasattr(x_shape, "__len__") else (x_shape,)
    return run(_plan_gather, operands, axis, batch_dims, mode, reproducible, *sizes)


def segment_reduce(
    g: ArrayLike,
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: Differentiable,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    ties: Literal["split", "all"] = "split",
) -> Result:
    """The gradient of ``dindex.segment_reduce`` with respect to ``data``.

    Parameters
    ----------
    g
        The gradient of the reduction's result.
    data, ids, num_segments, reduce, axis, sorted, mode
        As they were given to the reduction.
    ties
        Whether the rows that tie for a minimum or maximum share ``g``, or each take all of it.

    Returns
    -------
    gradient
        Of the shape of ``data``. That of a product is exact at zeros.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.segment_reduce([6.0, 5.0], [2.0, 1.0, 2.0, 0.0], [0, 0, 0, 1], reduce="max")
    array([3., 0., 3., 5.])
    """
    dimensions.along(data, ids, axis)
    g, data = numbers(g, "g"), numbers(data, "data")
    operands = data, segment_index(ids, num_segments, sorted, mode), g
    return run(_plan_segment_reduce, operands, reduce, axis, ties)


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
) -> Result:
    """The gradient of ``dindex.embedding_bag`` with respect to ``table``.

    Parameters
    ----------
    g
        The gradient of the bags.
    table, indices, ids, num_segments, reduce, weights, sorted, mode
        As they were given to the bag.

    Returns
    -------
    gradient
        Of the shape of ``table``. Entries that tie for a minimum or maximum share ``g``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.embedding_bag([[4.0], [1.0]], [[7.0], [8.0]], [0, 1, 1], [0, 0, 1], reduce="mean")
    array([[2.],
           [3.]])
    """
    table, indices, weights, index = bag_operands(
        table, indices, weights, ids, num_segments, sorted, mode
    )
    g, row_dtype = numbers(g, "g"), check_bags(table, indices, weights, index, reduce, mode)
    reduction_of(reduce, row_dtype)  # What the bag refuses has no gradient.
    e, dtype = engine(table, indices, index.source, weights, g), _dtype(g, row_dtype)
    _check_g(g, (index.size, *table.shape[1:]), 0)
    require_known(table.shape[0])
    with working_on(table):
        g, indices = (
            _segment_rows(e, e.to_device_of(g, table), index, 0),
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
        factors = None if weights is None else e.rowwise(rounded, dtype, weights, dtype)
        if reduce not in _EXTREMES:
            # The same entries, read the other way round, are a bag over the rows of g.
            shares = _per_row_share(e, g, by_bag, dtype, reduce)
            return e.reduce(
                RowSource(shares, 0, bag_ids, factors, True), by_row, reduction_of("sum", dtype)
            )
        values = _weighted(e, _spread(e, table, by_row), weights, row_dtype)
        slopes = run(e.plan_extreme_gradient, (values, by_bag, g), _EXTREMES[reduce], True, dtype)
        targets = e.rowwise(bags.kept_ids, INT64, rows, len(table), bag_ids, index.size)
        source = RowSource(_weighted(e, slopes, factors, dtype))
        return e.reduce(source, replace(by_row, given_ids=targets), reduction_of("sum", dtype))


def _plan_gather(
    operands: tuple[Array, Array],
    axis: int,
    batch_dims: int,
    mode: str,
    reproducible: bool,
    *sizes: int,
) -> Step:
    g, indices = operands
    options.choice(mode, "mode", READ_MODES)
    require_known(*sizes)
    x_shape = tuple(options.size(n, "x_shape") for n in sizes)
    where = layout.by_axis(x_shape, indices, axis, batch_dims)
    options.require_shape(g.shape, where.shape, "g", "the gather's result")
    require_known(*(n for axis, n in enumerate(g.shape) if axis not in where.spanned))
    e, reduction = engine(g, indices), reduction_of("sum", g.dtype, reproducible=reproducible)
    lookup, keyed_shape = Lookup(mode), where.keyed_shape

    def step(g: Array, indices: Array) -> Array:
        index = e.rows_named(indices, where, lookup, g)
        sums = e.reduce(RowSource(e.to_rows(g, where.spanned)), index, reduction)
        return e.from_rows(sums, keyed_shape, where.keyed)

    return step


def _plan_segment_reduce(
    operands: tuple[Array, SegmentIndex, Array], reduce: str, axis: int, ties: str
) -> Step:
    data, index, g = operands
    options.choice(reduce, "reduce", get_args(Differentiable))
    options.choice(ties, "ties", ("split", "all"))
    reduction_of(reduce, data.dtype)  # What the reduction refuses has no gradient.
    e, dtype = engine(data, index.source, g), _dtype(g, data.dtype)
    axes = labelled_axes(index, data, axis)
    _check_g(g, (*data.shape[: axes.start], index.size, *data.shape[axes.stop :]), axes.start)
    shape = data.shape[axes.start : axes.stop]

    def as_rows(data: Array, index: SegmentIndex, g: Array) -> tuple[Array, SegmentIndex, Array]:
        return e.to_rows(data, axes), index, _segment_rows(e, g, index, axes.start)

    def of_others(rows: Array, index: SegmentIndex, g: Array) -> Array:
        with working_on(rows):
            index, g = e.checked(e.by_ids(index, rows)), e.to_device_of(g, rows)
            if reduce == "prod":
                return without_dropped(e, _of_product(e, g, rows, index, dtype), index)
            return _spread(e, _per_row_share(e, g, index, dtype, reduce), index)

    def plan(*ready: Any) -> Step:
        if reduce in _EXTREMES:
            return e.plan_extreme_gradient(ready, _EXTREMES[reduce], ties == "split", dtype)
        return of_others

    step = prepared_by(as_rows, plan, operands)
    return step if axes == range(1) else lambda *given: e.from_rows(step(*given), shape, axes)


def _check_g(g: Array, shape: Shape, axis: int) -> None:
    options.require_shape(g.shape, shape, "g", "the gradient of the result")
    require_known(*(n for k, n in enumerate(g.shape) if k != axis and not math.isnan(shape[k])))


def _segment_rows(e: Engine, g: Array, index: SegmentIndex, axis: int) -> Array:
    """``g`` with its segments first. Its length is checked, or missing rows would read as 0."""
    fault = f"g has {{}} rows, but there are {index.size} segments"
    return e.with_rows(e.to_rows(g, [axis]), index.size, fault)


def _dtype(g: Array, data: DType) -> DType:
    own = dtypes.averaged(g.dtype.newbyteorder("="))
    return own if data.kind in "biu" else dtypes.promoted(own, data)


def _spread(e: Engine, table: Array, index: SegmentIndex) -> Array:
    """Each row's own row of ``table``, or zeros if it is dropped. The ids are not checked here."""
    return e.take(table, index.ids, 0, own_row(table.dtype), index.bounds)


def _per_row_share(e: Engine, g: Array, index: SegmentIndex, dtype: DType, reduce: str) -> Array:
    """What each row of a segment gets of the gradient of its sum, mean or sqrt_n."""
    if reduce == "sum":
        return g if g.dtype == dtype else e.rowwise(rounded, dtype, g, dtype)
    return e.rowwise(divide, dtype, g, e.ranges(index)[1], reduce == "sqrt_n", dtype)


def _of_product(e: Engine, g: Array, rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    def of_own_segment(reducer: str, x: Array) -> Array:
        return _spread(e, e.reduce(RowSource(x), index, reduction_of(reducer, x.dtype)), index)

    work = dtypes.doubled(dtype)
    factors = e.rowwise(products.divisible, work, rows, work)
    odd = e.rowwise(products.zeros_and_infinities, INT64, rows)
    product = of_own_segment("prod", factors)
    logs = of_own_segment("sum", e.rowwise(products.logarithm, np.dtype(complex), factors))
    counts = _spread(e, e.ranges(index)[1], index)
    slope = e.rowwise(products.divided_out, work, factors, product, logs, counts)
    args = _spread(e, g, index), slope, odd, of_own_segment("sum", odd), dtype
    return e.rowwise(products.product_slope, dtype, *args)


def _weighted(e: Engine, rows: Array, weights: Array | None, dtype: DType) -> Array:
    return rows if weights is None else e.rowwise(bags.weighted, dtype, rows, weights, dtype)
