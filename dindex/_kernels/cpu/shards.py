"""Finding rows among a table's shards."""

from collections.abc import Callable
from functools import cache

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import view, within


def locate_rows(rows: Array, size: int, starts: Array, step: int, out: Array) -> None:
    _locator(len(starts))(rows, len(rows), size, starts, step, out)


@cache
def _locator(shards: int) -> Callable[..., None]:
    """The number of shards is compiled in, as a division by a constant is much quicker."""

    def locate(rows: Memory, count: int, size: int, starts: Memory, step: int, out: Memory) -> None:
        for i in range(count):
            row, found = view(rows, INT64)[i], -1
            if within(row, size):
                found = view(starts, INT64)[row % shards] + row // shards * step
            view(out, INT64)[i] = found

    return loop(locate)
