"""Reductions: choosing between atomics and groups, and seeing that the ids are checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import cast as retyped

import cupy

from dindex._core.address import of_ids
from dindex._core.arrays import Array, device_of
from dindex._core.dtypes import Constant, DType
from dindex._core.operands import NO_ROWS, describe_rows, describe_segments, with_csr
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
    program_for,
)
from dindex._core.reducers import BY_OP, RANGES, Fold, Reduction, StateTable
from dindex._core.terms import LONG_CHAIN, FoldOp
from dindex._kernels import Piece
from dindex._kernels.cuda import policy, signatures, structs
from dindex._kernels.cuda.atomic import has_atomics, has_atomics_of_four
from dindex._kernels.cuda.casts import cast
from dindex._kernels.cuda.grouped import GroupedFold, plan_grouped
from dindex._kernels.cuda.grouping import IdCheck, groups_of, plan_id_check
from dindex._kernels.cuda.indexing import BoundsCheck, plan_bounds_check
from dindex._kernels.cuda.launch import Kernel, context, load, pointer, zero
from dindex._kernels.cuda.policy import Work
from dindex._kernels.cuda.signatures import Divisor
from dindex._kernels.cuda.states import Emit, Folding, Outputs
from dindex._kernels.cuda.status import error_flag
from dindex._kernels.cuda.ungrouped import UngroupedFold, plan_ungrouped


@dataclass(frozen=True, slots=True)
class SegmentFold:
    """The program of every reduction, softmax and gradient that folds each segment's rows."""

    fold: UngroupedFold | GroupedFold
    uses_csr: bool
    needs_check: bool
    #: Checks with kernels of their own, which run first so that the fold is not waited for.
    check_ids: IdCheck | None
    check_indices: BoundsCheck | None
    #: The bytes of a row of the result, if those of dropped rows must be cleared.
    cleared_bytes: int

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        extra: Pointer = NULL,
    ) -> None:
        if self.cleared_bytes:
            zero(context.stream, out, segments.rows * self.cleared_bytes)
        self.into(context, rows, segments, (extra, out, extra, NULL, NULL, NULL, NULL))

    def into(
        self, context: Context, rows: RowsArg, segments: SegmentsArg, outputs: Outputs
    ) -> None:
        stream, flag = context.stream, error_flag(self.needs_check)
        if self.check_ids or self.check_indices:
            if self.check_ids:
                self.check_ids.launch(stream, segments, flag)
            if self.check_indices:
                self.check_indices.launch(stream, rows.indices, segments.rows, rows.length, flag)
            flag.record(stream)
        self.fold(context, rows, segments, outputs, flag)
        flag.wait(stream)


@dataclass(frozen=True, slots=True)
class DivideByCount:
    width: int
    columns: Divisor
    #: What counts the rows of each segment, unless offsets or a period tell.
    count: SegmentFold | None
    uses_csr: bool
    kernel: Kernel[int, Divisor, int, Pointer, Pointer, Pointer, Pointer]

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        counts: Pointer = NULL,
    ) -> None:
        size, cells = segments.size, segments.size * self.width
        if self.count and not counts:
            half = 8 * (size + size % 2)
            _memory, counts = context.allocate(2 * half)
            outputs = counts, Pointer(counts + half), NULL, NULL, NULL, NULL, NULL
            self.count.into(context, NO_ROWS[1], segments, outputs)
        self.kernel(
            context.stream, cells, cells, self.columns, segments.period, segments.offsets, counts,
            rows.values, out,
        )  # fmt: skip


def plan_reduce(
    reduction: Reduction, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta
) -> SegmentFold:
    return _plan(Folding.of(reduction, fill), Emit.ANSWERS, rows, segments)


