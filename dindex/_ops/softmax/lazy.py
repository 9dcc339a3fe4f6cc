"""Build the softmax across chunks and its gradient, as reductions with a formula after each."""

from dindex import _dask
from dindex._core import dtypes
from dindex._core.arrays import Array, namespace
from dindex._core.dtypes import DType
from dindex._core.segments import SegmentIndex
from dindex._dask import by_ids, checked, rowwise
from dindex._eager.formulas import times, widened
from dindex._eager.rows import rounded
from dindex._ops.reduce.broadcast import of_own_segment, without_dropped


def softmax(rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    index, work = by_ids(index, rows), dtypes.widened(dtype)
    exps = rowwise(_exp_less, work, rows, of_own_segment(_dask, "max", rows, index), work)
    result = rowwise(_normalize, dtype, exps, of_own_segment(_dask, "sum", exps, index), dtype)
    return without_dropped(_dask, result, index)


def softmax_grad(result: Array, index: SegmentIndex, g: Array, dtype: DType) -> Array:
    index, work = checked(by_ids(index, result)), dtypes.widened(dtype)
    means = of_own_segment(_dask, "sum", rowwise(times, work, g, result, work), index)
    return without_dropped(_dask, rowwise(_gradient, dtype, g, result, means, dtype), index)


def _exp_less(x: Array, top: Array, dtype: DType) -> Array:
    return namespace(x).exp(x.astype(dtype, copy=False) - top.astype(dtype, copy=False))


def _normalize(exps: Array, total: Array, dtype: DType) -> Array:
    return rounded(exps / total, dtype)


def _gradient(g: Array, result: Array, mean: Array, dtype: DType) -> Array:
    """Return the gradient. ``mean`` is that of ``g`` over the segment, weighted by the softmax."""
    return times(widened(g) - mean, result, dtype)
