"""Results with a value for each of the data's: the softmax, its gradient and an extreme's."""

from collections.abc import Callable, Iterator

import numpy as np

from dindex._backends.cpu import cells
from dindex._backends.cpu.blocks import Block, blocks
from dindex._backends.cpu.finishing import rounded
from dindex._backends.cpu.folds import exponentials
from dindex._backends.cpu.memory import word_of
from dindex._backends.cpu.sums import add_up
from dindex._backends.cpu.sweep import sweep
from dindex._spec import dtypes
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT32, INT64, DType
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.terms import Op


def plan_softmax(
    index: SegmentIndex, values: Array, dtype: DType
) -> Callable[[SegmentIndex, Array, Array], None]:
    work, shape = dtypes.widened(dtype), (index.size, values.shape[1])

    @np.errstate(all="ignore")
    def softmax(index: SegmentIndex, values: Array, out: Array) -> None:
        source, rows = RowSource(values), out.reshape(values.shape)
        best, totals = np.full(shape, -np.inf, work), np.zeros(shape, work)
        for block in blocks(index, source, work):
            sweep(cells.most, block, best)

        def powers() -> Iterator[Block]:
            for block in blocks(index, source, work, small=True):
                yield exponentials(block, best, rows[_span(block)] if work == dtype else None)

        add_up(powers(), totals, index.rows, False, None)
        totals[np.isinf(best)] = np.nan
        # The result holds the exponentials by now, unless its dtype is too short for them.
        again = blocks(index, RowSource(rows), work, small=True) if work == dtype else powers()
        for block in again:
            shares = np.empty((block.ids.rows, block.width), work)
            sweep(cells.share, block, totals, out=shares)
            rows[_span(block)] = shares

    return softmax


def plan_softmax_gradient(
    index: SegmentIndex, shares: Array, g: Array, dtype: DType
) -> Callable[[SegmentIndex, Array, Array, Array], None]:
    work, shape = g.dtype, (index.size, g.shape[1])

    @np.errstate(all="ignore")
    def gradient(index: SegmentIndex, shares: Array, g: Array, out: Array) -> None:
        means, rows = np.zeros(shape, work), out.reshape(g.shape)
        add_up(blocks(index, RowSource(shares, weights=g), work), means, index.rows, False, None)
        for block in blocks(index, RowSource(g), work, small=True):
            gaps = np.empty((block.ids.rows, block.width), work)
            sweep(cells.less, block, means, out=gaps)
            # A dropped row has no gap, and keeps its 0 whatever its share.
            own, kept = shares[_span(block)].astype(work, copy=False), not index.drop or gaps != 0
            np.multiply(gaps, concrete(own), out=gaps, where=kept)
            rows[_span(block)] = rounded(gaps, dtype)

    return gradient


def plan_extreme_gradient(
    index: SegmentIndex, values: Array, g: Array, op: Op, split: bool
) -> Callable[[SegmentIndex, Array, Array, Array], None]:
    work, shape = dtypes.widened(values.dtype), (index.size, values.shape[1])
    with_ties = cells.least_ties if op is Op.MIN else cells.most_ties

    @np.errstate(all="ignore")
    def gradient(index: SegmentIndex, values: Array, g: Array, out: Array) -> None:
        source, best = RowSource(values), np.full(shape, op.identity(work), work)
        ties = [np.zeros(shape, INT32 if index.rows < 2**31 else INT64)] if split else []
        for block in blocks(index, source, work):
            sweep(with_ties if split else cells.BY_OP[op], block, best, *ties)
        prizes = g.reshape(shape)
        if split:
            prizes = np.divide(concrete(prizes), ties.pop(), dtype=dtypes.widened(out.dtype))
        word = word_of(out.dtype)
        prizes, rows = rounded(prizes, out.dtype).view(word), out.reshape(values.shape).view(word)
        for block in blocks(index, source, work):
            sweep(cells.if_best, block, best, prizes, out=rows[_span(block)])

    return gradient


def _span(block: Block) -> slice:
    return slice(block.first, block.first + block.ids.rows)
