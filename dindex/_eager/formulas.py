"""Small formulas over rows, which several ops apply to a whole array or block by block."""

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, native
from dindex._core.bits import choose, same
from dindex._core.dtypes import DType
from dindex._core.reducers import Reduction
from dindex._eager.checks import as_int64
from dindex._eager.finishing import finish
from dindex._eager.rows import matrix, per_row, rounded


def ties_with(rows: Array, best: Array) -> Array:
    return same(native(rows), best)


def divide(g: Array, counts: Array, root: bool, dtype: DType) -> Array:
    """Divide ``g`` by the counts, or their roots, given for each row or for each value."""
    reduction = Reduction("sqrt_n" if root else "mean", dtype, skipna=counts.ndim > 1)
    sums = rounded(matrix(g), dtypes.widened(dtype))
    return finish(reduction, dtypes.zero(dtype), (g[:0], matrix(counts), sums))


def only_where(g: Array, hits: Array, dtype: DType) -> Array:
    return choose(per_row(~hits, g), np.zeros((), dtype), rounded(g, dtype))


def zero_dropped(rows: Array, ids: Array, size: int) -> Array:
    ids = as_int64(ids)
    return choose(per_row((ids < 0) | (ids >= size), rows), np.zeros((), rows.dtype), rows)


def widened(x: Array) -> Array:
    """Return ``x`` in native byte order, with half floats as float32."""
    x = native(x)
    return rounded(x, dtypes.widened(x.dtype)) if dtypes.is_half(x.dtype) else x


def times(a: Array, b: Array, dtype: DType) -> Array:
    return rounded(widened(a) * widened(b), dtype)
