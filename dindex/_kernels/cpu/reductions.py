"""The programs of whole reductions: the way from rows to answers that suits each call."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import array_at
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import Finish, Fold, Reduction
from dindex._core.terms import Term
from dindex._kernels.cpu import bags, policy, summaries, variances
from dindex._kernels.cpu.accumulators import Accumulator, plan_accumulator
from dindex._kernels.cpu.bags import CsrSum
from dindex._kernels.cpu.blocks import BlockReader, plan_block_reader
from dindex._kernels.cpu.finishing import finish, row_finisher
from dindex._kernels.cpu.folds import fold_into, is_sum, width_of
from dindex._kernels.cpu.jit import Memory
from dindex._kernels.cpu.pointers import index_at, source_at


@dataclass(frozen=True, slots=True)
class Sweep:
    """Fold one state by ids in any order. This writes all of the table, and adds to the counts."""

    read: BlockReader
    accumulate: Accumulator

    def __call__(self, rows: RowsArg, segments: SegmentsArg, table: Memory, counts: Memory) -> None:
        self.accumulate(self.read(rows, segments), segments.rows, segments.size, table, counts)


@dataclass(frozen=True, slots=True)
class OneStateReduction:
    """A reduction with one real state beside the count: one loop folds, and another finishes."""

    width: int
    fold: CsrSum | Sweep
    #: The dtype of the state's table, or ``None`` if the result can serve as that.
    held: DType | None
    counts: bool
    fill: bytes | None
    finish: Callable[..., None] | None = field(repr=False)
    uses_csr: bool

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        _: Pointer = NULL,
    ) -> None:
        size = segments.size
        table = out if self.held is None else np.empty(size * self.width, self.held)
        counts = np.zeros(size, INT64) if self.counts else None
        self.fold(rows, segments, table, counts)
        if self.finish:
            self.finish(table, counts, size, self.width, self.fill, out)


@dataclass(frozen=True, slots=True)
class AnyReduction:
    """A reduction by any reducer, of any dtype and layout, through the tables of its states."""

    reduction: Reduction
    fill: Constant | None
    rows: RowsMeta
    segments: SegmentsMeta
    #: Whether it is a variance that is taken a segment at a time.
    by_segment: bool
    uses_csr: bool

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        _: Pointer = NULL,
    ) -> None:
        index, source = index_at(self.segments, segments), source_at(self.rows, rows, segments.rows)
        reduction, size = self.reduction, segments.size
        result = array_at(out, (size, self.rows.width), reduction.dtype)
        if self.by_segment:
            return variances.reduce(reduction, self.fill, index, source, result)
        in_place, width = _holds_lead(reduction), width_of(reduction, source)
        held = (reduction.table(state, width) for state in reduction.states)
        tables = [
            result if in_place and k == reduction.counts else np.empty((size, t.columns), t.dtype)
            for k, t in enumerate(held)
        ]
        fold_into(reduction, [(index, source)], tables)
        if not (in_place and reduction.reducer.finish is Finish.VALUE and self.fill is None):
            finish(reduction, tables, self.fill, result)


def plan_reduce(
    reduction: Reduction, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta
) -> SegmentProgram:
    has_csr = segments.reused and not segments.has_runs
    table = reduction.lead.dtype(reduction.reads)
    by_csr = is_sum(reduction) and policy.use_csr_sum(rows, segments, table)
    # Whether records do pay depends on the ids' values, which no planner sees.
    by_records = reduction.counts and policy.may_use_records(
        segments.size, rows.width, segments.rows, summaries.SHORT_RECORD
    )
    if _has_one_real_state(reduction) and (by_csr or not by_records):
        return _plan_one_state(reduction, fill, rows, segments, by_csr, has_csr and by_csr)
    by_segment = policy.use_csr_variance(reduction, rows, segments)
    return AnyReduction(
        reduction, fill, rows, segments, by_segment, has_csr and (by_segment or by_csr)
    )


def _holds_lead(reduction: Reduction) -> bool:
    """Return whether the result can serve as the table of the lead state."""
    return reduction.lead.dtype(reduction.reads) == reduction.dtype and not reduction.reproducible


def _has_one_real_state(reduction: Reduction) -> bool:
    dtype, lead = reduction.dtype, reduction.lead
    if reduction.fold is not Fold.PLAIN or lead.term is not Term.VALUE or reduction.skipna:
        return False
    return dtypes.kind(dtype) == "f" or (dtype.kind in "iu" and _holds_lead(reduction))


def _plan_one_state(
    reduction: Reduction, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta,
    by_csr: bool, uses_csr: bool,
) -> OneStateReduction:  # fmt: skip
    dtype, op, finish = reduction.dtype, reduction.lead.op, reduction.reducer.finish
    held = reduction.lead.dtype(reduction.reads)
    assert op is not None
    fold: CsrSum | Sweep
    if by_csr:
        fold = bags.plan_csr_sum(rows, segments)
    else:
        read = plan_block_reader(held, rows, segments)
        accumulate = plan_accumulator(op, held, rows.width, segments.rows, read.specialization)
        fold, held = Sweep(read, accumulate), accumulate.dtype
    counts, in_place = fill is not None or finish is not Finish.VALUE, held == dtype
    return OneStateReduction(
        rows.width, fold, None if in_place else held, counts, None if fill is None else fill.bits,
        row_finisher(held, dtype, finish, in_place) if counts or not in_place else None, uses_csr,
    )  # fmt: skip
