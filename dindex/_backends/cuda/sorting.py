"""Sorting the keys of each cell, by CuPy's stable radix sort of all cells at once."""

import cupy

from dindex._backends.cuda.grouping import ids_of, order_dtype
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, UINT32, UINT64
from dindex._spec.segments import Groups, SegmentIndex


def argsort(keys: Array, groups: Groups) -> Array:
    if not keys.size:
        return cupy.empty(keys.shape, INT64)
    cells, flat = _cell_numbers(keys, groups), keys.ravel()
    if cells.dtype == flat.dtype == UINT32:
        places = cupy.argsort(_joined(cells, flat))
    else:
        by_key = cupy.argsort(flat)
        places = by_key[cupy.argsort(cells[by_key])]
    return (places if len(keys) == 1 else places % keys.shape[1]).reshape(keys.shape)


def count_distinct(keys: Array, groups: Groups) -> Array:
    (width, rows), offsets = keys.shape, groups.offsets
    if not keys.size:
        return cupy.zeros((width, len(offsets) - 1), INT64)
    if keys.dtype == UINT32 == _number_dtype(keys, groups):
        ordered = _joined(_cell_numbers(keys, groups), keys.ravel())
        ordered.sort()
    else:
        ordered = cupy.take_along_axis(keys, argsort(keys, groups), 1).ravel()
    # How often the key has changed, up to each place. There is one more for cells at the very end.
    changes = cupy.zeros(keys.size + 1, INT64)
    changes[1:-1] = ordered[1:] != ordered[:-1]
    changes, borders = changes.cumsum(), offsets + cupy.arange(width)[:, None] * rows
    starts, stops = borders[:, :-1], borders[:, 1:]
    return cupy.where(stops > starts, changes[stops - 1] - changes[starts] + 1, 0)


def _number_dtype(keys: Array, groups: Groups) -> cupy.dtype:
    return order_dtype(len(keys) * (len(groups.offsets) + 1))


def _cell_numbers(keys: Array, groups: Groups) -> Array:
    """They ascend. The places before a column's first cell have one, as do those after its last."""
    (width, rows), size, dtype = keys.shape, len(groups.offsets) - 1, _number_dtype(keys, groups)
    ids = ids_of(SegmentIndex(None, size, shape=(rows,), offsets=groups.offsets))
    firsts = cupy.arange(width, dtype=dtype)[:, None] * (size + 2) + 1
    return (ids.astype(dtype) + firsts).ravel()


def _joined(high: Array, low: Array) -> Array:
    both = high.astype(UINT64)
    both <<= 32
    both |= low
    return both
