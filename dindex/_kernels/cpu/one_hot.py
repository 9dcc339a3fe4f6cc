"""Masks and one-hot rows, and the way back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from dindex._core import dtypes
from dindex._core.arrays import Array, concrete
from dindex._core.bits import nonzero
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.errors import Rejected
from dindex._core.programs import Context, Pointer
from dindex._kernels.cpu.blocks import packed, spans
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import entry, kind_of, view, within, word_of

#: Rows are cleared this many values at a time: enough for wide stores, and still cached when set.
_CLEARED = 4096


@dataclass(frozen=True, slots=True)
class OneHot:
    kind: int
    #: The bytes of the on value, and then of the off value.
    values: bytes
    mode: str
    loop: Callable[..., bool] = field(repr=False)

    def __call__(
        self, context: Context, ids: Pointer, count: int, depth: int, out: Pointer
    ) -> None:
        in_range = self.loop(ids, self.kind, count, depth, self.values, self.mode == "prefix", out)
        if not in_range and self.mode == "raise":
            raise Rejected


def plan_one_hot(ids: DType, on: Constant, off: Constant, mode: str) -> OneHot:
    return OneHot(kind_of(ids), on.bits + off.bits, mode, _expander(word_of(on.dtype)))


def find_hot(x: Array, mode: str, fill: int, out: Array) -> None:
    found = out.reshape(-1)
    for span in spans(*x.shape):
        rows = x[span]
        if mode == "argmax":
            exact = dtypes.widened(x.dtype) if dtypes.is_half(x.dtype) else x.dtype
            found[span] = rows.astype(exact, copy=False).argmax(axis=1)
            continue
        rows = nonzero(rows) if x.dtype.kind == "c" else rows
        rows = packed(rows, rows.dtype)
        # All bits count but the sign of a float.
        mask = (1 << 8 * rows.itemsize - 1) - 1 if dtypes.kind(rows.dtype) == "f" else -1
        run, stride = _finder(word_of(rows.dtype)), concrete(rows).strides[0]
        if not run(rows, *rows.shape, stride, mask, fill, found[span]) and mode == "raise":
            raise Rejected


@cache
def _expander(word: DType) -> Callable[..., bool]:
    itemsize = word.itemsize

    def expand(
        ids: Memory, kind: int, count: int, depth: int, values: Memory, prefix: bool, out: Memory
    ) -> bool:
        on, off = view(values, word)[0], view(values, word)[1]
        rows, ok = max(_CLEARED // depth, 1), True
        for start in range(0, count, rows):
            stop, cleared = min(start + rows, count), view(out + start * depth * itemsize, word)
            for k in range((stop - start) * depth):
                cleared[k] = off
            for i in range(start, stop):
                at, row = entry(ids, kind, i), view(out + i * depth * itemsize, word)
                if prefix:
                    for k in range(min(at, depth)):
                        row[k] = on
                elif within(at, depth):
                    row[at] = on
                else:
                    ok = False
        return ok

    return loop(expand)


@cache
def _finder(word: DType) -> Callable[..., bool]:
    number = word.type

    def find(
        x: Memory, rows: int, width: int, stride: int, mask: int, fill: int, out: Memory
    ) -> bool:
        ok = True
        for i in range(rows):
            count, at, row = 0, 0, view(x + i * stride, word)
            for j in range(width):
                hot = number(row[j] & number(mask)) != 0
                count += hot
                at += j if hot else 0
            view(out, INT64)[i] = at if count == 1 else fill
            ok &= count == 1
        return ok

    return loop(find)
