"""Dot products of rows that are picked by index."""

import math
from contextlib import suppress

from dindex._backends import backend_of
from dindex._blocks.checks import bag_rows, flat
from dindex._spec.arrays import Array, namespace, native, to_device_of
from dindex._spec.dtypes import DType
from dindex._spec.errors import IndexRangeError, Rejected
from dindex._spec.steps import Step, prepared_by, run

_Operands = tuple[Array, Array, Array, Array]


def plan_dot(operands: _Operands, drop: bool, dtype: DType) -> Step:
    a, i, b, _ = operands
    shape, xp = (*i.shape, *a.shape[1:-1]), namespace(a)
    heads, width = math.prod(a.shape[1:-1]), a.shape[-1]
    has_work = i.size and a.size and b.size

    def prepare(a: Array, i: Array, b: Array, j: Array) -> _Operands:
        a, b = (native(to_device_of(x, a)) for x in (a, b))
        a, b = (x if x.ndim == 3 else x.reshape(len(x), heads, width) for x in (a, b))
        return a, flat(to_device_of(i, a)), b, flat(to_device_of(j, a))

    def plan(*examples: Array) -> Step:
        a, i, b, j = examples
        dot = backend_of(a).plan_dot(a, i, b, j, drop, dtype) if has_work else None

        def step(a: Array, i: Array, b: Array, j: Array) -> Array:
            if dot:
                with suppress(Rejected):
                    dot(a, i, b, j, out := xp.ndarray(shape, dtype))
                    return out
            _check(a, i, b, j, drop, 0)
            if dot:
                raise RuntimeError("the indices changed while they were being read")
            return xp.zeros(shape, dtype)

        return step

    return prepared_by(prepare, plan, operands)


def dot_block(
    a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType, first: int
) -> Array:
    try:
        return run(plan_dot, (a, i, b, j), drop, dtype)
    except IndexRangeError:
        _check(a, i, b, j, drop, first)
        raise


def dot_pulled(
    a: Array, i: Array, a_rows: int, b: Array, j: Array, b_rows: int, dtype: DType
) -> Array:
    """For the rows that were pulled by ``i`` and ``j`` from tables of so many rows."""
    xp = namespace(a)
    named = (bag_rows(i, a_rows, True, 0) < a_rows) & (bag_rows(j, b_rows, True, 0) < b_rows)
    own = xp.where(to_device_of(named, a), xp.arange(len(a)), -1)
    return run(plan_dot, (a, own, b, own), True, dtype)


def _check(a: Array, i: Array, b: Array, j: Array, drop: bool, first: int) -> None:
    bag_rows(i, len(a), drop, first)
    bag_rows(j, len(b), drop, first)
