"""The keys of values, laid out so that those of each cell stand together."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.errors import Rejected
from dindex._core.ordering import Cells, Coding, Positions, key_dtype
from dindex._core.segments import Csr, SegmentIndex
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import kind_of, view
from dindex._kernels.cpu.policy import fixed_kind
from dindex._kernels.cpu.segments import (
    CsrView,
    Ids,
    as_ids,
    groups_of,
    is_grouped,
    row_at,
    run_of,
    segment_of,
)

#: This many rows stay in the cache while one column after another is read from them.
_TILE_ROWS = 256
#: A counting sort writes to a cache line for each segment. If those are more than the L2 cache
#: holds, it is quicker to first sort the rows into this many ranges of segments.
_CACHED_SEGMENTS, _RANGES = 1 << 14, 256

#: A counting sort on one thread keeps the order of rows.
stable_groups = groups_of


class Keyed(NamedTuple):
    """``Cells`` as a loop reads them."""

    keys: Memory
    rows: int
    width: int
    groups: CsrView
    nans: Memory


class _Column(NamedTuple):
    """Single values, ``step`` bytes apart, and where they first stood if they have moved."""

    ids: Ids
    values: Memory
    step: int
    positions: Memory


def as_keyed(cells: Cells) -> Keyed:
    (width, rows), (offsets, order, _) = cells.keys.shape, cells.groups
    kind, entries = (0, rows) if order is None else (kind_of(order.dtype), order.size)
    groups = CsrView(offsets, offsets.size - 1, order, kind, entries)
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
    ids, row_step = as_ids(index.ids, index.size, index.drop), concrete(bits).strides[0]
    placed = positions is not Positions.NONE
    offsets, order = _sort_keys(_Column(ids, bits, row_step, None), coding, placed, keys, nans)
    return Cells(keys, Csr(offsets, order), nans)


def _sort_keys(
    rows: _Column, coding: Coding, placed: bool, keys: Array, nans: Array
) -> tuple[Array, Array | None]:
    """Group keys by a counting sort, which gives the offsets, and the order if ``placed``."""
    count, size, dtype = rows.ids.rows, rows.ids.size, keys.dtype

    def sort(rows: _Column, shift: int, values: Array, ids: Array | None) -> tuple[Array, Any]:
        cursors = np.zeros((size - 1 >> shift) + 3, INT64)
        order = np.empty(count, INT64) if placed else None
        distribute = _pusher(dtype, ids is None, fixed_kind(rows.ids.kind, count))
        if not distribute(rows, shift, coding, cursors, values, ids, order, nans):
            raise Rejected
        return cursors[:-1], order

    if _CACHED_SEGMENTS < size < 2**31:
        values, ids = np.empty(count, dtype), np.empty(count, INT32)
        offsets, order = sort(rows, (size // _RANGES).bit_length(), values, ids)
        rows = _Column(as_ids(ids[: offsets[-1]], size, False), values, dtype.itemsize, order)
    return sort(rows, 0, keys, None)


@inlined
def _key(bits: Any, coding: Coding) -> tuple[Any, bool]:
    """Return a value's sort key and whether it is NaN, with no branch to mispredict on its sign."""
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
def _pusher(dtype: DType, final: bool, kind: int) -> Callable[..., bool]:
    def distribute(
        rows: _Column, shift: int, coding: Coding, places: Memory, values: Memory, ids: Memory,
        order: Memory, nans: Memory,
    ) -> bool:  # fmt: skip
        """Move rows by their shifted ids: as keys if it is ``final``, and else with those ids.

        Each cursor starts one place up, and so ends as the next offset.
        """
        memory, own_kind, count, size, wrap, drop = rows.ids
        given = Ids(memory, kind if kind else own_kind, count, size, wrap, drop)
        cursors, shift = view(places + 8, INT64), 0 if final else shift
        for i in range(count):
            segment = segment_of(given, i)
            if segment >= 0:
                cursors[(segment >> shift) + 1] += 1
            elif not drop:
                return False
        for k in range((size - 1 >> shift) + 1):
            cursors[k + 1] += cursors[k]
        for i in range(count):
            segment = segment_of(given, i)
            if segment < 0 or cursors[segment >> shift] >= count:
                continue
            place, bits = cursors[segment >> shift], view(rows.values + i * rows.step, dtype)[0]
            cursors[segment >> shift] = place + 1
            if final:
                view(values, dtype)[place], is_nan = _key(bits, coding)
                if is_nan:
                    view(nans, INT64)[segment] += 1
            else:
                view(values, dtype)[place], view(ids, INT32)[place] = bits, segment
            if order:
                view(order, INT64)[place] = view(rows.positions, INT64)[i] if rows.positions else i
        return True

    return loop(distribute)
