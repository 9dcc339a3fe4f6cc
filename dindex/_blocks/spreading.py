"""Ops that fold each segment, and then give each of its rows a value."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dindex._backends import Backend, backend_of
from dindex._blocks.checks import as_int64, raise_bad_id, validate
from dindex._blocks.finishing import finish
from dindex._blocks.index import placed
from dindex._blocks.rows import aligned, matrix, per_row, rounded
from dindex._spec import dtypes
from dindex._spec.arrays import Array, namespace, native, to_device_of
from dindex._spec.bits import choose, same
from dindex._spec.dtypes import DType
from dindex._spec.errors import Rejected
from dindex._spec.reducers import Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step, prepared_by
from dindex._spec.terms import Op


def plan_softmax(operands: tuple[Array, SegmentIndex], dtype: DType) -> Step:
    return _plan(operands, dtype, dtype, lambda b, rows, index: b.plan_softmax(index, rows, dtype))


def plan_softmax_gradient(operands: tuple[Array, SegmentIndex, Array], dtype: DType) -> Step:
    return _plan(
        operands,
        dtype,
        dtypes.widened(dtype),
        lambda b, shares, index, g: b.plan_softmax_gradient(index, shares, g, dtype),
    )


def plan_extreme_gradient(
    operands: tuple[Array, SegmentIndex, Array], op: Op, split: bool, dtype: DType
) -> Step:
    return _plan(
        operands,
        dtype,
        dtype,
        lambda b, rows, index, g: b.plan_extreme_gradient(index, rows, g, op, split),
    )


def _plan(
    operands: tuple[Any, ...],
    dtype: DType,
    g_dtype: DType,
    plan_spread: Callable[..., Callable[..., None]],
) -> Step:
    """The operands are the rows, their index, and for a gradient ``g``."""
    shape, xp = operands[0].shape, namespace(operands[0])
    if 0 in shape or not operands[1].size:

        def nothing(rows: Array, index: SegmentIndex, *_: Array) -> Array:
            validate(index)
            return xp.zeros(shape, dtype)

        return nothing

    def prepare(rows: Array, index: SegmentIndex, *g: Array) -> tuple[Any, ...]:
        moved = (aligned(rounded(matrix(to_device_of(x, rows)), g_dtype)) for x in g)
        return matrix(rows), placed(index, rows), *moved

    def plan(rows: Array, *others: Any) -> Step:
        backend: Backend = backend_of(rows)
        spread = plan_spread(backend, rows, *others)

        def step(rows: Array, index: SegmentIndex, *g: Array) -> Array:
            out = xp.ndarray(shape, dtype)
            try:
                spread(index, rows, *g, out)
            except Rejected:
                raise_bad_id((index, RowSource(rows)))
            return out

        return step

    return prepared_by(prepare, plan, operands)


# Across chunks the same ops take several steps, with these formulas between them.


def exp_less(x: Array, top: Array, dtype: DType) -> Array:
    return namespace(x).exp(x.astype(dtype, copy=False) - top.astype(dtype, copy=False))


def share(part: Array, total: Array, dtype: DType) -> Array:
    return rounded(part / total, dtype)


def ties_with(rows: Array, best: Array) -> Array:
    return same(native(rows), best)


def divide(g: Array, counts: Array, root: bool, dtype: DType) -> Array:
    """The last step of a mean or sqrt_n, with a count for each row of ``g`` or for each value."""
    reduction = Reduction("sqrt_n" if root else "mean", dtype, skipna=counts.ndim > 1)
    sums = rounded(matrix(g), dtypes.widened(dtype))
    return finish(reduction, dtypes.zero(dtype), (g[:0], matrix(counts), sums))


def only_where(g: Array, hits: Array, dtype: DType) -> Array:
    return choose(per_row(~hits, g), np.zeros((), dtype), rounded(g, dtype))


def zero_dropped(rows: Array, ids: Array, size: int) -> Array:
    ids = as_int64(ids)
    return choose(per_row((ids < 0) | (ids >= size), rows), np.zeros((), rows.dtype), rows)