def plan_softmax(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> SegmentFold:
    folding = Folding.of(Reduction("logsumexp", dtype))._replace(result=dtype)
    return _plan(folding, Emit.SOFTMAX, rows, segments)


def plan_softmax_grad(dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> SegmentFold:
    assert rows.weights is not None
    folding = Folding.of(Reduction("sum", rows.weights))._replace(result=dtype)
    return _plan(folding, Emit.SOFTMAX_GRADIENT, rows, segments)


def plan_extreme_grad(
    op: FoldOp, split: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> SegmentFold:
    assert rows.dtype is not None
    folding = Folding.of(Reduction(f"{BY_OP[op]}_ties", rows.dtype))._replace(result=dtype)
    return _plan(folding, Emit.SPLIT_GRADIENT if split else Emit.GRADIENT, rows, segments)


def plan_divide_by_count(
    root: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
) -> DivideByCount:
    kernel = load(signatures.divide, {"Value": rows.dtype, "Result": dtype, "ROOT": root})
    uses_csr, count = segments.reused and not segments.has_runs, None
    if not (segments.reused or segments.has_runs):
        count = _plan(Folding.of(RANGES), Emit.STATES, NO_ROWS[0], segments)
    return DivideByCount(rows.width, structs.divisor(rows.width), count, uses_csr, kernel)


def fold(reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    index, source = pieces[0]
    width = 1 if source.values is None else source.values.shape[1]
    pieces = [piece for piece in pieces if piece[0].rows and index.size and width]
    # Each piece keeps its own chains short, but cannot see those of the others.
    chain = sum(min(own.longest, own.rows) for own, _ in pieces)
    folding, shapes, cells = _tables(reduction, width, len(pieces) > 1 and chain > LONG_CHAIN)
    if not pieces:
        return tuple(cupy.full((index.size, t.columns), t.start, t.dtype) for t in shapes)
    tables = [
        cupy.ndarray((index.size, t.columns), cell) for t, cell in zip(shapes, cells, strict=True)
    ]
    for k, (index, source) in enumerate(pieces):
        earlier = tables[0].copy() if k and reduction.counts else None
        rows_meta, rows = describe_rows(source, pointer)
        meta, segments = describe_segments(index, pointer)
        emit = Emit.MORE_STATES if k else Emit.STATES
        program = program_for(device_of(tables[0]), _plan, folding, emit, rows_meta, meta)
        if program.uses_csr:
            segments = with_csr(segments, _groups := groups_of(index), pointer)
        program.into(context(), rows, segments, _outputs(reduction, tables, pointer(earlier)))
    return tuple(cast(table, t.dtype) for table, t in zip(tables, shapes, strict=True))


def finish(
    reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
) -> None:
    size, folding = len(out), Folding.of(reduction, fill)
    finisher = program_for(device_of(out), Folding.finisher, folding, out.size // size)
    finisher(
        context().stream, size, structs.pack_tables(*_outputs(reduction, tables)[:6]), pointer(out)
    )


def _outputs(reduction: Reduction, tables: Sequence[Array], earlier: Pointer = NULL) -> Outputs:
    states = [*[NULL] * (not reduction.counts), *map(pointer, tables), *[NULL] * 5]
    return retyped(Outputs, (*states[:6], earlier))


@lru_cache(256)
def _tables(
    reduction: Reduction, width: int, precise: bool
) -> tuple[Folding, list[StateTable], list[DType]]:
    """Return how to fold, the table of each state, and its dtype until the fold is done."""
    folding, states = Folding.of(reduction), reduction.states
    if precise and reduction.lead.op is FoldOp.ADD:
        folding = folding._replace(cell=FoldOp.ADD.precise(folding.cell))
    tables = [reduction.table(state, width) for state in states]
    return folding, tables, [*map(folding.cell_of, states)]


def _plan(folding: Folding, emit: Emit, rows: RowsMeta, segments: SegmentsMeta) -> SegmentFold:
    itemsize, vector = structs.itemsize_of(rows), structs.vector_of(rows)
    work = Work(
        segments.rows, rows.width, itemsize, segments.size, vector, structs.is_column_major(rows)
    )
    fold: UngroupedFold | GroupedFold
    # Does the fold read the indices of dropped rows too, and do its first kernels check the ids?
    if atomics := _takes_atomics(folding, emit, work, segments):
        fold = plan_ungrouped(folding, emit, rows, segments)
        reads_all, checks_early = True, folding.reduction.fold is not Fold.PLAIN
    else:
        fold = plan_grouped(folding, emit, work, rows, segments)
        reads_all, checks_early = not segments.drop, not segments.reused
    ids = segments.ids if segments.needs_check else None
    indices = None if rows.drop else rows.indices
    id_bytes = segments.rows * sum(dtype.itemsize for dtype in (ids, indices) if dtype is not None)
    nbytes = work.nbytes + work.size * folding.reduction.row_bytes(work.width)
    first = policy.checks_first(id_bytes, nbytes) and not (checks_early and rows.indices is None)
    first = first or (indices is not None and not reads_all)
    return SegmentFold(
        fold,
        uses_csr=segments.reused and not (atomics or segments.has_runs),
        needs_check=id_bytes > 0,
        check_ids=plan_id_check(segments) if first and ids is not None else None,
        check_indices=(
            plan_bounds_check(of_ids(indices, segments.rows, rows.length))
            if first and indices is not None
            else None
        ),
        cleared_bytes=rows.width
        * folding.result.itemsize
        * (segments.drop and emit >= Emit.SOFTMAX),
    )


def _takes_atomics(folding: Folding, emit: Emit, work: Work, segments: SegmentsMeta) -> bool:
    reduction, reused = folding.reduction, segments.reused
    if segments.has_runs:
        return False
    if reduction.fold is Fold.PLAIN:
        if segments.exclusive and not segments.needs_check:
            return True
        possible = not segments.sorted and has_atomics(reduction.lead.op, folding.cell)
        adds_four = has_atomics_of_four(reduction.lead.op, folding.cell)
        return possible and policy.prefers_atomics(work, reused, adds_four)
    # A second state could not follow a first that later rows still change.
    possible = reduction.fold not in (Fold.MOMENTS, Fold.SUMMARY) and emit is not Emit.MORE_STATES
    possible = possible and not segments.sorted and folding.number.kind != "c"
    return possible and policy.prefers_two_passes(work, reduction.row_bytes(work.width), reused)
