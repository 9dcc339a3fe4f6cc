"""Dot products of pairs of rows, which are never held all at once."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from dindex._backends.cpu.blocks import is_packed, spans
from dindex._backends.cpu.finishing import rounded
from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, prefetch_row, view
from dindex._backends.cpu.segments import Ids, as_ids, check_range, segment_of
from dindex._spec import dtypes
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, FLOAT64, DType
from dindex._spec.errors import Rejected
from dindex._spec.terms import LONG_CHAIN

Dot: TypeAlias = Callable[[Array, Array, Array, Array, Array], None]


class _Side(NamedTuple):
    indices: Ids
    values: Memory
    stride: int
    head_stride: int


def plan_dot(a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType) -> Dot:
    _, heads, width = a.shape
    if dtype not in (FLOAT32, FLOAT64) or not (is_packed(a, dtype) and is_packed(b, dtype)):
        return lambda a, i, b, j, out: _in_blocks(a, i, b, j, drop, out)
    run = _multiplier(dtype)

    def side(x: Array, indices: Array) -> _Side:
        return _Side(as_ids(indices, len(x), drop), x, *concrete(x).strides[:2])

    def dot(a: Array, i: Array, b: Array, j: Array, out: Array) -> None:
        if not run(side(a, i), side(b, j), heads, width, out):
            raise Rejected

    return dot


@np.errstate(all="ignore")
def _in_blocks(a: Array, i: Array, b: Array, j: Array, drop: bool, out: Array) -> None:
    if not drop:
        check_range(as_ids(i, len(a), False))
        check_range(as_ids(j, len(b), False))
    i, j, rows = i.reshape(-1), j.reshape(-1), out.reshape(i.size, -1)
    work = dtypes.widened(out.dtype) if dtypes.is_half(out.dtype) else out.dtype
    for span in spans(i.size, a.shape[1] * a.shape[2]):
        left, right = i[span], j[span]
        kept = (left >= 0) & (left < len(a)) & (right >= 0) & (right < len(b))
        products = a[left[kept]].astype(work, order="C") * b[right[kept]].astype(work, order="C")
        rows[span] = 0
        rows[span][kept] = rounded(products.sum(-1, dtype=work), out.dtype)


@cache
def _multiplier(dtype: DType) -> Callable[..., bool]:
    number, itemsize = dtype.type, dtype.itemsize

    def dot(a: _Side, b: _Side, heads: int, width: int, out: Memory) -> bool:
        for pair in range(a.indices.rows):
            _prefetch(a, pair, heads * width * itemsize)
            _prefetch(b, pair, heads * width * itemsize)
            i, j = segment_of(a.indices, pair), segment_of(b.indices, pair)
            kept = i >= 0 and j >= 0
            if not (kept or a.indices.drop):
                return False
            for head in range(heads):
                x = view(a.values + i * a.stride + head * a.head_stride, dtype)
                y = view(b.values + j * b.stride + head * b.head_stride, dtype)
                total = 0.0
                for start in range(0, width if kept else 0, LONG_CHAIN):
                    part = number(0)
                    for k in range(min(LONG_CHAIN, width - start)):
                        part += x[start + k] * y[start + k]
                    total += part
                view(out, dtype)[pair * heads + head] = total
        return True

    return loop(dot, reorder=True)


@step
def _prefetch(side: _Side, pair: int, size: int) -> None:
    if pair + AHEAD < side.indices.rows:
        prefetch_row(side.values + segment_of(side.indices, pair + AHEAD) * side.stride, size)
