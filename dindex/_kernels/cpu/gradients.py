"""The programs behind the gradients of means and of extremes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import array_at
from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import RANGES
from dindex._core.segments import RowSource
from dindex._core.terms import FoldOp
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.blocks import blocks
from dindex._kernels.cpu.finishing import rounded
from dindex._kernels.cpu.folds import fold
from dindex._kernels.cpu.memory import word_of
from dindex._kernels.cpu.pointers import index_at, source_at
from dindex._kernels.cpu.sweep import sweep


@dataclass(frozen=True, slots=True)
class DivideByCount:
    root: bool
    dtype: DType
    rows: RowsMeta
    segments: SegmentsMeta
    uses_csr: bool = False

    @np.errstate(all="ignore")
    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        g: Pointer = NULL,
    ) -> None:
        counts = fold(RANGES, [(index_at(self.segments, segments), RowSource(None))])[0].clip(1)
        values = source_at(self.rows, rows, 0).rows.astype(dtypes.doubled(self.dtype))
        quotients = values / (counts**0.5 if self.root else counts)
        array_at(out, values.shape, self.dtype)[...] = rounded(quotients, self.dtype)


@dataclass(frozen=True, slots=True)
class ExtremeGrad:
    op: FoldOp
    split: bool
    dtype: DType
    rows: RowsMeta
    segments: SegmentsMeta
    uses_csr: bool = False

    @np.errstate(all="ignore")
    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        g: Pointer = NULL,
    ) -> None:
        index, source = index_at(self.segments, segments), source_at(self.rows, rows, segments.rows)
        op, work, shape = self.op, dtypes.widened(source.rows.dtype), (index.size, self.rows.width)
        best, prizes = np.full(shape, op.identity(work), work), array_at(g, shape, self.dtype)
        ties: list[Any] = (
            [np.zeros(shape, INT32 if index.rows < 2**31 else INT64)] if self.split else []
        )
        with_ties = cells.least_ties if op is FoldOp.MIN else cells.most_ties
        for block in blocks(index, source, work):
            sweep(with_ties if self.split else cells.BY_OP[op], block, best, *ties)
        if self.split:
            prizes = np.divide(prizes, ties.pop(), dtype=dtypes.widened(self.dtype))
        word = word_of(self.dtype)
        prizes, result = (
            rounded(prizes, self.dtype).view(word),
            array_at(out, source.rows.shape, word),
        )
        for block in blocks(index, source, work):
            sweep(cells.if_best, block, best, prizes, out=result[block.span])


def plan_divide_by_count(
    root: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> DivideByCount:
    return DivideByCount(root, dtype, rows, segments)


def plan_extreme_grad(
    op: FoldOp, split: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> ExtremeGrad:
    return ExtremeGrad(op, split, dtype, rows, segments)
