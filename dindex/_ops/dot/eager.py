"""Dot products of rows that are picked by index."""

import math
from typing import Any

from dindex._core.arrays import Array, device_of, namespace, native, to_device_of
from dindex._core.dtypes import DType
from dindex._core.errors import Rejected
from dindex._core.operands import PointerOf
from dindex._core.programs import TableArg, TableMeta, program_for, size_class
from dindex._eager.checks import bag_rows, flat
from dindex._kernels import backend_of


def dot(a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType, first: int = 0) -> Array:
    """Multiply rows of one shape. ``first`` is the position of the first pair, for an error."""
    shape, xp = (*i.shape, *a.shape[1:-1]), namespace(a)
    b, i, j = to_device_of(b, a), flat(to_device_of(i, a)), flat(to_device_of(j, a))
    if not (i.size and a.size and b.size):
        _check(a, i, b, j, drop, first)
        return xp.zeros(shape, dtype)
    backend, out, (a, b) = backend_of(a), xp.ndarray(shape, dtype), map(_with_heads, (a, b))
    left, a_arg = _describe(a, i, backend.pointer)
    right, b_arg = _describe(b, j, backend.pointer)
    program = program_for(
        device_of(a), backend.plan_dot, left, right, size_class(i.size), drop, dtype
    )
    try:
        program(backend.context(), a_arg, b_arg, i.size, backend.pointer(out))
    except Rejected:
        _check(a, i, b, j, drop, first)
        raise RuntimeError("the indices changed while they were being read") from None
    return out


def _with_heads(x: Array) -> Array:
    x = native(x)
    return x if x.ndim == 3 else x.reshape(len(x), math.prod(x.shape[1:-1]), x.shape[-1])


def _describe(x: Any, indices: Array, pointer: PointerOf) -> tuple[TableMeta, TableArg]:
    (length, heads, width), start = x.shape, pointer(x)
    meta = TableMeta(x.dtype, heads, width, x.strides, start & 15, indices.dtype)
    return meta, TableArg(start, length, pointer(indices))


def dot_gathered(
    a: Array, i: Array, a_rows: int, b: Array, j: Array, b_rows: int, dtype: DType
) -> Array:
    """Return the dot products of rows gathered by ``i`` and ``j`` from tables of so many rows."""
    xp = namespace(a)
    named = (bag_rows(i, a_rows, True, 0) < a_rows) & (bag_rows(j, b_rows, True, 0) < b_rows)
    own = xp.where(to_device_of(named, a), xp.arange(len(a)), -1)
    return dot(a, own, b, own, True, dtype)


def _check(a: Array, i: Array, b: Array, j: Array, drop: bool, first: int) -> None:
    bag_rows(i, len(a), drop, first)
    bag_rows(j, len(b), drop, first)
