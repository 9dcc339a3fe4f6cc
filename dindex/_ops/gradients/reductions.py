"""The gradients of the reducers."""

from __future__ import annotations

import math
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from dindex._blocks import products, slopes
from dindex._blocks.context import working_on
from dindex._blocks.spreading import divide, only_where, ties_with
from dindex._ops import dimensions, options
from dindex._ops.gradients.common import (
    EXTREMES,
    check_g,
    counts_of,
    gradient_dtype,
    of_own_segment,
    per_row_share,
    segment_rows,
    spread,
)
from dindex._ops.index import Ids, SegmentMode, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, numbers
from dindex._ops.reductions import reduction_of
from dindex._ops.segments import without_dropped
from dindex._spec import dtypes
from dindex._spec.arrays import Array
from dindex._spec.dtypes import BOOL, INT64, DType
from dindex._spec.engine import Engine
from dindex._spec.errors import UNBOUNDED
from dindex._spec.indexing import BlockInfo
from dindex._spec.reducers import LINEAR, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step, prepared_by, run

Differentiable: TypeAlias = Literal[
    "sum", "prod", "mean", "sqrt_n", "min", "max", "var", "std", "first", "last", "logsumexp"
]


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
    ddof: int = 0,
    skipna: bool = False,
) -> Result:
    """The gradient of ``dindex.segment_reduce`` with respect to ``data``.

    Parameters
    ----------
    g
        The gradient of the reduction's result.
    data, ids, num_segments, reduce, axis, sorted, mode, ddof, skipna
        As they were given to the reduction.
    ties
        Whether the rows that tie for a minimum or maximum share ``g``, or each take all of it.

    Returns
    -------
    gradient
        Of the shape of ``data``. A dropped or skipped value gets 0. The gradient of a product is
        exact at zeros, and that of a standard deviation of 0 is 0.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.segment_reduce([6.0, 5.0], [2.0, 1.0, 2.0, 0.0], [0, 0, 0, 1], reduce="max")
    array([3., 0., 3., 5.])
    """
    dimensions.along(data, ids, axis)
    dimensions.beside(g, data, axis, ("g", "data"))
    g, data = numbers(g, "g"), numbers(data, "data")
    operands = data, segment_index(ids, num_segments, sorted, mode), g
    return run(_plan, operands, reduce, axis, ties, ddof, skipna)


def _plan(
    operands: tuple[Array, SegmentIndex, Array],
    reduce: str,
    axis: int,
    ties: str,
    ddof: float,
    skipna: bool,
) -> Step:
    data, index, g = operands
    options.choice(reduce, "reduce", get_args(Differentiable))
    options.choice(ties, "ties", ("split", "all"))
    reduction, split = reduction_of(reduce, data.dtype, None, skipna, ddof), ties == "split"
    e, dtype = engine(data, index.source, g), gradient_dtype(g, data.dtype)
    axes = labelled_axes(index, data, axis)
    check_g(g, (*data.shape[: axes.start], index.size, *data.shape[axes.stop :]), axes.start)
    shape = data.shape[axes.start : axes.stop]

    def as_rows(data: Array, index: SegmentIndex, g: Array) -> tuple[Array, SegmentIndex, Array]:
        return e.to_rows(data, axes), index, segment_rows(e, g, index, axes.start)

    def of_others(rows: Array, index: SegmentIndex, g: Array) -> Array:
        with working_on(rows):
            index, g = e.checked(e.by_ids(index, rows)), e.to_device_of(g, rows)
            result = _gradient(e, g, rows, index, reduction, split, dtype)
            if reduction.skipna:
                result = e.rowwise(slopes.zero_at_nan, dtype, result, rows)
            return result if reduce in LINEAR else without_dropped(e, result, index)

    def plan(*ready: Any) -> Step:
        if reduce in EXTREMES and not reduction.skipna:
            return e.plan_extreme_gradient(ready, EXTREMES[reduce], split, dtype)
        return of_others

    step = prepared_by(as_rows, plan, operands)
    return step if axes == range(1) else lambda *given: e.from_rows(step(*given), shape, axes)


