"""The softmax of concrete arrays, and its gradient. Each is one program."""

from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dtypes import DType
from dindex._core.segments import SegmentIndex
from dindex._eager.rowwise_programs import for_each_row, gradient_matrix
from dindex._kernels import backend_of


def softmax(rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    return for_each_row(backend_of(rows).plan_softmax, (dtype,), rows, index, dtype)


def softmax_grad(result: Array, index: SegmentIndex, g: Array, dtype: DType) -> Array:
    g, planner = (
        gradient_matrix(g, dtypes.widened(dtype), result),
        backend_of(result).plan_softmax_grad,
    )
    return for_each_row(planner, (dtype,), result, index, dtype, weights=g)
