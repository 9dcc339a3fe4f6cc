"""Folding blocks of rows into one table, in any order. Sums of float32 do not drift."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.errors import Rejected
from dindex._core.terms import FoldOp
from dindex._kernels.cpu import cells, policy
from dindex._kernels.cpu.blocks import Block
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import BYTE, filler, view
from dindex._kernels.cpu.sweep import NO_SPILLS, Spills, sweep, sweeper


@dataclass(frozen=True, slots=True)
class Accumulator:
    """The part of a program that writes all of one table, and adds to the counts if it has any."""

    #: The table's dtype and width.
    dtype: DType
    width: int
    #: The bytes of the value that each cell starts at.
    start: bytes
    spills: bool
    fill: Callable[..., None] = field(repr=False)
    loop: Callable[..., bool] = field(repr=False)

    def __call__(
        self, blocks: Iterable[Block], rows: int, size: int, table: Memory, counts: Memory = None
    ) -> None:
        itemsize = len(self.start)
        self.fill(table, size * self.width * itemsize, self.start, itemsize)
        if self.spills:
            return _add_with_spills(self.loop, blocks, rows, size, self.width, table, counts)
        for block in blocks:
            if not self.loop(block, (table, None, None, counts, None, NO_SPILLS)):
                raise Rejected


def plan_accumulator(
    op: FoldOp, dtype: DType, width: int, rows: int, specialization: tuple[int, int]
) -> Accumulator:
    """Plan to fold up to ``rows`` rows of ``dtype``. The table may have a longer dtype."""
    adds = op is FoldOp.ADD
    held = policy.sum_dtype(dtype, width) if adds else dtype
    return Accumulator(
        held, width, np.array(op.identity(dtype), held).tobytes(),
        adds and policy.use_spills(dtype, width, rows), filler(),
        sweeper(cells.BY_OP[op], dtype, held, held, specialization=specialization),
    )  # fmt: skip


def add_up(
    blocks: Iterable[Block], table: Array, rows: int, skipna: bool, counts: Array | None
) -> None:
    """Add blocks of ``rows`` rows in all to a contiguous table of zeros."""
    size, width = table.shape
    if policy.use_spills(table.dtype, width, rows):
        add = sweeper(cells.add, FLOAT32, FLOAT32, FLOAT32, skipna)
        _add_with_spills(add, blocks, rows, size, width, table, counts)
    elif (held := policy.sum_dtype(table.dtype, width)) != table.dtype:
        precise = np.zeros(table.shape, held)
        add_up(blocks, precise, rows, skipna, counts)
        table[...] = precise
    else:
        for block in blocks:
            sweep(cells.add, block, table, skipna=skipna, counts=counts)


def _add_with_spills(
    add: Callable[..., bool], blocks: Iterable[Block], rows: int, size: int, width: int,
    table: Memory, counts: Memory,
) -> None:  # fmt: skip
    slots, long = np.zeros(size + 1, INT64), min(rows // policy.CHAIN, size)
    spills = Spills(np.zeros(size, BYTE), slots, np.zeros((long, width)))
    for block in blocks:
        if not add(block, (table, None, None, counts, None, spills)):
            raise Rejected
    if slots[-1]:
        _spill_merger()(spills, size, width, table)


@cache
def _spill_merger() -> Callable[..., None]:
    def merge_spills(spills: Spills, size: int, width: int, table: Memory) -> None:
        for segment in range(size):
            slot = view(spills.slots, INT64)[segment]
            if slot:
                sums = view(spills.sums + (slot - 1) * width * 8, FLOAT64)
                row = view(table + segment * width * 4, FLOAT32)
                for j in range(width):
                    row[j] += sums[j]

    return loop(merge_spills)
