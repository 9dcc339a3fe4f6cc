"""Finding rows among a table's shards."""

from collections.abc import Callable
from functools import cache

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64
from dindex._core.errors import Rejected
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import view, within


def locate_rows(
    rows: Array, size: int, starts: Array, step: int, out: Array, checked: bool
) -> None:
    if not _locator(len(starts))(rows, len(rows), size, starts, step, out) and checked:
        raise Rejected


@cache
def _locator(shards: int) -> Callable[..., bool]:
    """The number of shards is compiled in, as a division by a constant is much quicker."""

    def locate(rows: Memory, count: int, size: int, starts: Memory, step: int, out: Memory) -> bool:
        all_inside = True
        for i in range(count):
            row, found = view(rows, INT64)[i], -1
            if within(row, size):
                found = view(starts, INT64)[row % shards] + row // shards * step
            view(out, INT64)[i] = found
            all_inside &= found >= 0
        return all_inside

    return loop(locate)
