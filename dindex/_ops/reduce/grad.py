"""The gradients of the reducers."""

from __future__ import annotations

import math
from typing import Annotated, Literal, TypeAlias, assert_never

import numpy as np
from numpy.typing import DTypeLike

from dindex import _eager
from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dtypes import BOOL, INT64, DType
from dindex._core.engine import Engine
from dindex._core.errors import UNBOUNDED
from dindex._core.indexing import BlockInfo
from dindex._core.opdef import (
    ArrayLike,
    ArrayMeta,
    Backward,
    Call,
    Ids,
    Result,
    Run,
    Size,
    no_second_derivative,
    op,
)
from dindex._core.reducers import LINEAR, Finish, Grad, Reduction, reducers_with
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.context import working_on
from dindex._eager.formulas import divide, only_where, ties_with, times
from dindex._ops import dimensions, options
from dindex._ops.inputs import engine, numbers, on_device_of
from dindex._ops.reduce import eager, formulas, product_formulas
from dindex._ops.reduce.api import check_weights
from dindex._ops.reduce.broadcast import (
    as_dtype,
    broadcast_to_rows,
    check_g,
    counts_of,
    gradient_dtype,
    of_own_segment,
    per_row_gradient,
    segment_rows,
    without_dropped,
)
from dindex._ops.reduce.reductions import parse_reduction, reduction_of
from dindex._ops.reduce.weighted_grad import weighted_grad
from dindex._ops.segments.prepared import SegmentMode, by_segment, labelled_axes, segment_index
from dindex._ops.softmax.api import softmax_of_rows

DIFFERENTIABLE = reducers_with(lambda reducer: reducer.grad)
Differentiable: TypeAlias = Annotated[str, DIFFERENTIABLE]


def _result(
    g: ArrayMeta, data: ArrayMeta, weights: ArrayMeta | None, wrt: str, dtype: DTypeLike | None
) -> list[ArrayMeta]:
    shape = weights.shape if weights and wrt == "weights" else data.shape
    return [
        ArrayMeta(shape, _dtype_of(g.dtype, _read_as(data.dtype, dtype), weights and weights.dtype))
    ]


def _reduce_again(run: Run, c: Call, g: Result) -> dict[str, Result]:
    """Differentiate a linear reducer's gradient, which gives the reducer and needs no data."""
    if c.reduce not in LINEAR or c.skipna or c.weights is not None:
        no_second_derivative()
    names = "ids num_segments reduce axis sorted mode"
    return {
        "g": run(
            "segment_reduce",
            data=g,
            fill_value=0,
            **{name: getattr(c, name) for name in names.split()},
        )
    }


