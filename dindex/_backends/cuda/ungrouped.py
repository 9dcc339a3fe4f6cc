"""Planning reductions by ids in any order: a pass of atomics for each state, and a last step."""

from typing import Any

from cupy.cuda import alloc

from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.atomic import Target, plan_atomic
from dindex._backends.cuda.grouped import Emit
from dindex._backends.cuda.launch import Kernels, Launch, Scratch
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.status import Reporter, reported
from dindex._backends.cuda.structs import Source, pointers
from dindex._spec.address import Axis, of_ids
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import Finish, Fold
from dindex._spec.segments import RowSource, SegmentIndex


def plan_ungrouped(
    folding: Folding, index: SegmentIndex, source: Source, drop: bool, emit: Emit
) -> Reporter:
    """The step is like that of ``plan_grouped``."""
    reduction, fresh = folding.reduction, emit is not Emit.MORE_STATES
    targets = [Target(folding, state, fresh) for state in reduction.states[reduction.counts :]]
    lead, *seconds = (_plan_pass(target, index, source, drop) for target in targets)

    def into_tables(
        status: int, rows: RowSource, index: Any, counts: int, table: int, other: int, *_: int
    ) -> None:
        ids, brought = index.given_ids.data.ptr, pointers(rows)
        lead(status, ids, table, counts, 0, *brought)
        for second in seconds:
            if status:
                reported()
            second(0, ids, other, 0, table, *brought)

    plain = reduction.fold is Fold.PLAIN and not reduction.counts
    finished = plain and reduction.reducer.finish is Finish.VALUE and folding.cell == folding.result
    if emit in (Emit.STATES, Emit.MORE_STATES) or (emit is Emit.ANSWERS and finished):
        return into_tables

    scratch = Scratch()
    parts = [scratch.part(index.size * _row_bytes(target, source)) for target in targets]
    count_bytes = 8 * index.size * (source.width if reduction.skipna else 1) * reduction.counts
    counts, other, answers = scratch.part(count_bytes), parts[-1], emit is Emit.ANSWERS
    if answers:
        last = folding.finisher(index.size, source.width)
    else:
        last = _plan_share(folding, index, source, emit)

    def into_result(
        status: int, rows: RowSource, index: Any, _: int, out: int, g: int, *__: int
    ) -> None:
        memory = alloc(scratch.nbytes)
        tables = memory.ptr + counts, memory.ptr, memory.ptr + other, 0
        into_tables(status, rows, index, *tables)
        if answers:
            last(*tables, out)
        else:
            last(*pointers(rows), index.rows, index.size, index.given_ids.data.ptr, *tables, out, g)

    return into_result


def _row_bytes(target: Target, source: Source) -> int:
    return target.folding.reduction.table(target.state, source.width).columns * target.cell.itemsize


def _plan_pass(target: Target, index: SegmentIndex, source: Source, drop: bool) -> Launch:
    row_bytes, cell = _row_bytes(target, source), target.cell.itemsize
    address = of_ids(index.ids, index.size, index.signed, row_bytes, source.strides[0])._replace(
        columns=Axis(row_bytes // cell, cell),
        lookup=Lookup("raise" if index.needs_check else "fill", None, index.signed),
    )
    alone = index.longest == 1 and target.folding.reduction.fold is Fold.PLAIN
    return plan_atomic(target, address, source, 1 if alone else max(index.rows, 2), drop)


def _plan_share(folding: Folding, index: SegmentIndex, source: Source, emit: Emit) -> Launch:
    vector = min(source.vector, 2)
    (rows, of_rows), vectors = source.struct(folding.number, vector, True), source.width // vector
    settings = folding.struct()[1] | of_rows | {
        "Int": policy.int_for(index.rows * vectors, index.size, *source.sizes), "EMIT": emit,
        "Id": index.ids.dtype, "SIGNED": index.signed, "ROWS": policy.IN_FLIGHT,
    }  # fmt: skip
    threads = -(-index.rows // policy.IN_FLIGHT) * vectors
    return Kernels("share", settings).launcher(threads, structs.divisor(vectors) + rows, 13)
