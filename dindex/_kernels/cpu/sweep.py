"""The loop that takes each value of a block to its segment's cell."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dindex._core.arrays import Array
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.errors import Rejected
from dindex._kernels.cpu import cells, policy
from dindex._kernels.cpu.blocks import Block
from dindex._kernels.cpu.cells import Cell
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import (
    BYTE,
    TypedPointer,
    entry,
    prefetch_row,
    unlikely,
    view,
    within,
)
from dindex._kernels.cpu.policy import AHEAD, L2_BYTES
from dindex._kernels.cpu.segments import Ids, segment_of


class Spills(NamedTuple):
    """Where a float32 sum is moved to float64 whenever a segment's byte of ``tally`` wraps."""

    tally: Memory = None
    #: For each segment, 0 or one more than its row of ``sums``; and last, the rows in use.
    slots: Memory = None
    sums: Memory = None


NO_SPILLS = Spills()


class Targets(NamedTuple):
    """What a sweep writes to, all of it contiguous.

    The loop takes any tuple of these fields, and programs pass plain ones, which are made sooner.
    """

    a: Memory
    b: Memory = None
    c: Memory = None
    #: Of each segment's rows; where NaN is skipped, of each cell's values.
    counts: Memory = None
    #: What the cell gives for each value, and 0 in a dropped row.
    out: Memory = None
    spills: Spills = NO_SPILLS


def sweep(
    cell: Cell,
    block: Block,
    *tables: Array,
    skipna: bool = False,
    counts: Array | None = None,
    out: Array | None = None,
) -> None:
    a, b, c = (*tables, None, None)[:3]
    gives = None if out is None else out.dtype
    reads = block.values.dtype
    fixed = policy.specialization(block.ids.kind, block.ids.rows, block.width)
    run = sweeper(cell, reads, tables[0].dtype, tables[-1].dtype, skipna, gives, fixed)
    if not run(block, Targets(a, b, c, counts, out)):
        raise Rejected


@cache
def sweeper(
    cell: Cell,
    reads: DType,
    a: DType,
    b: DType,
    skipna: bool = False,
    gives: DType | None = None,
    specialization: tuple[int, int] = (0, 0),
) -> Callable[..., bool]:
    """Return the loop, which reports if all ids were allowed. Table ``c`` has ``b``'s dtype."""
    if cell in (cells.first, cells.last) and not skipna:
        reads = BYTE
    reads, a, b = (cells.computed_as(cell, dtype) for dtype in (reads, a, b))
    result = a if gives is None else gives
    return _compiled(cell, reads, a, b, skipna, gives is not None, result, *specialization)


@cache
def _compiled(
    cell: Cell, reads: DType, a_type: DType, b_type: DType, skipna: bool, gives: bool,
    result: DType, kind: int, columns: int,
) -> Callable[..., bool]:  # fmt: skip
    a_size, b_size, result_size = a_type.itemsize, b_type.itemsize, result.itemsize
    spills = cell is cells.add and a_type == FLOAT32 and not kind
    # With single values, the processor runs far enough ahead by itself.
    prefetches, in_place = columns != 1, cell is cells.normalize
    takes_entries, itemsize = not kind and reads in (FLOAT32, FLOAT64), reads.itemsize
    # A loop for narrow rows has no vector stores, so a branch costs it no more than a select.
    branches = skipna and (kind != 0 or cell not in cells.SKIPPING)
    cell = cells.SKIPPING[cell] if skipna and not branches else cell

    def sweep(block: Block, to: Targets) -> bool:
        ids, width = block.ids, columns if kind else block.width
        ids = Ids(ids.memory, kind if kind else ids.kind, ids.rows, ids.size, ids.wrap, ids.drop)
        a, b, c = view(to.a, a_type), view(to.b, b_type), view(to.c, b_type)
        far = ids.rows - AHEAD if ids.size * width * a_size > L2_BYTES else 0
        named = block.entries.indices
        for i in range(ids.rows):
            values = view(block.values + i * block.stride, reads)
            segment = segment_of(ids, i)
            if unlikely(segment < 0) and not ids.drop:
                return False
            if takes_entries and named.memory:
                row = segment_of(named, i)
                if unlikely(row < 0):
                    if not named.drop:
                        return False
                    segment = -1
                ahead = entry(named.memory, named.kind, min(i + AHEAD, ids.rows - 1))
                if named.size * abs(block.stride) > L2_BYTES and within(ahead, named.size):
                    prefetch_row(block.values + ahead * block.stride, width * itemsize)
                values = view(block.values + row * block.stride, reads)
                if block.entries.weights and segment >= 0:
                    values = _weighted(block, i, values, reads)
            if prefetches and i < far:
                _prefetch(
                    to, entry(ids.memory, ids.kind, i + AHEAD), width * a_size, width * b_size
                )
            k = segment * width
            if gives:
                out = values if in_place else view(to.out + i * width * result_size, result)
                if segment < 0:
                    for j in range(width):
                        out[j] = 0
                else:
                    for j in range(width):
                        out[j] = cell(values[j], block.first + i, k + j, a, b, c)
            elif segment >= 0:
                for j in range(width):
                    if not branches or cells.is_present(values[j]):
                        cell(values[j], block.first + i, k + j, a, b, c)
                if to.counts:
                    if skipna:
                        _count_numbers(values, width, to.counts + k * 8)
                    else:
                        view(to.counts, INT64)[segment] += 1
                if spills:
                    _tally(to.spills, segment, ids.size, a, width)
        return True

    return loop(sweep)


@inlined
def _prefetch(to: Targets, segment: int, a_bytes: int, b_bytes: int) -> None:
    prefetch_row(to.a + segment * a_bytes, a_bytes)
    if to.b:
        prefetch_row(to.b + segment * b_bytes, b_bytes)
    if to.c:
        prefetch_row(to.c + segment * b_bytes, b_bytes)


@inlined
def _weighted(block: Block, i: int, values: TypedPointer, dtype: DType) -> TypedPointer:
    heads, product = block.entries.heads, view(block.entries.product, dtype)
    width = block.width // heads
    for head in range(heads):
        weight = view(block.entries.weights, dtype)[i * heads + head]
        for j in range(head * width, (head + 1) * width):
            product[j] = values[j] * weight
    return product


@inlined
def _count_numbers(values: TypedPointer, width: int, counts: Memory) -> None:
    for j in range(width):
        view(counts, INT64)[j] += cells.is_present(values[j])


@inlined
def _tally(spills: Spills, segment: int, size: int, table: TypedPointer, width: int) -> None:
    if not spills.tally:
        return
    tally, slots = view(spills.tally, BYTE), view(spills.slots, INT64)
    tally[segment] += 1
    if tally[segment] == 0:
        if slots[segment] == 0:
            slots[size] += 1
            slots[segment] = slots[size]
        sums = view(spills.sums + (slots[segment] - 1) * width * 8, FLOAT64)
        for j in range(width):
            sums[j] += table[segment * width + j]
            table[segment * width + j] = 0
