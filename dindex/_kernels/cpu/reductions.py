"""The programs of whole reductions: the way from rows to answers that suits each call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dindex._core.arrays import array_at
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, Constant, DType
from dindex._core.errors import Rejected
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
from dindex._core.terms import FoldOp, Term
from dindex._kernels.cpu import bags, cells, summaries, variances
from dindex._kernels.cpu.bags import CsrSum
from dindex._kernels.cpu.blocks import WIDE, Entries, reads_in_place
from dindex._kernels.cpu.finishing import finish
from dindex._kernels.cpu.folds import fold_into, is_sum, width_of
from dindex._kernels.cpu.jit import Memory
from dindex._kernels.cpu.memory import kind_of
from dindex._kernels.cpu.pointers import index_at, source_at
from dindex._kernels.cpu.segments import Ids
from dindex._kernels.cpu.sums import spills
from dindex._kernels.cpu.sweep import Spills, form_of, sweeper

_NO_ENTRIES, _NO_SPILLS = Entries(), Spills()


@dataclass(frozen=True, slots=True)
class Sweep:
    """One state, folded by ids in any order. It writes all of its table, and adds to the counts."""

    rows: RowsMeta
    segments: SegmentsMeta
    kind: int
    #: The dtype of the table, and the one that the loop folds in.
    dtype: DType
    held: DType
    start: Any
    loop: Callable[..., bool] = field(repr=False)

    def __call__(self, rows: RowsArg, segments: SegmentsArg, out: Pointer, counts: Memory) -> None:
        (count, size, ids, *_), width = segments, self.rows.width
        result = array_at(out, (size, width), self.dtype)
        table = result if self.held is self.dtype else np.empty((size, width), self.held)
        table.fill(self.start)
        # The loop takes any tuples for a Block and Targets, and plain ones are made much sooner.
        own = ids, self.kind, count, size, size * self.segments.signed, self.segments.drop
        block = own, rows.values, self.rows.row_stride, width, 0, _NO_ENTRIES
        if not self.loop(block, (table, None, None, counts, None, _NO_SPILLS)):
            raise Rejected
        if table is not result:
            with np.errstate(over="ignore"):
                result[...] = table


@dataclass(frozen=True, slots=True)
class OneLoop:
    """A reduction whose only state beside the count is made by one loop, in the result itself."""

    reduction: Reduction
    fill: Constant | None
    counts: bool
    fold: CsrSum | Sweep
    uses_csr: bool

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        g: Pointer = NULL,
    ) -> None:
        if not self.counts:
            return self.fold(rows, segments, out, None)
        counts = np.zeros((segments.size, 1), INT64)
        self.fold(rows, segments, out, counts)
        table = array_at(out, (segments.size, self.fold.rows.width), self.reduction.dtype)
        finish(self.reduction, (counts, table), self.fill, table)


@dataclass(frozen=True, slots=True)
class AnyReduction:
    """Any reducer, dtype and layout, by way of the tables of its states."""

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
        g: Pointer = NULL,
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
    # Whether records do pay depends on the ids' values, which no planner sees.
    by_records = reduction.counts and summaries.may_pay(segments.size, rows.width, segments.rows)
    fold = None if by_records else _plan_one_loop(reduction, rows, segments)
    if fold:
        counts = fill is not None or reduction.reducer.finish is not Finish.VALUE
        return OneLoop(reduction, fill, counts, fold, has_csr and isinstance(fold, CsrSum))
    by_segment = variances.use_csr_variance(reduction, rows, segments)
    by_csr = is_sum(reduction) and bags.use_csr_sum(rows, segments, reduction.dtype)
    return AnyReduction(
        reduction, fill, rows, segments, by_segment, has_csr and (by_segment or by_csr)
    )


def _holds_lead(reduction: Reduction) -> bool:
    """Return whether the result can serve as the table of the lead state."""
    return reduction.lead.dtype(reduction.reads) == reduction.dtype and not reduction.reproducible


def _plan_one_loop(
    reduction: Reduction, rows: RowsMeta, segments: SegmentsMeta
) -> CsrSum | Sweep | None:
    dtype, lead, width = reduction.dtype, reduction.lead, rows.width
    if reduction.fold is not Fold.PLAIN or lead.term is not Term.VALUE or reduction.skipna:
        return None
    if not _holds_lead(reduction) or not reads_in_place(rows, dtype) or dtype.kind == "c":
        return None
    if is_sum(reduction) and bags.use_csr_sum(rows, segments, dtype):
        return bags.plan_csr_sum(rows, segments)
    if (
        rows.indices is not None
        or rows.weights is not None
        or segments.ids is None
        or segments.sorted
    ):
        return None
    assert lead.op is not None
    drifts, kind = lead.op is FoldOp.ADD and dtype == FLOAT32, kind_of(segments.ids)
    if drifts and spills(width, segments.rows):
        return None
    held = FLOAT64 if drifts and width < WIDE else dtype
    form = form_of(Ids(None, kind, segments.rows, 0, 0, False), width)
    loop = sweeper(cells.BY_OP[lead.op], dtype, held, held, form=form)
    return Sweep(rows, segments, kind, dtype, held, lead.op.identity(dtype), loop)
