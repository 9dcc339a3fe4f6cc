"""Sorting the keys of each cell, by CuPy's stable radix sort of all cells at once."""

import cupy

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import INT32, INT64, UINT32, UINT64
from dindex._core.ordering import Cells
from dindex._core.programs import NULL, SegmentsArg
from dindex._kernels.cuda.grouping import order_dtype
from dindex._kernels.cuda.launch import context, pointer
from dindex._kernels.cuda.offsets import plan_row_ids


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
    ids = cupy.empty(rows, INT32 if size < 2**31 else INT64)
    segments = SegmentsArg(rows, size, NULL, pointer(cells.groups.offsets))
    plan_row_ids(ids.dtype)(context(), segments, pointer(ids))
    dtype = order_dtype(width * (size + 2))
    return (ids.astype(dtype) + (cupy.arange(width, dtype=dtype)[:, None] * (size + 2) + 1)).ravel()


def _joined(high: Array, low: Array) -> Array:
    both = high.astype(UINT64)
    both <<= 32
    both |= low
    return both
