"""Sorting the keys of each cell, and counting the distinct ones."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, DType
from dindex._core.ordering import Cells
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.keys import Keyed, as_keyed
from dindex._kernels.cpu.memory import TypedPointer, view
from dindex._kernels.cpu.segments import run_of

#: From this length, a call of NumPy's sort costs little beside its work.
_LONG = 256
#: 2^64 over the golden ratio, as an int64: the multiplier that spreads keys best.
_GOLDEN = -0x61C8864680B583EB


def argsort(cells: Cells) -> Array:
    width, rows = cells.keys.shape
    # Only as much of the scratch as the longest cell needs is ever touched.
    spare = np.empty(rows, cells.keys.dtype), np.empty(rows, INT64)
    places = np.empty((width, rows), INT64)
    _sorter(cells.keys.dtype)(as_keyed(cells), places, *spare)
    return places


def count_distinct(cells: Cells) -> Array:
    offsets, counts = cells.groups.offsets, np.zeros(cells.nans.shape, INT64)
    for segment in np.flatnonzero(offsets[1:] - offsets[:-1] >= _LONG):
        cells.keys[:, offsets[segment] : offsets[segment + 1]].sort()
    _counter(cells.keys.dtype)(as_keyed(cells), np.empty(4 * _LONG, cells.keys.dtype), counts)
    return counts


@inlined
def _merge_runs(
    keys: TypedPointer,
    places: TypedPointer,
    to_keys: TypedPointer,
    to_places: TypedPointer,
    count: int,
    run: int,
) -> None:
    """Merge each two sorted runs into one, without branching on keys. Ties go to the left."""
    for start in range(0, count, 2 * run):
        middle, stop = min(start + run, count), min(start + 2 * run, count)
        left, right, i = start, middle, start
        while left < middle and right < stop:
            from_right = keys[right] < keys[left]
            at = left + (right - left & -int(from_right))
            to_keys[i], to_places[i] = keys[at], places[at]
            left, right, i = left + 1 - from_right, right + from_right, i + 1
        rest = (left if left < middle else right) - i
        for at in range(i, stop):
            to_keys[at], to_places[at] = keys[at + rest], places[at + rest]


@cache
def _sorter(dtype: DType) -> Callable[..., None]:
    size = dtype.itemsize

    def sort(cells: Keyed, out: Memory, spare_keys: Memory, spare_places: Memory) -> None:
        for cell in range(cells.width * cells.groups.size):
            column, segment = divmod(cell, cells.groups.size)
            start, stop = run_of(cells.groups, segment)
            first, count, run = column * cells.rows + start, stop - start, 1
            keys, other_keys = view(cells.keys + first * size, dtype), view(spare_keys, dtype)
            places, other_places = view(out + first * 8, INT64), view(spare_places, INT64)
            for i in range(count):
                places[i] = start + i
            while run < count:
                _merge_runs(keys, places, other_keys, other_places, count, run)
                keys, other_keys, places, other_places = other_keys, keys, other_places, places
                run *= 2
            for i in range(count):
                view(out, INT64)[first + i] = places[i]

    return loop(sort)


@inlined
def _count_by_hashing(keys: TypedPointer, count: int, table: TypedPointer) -> int:
    """Count distinct keys in a table at most a quarter full. Free slots hold the first key."""
    slots, free, distinct = 4, keys[0], 1
    while slots < 4 * count:
        slots *= 2
    for slot in range(slots):
        table[slot] = free
    for i in range(1, count):
        key = keys[i]
        mixed: Any = np.int64(key) * _GOLDEN
        slot = (mixed ^ mixed >> 32) * _GOLDEN >> 40 & slots - 1
        while table[slot] != free and table[slot] != key:
            slot = slot + 1 & slots - 1
        distinct += table[slot] != key
        table[slot] = key
    return distinct


@cache
def _counter(dtype: DType) -> Callable[..., None]:
    size = dtype.itemsize

    def count(cells: Keyed, table: Memory, counts: Memory) -> None:
        """Count each cell's distinct keys. The long cells are already sorted."""
        for cell in range(cells.width * cells.groups.size):
            column, segment = divmod(cell, cells.groups.size)
            start, stop = run_of(cells.groups, segment)
            keys, distinct = view(cells.keys + (column * cells.rows + start) * size, dtype), 1
            if stop - start >= _LONG:
                for i in range(1, stop - start):
                    distinct += keys[i] != keys[i - 1]
            elif stop > start:
                distinct = _count_by_hashing(keys, stop - start, view(table, dtype))
            view(counts, INT64)[cell] = distinct if stop > start else 0

    return loop(count)
