"""Sums of rows that are grouped by segment: a sparse matrix times a dense one.

A segment's sum stays in registers, and each row of the result is written once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._core import dtypes
from dindex._core.dtypes import FLOAT64, INT64, DType
from dindex._core.errors import Rejected
from dindex._core.programs import RowsArg, RowsMeta, SegmentsArg, SegmentsMeta
from dindex._kernels.cpu import lanes, policy
from dindex._kernels.cpu.halves import stored_as, widened
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import (
    TypedPointer,
    entry,
    kind_of,
    opaque,
    prefetch,
    unlikely,
    view,
    within,
)
from dindex._kernels.cpu.policy import AHEAD, CHAIN, TILED_ROW_BYTES
from dindex._kernels.cpu.segments import (
    CsrView,
    Ids,
    check_range,
    csr_at,
    row_at,
    run_of,
)

#: Columns are added in two tiles at a time, which overlap unless they just fill the width. LLVM
#: keeps only powers of two in registers, and each pair is a loop.
_TILE_BYTES = (16, 32, 64, 128, 256)
#: The entries whose rows are found at a time. They stay in the L1 cache, and hold a CHAIN.
_WINDOW = 1024
#: Where the borders of a window's runs follow its rows.
_BORDERS = _WINDOW + AHEAD
#: Where the sums of a long segment follow those.
_TOTALS = _BORDERS + _WINDOW + 1
#: The offset of an entry that names no row.
_NOWHERE = -(2**62)


class _CsrProduct(NamedTuple):
    groups: CsrView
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


@dataclass(frozen=True, slots=True)
class CsrSum:
    """Sum each segment's rows in CSR order. This writes all of the table and of the counts."""

    rows: RowsMeta
    segments: SegmentsMeta
    index_kind: int
    #: Whether the indices need a check of their own, as the loop skips the rows of dropped ids.
    checks_indices: bool
    #: The words of scratch memory that the loop takes.
    scratch: int
    loop: Callable[..., bool] = field(repr=False)

    def __call__(self, rows: RowsArg, segments: SegmentsArg, out: Memory, counts: Memory) -> None:
        meta, groups = self.rows, csr_at(self.segments, segments)
        if self.checks_indices:
            check_range(Ids(rows.indices, self.index_kind, segments.rows, rows.length, 0, False))
        bags = _CsrProduct(
            groups, rows.indices, self.index_kind, meta.drop, rows.values, rows.length,
            meta.row_stride, rows.weights, meta.heads, meta.width // meta.heads,
        )  # fmt: skip
        if not self.loop(bags, np.empty(self.scratch, INT64), out, counts):
            raise Rejected


def plan_csr_sum(rows: RowsMeta, segments: SegmentsMeta) -> CsrSum:
    """Plan a sum whose table has the rows' dtype, widened."""
    assert rows.dtype is not None
    stored, dtype = stored_as(rows.dtype), dtypes.widened(rows.dtype)
    kind = 0 if rows.indices is None else kind_of(rows.indices)
    checks_indices = rows.indices is not None and segments.drop and not rows.drop
    if rows.width == 1 and policy.rows_are_grouped(segments):
        add_values = _value_adder(stored, dtype, kind, rows.weights is not None)
        return CsrSum(rows, segments, kind, checks_indices, 0, add_values)
    width = rows.width // rows.heads
    sums = policy.sum_dtype(dtype, width)
    add_bags = _adder(stored, dtype, sums, *_tiles(width, sums.itemsize, policy.REGISTER_BYTES))
    return CsrSum(rows, segments, kind, checks_indices, _TOTALS + 2 * rows.width, add_bags)


