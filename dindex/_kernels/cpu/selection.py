"""The keys of some ranks in each cell, by quickselect."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, DType
from dindex._core.ordering import Cells
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.keys import Keyed, as_keyed
from dindex._kernels.cpu.memory import TypedPointer, view, within
from dindex._kernels.cpu.segments import row_at, run_of

#: From this many keys, a pivot is worth taking from three. It is drawn by Knuth's generator.
_SAMPLED, _MULTIPLIER, _INCREMENT = 16, 6364136223846793005, 1442695040888963407
#: So many keys fill a few vectors, and comparing all pairs of them beats mispredicted branches.
_FEW = 16


def select(cells: Cells, ranks: Array) -> tuple[Array, Array]:
    low, high = np.zeros((2, *ranks.shape), cells.keys.dtype)
    _selector(low.dtype)(as_keyed(cells), ranks, np.empty(_FEW, low.dtype), low, high)
    return low, high


def least(cells: Cells, ranks: Array, k: int) -> Array:
    (width, size), keys = ranks.shape, cells.keys
    # Only as much of the scratch as the longest cell needs is ever touched.
    out, scratch = np.full((size, k, width), -1, INT64), np.empty(keys.shape[1], keys.dtype)
    _collector(keys.dtype)(as_keyed(cells), ranks, k, scratch, out)
    return out


@inlined
def _partition(keys: TypedPointer, start: int, stop: int, pivot: Any, with_ties: bool) -> int:
    """Move the keys below ``pivot`` to the front without branching, and return where they end."""
    end = start
    for i in range(start, stop):
        key = keys[i]
        keys[i] = keys[end]
        keys[end] = key
        end += key <= pivot if with_ties else key < pivot
    return end


@inlined
def _pivot(keys: TypedPointer, start: int, stop: int, draw: int) -> Any:
    """Return the median of three keys, from places that no pattern in the data can keep hitting."""
    third = (stop - start) // 3
    if stop - start < _SAMPLED:
        return keys[start + third]
    at = start + int((draw >> 32 & 0xFFFFFFFF) * 2.0**-32 * third)
    a, b, c = keys[at], keys[at + third], keys[at + 2 * third]
    return max(min(a, b), min(max(a, b), c))


@inlined
def _quickselect(keys: TypedPointer, start: int, stop: int, at: int) -> None:
    """Bring to ``at`` the key that sorting would, with none larger before it or less after it."""
    draw = start
    while stop - start > 1:
        draw = draw * _MULTIPLIER + _INCREMENT
        pivot = _pivot(keys, start, stop, draw)
        end = _partition(keys, start, stop, pivot, False)
        if end == start:
            start = _partition(keys, start, stop, pivot, True)
            if at < start:
                return
        elif at < end:
            stop = end
        else:
            start = end


@inlined
def _pair_by_quickselect(keys: TypedPointer, start: int, stop: int, at: int) -> tuple[Any, Any]:
    _quickselect(keys, start, stop, at)
    following = keys[stop - 1]
    for i in range(at + 1, stop):
        following = min(following, keys[i])
    return keys[at], following


@inlined
def _pair_by_counting(
    keys: TypedPointer, start: int, stop: int, rank: int, padded: TypedPointer
) -> tuple[Any, Any]:
    """Find the keys of two ranks: each is the greatest with at most so many keys below it."""
    key = type(keys[start])
    for j in range(_FEW):
        padded[j] = keys[min(start + j, stop - 1)] | key(-int(start + j >= stop))
    low = high = key(0)
    for i in range(start, stop):
        below = 0
        for j in range(_FEW):
            below += padded[j] < keys[i]
        low = max(low, key(keys[i] & key(-int(below <= rank))))
        high = max(high, key(keys[i] & key(-int(below <= rank + 1))))
    return low, high


@cache
def _selector(dtype: DType) -> Callable[..., None]:
    def select(cells: Keyed, ranks: Memory, scratch: Memory, low: Memory, high: Memory) -> None:
        for column in range(cells.width):
            keys = view(cells.keys + column * cells.rows * size, dtype)
            for segment in range(cells.groups.size):
                cell = column * cells.groups.size + segment
                start, stop = run_of(cells.groups, segment)
                rank = view(ranks, INT64)[cell]
                if not within(rank, stop - start):
                    continue
                if stop - start <= _FEW:
                    pair = _pair_by_counting(keys, start, stop, rank, view(scratch, dtype))
                else:
                    pair = _pair_by_quickselect(keys, start, stop, start + rank)
                view(low, dtype)[cell], view(high, dtype)[cell] = pair

    size = dtype.itemsize
    return loop(select)


@cache
def _collector(dtype: DType) -> Callable[..., None]:
    def collect(cells: Keyed, ranks: Memory, k: int, scratch: Memory, out: Memory) -> None:
        best, width = view(scratch, dtype), cells.width
        for column in range(width):
            keys = view(cells.keys + column * cells.rows * size, dtype)
            for segment in range(cells.groups.size):
                start, stop = run_of(cells.groups, segment)
                count = view(ranks, INT64)[column * cells.groups.size + segment] + 1
                if not 0 < count <= stop - start:
                    continue
                for i in range(start, stop):
                    best[i - start] = keys[i]
                _quickselect(best, 0, stop - start, count - 1)
                bound, ties = best[count - 1], 0
                for i in range(count):
                    ties += best[i] == bound
                # An insertion sort, of rows that come in their order.
                positions, taken = view(out + (segment * k * width + column) * 8, INT64), 0
                for i in range(start, stop):
                    key = keys[i]
                    if key < bound or (key == bound and ties > 0):
                        place, taken, ties = taken, taken + 1, ties - (key == bound)
                        while place and best[place - 1] > key:
                            best[place] = best[place - 1]
                            positions[place * width] = positions[(place - 1) * width]
                            place -= 1
                        best[place], positions[place * width] = key, row_at(cells.groups, i)

    size = dtype.itemsize
    return loop(collect)
