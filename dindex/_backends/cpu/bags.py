"""Sums of rows that are grouped by segment: a sparse matrix times a dense one.

A segment's sum stays in registers, and each row of the result is written once.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from dindex._backends.cpu import lanes
from dindex._backends.cpu.blocks import is_packed
from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, entry, kind_of, prefetch_row, view, within
from dindex._backends.cpu.segments import as_ids, check_range, groups_of, is_grouped
from dindex._backends.cpu.sums import CHAIN, WIDE
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._spec.errors import Rejected
from dindex._spec.segments import RowSource, SegmentIndex

#: Columns are added in two tiles at a time, which overlap where the width is not twice a tile.
#: Two of the largest fill the vector registers, and each size is a loop to compile.
_TILE_BYTES = (256, 128, 64, 16)


class _Bags(NamedTuple):
    offsets: Memory
    size: int
    #: The entries in order of their segments, if they do not stand so.
    order: Memory
    order_kind: int
    entries: int
    indices: Memory
    index_kind: int
    drop: bool
    values: Memory
    rows: int
    stride: int
    weights: Memory
    heads: int
    #: The columns of one head.
    width: int


def suits(index: SegmentIndex, source: RowSource, dtype: DType) -> bool:
    """Whether ``add_bags`` can make a table of ``dtype``, and is the fastest way."""
    values, _, indices, weights, _ = source
    if values is None or dtype not in (FLOAT32, FLOAT64) or not is_packed(values, dtype):
        return False
    if not values.size or (weights is not None and weights.dtype != dtype):
        return False
    if index.given_ids is None:
        return True
    if is_grouped(index):
        return index.size < index.rows
    # A sort pays if it saves a copy of wide rows, or serves the next call too.
    return indices is not None and (values.shape[1] >= WIDE or index.prepared is not None)


def add_bags(index: SegmentIndex, source: RowSource, out: Array, counts: Array | None) -> None:
    """Write every row of ``out`` and of ``counts``."""
    values, _, indices, weights, drop = source
    assert values is not None
    offsets, order = groups_of(index)
    if indices is not None and not drop and offsets[-1] - offsets[0] != index.rows:
        check_range(as_ids(indices, len(values), False))
    heads = 1 if weights is None else weights.size // index.rows
    width = values.shape[1] // heads
    bags = _Bags(
        offsets, index.size, order, 0 if order is None else kind_of(order.dtype),
        index.rows if order is None else order.size,
        indices, 0 if indices is None else kind_of(indices.dtype), drop,
        values, len(values), concrete(values).strides[0], weights, heads, width,
    )  # fmt: skip
    sums = FLOAT64 if width < WIDE else out.dtype
    tiles = [size // sums.itemsize for size in _TILE_BYTES]
    tile = next((tile for tile in tiles if tile < width), 1)
    if not _adder(out.dtype, sums, tile)(bags, out, counts, np.empty((2, heads * width))):
        raise Rejected


@cache
def _adder(dtype: DType, sums_type: DType, tile: int) -> Callable[..., bool]:
    itemsize, sum_size, number = dtype.itemsize, sums_type.itemsize, dtype.type
    in_place = dtype == sums_type

    def add_bags(bags: _Bags, out: Memory, counts: Memory, scratch: Memory) -> bool:
        columns, offsets = bags.heads * bags.width, view(bags.offsets, INT64)
        totals = view(scratch, FLOAT64)
        for segment in range(bags.size):
            low, high = max(offsets[segment], 0), min(offsets[segment + 1], bags.entries)
            result = out + segment * columns * itemsize
            part = result if in_place else scratch + columns * 8
            start, dropped = low, 0
            while True:
                stop = min(start + CHAIN, high)
                head, column = 0, 0
                while head < bags.heads:
                    left = head * bags.width + min(column, bags.width - tile)
                    right = head * bags.width + min(column + tile, bags.width - tile)
                    a, b, missed = lanes.zeros(sums_type, tile), lanes.zeros(sums_type, tile), 0
                    for k in range(start, stop):
                        if bags.indices:
                            ahead = _row(bags, _entry(bags, min(k + AHEAD, bags.entries - 1)))
                            address = bags.values + ahead * bags.stride + left * itemsize
                            prefetch_row(address, (right + tile - left) * itemsize)
                        at = _entry(bags, k)
                        row = _row(bags, at)
                        if not within(row, bags.rows):
                            missed += 1
                            continue
                        weight = number(1)
                        if bags.weights:
                            weight = view(bags.weights, dtype)[at * bags.heads + head]
                        address = bags.values + row * bags.stride
                        a = lanes.add_scaled(a, address + left * itemsize, weight)
                        b = lanes.add_scaled(b, address + right * itemsize, weight)
                    lanes.store(a, part + left * sum_size)
                    lanes.store(b, part + right * sum_size)
                    column += 2 * tile
                    if column >= bags.width:
                        head, column = head + 1, 0
                dropped += missed
                if high - low > CHAIN or not in_place:
                    for j in range(columns):
                        totals[j] = (totals[j] if start > low else 0) + view(part, sums_type)[j]
                        view(result, dtype)[j] = totals[j]
                if stop >= high:
                    break
                start = stop
            if dropped and not bags.drop:
                return False
            if counts:
                view(counts, INT64)[segment] = high - low - dropped
        return True

    return loop(add_bags)


@step
def _entry(bags: _Bags, k: int) -> int:
    return entry(bags.order, bags.order_kind, k) if bags.order else k


@step
def _row(bags: _Bags, at: int) -> int:
    return entry(bags.indices, bags.index_kind, at) if bags.indices else at
