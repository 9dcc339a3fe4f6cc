"""Sorting the keys of each cell, by merging."""

from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.keys import Cells, cells_of
from dindex._backends.cpu.memory import Pointer, view
from dindex._backends.cpu.segments import run_of
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, DType
from dindex._spec.segments import Groups


def argsort(keys: Array, groups: Groups) -> Array:
    places = np.tile(np.arange(keys.shape[1]), (len(keys), 1))
    _sort(keys, groups, places)
    return places


def count_distinct(keys: Array, groups: Groups) -> Array:
    return _sort(keys, groups, None)


def _sort(keys: Array, groups: Groups, places: Array | None) -> Array:
    """Sort the places by their keys; or with none, count the distinct keys of each cell."""
    (width, rows), size = keys.shape, groups.offsets.size - 1
    # Only as much of the scratch as the longest cell needs is ever touched.
    spare = np.empty(rows, keys.dtype), None if places is None else np.empty(rows, INT64)
    counts = np.zeros((width, size), INT64)
    _sorter(keys.dtype, places is not None)(cells_of(keys, groups), places, *spare, counts)
    return counts


@step
def _merge_runs(
    keys: Pointer, places: Pointer, to_keys: Pointer, to_places: Pointer, count: int, run: int,
    with_places: bool,
) -> None:  # fmt: skip
    """Merge each two sorted runs into one. Ties go to the left, and no branch is a guess."""
    for start in range(0, count, 2 * run):
        middle, stop = min(start + run, count), min(start + 2 * run, count)
        left, right = start, middle
        for i in range(start, stop):
            a, b = keys[min(left, middle - 1)], keys[min(right, stop - 1)]
            from_right = (left == middle) | ((right < stop) & (b < a))
            at = left + (right - left) * from_right
            to_keys[i] = keys[at]
            if with_places:
                to_places[i] = places[at]
            left, right = left + 1 - from_right, right + from_right


@cache
def _sorter(dtype: DType, with_places: bool) -> Callable[..., None]:
    def sort(cells: Cells, all_places: Memory, spare: Memory, more: Memory, counts: Memory) -> None:
        for cell in range(cells.width * cells.groups.size):
            column, segment = divmod(cell, cells.groups.size)
            start, stop = run_of(cells.groups, segment)
            first, count = column * cells.rows + start, stop - start
            keys, other_keys = view(cells.keys + first * size, dtype), view(spare, dtype)
            places = own = view(all_places + first * 8 * with_places, INT64)
            other_places, run = view(more, INT64), 1
            while run < count:
                _merge_runs(keys, places, other_keys, other_places, count, run, with_places)
                keys, other_keys, places, other_places = other_keys, keys, other_places, places
                run *= 2
            for i in range(count):
                if with_places:
                    own[i] = places[i]
                else:
                    view(counts, INT64)[cell] += (i == 0) | (keys[i] != keys[max(i - 1, 0)])

    size = dtype.itemsize
    return loop(sort)
