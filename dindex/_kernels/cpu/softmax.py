"""The softmax over each segment's rows, and its gradient."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import array_at, concrete
from dindex._core.dtypes import DType
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.segments import RowSource
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.blocks import Block, blocks
from dindex._kernels.cpu.finishing import rounded
from dindex._kernels.cpu.folds import exponentials
from dindex._kernels.cpu.pointers import index_at, source_at
from dindex._kernels.cpu.sums import add_up
from dindex._kernels.cpu.sweep import sweep


@dataclass(frozen=True, slots=True)
class Softmax:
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
        dtype, work, shape = self.dtype, dtypes.widened(self.dtype), (index.size, self.rows.width)
        result = array_at(out, source.rows.shape, dtype)
        best, totals = np.full(shape, -np.inf, work), np.zeros(shape, work)
        for block in blocks(index, source, work):
            sweep(cells.most, block, best)

        def powers() -> Iterator[Block]:
            for block in blocks(index, source, work, small=True):
                yield exponentials(block, best, result[block.span] if work == dtype else None)

        add_up(powers(), totals, index.rows, False, None)
        totals[np.isinf(best)] = np.nan
        # The result holds the exponentials by now, unless its dtype is too short for them.
        again = blocks(index, RowSource(result), work, small=True) if work == dtype else powers()
        for block in again:
            shares = np.empty((block.ids.rows, block.width), work)
            sweep(cells.softmax, block, totals, out=shares)
            result[block.span] = shares


@dataclass(frozen=True, slots=True)
class SoftmaxGrad:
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
        assert source.weights is not None
        work, result = source.weights.dtype, array_at(out, source.rows.shape, self.dtype)
        means = np.zeros((index.size, self.rows.width), work)
        add_up(blocks(index, source, work), means, index.rows, False, None)
        for block in blocks(index, RowSource(source.weights), work, small=True):
            gaps = np.empty((block.ids.rows, block.width), work)
            sweep(cells.less, block, means, out=gaps)
            # A dropped row has no gap, and keeps its 0 whatever its softmax.
            own, kept = (
                source.rows[block.span].astype(work, copy=False),
                not index.drop or gaps != 0,
            )
            np.multiply(gaps, concrete(own), out=gaps, where=kept)
            result[block.span] = rounded(gaps, self.dtype)


def plan_softmax(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> Softmax:
    return Softmax(dtype, rows, segments)


def plan_softmax_grad(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> SoftmaxGrad:
    return SoftmaxGrad(dtype, rows, segments)
