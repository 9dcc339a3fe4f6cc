"""Dot products of rows that are picked by index."""

from __future__ import annotations

from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape, require_known
from dindex._core.dtypes import DType
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Result, Run, op
from dindex._ops import dimensions, options
from dindex._ops.dot import eager
from dindex._ops.inputs import integers, is_lazy_call, numbers, on_device_of
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode


def _result(a: ArrayMeta, i: ArrayMeta, b: ArrayMeta) -> list[ArrayMeta]:
    return [ArrayMeta((*i.shape, *common_row(a.shape, b.shape)[:-1]), _dtype_of(a.dtype, b.dtype))]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    sides = {"a": (c.a, c.i, c.b, c.j), "b": (c.b, c.j, c.a, c.i)}
    return {
        name: run("grad.gather_dot", g=g, a_shape=tuple(own.shape), i=i, b=other, j=j)
        for name, (own, i, other, j) in sides.items()
        if name in c.wanted
    }


@op(_result, gradient=Backward(_backward, lambda c: ["a", "b"]), pairing_rule=dimensions.dotted)
def gather_dot(
    a: ArrayLike, i: ArrayLike, b: ArrayLike, j: ArrayLike, *, mode: SegmentMode = "raise"
) -> Result:
    """Compute ``(a[i] * b[j]).sum(-1)`` without holding the gathered rows.

    Parameters
    ----------
    a, b
        Tables of numbers with two or more axes, whose rows broadcast against each other.
    i, j
        Rows of ``a`` and of ``b``, from 0 on. They have one shape.
    mode
        What an index out of range does: raise ``IndexRangeError``, or give 0.

    Returns
    -------
    dots
        Of shape ``i.shape + a.shape[1:-1]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.gather_dot([[1, 2], [3, 4]], [0, 1, 1], [[1, 0], [1, 1]], [0, 0, 1])
    array([1, 3, 7])
    """
    dimensions.dotted(a, i, b, j)
    a, i, b, j = numbers(a, "a", 2), integers(i, "i"), numbers(b, "b", 2), integers(j, "j")
    options.choice(mode, "mode", SEGMENT_MODES)
    options.require_shape(j.shape, i.shape, "j", "i")
    if a.shape[1:] != b.shape[1:]:
        require_known(*a.shape[1:], *b.shape[1:])
        row = common_row(a.shape, b.shape)
        a, b = with_row(a, row), with_row(b, row)
    return dot_rows(a, i, b, j, mode == "drop", _dtype_of(a.dtype, b.dtype))


def dot_rows(a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType) -> Array:
    """Multiply rows of one shape, by either engine."""
    if is_lazy_call(a, i, b, j):
        from dindex._ops.dot import lazy

        return lazy.dot(a, i, b, j, drop, dtype)
    with on_device_of(a):
        return eager.dot(a, i, b, j, drop, dtype)


def common_row(a: Shape, b: Shape) -> Shape:
    """Return the shape that the rows of two tables broadcast to."""
    pairs = list(zip(a[1:], b[1:], strict=False))
    if len(a) != len(b) or any(n != m and n != 1 and m != 1 for n, m in pairs):
        raise ValueError(f"the rows of a {a} and of b {b} do not broadcast")
    return tuple(m if n == 1 else n for n, m in pairs)


def with_row(x: Any, row: Shape) -> Array:
    """Return a table whose rows are broadcast to ``row``."""
    return x if x.shape[1:] == row else np.broadcast_to(x, (len(x), *row))


def _dtype_of(a: DType, b: DType) -> DType:
    return dtypes.summed(a if a == b and a.isnative else dtypes.promoted(a, b))
