"""Launching the kernels that find the keys of some ranks in each cell."""

import cupy
from cupy.cuda import alloc

from dindex._backends.cuda import structs
from dindex._backends.cuda.keys import position_dtype
from dindex._backends.cuda.launch import Kernels, Scratch, at, card, zero
from dindex._backends.cuda.policy import IN_FLIGHT, RESIDENT, THREADS
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, DType
from dindex._spec.ordering import Cells

#: The most keys that one warp reads: 16 for each bin that it then adds to a long cell's.
SPAN = 4096
#: Warps take their work in turns. A few times as many as the card holds end close together.
WAVES = 4
#: The sizes of select.cu's structures.
_LISTED_BYTES, _PIECE_BYTES, _LONG_BYTES = 16, 16, 64 + 8 * 256


def select(cells: Cells, ranks: Array) -> tuple[Array, Array]:
    low, high = (cupy.empty(ranks.shape, cells.keys.dtype) for _ in range(2))
    if ranks.size:
        _Search(cells, ranks, low, high).run()
    return low, high


def least(cells: Cells, ranks: Array, k: int) -> Array:
    width, size = ranks.shape
    out = cupy.empty((size, k, width), INT64)
    if out.size:
        keys, positions = (cupy.empty(out.size, t) for t in (cells.keys.dtype, _order_of(cells)))
        search = _Search(cells, ranks, keys, positions, k)
        search.run()
        search.launch("arrange", out.size, structs.divisor(k) + structs.numbers(width, at(out)))
    return out


def _order_of(cells: Cells) -> DType:
    return position_dtype(cells.groups, cells.keys.shape[1])


class _Search:
    """A ``Work`` of select.cu. With ``k``, ties go by position, and the items are collected."""

    def __init__(self, cells: Cells, ranks: Array, first: Array, second: Array, k: int = 0) -> None:
        (keys, groups, _), rows, order = cells, cells.keys.shape[1], _order_of(cells)
        settings = {
            "Key": keys.dtype, "Order": order, "BY_POSITION": k > 0, "IN_FLIGHT": 2 * IN_FLIGHT,
            "SPAN": SPAN, "THREADS": THREADS, "LONG_BYTES": _LONG_BYTES,
        }  # fmt: skip
        self._kernels, self._cells = Kernels("select", settings), ranks.size
        self._digits = keys.itemsize + order.itemsize * (k > 0)
        # Bounds on the long cells and on their pieces, whose numbers only the card learns.
        self._long = min(keys.size // SPAN, ranks.size) if min(rows, groups.longest) > SPAN else 0
        self._pieces = keys.size // SPAN + self._long
        scratch, sizes = Scratch(), (self._long * _LONG_BYTES, self._pieces * _PIECE_BYTES)
        parts = [*map(scratch.part, (_LISTED_BYTES, *sizes))]
        self._arrays = keys, groups.offsets, groups.order, ranks, first, second
        self._scratch = alloc(scratch.nbytes)
        self._work = (
            structs.numbers(ranks.size, rows, k)
            + structs.divisor(ranks.shape[1])
            + structs.numbers(*map(at, self._arrays), *(self._scratch.ptr + part for part in parts))
        )

    def run(self) -> None:
        zero(self._scratch.ptr, _LISTED_BYTES)
        self._in_warps("select", self._cells)
        if self._long:
            for _ in range(self._digits):
                self._in_warps("tally", self._pieces)
                self._in_warps("narrow", self._long)
            self._in_warps("answer", self._pieces)

    def launch(self, entry: str, threads: int, more: bytes = b"") -> None:
        self._kernels.launcher(threads, self._work + more, 0, entry=entry)()

    def _in_warps(self, entry: str, warps: int) -> None:
        self.launch(entry, min(32 * warps, WAVES * RESIDENT * card().processors))
