"""The softmax over each segment's rows, and its gradient.

Both go a block at a time, so that each step finds the last one's results in the cache.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from dindex._core import dtypes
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
from dindex._core.terms import FoldOp
from dindex._kernels.cpu import cells
from dindex._kernels.cpu.accumulators import Accumulator, plan_accumulator
from dindex._kernels.cpu.blocks import Block, BlockReader, plan_block_reader
from dindex._kernels.cpu.exponential import exponentiator
from dindex._kernels.cpu.finishing import row_finisher
from dindex._kernels.cpu.halves import narrowed, stored_as
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import view
from dindex._kernels.cpu.sweep import NO_SPILLS, sweeper


@dataclass(frozen=True, slots=True)
class Softmax:
    """Find the maxima, add up ``exp(value - maximum)``, and divide by those sums.

    An infinite maximum less itself is NaN, which then reaches all of its segment.
    """

    dtype: DType
    read: BlockReader
    maximum: Accumulator
    total: Accumulator
    subtract: Callable[..., bool] = field(repr=False)
    exponentiate: Callable[..., None] = field(repr=False)
    divide: Callable[..., bool] = field(repr=False)
    #: What rounds a block to half precision, if the result is too short to hold the exponentials.
    round: Callable[..., None] | None = field(repr=False)
    uses_csr: bool = False

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        _: Pointer = NULL,
    ) -> None:
        blocks, count, size = self.read(rows, segments), segments.rows, segments.size
        width = self.total.width
        maxima = np.empty(size * width, self.maximum.dtype)
        totals = np.empty(size * width, self.total.dtype)
        self.maximum(blocks, count, size, maxima)
        self.total((self._powers(block, maxima, out) for block in blocks), count, size, totals)
        stride, targets = width * self.dtype.itemsize, (totals, None, None, None, None, NO_SPILLS)
        for block in blocks:
            result = out + block.first * stride
            if self.round:
                powers = self._powers(block, maxima, out)
                self.divide(powers, targets)
                self.round(powers.values, None, 1, block.ids.rows * width, None, result)
            else:
                self.divide(Block(block.ids, result, stride, width, 0), targets)

    def _powers(self, block: Block, maxima: Memory, out: Pointer) -> Block:
        ids, _, _, width, first, _ = block
        work = self.maximum.dtype
        stride, count = width * work.itemsize, ids.rows * width
        powers = np.empty(count, work) if self.round else out + first * stride
        self.subtract(block, (maxima, None, None, None, powers, NO_SPILLS))
        self.exponentiate(powers, count)
        return Block(ids, powers, stride, width, first)


@dataclass(frozen=True, slots=True)
class SoftmaxGrad:
    """Add up ``y * g``, subtract those sums from ``g``, and multiply by ``y``."""

    dtype: DType
    #: It reads ``y`` in the dtype of ``g``.
    read: BlockReader
    total: Accumulator
    subtract: Callable[..., bool] = field(repr=False)
    #: They write the dtype of ``g``, and that of the result.
    multiply: Callable[..., None] = field(repr=False)
    multiply_and_round: Callable[..., None] = field(repr=False)
    uses_csr: bool = False

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        _: Pointer = NULL,
    ) -> None:
        blocks, g, work = self.read(rows, segments), rows.weights, self.read.dtype
        width = self.total.width
        stride, means = width * work.itemsize, np.empty(segments.size * width, self.total.dtype)
        products = (self._products(y, g + y.first * stride, stride) for y in blocks)
        self.total(products, segments.rows, segments.size, means)
        for y in blocks:
            centred = np.empty(y.ids.rows * width, work)
            own = Block(y.ids, g + y.first * stride, stride, width, 0)
            self.subtract(own, (means, None, None, None, centred, NO_SPILLS))
            # A dropped row has 0 there, and keeps it whatever its softmax.
            result = out + y.first * width * self.dtype.itemsize
            self.multiply_and_round(y, centred, self.read.segments.drop, result)

    def _products(self, y: Block, g: int, stride: int) -> Block:
        products = np.empty(y.ids.rows * y.width, self.read.dtype)
        self.multiply(y, g, False, products)
        return Block(y.ids, products, stride, y.width, 0)


def plan_softmax(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> Softmax:
    work = dtypes.widened(dtype)
    read = plan_block_reader(work, rows, segments, small=True)
    maximum, total = (
        plan_accumulator(op, work, rows.width, segments.rows, read.specialization)
        for op in (FoldOp.MAX, FoldOp.ADD)
    )
    return Softmax(
        dtype, read, maximum, total,
        sweeper(cells.subtract, work, work, work, False, work, read.specialization),
        exponentiator(work),
        sweeper(cells.normalize, work, total.dtype, total.dtype, False, work, read.specialization),
        None if work == dtype else row_finisher(work, dtype),
    )  # fmt: skip


def plan_softmax_grad(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> SoftmaxGrad:
    work = dtypes.widened(dtype)
    read = plan_block_reader(work, rows._replace(weights=None, heads=1), segments, small=True)
    total = plan_accumulator(FoldOp.ADD, work, rows.width, segments.rows, read.specialization)
    return SoftmaxGrad(
        dtype, read, total,
        sweeper(cells.subtract, work, total.dtype, total.dtype, False, work, read.specialization),
        _multiplier(work, work), _multiplier(work, stored_as(dtype)),
    )  # fmt: skip


@cache
def _multiplier(dtype: DType, result: DType) -> Callable[..., None]:
    itemsize = dtype.itemsize

    def multiply(y: Block, factors: Memory, keeps_zeros: bool, out: Memory) -> None:
        rows, width = y.ids.rows, y.width
        if y.stride == width * itemsize:
            rows, width = 1, rows * width
        for i in range(rows):
            values = view(y.values + i * y.stride, dtype)
            for j in range(width):
                factor = view(factors, dtype)[i * width + j]
                product = factor * values[j]
                product = factor if keeps_zeros & (factor == 0) else product
                view(out, result)[i * width + j] = narrowed(product, result)

    return loop(multiply)
