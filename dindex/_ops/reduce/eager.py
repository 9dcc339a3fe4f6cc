"""What is particular to concrete arrays: unions, sparse results, and fused gradients."""

from collections.abc import Sequence

from dindex._core.arrays import Array, device_of, namespace
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._core.unions import Union
from dindex._eager.checks import checked
from dindex._eager.context import working_on
from dindex._eager.finishing import finish_member
from dindex._eager.folding import fold, group_segments
from dindex._eager.index import placed
from dindex._eager.programs import run_over_segments
from dindex._eager.reducing import reduce
from dindex._eager.rowwise_programs import for_each_row, gradient_matrix
from dindex._kernels import backend_of
from dindex._ops.reduce.programs import plan_linear_grad


def reduce_together(
    source: RowSource,
    index: SegmentIndex,
    reductions: Sequence[Reduction],
    fills: Sequence[Constant | None],
) -> tuple[Array, ...]:
    """Reduce by each reduction, from one reading of the rows."""
    union = Union(tuple(reductions), source.rows.dtype.newbyteorder("="))
    with working_on(source.rows):
        partial = fold(union, [(index, source)])
        return tuple(finish_member(union, k, fill, partial) for k, fill in enumerate(fills))


def reduce_present(
    source: RowSource, ids: Array, size: int, reduction: Reduction
) -> tuple[Array, Array]:
    """Return the int64 ``ids`` that occur, ascending, and the reduction of each.

    A row whose id is -1 or ``size`` is dropped.
    """
    present, places, _ = group_segments([(SegmentIndex(ids, size, drop=True), 0)])
    index = SegmentIndex(places, len(present), drop=True)
    return present.astype(INT64), reduce(source, index, reduction)


def linear_grad(rows: Array, index: SegmentIndex, g: Array, reduce: str, dtype: DType) -> Array:
    """Return the gradient of a linear reducer. ``rows`` only gives its shape and device."""
    index, xp = checked(placed(index, rows)), namespace(rows)
    if not (rows.size and index.size):
        return xp.zeros(rows.shape, dtype)
    out, source = xp.ndarray(rows.shape, dtype), RowSource(gradient_matrix(g, dtype, rows))
    run_over_segments(
        backend_of(rows), plan_linear_grad, (device_of(rows), reduce), source, index, out
    )
    return out


def extreme_grad(
    rows: Array, index: SegmentIndex, g: Array, op: FoldOp, split: bool, dtype: DType
) -> Array:
    planner, g = backend_of(rows).plan_extreme_grad, gradient_matrix(g, dtype, rows)
    return for_each_row(planner, (op, split, dtype), rows, index, dtype, g=g)
