"""The formulas behind the gradients of reducers, each for a value and its segment's figures."""

import math

import numpy as np

from dindex._core.arrays import Array, namespace, native
from dindex._core.bits import choose
from dindex._core.dtypes import INT64, DType
from dindex._eager.formulas import only_where, times, widened
from dindex._eager.rows import per_row, rounded


def present(rows: Array) -> Array:
    return ~namespace(rows).isnan(widened(rows))


def nan_as(rows: Array, value: float) -> Array:
    rows = native(rows)
    return choose(~present(rows), np.array(value, rows.dtype), rows)


def zero_at_nan(gradient: Array, rows: Array) -> Array:
    return only_where(gradient, present(rows), gradient.dtype)


def positions(rows: Array, never: int, first: int) -> Array:
    """Return the position of each value's row, or ``never`` for NaN."""
    xp = namespace(rows)
    own = per_row(xp.arange(first, first + len(rows), dtype=INT64), rows)
    return xp.where(present(rows), own, never)


def times_unless_zero(weight: Array, x: Array, dtype: DType) -> Array:
    """Multiply, but give 0 where ``weight`` is 0, even if the value is not finite."""
    return choose(weight == 0, np.zeros((), dtype), times(weight, x, dtype))


def summed_to(x: Array, ndim: int, dtype: DType) -> Array:
    return rounded(x if x.ndim == ndim else widened(x).sum(tuple(range(ndim, x.ndim))), dtype)


def of_variance(g: Array, counts: Array, ddof: float) -> Array:
    """Return the factor of each deviation in the gradient of a variance.

    With too few rows it is NaN, unless ``g`` masks it.
    """
    xp, g, free = namespace(g), widened(g), per_row(counts, g) - float(ddof)
    return 2 * g / xp.where(free > 0, free, xp.where(g == 0, 1.0, math.nan))


def of_root(scale: Array, root: Array) -> Array:
    """Apply the derivative of a square root.

    It has none at 0, where taking 0 lets a model train on a segment of equal values.
    """
    return scale / namespace(root).where((root == 0) | (scale == 0), math.inf, 2 * root)


def deviation(rows: Array, mean: Array) -> Array:
    return rounded(native(rows), mean.dtype) - mean


def scaled_deviation(rows: Array, mean: Array, scale: Array, dtype: DType) -> Array:
    return rounded(deviation(rows, mean).conj() * scale, dtype)
