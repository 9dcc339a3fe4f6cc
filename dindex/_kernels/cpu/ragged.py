"""Moving rows between back-to-back sequences and a padded batch."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from dindex._core.dtypes import INT64, Constant
from dindex._core.indexing import Ragged
from dindex._core.programs import Context, Pointer
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import copy_long, repeat, view

_PAD, _UNPAD = Ragged.PAD.value, Ragged.UNPAD.value


class _Batch(NamedTuple):
    way: int
    places: int
    row_bytes: int
    fill: Memory
    fill_bytes: int


@dataclass(frozen=True, slots=True)
class MoveRagged:
    way: Ragged
    row_bytes: int
    fill: bytes

    def __call__(
        self, context: Context, x: Pointer, offsets: Pointer, out: Pointer, sequences: int,
        places: int, rows: int,
    ) -> None:  # fmt: skip
        batch = _Batch(self.way.value, places, self.row_bytes, self.fill, len(self.fill))
        _mover()(batch, x, offsets, sequences, rows, out)


def plan_ragged(
    way: Ragged, row_bytes: int, misalignment: int, fill: Constant | None, nbytes: int
) -> MoveRagged:
    return MoveRagged(way, row_bytes, bytes(1) if fill is None else fill.bits)


@cache
def _mover() -> Callable[..., None]:
    def move(
        batch: _Batch, x: Memory, borders: Memory, sequences: int, rows: int, out: Memory
    ) -> None:
        """Copy each sequence. ``rows`` bounds the rows that lie back to back."""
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
                copy_long(out + at, x + start * size, used)
                repeat(out + at + used, padded - used, batch.fill, batch.fill_bytes)
            elif batch.way == _UNPAD:
                copy_long(out + start * size, x + at, used)
            else:
                for k in range(length):
                    copy_long(out + at + k * size, x + at + (length - 1 - k) * size, size)
                copy_long(out + at + used, x + at + used, padded - used)

    return loop(move)
