"""The loop that takes each value of a block to its segment's cell."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from dindex._backends.cpu import cells
from dindex._backends.cpu.blocks import Block
from dindex._backends.cpu.cells import Cell
from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, BYTE, Pointer, entry, prefetch_row, view
from dindex._backends.cpu.segments import segment_of
from dindex._spec.arrays import Array
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._spec.errors import Rejected

#: A table of up to this many bytes stays in the second cache, and is not worth prefetching.
_CACHED_BYTES = 1 << 18


class Spills(NamedTuple):
    """Where a float32 sum is moved to float64 whenever a segment's byte of ``tally`` wraps."""

    tally: Memory = None
    #: For each segment, 0 or one more than its row of ``sums``; and last, the rows in use.
    slots: Memory = None
    sums: Memory = None


class Targets(NamedTuple):
    """What a sweep writes to, all of it contiguous."""

    a: Memory
    b: Memory = None
    c: Memory = None
    #: Of each segment's rows; where NaN is skipped, of each cell's values.
    counts: Memory = None
    #: What the cell gives for each value, and 0 in a dropped row.
    out: Memory = None
    spills: Spills = Spills()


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
    run = sweeper(cell, block.values.dtype, tables[0].dtype, tables[-1].dtype, skipna, gives)
    if not run(block, Targets(a, b, c, counts, out)):
        raise Rejected


@cache
def sweeper(
    cell: Cell, reads: DType, a: DType, b: DType, skipna: bool = False, gives: DType | None = None
) -> Callable[..., bool]:
    """The loop, which says if all ids were allowed. Table ``c`` has the dtype of ``b``."""
    if cell in (cells.first, cells.last) and not skipna:
        reads = BYTE
    reads, a, b = (cells.computed_as(cell, dtype) for dtype in (reads, a, b))
    return _compiled(cell, reads, a, b, skipna, gives is not None, a if gives is None else gives)


@cache
def _compiled(
    cell: Cell, reads: DType, a_type: DType, b_type: DType, skipna: bool, gives: bool, result: DType
) -> Callable[..., bool]:
    a_size, b_size, result_size = a_type.itemsize, b_type.itemsize, result.itemsize
    spills = cell is cells.add and a_type == FLOAT32

    def sweep(block: Block, to: Targets) -> bool:
        ids, width = block.ids, block.width
        a, b, c = view(to.a, a_type), view(to.b, b_type), view(to.c, b_type)
        far = ids.rows - AHEAD if ids.size * width * a_size > _CACHED_BYTES else 0
        for i in range(ids.rows):
            values = view(block.values + i * block.stride, reads)
            segment = segment_of(ids, i)
            if segment < 0 and not ids.drop:
                return False
            if i < far:
                _prefetch(block, to, i + AHEAD, a_size, b_size)
            k = segment * width
            if gives:
                out = view(to.out + i * width * result_size, result)
                if segment < 0:
                    for j in range(width):
                        out[j] = 0
                else:
                    for j in range(width):
                        out[j] = cell(values[j], block.first + i, k + j, a, b, c)
            elif segment >= 0:
                for j in range(width):
                    if not skipna or values[j] == values[j]:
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


@step
def _prefetch(block: Block, to: Targets, i: int, a_size: int, b_size: int) -> None:
    k = entry(block.ids.memory, block.ids.kind, i) * block.width
    prefetch_row(to.a + k * a_size, block.width * a_size)
    if to.b:
        prefetch_row(to.b + k * b_size, block.width * b_size)
    if to.c:
        prefetch_row(to.c + k * b_size, block.width * b_size)


@step
def _count_numbers(values: Pointer, width: int, counts: Memory) -> None:
    for j in range(width):
        view(counts, INT64)[j] += values[j] == values[j]


@step
def _tally(spills: Spills, segment: int, size: int, table: Pointer, width: int) -> None:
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