@op(_result, name="grad.segment_reduce", gradient=Backward(_reduce_again))
def segment_reduce(
    g: ArrayLike,
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    reduce: Differentiable,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    ties: Literal["split", "all"] = "split",
    ddof: int = 0,
    skipna: bool = False,
    dtype: DTypeLike | None = None,
    weights: ArrayLike | None = None,
    wrt: Literal["data", "weights"] = "data",
) -> Result:
    """Return the gradient of ``dindex.segment_reduce`` with respect to its data or its weights.

    Parameters
    ----------
    g
        The gradient of the reduction's result.
    data, ids, num_segments, reduce, axis, sorted, mode, ddof, skipna, dtype, weights
        As in ``dindex.segment_reduce``, to which they were given.
    ties
        Whether the rows that tie for a minimum or maximum share ``g``, or each take all of it.
    wrt
        The input whose gradient is wanted.

    Returns
    -------
    gradient
        Of the shape of that input. A dropped or skipped value gets 0. The gradient of a product
        is exact at zeros, and that of a standard deviation of 0 is 0.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.segment_reduce([6.0, 5.0], [2.0, 1.0, 2.0, 0.0], [0, 0, 0, 1], reduce="max")
    array([3., 0., 3., 5.])
    >>> dx.grad.segment_reduce([8.0], [2.0, 6.0], [0, 0], reduce="mean", weights=[3, 1])
    array([6., 2.])
    """
    dimensions.reduced(data, ids, weights, axis)
    dimensions.beside(g, data, axis, ("g", "data"))
    g = numbers(g, "g")
    data = numbers(data, "data")
    index = segment_index(ids, num_segments, sorted, mode)
    weights = None if weights is None else numbers(weights, "weights")
    options.choice(reduce, "reduce", DIFFERENTIABLE)
    options.choice(ties, "ties", ("split", "all"))
    options.choice(wrt, "wrt", ("data", "weights"))
    if wrt == "weights" and weights is None:
        raise ValueError('wrt="weights" needs the weights that the reduction was made with')
    e, axes = engine(data, index.source, g, weights), labelled_axes(index, data, axis)
    check_g(g, by_segment(data.shape, axes, index.size), axes.start)
    factors, reads = None if weights is None else weights.dtype, _read_as(data.dtype, dtype)
    reduction = parse_reduction(reduce, reads, None, None, skipna, ddof, weights=factors)[0]
    result_dtype = _dtype_of(g.dtype, reads, factors)
    with on_device_of(data):
        rows, g = e.to_rows(data, axes), segment_rows(e, g, index, axes.start)
        if weights is None:
            # Values that the reduction's dtype rounds to one are tied.
            rows = (
                rows
                if reduction.reducer.grad is Grad.LINEAR and not skipna
                else as_dtype(e, rows, reads)
            )
            result = _gradient(e, g, rows, index, reduction, ties == "split", result_dtype)
        else:
            check_weights(weights, data, ids, axes)
            flat = e.to_rows(weights, range(weights.ndim))
            result = weighted_grad(e, g, rows, flat, index, reduction, wrt, result_dtype)
            if wrt == "weights":
                return e.from_rows(result, weights.shape, range(weights.ndim))
        return e.from_rows(result, data.shape[axes.start : axes.stop], axes)


def extreme_grad(
    e: Engine, g: Array, rows: Array, index: SegmentIndex, name: str, split: bool, dtype: DType
) -> Array:
    """Return the gradient of the reducer ``name``, a minimum or a maximum, by either engine."""
    return _gradient(e, g, rows, index, reduction_of(name, rows.dtype), split, dtype)


def _read_as(data: DType, dtype: DTypeLike | None) -> DType:
    """Return the dtype that the reduction has read real data as."""
    return data if dtype is None or data.kind == "c" else options.number_dtype(dtype)


def _dtype_of(g: DType, data: DType, weights: DType | None) -> DType:
    return gradient_dtype(g, data if weights is None else dtypes.promoted(data, weights))


def _gradient(
    e: Engine, g: Array, rows: Array, index: SegmentIndex, reduction: Reduction, split: bool,
    dtype: DType,
) -> Array:  # fmt: skip
    kind, op = reduction.reducer.grad, reduction.lead.op
    if e is _eager and not reduction.skipna:
        if kind is Grad.LINEAR:
            return eager.linear_grad(rows, index, g, reduction.name, dtype)
        if kind is Grad.EXTREME and op is not None:
            return eager.extreme_grad(rows, index, g, op, split, dtype)
    with working_on(rows):
        index, g = e.checked(e.by_ids(index, rows)), e.to_device_of(g, rows)
        result = _composed(e, g, rows, index, reduction, split, dtype)
        if reduction.skipna:
            result = e.rowwise(formulas.zero_at_nan, dtype, result, rows)
        return result if kind in (Grad.LINEAR, Grad.EXTREME) else without_dropped(e, result, index)