def _tiles(width: int, itemsize: int, pair_bytes: int) -> tuple[int, int]:
    """Return the columns of a small pair of tiles that covers the width in the fewest passes."""
    share = math.ceil(width / math.ceil(width * itemsize / pair_bytes))
    tiles = [1, *(size // itemsize for size in _TILE_BYTES if size < share * itemsize)]
    return tiles[-1], next(tile for tile in tiles[-3:] if tiles[-1] + tile >= share)


@cache
def _value_adder(stored: DType, dtype: DType, kind: int, weighted: bool) -> Callable[..., bool]:
    def add_values(bags: _CsrProduct, scratch: Memory, out: Memory, counts: Memory) -> bool:
        """Multiply a CSR matrix by a vector, which needs no window and no tiles."""
        last = bags.groups.entries - 1
        for segment in range(bags.groups.size):
            low, high = run_of(bags.groups, segment)
            total, dropped, after = 0.0, 0, low
            while after < high:
                k, after = after, opaque(after + 1)
                row = k
                if kind:
                    row, ahead = entry(bags.indices, kind, k), min(k + 2 * AHEAD, last)
                    prefetch(bags.values + entry(bags.indices, kind, ahead) * bags.stride)
                    if unlikely(not within(row, bags.rows)):
                        if not bags.drop:
                            return False
                        dropped += 1
                        continue
                value = widened(view(bags.values + row * bags.stride, stored)[0])
                total += value * view(bags.weights, dtype)[k] if weighted else value
            view(out, dtype)[segment] = total
            if counts:
                view(counts, INT64)[segment] = after - low - dropped
        return True

    return loop(add_values)


@cache
def _adder(
    stored: DType, dtype: DType, sums_type: DType, left: int, right: int
) -> Callable[..., bool]:
    stored_size, itemsize = stored.itemsize, dtype.itemsize

    def add_bags(bags: _CsrProduct, window: Memory, out: Memory, counts: Memory) -> bool:
        """Add in rounds: all short segments that a window holds, or one chain of a long one."""
        columns, rows, scratch = bags.heads * bags.width, view(window, INT64), window + _TOTALS * 8
        zeros = lanes.zeros(sums_type, left), lanes.zeros(sums_type, right)
        totals, part, borders = view(scratch, FLOAT64), scratch + columns * 8, window + _BORDERS * 8
        segment, done, count, first = 0, 0, 0, -_WINDOW - 1
        while segment < bags.groups.size:
            low, high = run_of(bags.groups, segment)
            start, is_long = low + done, high - low > CHAIN
            stop = min(start + CHAIN, high)
            if stop > first + _WINDOW or start < first:
                first = start
                if not _find_rows(bags, first, rows):
                    return False
            alone = is_long or columns * stored_size > TILED_ROW_BYTES
            runs = _find_runs(bags, segment, start - first, stop - first, first, alone, borders)
            result, counted = out + segment * columns * itemsize, counts + segment * 8
            target = part if is_long else result
            _add_runs(
                bags, rows, first, view(borders, INT64), runs, zeros, stored, stored_size, dtype,
                itemsize, target, is_long,
            )  # fmt: skip
            if counts:
                _count_runs(bags, rows, view(borders, INT64), runs, view(counted, INT64))
                count = view(counted, INT64)[0] = view(counted, INT64)[0] + (count if done else 0)
            if is_long:
                for j in range(columns):
                    totals[j] = (totals[j] if done else 0) + view(part, sums_type)[j]
                    view(result, dtype)[j] = totals[j]
            done = stop - low if stop < high else 0
            segment += 0 if done else runs
        return True

    return loop(add_bags)


@inlined
def _find_rows(bags: _CsrProduct, first: int, rows: TypedPointer) -> bool:
    """Write the byte offsets of a window's rows and the next few, and return if all are allowed.

    Each loop is short, so that many of its loads are on their way at once.
    """
    count, ok = min(_WINDOW + AHEAD, bags.groups.entries - first), True
    # Indices of the usual kinds that already stand in order are read a vector at a time.
    kind = 0 if bags.groups.order else bags.index_kind
    if kind == 4:
        for k in range(count):
            rows[k] = entry(bags.indices, 4, first + k)
    elif kind == 8:
        for k in range(count):
            rows[k] = entry(bags.indices, 8, first + k)
    else:
        for k in range(count):
            rows[k] = row_at(bags.groups, first + k)
        for k in range(count if bags.indices else 0):
            rows[k] = entry(bags.indices, bags.index_kind, rows[k])
    for k in range(count):
        ok &= within(rows[k], bags.rows)
        rows[k] = rows[k] * bags.stride if within(rows[k], bags.rows) else _NOWHERE
    return ok or bags.drop


@inlined
def _find_runs(
    bags: _CsrProduct, segment: int, start: int, stop: int, first: int, alone: bool, memory: Memory
) -> int:
    """Write the borders of one run, and unless ``alone`` of short ones after it, and count them."""
    borders, runs = view(memory, INT64), 1
    borders[0], borders[1] = start, max(start, stop)
    for later in range(segment + 1, min(segment + (1 if alone else _WINDOW), bags.groups.size)):
        end = run_of(bags.groups, later)[1] - first
        if end > _WINDOW or not within(end - borders[runs], CHAIN + 1):
            break
        runs += 1
        borders[runs] = end
    return runs


@inlined
def _count_runs(
    bags: _CsrProduct, rows: TypedPointer, borders: TypedPointer, runs: int, counts: TypedPointer
) -> None:
    for run in range(runs):
        counts[run] = borders[run + 1] - borders[run]
        for k in range(borders[run], borders[run + 1] if bags.drop else 0):
            counts[run] -= rows[k] == _NOWHERE


@inlined
def _add_runs(
    bags: _CsrProduct, rows: TypedPointer, first: int, borders: TypedPointer, runs: int, zeros: Any,
    stored: DType, stored_size: int, dtype: DType, itemsize: int, out: Memory, unrounded: bool,
) -> None:  # fmt: skip
    """Take each pair of tiles down all the runs, so that a short run costs little but its rows."""
    tile, other = lanes.count(zeros[0]), lanes.count(zeros[1])
    for head in range(bags.heads):
        for column in range(0, bags.width, tile + other):
            left = head * bags.width + min(column, bags.width - tile)
            right = head * bags.width + min(column + tile, bags.width - other)
            lefts, rights = bags.values + left * stored_size, bags.values + right * stored_size
            after, result = borders[0], out
            for run in range(runs):
                (a, b), stop = zeros, borders[run + 1]
                while after < stop:
                    k, after = after, opaque(after + 1)
                    row, ahead = rows[k], rows[k + AHEAD]
                    lanes.prefetch(a, lefts + ahead, stored)
                    lanes.prefetch(b, rights + ahead, stored)
                    prefetch(rights + ahead + (other * stored_size - 1))
                    if unlikely(row == _NOWHERE):
                        continue
                    x, y = lanes.load(a, lefts + row, stored), lanes.load(b, rights + row, stored)
                    if bags.weights:
                        at = row_at(bags.groups, first + k) * bags.heads + head
                        weight = view(bags.weights, dtype)[at]
                        x, y = lanes.scaled(x, weight), lanes.scaled(y, weight)
                    a, b = lanes.add(a, x), lanes.add(b, y)
                if unrounded:
                    lanes.store(a, result, left)
                    lanes.store(b, result, right)
                else:
                    lanes.store(lanes.rounded(a, dtype), result, left)
                    lanes.store(lanes.rounded(b, dtype), result, right)
                result = result + bags.heads * bags.width * itemsize
