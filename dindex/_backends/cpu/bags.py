"""Sums of rows that are grouped by segment: a sparse matrix times a dense one.

A segment's sum stays in registers, and each row of the result is written once.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._backends.cpu import lanes
from dindex._backends.cpu.blocks import WIDE, is_packed
from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import (
    AHEAD,
    Pointer,
    entry,
    kind_of,
    opaque,
    prefetch,
    unlikely,
    view,
    within,
)
from dindex._backends.cpu.segments import (
    Grouped,
    as_grouped,
    as_ids,
    check_range,
    is_grouped,
    row_at,
    run_of,
)
from dindex._backends.cpu.sums import CHAIN
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._spec.errors import Rejected
from dindex._spec.segments import Prepared, RowSource, SegmentIndex

#: Columns are added in two tiles at a time, which overlap unless they just fill the width. LLVM
#: keeps only powers of two in registers, two of the largest fill those, and each pair is a loop.
_TILE_BYTES = (16, 64, 128, 256)
#: The entries whose rows are found at a time. They stay in the first cache, and hold a CHAIN.
_WINDOW = 1024
#: The offset of an entry that names no row.
_NOWHERE = -(2**62)
#: More indices than this outgrow the second cache, and to read them out of order doubles the time.
_CACHED_BYTES = 1 << 20
#: The end of a run is a wrong guess of the processor's, as dear as sweeping so many narrow rows.
_SHORT_RUN = 16


class _Bags(NamedTuple):
    groups: Grouped
    indices: Memory
    index_kind: int
    #: Whether the indices already stand in the order of the groups.
    ordered: bool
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
        is_narrow = indices is None and values.shape[1] < WIDE
        return index.size * (_SHORT_RUN if is_narrow else 1) < index.rows
    # A sort pays if it saves a copy of wide rows, or serves the next call too.
    return indices is not None and (values.shape[1] >= WIDE or index.prepared is not None)


def add_bags(index: SegmentIndex, source: RowSource, out: Array, counts: Array | None) -> None:
    """Write every row of ``out`` and of ``counts``."""
    values, _, indices, weights, drop = source
    assert values is not None
    groups = as_grouped(index)
    if indices is not None and not drop and groups.offsets[-1] - groups.offsets[0] != index.rows:
        check_range(as_ids(indices, len(values), False))
    stride = concrete(values).strides[0]
    if indices is None and weights is None and groups.order is None and values.shape[1] == 1:
        _run_adder(out.dtype)(groups, values, stride, out, counts)
        return
    heads = 1 if weights is None else weights.size // index.rows
    width = values.shape[1] // heads
    ordered = _kept_in_order(indices, index.prepared)
    indices = indices if ordered is None else ordered
    kind = 0 if indices is None else kind_of(indices.dtype)
    bags = _Bags(
        groups, indices, kind, ordered is not None, drop,
        values, len(values), stride, weights, heads, width,
    )  # fmt: skip
    sums = FLOAT64 if width < WIDE else out.dtype
    tiles = [1, *(size // sums.itemsize for size in _TILE_BYTES if size < width * sums.itemsize)]
    right = next((tile for tile in tiles[-3:] if tiles[-1] + tile >= width), tiles[-1])
    window, scratch = np.empty(_WINDOW + AHEAD, INT64), np.empty((2, heads * width))
    if not _adder(out.dtype, sums, tiles[-1], right)(bags, window, scratch, out, counts):
        raise Rejected


def _kept_in_order(indices: Array | None, prepared: Prepared | None) -> Array | None:
    """A graph's layers all bring the same indices, which are quicker to compare than to order."""
    order = prepared.groups.order if prepared and prepared.groups else None
    if prepared is None or order is None or indices is None or indices.nbytes <= _CACHED_BYTES:
        return None
    kept, given = prepared.indices, concrete(indices)
    if kept is None or not np.array_equal(concrete(kept[0]), given):
        kept = prepared.indices = given.copy(), given.take(concrete(order))
    return kept[1]


