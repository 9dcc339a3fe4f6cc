"""The programs behind the gradients of means and of extremes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from dindex._core import dtypes
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.errors import Rejected
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import Finish
from dindex._core.terms import FoldOp
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.blocks import BlockReader, plan_block_reader
from dindex._kernels.cpu.finishing import row_finisher
from dindex._kernels.cpu.halves import narrowed, stored_as, widened
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import filler, view, word_of
from dindex._kernels.cpu.segments import count_rows
from dindex._kernels.cpu.sweep import NO_SPILLS, sweeper


@dataclass(frozen=True, slots=True)
class DivideByCount:
    segments: SegmentsMeta
    #: The real numbers in a row.
    width: int
    divide: Callable[..., None] = field(repr=False)
    uses_csr: bool = False

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        _: Pointer = NULL,
    ) -> None:
        counts = count_rows(self.segments, segments)
        self.divide(rows.values, counts, segments.size, self.width, None, out)


@dataclass(frozen=True, slots=True)
class ExtremeGrad:
    """Find each cell's extreme and its ties, and then give ``g`` to the values that equal it."""

    dtype: DType
    read: BlockReader
    #: The bytes of the value that an extreme starts at.
    start: bytes
    #: The dtype in which ties are counted, and what divides ``g`` by them, if they split it.
    ties: DType
    split: Callable[..., None] | None = field(repr=False)
    find: Callable[..., bool] = field(repr=False)
    select: Callable[..., bool] = field(repr=False)
    uses_csr: bool = False

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        g: Pointer = NULL,
    ) -> None:
        blocks, width = self.read(rows, segments), self.read.rows.width
        count = segments.size * width
        best = np.empty(count, self.read.dtype)
        filler()(best, best.nbytes, self.start, best.itemsize)
        ties = np.zeros(count, self.ties) if self.split else None
        for block in blocks:
            if not self.find(block, (best, ties, None, None, None, NO_SPILLS)):
                raise Rejected
        parts: Memory = g
        if self.split:
            parts = np.empty(count, word_of(self.dtype))
            self.split(g, ties, count, parts)
        for block in blocks:
            result = out + block.first * width * self.dtype.itemsize
            self.select(block, (best, parts, None, None, result, NO_SPILLS))


def plan_divide_by_count(
    root: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> DivideByCount:
    real = dtypes.real(dtype)
    divide = row_finisher(real, real, Finish.SQRT_N if root else Finish.MEAN)
    return DivideByCount(segments, rows.width * dtype.itemsize // real.itemsize, divide)


def plan_extreme_grad(
    op: FoldOp, split: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> ExtremeGrad:
    assert rows.dtype is not None
    work, word, real = dtypes.widened(rows.dtype), word_of(dtype), dtypes.real(dtype)
    read, ties = plan_block_reader(work, rows, segments), INT32 if segments.rows < 2**31 else INT64
    with_ties = cells.least_ties if op is FoldOp.MIN else cells.most_ties
    cell, second = (with_ties, ties) if split else (cells.BY_OP[op], work)
    return ExtremeGrad(
        dtype, read, np.array(op.identity(work), work).tobytes(), ties,
        _splitter(stored_as(real), dtype.itemsize // real.itemsize, ties) if split else None,
        sweeper(cell, work, work, second, specialization=read.specialization),
        sweeper(cells.if_best, work, work, word, False, word, read.specialization),
    )  # fmt: skip


@cache
def _splitter(dtype: DType, parts: int, ties_dtype: DType) -> Callable[..., None]:
    def split_among_ties(g: Memory, ties: Memory, count: int, out: Memory) -> None:
        for k in range(count * parts):
            value = widened(view(g, dtype)[k])
            divisor = type(value)(view(ties, ties_dtype)[k // parts])
            view(out, dtype)[k] = narrowed(value / divisor, dtype)

    return loop(split_among_ties)
