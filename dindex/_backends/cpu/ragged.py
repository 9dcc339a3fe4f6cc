"""Moving rows between back-to-back sequences and a padded batch."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dindex._backends.cpu.jit import Memory, loop
from dindex._backends.cpu.memory import copy, repeat, view
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.indexing import Ragged

_PAD, _UNPAD = Ragged.PAD.value, Ragged.UNPAD.value


class _Batch(NamedTuple):
    way: int
    places: int
    row_bytes: int
    fill: Memory
    fill_bytes: int


def plan_ragged(
    way: Ragged, x: Array, places: int, fill: Constant | None
) -> Callable[[Array, Array, Array], None]:
    row_bytes = math.prod(x.shape[1 if way is Ragged.PAD else 2 :]) * x.itemsize
    bits = bytes(x.itemsize) if fill is None else fill.bits
    if fill is not None and fill.dtype != x.dtype:
        bits = fill.array(x.dtype).tobytes()
    batch, run = _Batch(way.value, places, row_bytes, bits, len(bits)), _mover()

    def move(x: Array, offsets: Array, out: Array) -> None:
        flat = x if way is Ragged.PAD else out
        run(batch, x, offsets, offsets.size - 1, flat.nbytes // row_bytes, out)

    return move


@cache
def _mover() -> Callable[..., None]:
    def move(
        batch: _Batch, x: Memory, borders: Memory, sequences: int, rows: int, out: Memory
    ) -> None:
        """``rows`` bounds those that are back to back."""
        offsets, size, padded = (
            view(borders, INT64),
            batch.row_bytes,
            batch.places * batch.row_bytes,
        )
        for s in range(sequences):
            start = offsets[s] - (0 if batch.way == _PAD else offsets[0])
            length = max(min(offsets[s + 1] - offsets[s], batch.places, rows - start), 0)
            at, used = s * padded, length * size
            if batch.way == _PAD:
                copy(out + at, x + start * size, used)
                repeat(out + at + used, padded - used, batch.fill, batch.fill_bytes)
            elif batch.way == _UNPAD:
                copy(out + start * size, x + at, used)
            else:
                for k in range(length):
                    copy(out + at + k * size, x + at + (length - 1 - k) * size, size)
                copy(out + at + used, x + at + used, padded - used)

    return loop(move)
