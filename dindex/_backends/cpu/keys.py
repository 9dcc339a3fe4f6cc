"""The keys of values, laid out so that those of each cell stand together."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, entry, kind_of, prefetch, view, within
from dindex._backends.cpu.segments import (
    Grouped,
    Ids,
    as_ids,
    groups_of,
    is_grouped,
    row_at,
    run_of,
    segment_of,
)
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT64, DType
from dindex._spec.errors import Rejected
from dindex._spec.ordering import Cells, Coding, Positions, key_dtype
from dindex._spec.segments import Groups, SegmentIndex

#: This many rows stay in the cache while one column after another is read from them.
_TILE_ROWS = 256

#: A counting sort on one thread keeps the order of rows.
stable_groups = groups_of


class Keyed(NamedTuple):
    """``Cells`` as a loop reads them."""

    keys: Memory
    rows: int
    width: int
    groups: Grouped
    nans: Memory


def as_keyed(cells: Cells) -> Keyed:
    (width, rows), (offsets, order, _) = cells.keys.shape, cells.groups
    kind, entries = (0, rows) if order is None else (kind_of(order.dtype), order.size)
    groups = Grouped(offsets, offsets.size - 1, order, kind, entries)
    return Keyed(cells.keys, rows, width, groups, cells.nans)


def cells_of(values: Array, index: SegmentIndex, coding: Coding, positions: Positions) -> Cells:
    dtype, (rows, width) = key_dtype(values.dtype), values.shape
    bits = np.require(values.view(f"u{values.itemsize}"), dtype, "A")
    keys, nans = np.empty((width, rows), dtype), np.zeros((width, index.size), INT64)
    if width != 1 or is_grouped(index):
        cells = Cells(keys, groups_of(index), nans)
        _puller(dtype)(bits, *concrete(bits).strides, coding, as_keyed(cells))
        return cells
    # Reading single values in the order of their groups would miss the cache for each.
    ids, cursors = as_ids(index.ids, index.size, index.drop), np.zeros(index.size + 2, INT64)
    order = None if positions is Positions.NONE else np.empty(rows, INT64)
    push = _pusher(dtype)
    if not push(bits, concrete(bits).strides[0], coding, ids, cursors, keys, order, nans):
        raise Rejected
    return Cells(keys, Groups(cursors[:-1], order), nans)


@step
def _key(bits: Any, coding: Coding) -> tuple[Any, bool]:
    """And whether it is NaN. A branch on the sign would be guessed wrong half the time."""
    key = type(bits)
    sign = key(1 << coding.sign_place - 1 if coding.sign_place else 0)
    if coding.infinity:
        magnitude = key(bits & key(sign - key(1)))
        negative, nan = key(-int(bits >= sign)), key(-int(magnitude > key(coding.infinity)))
        ascending = key(key(sign + key(magnitude ^ negative) - negative) | nan)
    else:
        ascending = key(key(bits ^ sign) - key(coding.is_date))
    is_nan = (ascending == key(-1)) & (coding.infinity | coding.is_date != 0)
    return key(key(ascending ^ key(-coding.descending)) - key(coding.nan_last)), is_nan


@cache
def _puller(dtype: DType) -> Callable[..., None]:
    def pull(values: Memory, row_step: int, column_step: int, coding: Coding, cells: Keyed) -> None:
        groups, keys = cells.groups, view(cells.keys, dtype)
        for segment in range(groups.size):
            start, stop = run_of(groups, segment)
            for first in range(start, stop, _TILE_ROWS):
                for column in range(cells.width):
                    nans, own = 0, values + column * column_step
                    for i in range(first, min(first + _TILE_ROWS, stop)):
                        bits = view(own + row_at(groups, i) * row_step, dtype)[0]
                        keys[column * cells.rows + i], is_nan = _key(bits, coding)
                        nans += is_nan
                    if nans:
                        view(cells.nans, INT64)[column * groups.size + segment] += nans

    return loop(pull)


@cache
def _pusher(dtype: DType) -> Callable[..., bool]:
    size = dtype.itemsize

    def push(
        values: Memory, row_step: int, coding: Coding, ids: Ids, places: Memory, keys: Memory,
        order: Memory, nans: Memory,
    ) -> bool:  # fmt: skip
        """A counting sort that moves keys. Each cursor ends as the next segment's offset."""
        cursors = view(places + 8, INT64)
        for i in range(ids.rows):
            segment = segment_of(ids, i)
            if segment >= 0:
                cursors[segment + 1] += 1
            elif not ids.drop:
                return False
        for segment in range(ids.size):
            cursors[segment + 1] += cursors[segment]
        for i in range(ids.rows):
            # The cursor of a row is fetched before the places that it points to.
            prefetch(places + 8 + 8 * _id_near(ids, i + 2 * AHEAD))
            ahead, segment = _id_near(ids, i + AHEAD), segment_of(ids, i)
            if within(ahead, ids.size):
                prefetch(keys + cursors[ahead] * size)
                if order:
                    prefetch(order + cursors[ahead] * 8)
            if segment < 0 or cursors[segment] >= ids.rows:
                continue
            place, bits = cursors[segment], view(values + i * row_step, dtype)[0]
            cursors[segment] = place + 1
            view(keys, dtype)[place], is_nan = _key(bits, coding)
            if is_nan:
                view(nans, INT64)[segment] += 1
            if order:
                view(order, INT64)[place] = i
        return True

    return loop(push)


@step
def _id_near(ids: Ids, i: int) -> int:
    return entry(ids.memory, ids.kind, min(i, ids.rows - 1))
