"""Sums of blocks in any order, which do not drift in float32."""

from collections.abc import Iterable

import numpy as np

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import FLOAT32, INT64
from dindex._core.errors import Rejected
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.blocks import WIDE, Block
from dindex._kernels.cpu.memory import BYTE
from dindex._kernels.cpu.sweep import Spills, Targets, sweep, sweeper

#: The float32 additions between two spills. It is what a byte counts, and well below LONG_CHAIN.
CHAIN = 256


def spills(width: int, rows: int) -> bool:
    """Whether float32 rows are added as they are, and so many that long sums move to float64."""
    return width >= WIDE and rows >= CHAIN


def add_up(
    blocks: Iterable[Block], table: Array, rows: int, skipna: bool, counts: Array | None
) -> None:
    """Into contiguous zeros, from ``rows`` rows in all. Narrow rows are added in float64."""
    size, width = table.shape
    if table.dtype == FLOAT32 and spills(width, rows):
        slots, sums = np.zeros(size + 1, INT64), np.zeros((min(rows // CHAIN, size), width))
        targets = Targets(table, counts=counts, spills=Spills(np.zeros(size, BYTE), slots, sums))
        run = sweeper(cells.add, FLOAT32, FLOAT32, FLOAT32, skipna)
        if not all(run(block, targets) for block in blocks):
            raise Rejected
        if slots[-1]:
            long = slots[:-1].nonzero()[0]
            concrete(table)[long] += sums[slots[long] - 1]
    elif table.dtype == FLOAT32 and width < WIDE:
        precise = np.zeros(table.shape)
        add_up(blocks, precise, rows, skipna, counts)
        table[...] = precise
    else:
        for block in blocks:
            sweep(cells.add, block, table, skipna=skipna, counts=counts)
