"""The gradients of a sum, mean, var or std whose rows count as often as their weights say."""

import math

from dindex._core import dtypes
from dindex._core.arrays import Array, namespace, native
from dindex._core.dtypes import DType
from dindex._core.engine import Engine
from dindex._core.reducers import Finish, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.context import working_on
from dindex._eager.rows import per_row, rounded
from dindex._ops.reduce import formulas
from dindex._ops.reduce.broadcast import as_dtype, broadcast_to_rows
from dindex._ops.reduce.reductions import reduction_of


def weighted_grad(
    e: Engine, g: Array, rows: Array, weights: Array, index: SegmentIndex, reduction: Reduction,
    wrt: str, dtype: DType,
) -> Array:  # fmt: skip
    """Return the gradient of the rows or of their flat weights.

    Each is a segment's part of ``g`` times a factor for the row. All but a sum work in double
    precision, where a deviation from the mean keeps the digits of its value.
    """
    finish, skipna = reduction.reducer.finish, reduction.skipna
    work = dtypes.widened(dtype) if finish is Finish.VALUE else dtypes.doubled(dtype)
    real = dtypes.real(work)

    def reduced(name: str, values: Array, ddof: float = 0) -> Array:
        own = reduction_of(name, values.dtype, None, skipna, ddof, weights=weights.dtype)
        return e.reduce(RowSource(values, weights=weights), index, own)

    def centered(values: Array) -> Array:
        means = broadcast_to_rows(e, reduced("mean", values), index)
        return e.rowwise(formulas.deviation, values.dtype, values, means)

    with working_on(rows):
        index = e.checked(e.by_ids(index, rows))
        g, weights = as_dtype(e, e.to_device_of(g, rows), work), e.to_device_of(weights, rows)
        x = factor = as_dtype(e, rows, work if rows.dtype.kind == "c" else real)
        if finish is not Finish.VALUE:
            total = reduced("sum", e.rowwise(_one_unless_skipped, real, x, skipna, real))
            if wrt == "weights" or finish is not Finish.MEAN:
                # The second time takes out the mean's rounding, which may equal the deviations.
                factor = centered(centered(x))
        if finish in (Finish.VAR, Finish.STD):
            variance = reduced("var", x, reduction.ddof)
            total = e.rowwise(_divisor, real, total, variance, reduction.ddof, finish is Finish.STD)
            if wrt == "weights":
                factor = e.rowwise(
                    _square_less, real, factor, broadcast_to_rows(e, variance, index)
                )
            else:
                factor = e.rowwise(_twice_weighted, factor.dtype, factor, weights)
        elif wrt == "data":
            factor = weights
        if finish is not Finish.VALUE:
            g = e.rowwise(_over, work, g, total)
        parts = broadcast_to_rows(e, g, index)
        if skipna:
            parts = e.rowwise(formulas.zero_at_nan, work, parts, x)
        if wrt == "data":
            return e.rowwise(_times_unless_zero, dtype, parts, factor, dtype)
        parts = e.rowwise(_times_unless_zero, work, parts, factor, work)
        return e.rowwise(formulas.summed_to, dtype, parts, 1, dtype, ndim=1)


def _one_unless_skipped(x: Array, skipna: bool, dtype: DType) -> Array:
    return namespace(x).where((x != x) & skipna, math.nan, 1.0).astype(dtype)


def _divisor(total: Array, variance: Array, ddof: float, root: bool) -> Array:
    """Return the divisor of a weighted variance's gradient.

    A root has no gradient at 0, so 0 is taken, as without weights.
    """
    xp = namespace(total)
    free = xp.maximum(total - float(ddof), 0)
    return free * xp.where(variance == 0, math.inf, 2 * xp.sqrt(variance)) if root else free


def _square_less(gaps: Array, variance: Array) -> Array:
    return (gaps * gaps.conj()).real - variance


def _twice_weighted(gaps: Array, weights: Array) -> Array:
    return 2 * per_row(rounded(native(weights), dtypes.real(gaps.dtype)), gaps) * gaps.conj()


def _over(g: Array, total: Array) -> Array:
    return namespace(g).where(g == 0, 0, g / total)


def _times_unless_zero(parts: Array, factor: Array, dtype: DType) -> Array:
    return formulas.times_unless_zero(parts, per_row(factor, parts), dtype)
