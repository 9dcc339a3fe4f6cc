"""Launching the kernels that find the keys of some ranks in each cell."""

import cupy

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, DType
from dindex._core.ordering import Cells
from dindex._core.programs import Pointer
from dindex._kernels.cuda import signatures, structs
from dindex._kernels.cuda.abi import Signature
from dindex._kernels.cuda.keys import position_dtype
from dindex._kernels.cuda.launch import card, context, load, padded, pointer, zero
from dindex._kernels.cuda.policy import IN_FLIGHT, RESIDENT, THREADS

#: The most keys that one warp reads: 16 for each bin that it then adds to a long cell's.
SPAN = 4096
#: Warps take their work in turns. A few times as many as the card holds end close together.
WAVES = 4
#: The sizes of select.cu's structures.
_LISTED_BYTES, _PIECE_BYTES, _LONG_BYTES = 16, 16, 64 + 8 * 256
_pack_work = signatures.select_work.packer()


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
        arrange = load(signatures.arrange, search.settings)
        arrange(search.stream, out.size, search.work, structs.divisor(k), width, pointer(out))
    return out


def _order_of(cells: Cells) -> DType:
    return position_dtype(cells.groups, cells.keys.shape[1])


class _Search:
    """A ``Work`` of select.cu. With ``k``, ties go by position, and the items are collected."""

    def __init__(self, cells: Cells, ranks: Array, first: Array, second: Array, k: int = 0) -> None:
        (keys, groups, _), rows, order = cells, cells.keys.shape[1], _order_of(cells)
        self.settings = {
            "Key": keys.dtype, "Order": order, "BY_POSITION": k > 0, "IN_FLIGHT": 2 * IN_FLIGHT,
            "SPAN": SPAN, "THREADS": THREADS, "LONG_BYTES": _LONG_BYTES,
        }  # fmt: skip
        self._cells, (allocate, self.stream) = ranks.size, context()
        self._digits = keys.itemsize + order.itemsize * (k > 0)
        # Bounds on the long cells and on their pieces, whose numbers only the card learns.
        self._long = min(keys.size // SPAN, ranks.size) if min(rows, groups.longest) > SPAN else 0
        self._pieces = keys.size // SPAN + self._long
        long_bytes = padded(self._long * _LONG_BYTES)
        self._memory, self._listed = allocate(
            _LISTED_BYTES + long_bytes + self._pieces * _PIECE_BYTES
        )
        long_cells = Pointer(self._listed + _LISTED_BYTES)
        self.work = _pack_work(
            ranks.size, rows, k, structs.divisor(ranks.shape[1]), pointer(keys),
            pointer(groups.offsets), pointer(groups.order), pointer(ranks), pointer(first),
            pointer(second), self._listed, long_cells, Pointer(long_cells + long_bytes),
        )  # fmt: skip

    def run(self) -> None:
        zero(self.stream, self._listed, _LISTED_BYTES)
        self._in_warps(signatures.select, self._cells)
        if self._long:
            for _ in range(self._digits):
                self._in_warps(signatures.tally, self._pieces)
                self._in_warps(signatures.narrow, self._long)
            self._in_warps(signatures.answer, self._pieces)

    def _in_warps(self, signature: Signature[signatures.SelectWork], warps: int) -> None:
        threads = min(32 * warps, WAVES * RESIDENT * card().processors)
        load(signature, self.settings)(self.stream, threads, self.work)
