"""Sorting the keys of each cell, by CuPy's stable radix sort of all cells at once."""

import cupy

from dindex._backends.cuda.grouping import ids_of, order_dtype
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT64, UINT32, UINT64
from dindex._spec.ordering import Cells
from dindex._spec.segments import SegmentIndex


def argsort(cells: Cells) -> Array:
    (width, rows), keys = cells.keys.shape, cells.keys.ravel()
    if not keys.size:
        return cupy.empty((width, rows), INT64)
    places = _sorted_places(_cell_numbers(cells), keys)
    return (places if width == 1 else places % rows).reshape(width, rows)


def count_distinct(cells: Cells) -> Array:
    (width, rows), keys = cells.keys.shape, cells.keys.ravel()
    if not keys.size:
        return cupy.zeros(cells.nans.shape, INT64)
    numbers = _cell_numbers(cells)
    if numbers.dtype == keys.dtype == UINT32:
        concrete(ordered := _joined(numbers, keys)).sort()
    else:
        ordered = keys[_sorted_places(numbers, keys)]
    # How often the key has changed, up to each place. There is one more for cells at the very end.
    changes = cupy.zeros(keys.size + 1, INT64)
    changes[1:-1] = ordered[1:] != ordered[:-1]
    changes, borders = changes.cumsum(), cells.groups.offsets + cupy.arange(width)[:, None] * rows
    starts, stops = borders[:, :-1], borders[:, 1:]
    return cupy.where(stops > starts, changes[stops - 1] - changes[starts] + 1, 0)


def _sorted_places(numbers: Array, keys: Array) -> Array:
    if numbers.dtype == keys.dtype == UINT32:
        return cupy.argsort(_joined(numbers, keys))
    by_key = cupy.argsort(keys)
    return by_key[cupy.argsort(numbers[by_key])]


def _cell_numbers(cells: Cells) -> Array:
    """They ascend. The places before a column's first cell have one, as do those after its last."""
    (width, size), rows = cells.nans.shape, cells.keys.shape[1]
    ids = ids_of(SegmentIndex(None, size, shape=(rows,), offsets=cells.groups.offsets))
    dtype = order_dtype(width * (size + 2))
    return (ids.astype(dtype) + (cupy.arange(width, dtype=dtype)[:, None] * (size + 2) + 1)).ravel()


def _joined(high: Array, low: Array) -> Array:
    both = high.astype(UINT64)
    both <<= 32
    both |= low
    return both