def _gradient(
    e: Engine,
    g: Array,
    rows: Array,
    index: SegmentIndex,
    reduction: Reduction,
    split: bool,
    dtype: DType,
) -> Array:
    """Of every row that counts. What a dropped or skipped row gets is of no use."""
    name, skipna = reduction.name, reduction.skipna
    if name in LINEAR:
        return spread(e, per_row_share(e, g, index, dtype, name, rows if skipna else None), index)
    if name in ("var", "std"):
        return _of_spread(e, g, rows, index, reduction, dtype)
    if name == "prod":
        return _of_product(e, g, _nan_as(e, 1, rows, skipna), index, dtype)
    if name == "logsumexp":
        rows = _nan_as(e, -math.inf, rows, skipna)
        shares = run(e.plan_softmax, (rows, index), dtypes.widened(reduction.dtype))
        return e.rowwise(slopes.times, dtype, shares, spread(e, g, index), dtype)
    if name in EXTREMES:
        best = spread(e, e.reduce(RowSource(rows), index, reduction), index)
        hits = e.rowwise(ties_with, BOOL, rows, best)
        if split:
            ties = e.reduce(RowSource(hits), index, reduction_of("sum", BOOL))
            g = e.rowwise(divide, dtype, g, ties, False, dtype)
    else:
        end, never = ("min", UNBOUNDED) if name == "first" else ("max", -1)
        at = e.rowwise(
            slopes.positions, INT64, rows if skipna else index.ids, never, BlockInfo.FIRST
        )
        hits = e.rowwise(ties_with, BOOL, at, of_own_segment(e, end, at, index))
    return e.rowwise(only_where, dtype, spread(e, g, index), hits, dtype)


def _nan_as(e: Engine, value: float, rows: Array, skipna: bool) -> Array:
    dtype = rows.dtype.newbyteorder("=")
    return e.rowwise(slopes.nan_as, dtype, rows, value) if skipna else rows


def _of_spread(
    e: Engine, g: Array, rows: Array, index: SegmentIndex, reduction: Reduction, dtype: DType
) -> Array:
    """In double precision, where a deviation from the mean keeps the digits of its value."""
    source, work, skipna = RowSource(rows), dtypes.doubled(dtype), reduction.skipna
    reads = dtypes.doubled(rows.dtype)
    means = e.reduce(source, index, reduction_of("mean", rows.dtype, reads, skipna))
    counts = counts_of(e, index, rows if skipna else None)
    scale = e.rowwise(slopes.of_variance, work, g, counts, reduction.ddof)
    if reduction.name == "std":
        stds = e.reduce(source, index, reduction._replace(reads=reads))
        scale = e.rowwise(slopes.of_root, work, scale, stds)
    if rows.dtype.itemsize >= reads.itemsize:
        # The mean has no more digits than these values, so its rounding is taken out as well.
        rows = e.rowwise(slopes.deviation, reads, rows, spread(e, means, index))
        means = e.reduce(RowSource(rows), index, reduction_of("mean", reads, None, skipna))
    args = rows, spread(e, means, index), spread(e, scale, index), dtype
    return e.rowwise(slopes.scaled_deviation, dtype, *args)


def _of_product(e: Engine, g: Array, rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    work = dtypes.doubled(dtype)
    factors = e.rowwise(products.divisible, work, rows, work)
    odd = e.rowwise(products.zeros_and_infinities, INT64, rows)
    product = of_own_segment(e, "prod", factors, index)
    logs = of_own_segment(
        e, "sum", e.rowwise(products.logarithm, np.dtype(complex), factors), index
    )
    counts = spread(e, e.ranges(index)[1], index)
    slope = e.rowwise(products.divided_out, work, factors, product, logs, counts)
    args = spread(e, g, index), slope, odd, of_own_segment(e, "sum", odd, index), dtype
    return e.rowwise(products.product_slope, dtype, *args)
