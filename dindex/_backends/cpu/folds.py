"""The loops that fold rows into a table."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from dindex._backends.cpu.digits import bin_of, digit_of
from dindex._backends.cpu.jit import AHEAD, loop, number, prefetch_row, readable, step, within
from dindex._backends.cpu.moves import check
from dindex._spec.arrays import Array, contiguous
from dindex._spec.dtypes import DType
from dindex._spec.terms import Feed, Labels, Op, Term

# Numba drops the branches that plain integers rule out.
ADD, MUL, MIN, MAX = map(int, Op)
VALUE, ONE, POSITION, BIN, DIGITS = map(int, Term)
#: From this width on, a table stays in single precision if no segment has over 255 rows.
COUNT_FROM_WIDTH = 8
#: A table of up to this many cells is not worth prefetching.
CACHED_CELLS = 1 << 15


def table(shape: tuple[int, int], op: Op, value: Any, dtype: DType, ids: Iterable[Array]) -> Array:
    precise = op.precise(dtype)
    if precise != dtype and _has_long_chain(ids, *shape):
        dtype = precise
    return np.full(shape, value, dtype) if value else np.zeros(shape, dtype)


def _has_long_chain(pieces: Iterable[Array], size: int, width: int) -> bool:
    """Narrow rows are not worth the count, and are taken to have one."""
    counts = None
    for ids in pieces:
        if width < COUNT_FROM_WIDTH:
            return True
        counts = np.zeros(size, np.uint8) if counts is None else counts
        if _overflows(counts, ids):
            return True
    return False


@loop
def _overflows(counts: Array, ids: Array) -> bool:
    for segment in ids:
        if within(segment, counts.size):
            if counts[segment] == 255:
                return True
            counts[segment] += 1
    return False


def push(table: Array, op: Op, term: Term, feed: Feed, labels: Labels, new: bool) -> bool:
    if labels.sorted and not labels.checked and not check(labels):
        return False
    values, first, index, weights, bins = feed
    size = 0 if values is None else len(values)
    if term in (Term.ONE, Term.POSITION):
        values = weights = halves = None
    else:
        values, halves = readable(contiguous(values))
        if labels.sorted and op is Op.ADD and table.shape[1] == 1 and index is weights is None:
            _add_runs(table[:, 0], labels.ids, values[:, 0], halves)
            return True
    function = _pusher(int(op), int(term), table.shape[1] == 1)
    return function(
        table, labels.ids, labels.drop, values, halves, size, first, index, weights, bins
    )


def scan(values: Array, ids: Array, out: Array) -> None:
    running = np.zeros(out.shape[1], Op.ADD.precise(out.dtype))
    _scan(*readable(contiguous(values)), ids, running, out)


@step
def _weighted(value: Any, weights: Array, at: int) -> Any:
    if weights is None:
        return value
    return weights.dtype.type(weights.dtype.type(value) * weights[at])


@step
def _extreme(a: Any, b: Any, least: bool) -> Any:
    """NaN always wins, and -0 is less than +0."""
    if a == b:
        return a if (math.copysign(1, a) < 0) == least else b
    return a if a != a or (a < b if least else a > b) else b


@cache
def _pusher(op: int, term: int, narrow: bool) -> Any:
    def push(
        table: Array,
        ids: Array,
        drop: bool,
        values: Array,
        halves: Array,
        size: int,
        first: int,
        index: Array,
        weights: Array,
        bins: Array,
    ) -> bool:
        width, last = 1 if narrow else table.shape[1], ids.size - 1
        for i in range(ids.size):
            if table.size > CACHED_CELLS:
                prefetch_row(table, ids[min(i + AHEAD, last)])
            segment, row, well = np.uint64(np.int64(ids[i])), np.uint64(i), True
            if index is not None:
                if values is not None:
                    prefetch_row(values, index[min(i + AHEAD, last)])
                row, well = np.uint64(np.int64(index[i])), within(index[i], size)
            if not (well and within(ids[i], len(table))):
                if drop:
                    continue
                return False
            if term == DIGITS:
                kept = width // bins.shape[1]
                for j in range(bins.shape[1]):
                    value = np.float64(_weighted(number(values[row, j], halves), weights, i))
                    for below in range(kept):
                        table[segment, j * kept + below] += digit_of(value, bins[segment, j], below)
            else:
                for j in range(width):
                    if term == ONE:
                        new = table.dtype.type(1)
                    elif term == POSITION:
                        new = table.dtype.type(first + i)
                    elif term == BIN:
                        value = np.float64(_weighted(number(values[row, j], halves), weights, i))
                        new = table.dtype.type(bin_of(value))
                    else:
                        new = table.dtype.type(
                            _weighted(number(values[row, j], halves), weights, i)
                        )
                    if op == ADD:
                        table[segment, j] += new
                    elif op == MUL:
                        table[segment, j] *= new
                    else:
                        table[segment, j] = _extreme(table[segment, j], new, op == MIN)
        return True

    # Numba files its cache, and names its symbols, by the function's name.
    push.__qualname__ = f"push_{op}_{term}_{narrow}"
    return loop(push)


@loop
def _add_runs(sums: Array, ids: Array, values: Array, halves: Array) -> None:
    """A run of single values is added up in a register, not through memory."""
    i = 0
    while i < ids.size:
        segment, total = ids[i], sums.dtype.type(0)
        while i < ids.size and ids[np.uint64(i)] == segment:
            total += sums.dtype.type(number(values[np.uint64(i)], halves))
            i += 1
        if within(segment, sums.size):
            sums[segment] += total


@loop
def _scan(values: Array, halves: Array, ids: Array, running: Array, out: Array) -> None:
    for i in range(ids.size):
        carried = i > 0 and ids[i] == ids[i - 1]
        for j in range(running.size):
            value = running.dtype.type(number(values[i, j], halves))
            running[j] = running[j] + value if carried else value
            out[i, j] = running[j]