def _composed(
    e: Engine, g: Array, rows: Array, index: SegmentIndex, reduction: Reduction, split: bool,
    dtype: DType,
) -> Array:  # fmt: skip
    """Return the gradient of each row. That of a dropped or skipped row is unspecified."""
    kind, skipna = reduction.reducer.grad, reduction.skipna
    assert kind is not None
    if kind is Grad.LINEAR:
        sums = per_row_gradient(e, g, index, dtype, reduction.name, rows if skipna else None)
        return broadcast_to_rows(e, sums, index)
    if kind is Grad.VARIANCE:
        return _of_variance(e, g, rows, index, reduction, dtype)
    if kind is Grad.PRODUCT:
        return _of_product(e, g, _nan_as(e, 1, rows, skipna), index, dtype)
    if kind is Grad.SOFTMAX:
        softmax = softmax_of_rows(
            _nan_as(e, -math.inf, rows, skipna), index, dtypes.widened(reduction.dtype)
        )
        return e.rowwise(times, dtype, softmax, broadcast_to_rows(e, g, index), dtype)
    if kind is Grad.EXTREME:
        best = broadcast_to_rows(e, e.reduce(RowSource(rows), index, reduction), index)
        hits = e.rowwise(ties_with, BOOL, rows, best)
        if split:
            ties = e.reduce(RowSource(hits), index, reduction_of("sum", BOOL))
            g = e.rowwise(divide, dtype, g, ties, False, dtype)
    elif kind is Grad.POSITION:
        end, never = ("min", UNBOUNDED) if reduction.lead.op is FoldOp.MIN else ("max", -1)
        at = e.rowwise(
            formulas.positions, INT64, rows if skipna else index.ids, never, BlockInfo.FIRST
        )
        hits = e.rowwise(ties_with, BOOL, at, of_own_segment(e, end, at, index))
    else:
        assert_never(kind)
    return e.rowwise(only_where, dtype, broadcast_to_rows(e, g, index), hits, dtype)


def _nan_as(e: Engine, value: float, rows: Array, skipna: bool) -> Array:
    dtype = rows.dtype.newbyteorder("=")
    return e.rowwise(formulas.nan_as, dtype, rows, value) if skipna else rows


def _of_variance(
    e: Engine, g: Array, rows: Array, index: SegmentIndex, reduction: Reduction, dtype: DType
) -> Array:
    """Return the gradient of a variance.

    It is computed in double precision, where a deviation from the mean keeps its digits.
    """
    source, work, skipna = RowSource(rows), dtypes.doubled(dtype), reduction.skipna
    reads = dtypes.doubled(rows.dtype)
    means = e.reduce(source, index, reduction_of("mean", rows.dtype, reads, skipna))
    counts = counts_of(e, index, rows if skipna else None)
    scale = e.rowwise(formulas.of_variance, work, g, counts, reduction.ddof)
    if reduction.reducer.finish is Finish.STD:
        stds = e.reduce(source, index, reduction._replace(reads=reads))
        scale = e.rowwise(formulas.of_root, work, scale, stds)
    if rows.dtype.itemsize >= reads.itemsize:
        # The mean has no more digits than these values, so its rounding is taken out as well.
        rows = e.rowwise(formulas.deviation, reads, rows, broadcast_to_rows(e, means, index))
        means = e.reduce(RowSource(rows), index, reduction_of("mean", reads, None, skipna))
    args = rows, broadcast_to_rows(e, means, index), broadcast_to_rows(e, scale, index), dtype
    return e.rowwise(formulas.scaled_deviation, dtype, *args)


def _of_product(e: Engine, g: Array, rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    work = dtypes.doubled(dtype)
    factors = e.rowwise(product_formulas.divisible, work, rows, work)
    odd = e.rowwise(product_formulas.zeros_and_infinities, INT64, rows)
    product = of_own_segment(e, "prod", factors, index)
    logs = of_own_segment(
        e, "sum", e.rowwise(product_formulas.logarithm, np.dtype(complex), factors), index
    )
    counts = broadcast_to_rows(e, e.ranges(index)[1], index)
    derivative = e.rowwise(product_formulas.divided_out, work, factors, product, logs, counts)
    args = (
        broadcast_to_rows(e, g, index),
        derivative,
        odd,
        of_own_segment(e, "sum", odd, index),
        dtype,
    )
    return e.rowwise(product_formulas.product_grad, dtype, *args)