@cache
def _run_adder(dtype: DType) -> Callable[..., None]:
    def add_runs(groups: Grouped, values: Memory, stride: int, out: Memory, counts: Memory) -> None:
        """Single values that stand in order need no window and no tiles."""
        for segment in range(groups.size):
            low, high = run_of(groups, segment)
            total, k = 0.0, low
            while k < high:
                total += view(values + k * stride, dtype)[0]
                k = opaque(k + 1)
            view(out, dtype)[segment] = total
            if counts:
                view(counts, INT64)[segment] = k - low

    return loop(add_runs)


@cache
def _adder(dtype: DType, sums_type: DType, left: int, right: int) -> Callable[..., bool]:
    itemsize, in_place = dtype.itemsize, dtype == sums_type

    def add_bags(bags: _Bags, window: Memory, scratch: Memory, out: Memory, counts: Memory) -> bool:
        columns = bags.heads * bags.width
        zeros = lanes.zeros(sums_type, left), lanes.zeros(sums_type, right)
        totals, first = view(scratch, FLOAT64), -_WINDOW - 1
        for segment in range(bags.groups.size):
            low, high = run_of(bags.groups, segment)
            result = out + segment * columns * itemsize
            part = result if in_place else scratch + columns * 8
            start, count = low, 0
            while True:
                stop = min(start + CHAIN, high)
                if stop > first + _WINDOW or start < first:
                    first = start
                    if not _find_rows(bags, first, view(window, INT64)):
                        return False
                rows = view(window + (start - first) * 8, INT64)
                count += _add_chain(bags, rows, start, stop, zeros, dtype, itemsize, part)
                if high - low > CHAIN or not in_place:
                    for j in range(columns):
                        totals[j] = (totals[j] if start > low else 0) + view(part, sums_type)[j]
                        view(result, dtype)[j] = totals[j]
                if stop >= high:
                    break
                start = stop
            if counts:
                view(counts, INT64)[segment] = count
        return True

    return loop(add_bags)


@step
def _find_rows(bags: _Bags, first: int, rows: Pointer) -> bool:
    """The offsets in the values of a window's rows, and of the next few. Are they all allowed?

    Each loop is short, so that many of its loads are on their way at once.
    """
    count, ok = min(_WINDOW + AHEAD, bags.groups.entries - first), True
    for k in range(count):
        rows[k] = first + k if bags.ordered else row_at(bags.groups, first + k)
    if bags.indices:
        for k in range(count):
            rows[k] = entry(bags.indices, bags.index_kind, rows[k])
    for k in range(count):
        ok &= within(rows[k], bags.rows)
        rows[k] = rows[k] * bags.stride if within(rows[k], bags.rows) else _NOWHERE
    return ok or bags.drop


@step
def _add_chain(
    bags: _Bags, rows: Pointer, start: int, stop: int, zeros: Any, dtype: DType, itemsize: int,
    out: Memory,
) -> int:  # fmt: skip
    """Write the sum of some entries, and count those that name a row."""
    tile, other, head, column = lanes.count(zeros[0]), lanes.count(zeros[1]), 0, 0
    while True:
        left = head * bags.width + min(column, bags.width - tile)
        right = head * bags.width + min(column + tile, bags.width - other)
        lefts, rights = bags.values + left * itemsize, bags.values + right * itemsize
        (a, b), count = zeros, stop - start
        after = 0
        while after < stop - start:
            k, after = after, opaque(after + 1)
            row, ahead = rows[k], rows[k + AHEAD]
            lanes.prefetch(a, lefts + ahead, dtype)
            lanes.prefetch(b, rights + ahead, dtype)
            prefetch(rights + ahead + (other * itemsize - 1))
            if unlikely(row == _NOWHERE):
                count -= 1
                continue
            x, y = lanes.load(a, lefts + row, dtype), lanes.load(b, rights + row, dtype)
            if bags.weights:
                weight = view(bags.weights, dtype)[
                    row_at(bags.groups, start + k) * bags.heads + head
                ]
                x, y = lanes.scaled(x, weight), lanes.scaled(y, weight)
            a, b = lanes.add(a, x), lanes.add(b, y)
        lanes.store(a, out, left)
        lanes.store(b, out, right)
        column += tile + other
        if column >= bags.width:
            head, column = head + 1, 0
            if head == bags.heads:
                return count
