"""Reductions by ids in any order: a pass of atomics for each state, and a last kernel."""

from dataclasses import dataclass

from dindex._core.address import Address, Axis
from dindex._core.indexing import Lookup
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import Finish, Fold
from dindex._kernels.cuda import policy, signatures, structs
from dindex._kernels.cuda.atomic import AtomicFold, Target, plan_atomic_fold
from dindex._kernels.cuda.launch import Kernel, load, padded
from dindex._kernels.cuda.signatures import Divisor, Ids, Source, Tables
from dindex._kernels.cuda.states import Emit, Finisher, Folding, Outputs
from dindex._kernels.cuda.status import ErrorFlag
from dindex._kernels.cuda.structs import SourceTemplate, pack_ids, pack_tables


@dataclass(frozen=True, slots=True)
class Broadcaster:
    """The kernel that gives each row its result, from the states of its segment."""

    source: SourceTemplate
    vectors: Divisor
    kernel: Kernel[Divisor, Source, Ids, Tables, Pointer, Pointer]

    def __call__(
        self,
        stream: int,
        rows: RowsArg,
        segments: SegmentsArg,
        tables: Tables,
        out: Pointer,
        g: Pointer,
    ) -> None:
        threads = -(-segments.rows // policy.IN_FLIGHT) * self.source.gap
        ids = pack_ids(*segments[:3])
        self.kernel(stream, threads, self.vectors, self.source.pack(rows), ids, tables, out, g)


@dataclass(frozen=True, slots=True)
class UngroupedFold:
    lead: AtomicFold
    second: AtomicFold | None
    #: With either of these the states are temporary, and take so many bytes for each segment.
    finish: Finisher | None
    broadcast: Broadcaster | None
    lead_bytes: int
    second_bytes: int
    count_bytes: int

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        outputs: Outputs,
        flag: ErrorFlag,
    ) -> None:
        stream, count, size, ids = context.stream, segments.rows, segments.size, segments.ids
        counts, lead, second, _, _, _, _ = outputs
        out, g = lead, second
        if self.finish or self.broadcast:
            leads, seconds = padded(size * self.lead_bytes), padded(size * self.second_bytes)
            _memory, lead = context.allocate(leads + seconds + size * self.count_bytes)
            second = Pointer(lead + leads)
            counts = counts if counts and self.finish else Pointer(second + seconds)
        self.lead(context, rows, ids, count, size, lead, counts, NULL, flag.status)
        if self.second:
            flag.record(stream)
            self.second(context, rows, ids, count, size, second, NULL, lead, NULL)
        if self.finish:
            self.finish(stream, size, pack_tables(counts, lead, second, NULL, NULL, NULL), out)
        elif self.broadcast:
            tables = pack_tables(counts, lead, second, NULL, NULL, NULL)
            self.broadcast(stream, rows, segments, tables, out, g)


def plan_ungrouped(
    folding: Folding, emit: Emit, rows: RowsMeta, segments: SegmentsMeta
) -> UngroupedFold:
    reduction, fresh = folding.reduction, emit is not Emit.MORE_STATES
    targets = [Target(folding, state, fresh) for state in reduction.states[reduction.counts :]]
    lead, second, *_ = *(_plan_pass(target, rows, segments) for target in targets), None
    lead_bytes, second_bytes, *_ = *(_row_bytes(target, rows) for target in targets), 0
    assert lead is not None
    plain = reduction.fold is Fold.PLAIN and not reduction.counts
    finished = plain and reduction.reducer.finish is Finish.VALUE and folding.cell == folding.result
    return UngroupedFold(
        lead,
        second,
        folding.finisher(rows.width) if emit is Emit.ANSWERS and not finished else None,
        _plan_broadcast(folding, emit, rows, segments) if emit >= Emit.SOFTMAX else None,
        lead_bytes,
        second_bytes,
        8 * (rows.width if reduction.skipna else 1) * reduction.counts,
    )


def _row_bytes(target: Target, rows: RowsMeta) -> int:
    return target.folding.reduction.table(target.state, rows.width).columns * target.cell.itemsize


def _plan_pass(target: Target, rows: RowsMeta, segments: SegmentsMeta) -> AtomicFold:
    ids, row_bytes, cell = segments.ids, _row_bytes(target, rows), target.cell.itemsize
    assert ids is not None
    address = Address(
        (Axis(segments.rows, 0, ids.itemsize, rows.row_stride),),
        (Axis(segments.size, row_bytes, row=1),),
        Axis(row_bytes // cell, cell),
        segments.size,
        Lookup("raise" if segments.needs_check else "fill", None, segments.signed),
        target.cell, ids, structs.WORD,
    )  # fmt: skip
    alone = segments.exclusive and target.folding.reduction.fold is Fold.PLAIN
    return plan_atomic_fold(target, address, rows, 1 if alone else max(segments.rows, 2))


def _plan_broadcast(
    folding: Folding, emit: Emit, rows: RowsMeta, segments: SegmentsMeta
) -> Broadcaster:
    source = structs.source_template(rows, folding.number, min(structs.vector_of(rows), 2), True)
    integer = policy.int_for(segments.rows * source.gap, segments.size, *structs.sizes_of(rows))
    settings = {
        **folding.settings(), **source.settings, "Int": integer, "EMIT": emit, "Id": segments.ids,
        "SIGNED": segments.signed, "ROWS": policy.IN_FLIGHT,
    }  # fmt: skip
    return Broadcaster(source, structs.divisor(source.gap), load(signatures.broadcast, settings))
