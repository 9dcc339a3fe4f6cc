"""Dot products of pairs of rows, which are never held all at once."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, array_at
from dindex._core.dtypes import FLOAT32, FLOAT64, DType
from dindex._core.errors import Rejected
from dindex._core.programs import Context, Pointer, TableArg, TableMeta
from dindex._core.terms import LONG_CHAIN
from dindex._kernels.cpu.blocks import spans
from dindex._kernels.cpu.finishing import rounded
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import kind_of, prefetch_row, view
from dindex._kernels.cpu.policy import AHEAD
from dindex._kernels.cpu.segments import Ids, as_ids, check_range, segment_of


class _Side(NamedTuple):
    indices: Ids
    values: Memory
    stride: int
    head_stride: int


@dataclass(frozen=True, slots=True)
class Dot:
    a: TableMeta
    b: TableMeta
    drop: bool
    dtype: DType
    #: ``None`` if NumPy must convert the rows, a block at a time.
    loop: Callable[..., bool] | None = field(repr=False)

    def __call__(
        self, context: Context, a: TableArg, b: TableArg, pairs: int, out: Pointer
    ) -> None:
        if self.loop is None:
            result = array_at(out, (pairs, self.a.heads), self.dtype)
            _in_blocks(*_arrays(self.a, a, pairs), *_arrays(self.b, b, pairs), self.drop, result)
            return
        sides = (
            _Side(
                Ids(side.indices, kind_of(meta.indices), pairs, side.length, 0, self.drop),
                side.values,
                *meta.strides[:2],
            )
            for meta, side in ((self.a, a), (self.b, b))
        )
        if not self.loop(*sides, self.a.heads, self.a.width, out):
            raise Rejected


def plan_dot(a: TableMeta, b: TableMeta, pairs: int, drop: bool, dtype: DType) -> Dot:
    packed = all(
        x.dtype == dtype and (x.width == 1 or x.strides[2] == dtype.itemsize) for x in (a, b)
    )
    return Dot(
        a, b, drop, dtype, _multiplier(dtype) if packed and dtype in (FLOAT32, FLOAT64) else None
    )


def _arrays(meta: TableMeta, side: TableArg, pairs: int) -> tuple[Array, Array]:
    table = array_at(side.values, (side.length, meta.heads, meta.width), meta.dtype, meta.strides)
    return table, array_at(side.indices, (pairs,), meta.indices)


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


@inlined
def _prefetch(side: _Side, pair: int, size: int) -> None:
    if pair + AHEAD < side.indices.rows:
        prefetch_row(side.values + segment_of(side.indices, pair + AHEAD) * side.stride, size)
