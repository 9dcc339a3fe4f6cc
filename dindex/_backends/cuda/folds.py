"""Reductions: choosing between atomics and groups, and seeing that the ids are checked."""

from collections.abc import Callable, Sequence
from typing import Any

import cupy
from cupy.cuda import alloc

from dindex._backends import Piece
from dindex._backends.cuda import policy
from dindex._backends.cuda.atomic import has_atomics, plan_atomic
from dindex._backends.cuda.grouped import Emit, plan_grouped
from dindex._backends.cuda.grouping import id_checker
from dindex._backends.cuda.launch import Scratch, at, zero
from dindex._backends.cuda.moves import cast, checker
from dindex._backends.cuda.policy import Work
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.status import Reporter, watched
from dindex._backends.cuda.structs import Source, pointers
from dindex._spec.address import Axis, of_ids
from dindex._spec.arrays import Array
from dindex._spec.dtypes import Constant, DType
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import BY_OP, Finish, Fold, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import run
from dindex._spec.terms import LONG_CHAIN, Op


def plan_reduce(
    reduction: Reduction, index: SegmentIndex, source: RowSource, fill: Constant | None
) -> Callable[[SegmentIndex, RowSource, Array], None]:
    step = _plan((source, index), Folding.of(reduction, fill), Emit.ANSWERS)
    return lambda index, source, out: step(source, index, 0, at(out), 0, 0, 0)


def fold(reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    (index, source), folding = pieces[0], Folding.of(reduction)
    width = 1 if source.values is None else source.values.shape[1]
    pieces = [piece for piece in pieces if piece[0].rows and index.size and width]
    # Each piece keeps its own chains short, but cannot see those of the others.
    chain = sum(min(own.longest, own.rows) for own, _ in pieces)
    if len(pieces) > 1 and chain > LONG_CHAIN and reduction.lead.op is Op.ADD:
        folding = folding._replace(cell=Op.ADD.precise(folding.cell))
    shapes = [reduction.table(state, width) for state in reduction.states]
    if not pieces:
        return tuple(cupy.full((index.size, t.columns), t.start, t.dtype) for t in shapes)
    tables = [
        cupy.empty((index.size, t.columns), folding.cell if state is reduction.lead else t.dtype)
        for state, t in zip(reduction.states, shapes, strict=True)
    ]
    addresses = _addresses(reduction, tables)
    for k, (index, source) in enumerate(pieces):
        earlier = tables[0].copy() if k and reduction.counts else None
        emit = Emit.MORE_STATES if k else Emit.STATES
        run(_plan_piece, (source, index), folding, emit)(source, index, *addresses, at(earlier))
    return tuple(cast(table, t.dtype) for table, t in zip(tables, shapes, strict=True))


def finish(
    reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
) -> None:
    launch = Folding.of(reduction, fill).finisher(len(out), out.size // len(out))
    launch(*_addresses(reduction, tables), at(out))


def plan_softmax(
    index: SegmentIndex, values: Array, dtype: DType
) -> Callable[[SegmentIndex, Array, Array], None]:
    step = _plan_spread(Reduction("logsumexp", dtype), index, values, dtype, Emit.SOFTMAX)
    return lambda index, values, out: step(index, values, None, out)


def plan_extreme_gradient(
    index: SegmentIndex, values: Array, g: Array, op: Op, split: bool
) -> Callable[[SegmentIndex, Array, Array, Array], None]:
    emit = Emit.SPLIT_GRADIENT if split else Emit.GRADIENT
    return _plan_spread(Reduction(f"{BY_OP[op]}_ties", values.dtype), index, values, g.dtype, emit)


def _plan_spread(
    reduction: Reduction, index: SegmentIndex, values: Array, dtype: DType, emit: Emit
) -> Callable[[SegmentIndex, Array, Any, Array], None]:
    step = _plan((RowSource(values), index), Folding.of(reduction)._replace(result=dtype), emit)

    def spread(index: SegmentIndex, values: Array, g: Array | None, out: Array) -> None:
        if index.drop:
            zero(at(out), out.nbytes)
        step(RowSource(values), index, 0, at(out), at(g), 0, 0)

    return spread


def _addresses(reduction: Reduction, tables: Sequence[Array]) -> list[int]:
    """As ``Tables`` of folds.cuh has them."""
    return [*[0] * (not reduction.counts), *map(at, tables), 0, 0][:4]


def _plan_piece(
    operands: tuple[RowSource, SegmentIndex], folding: Folding, emit: Emit
) -> Callable[..., Callable[..., None]]:
    step = _plan(operands, folding, emit)
    return lambda *_: step


def _plan(
    operands: tuple[RowSource, SegmentIndex], folding: Folding, emit: Emit
) -> Callable[..., None]:
    """The step takes the source, the index, the four of ``Tables``, and the earlier counts."""
    rows, index = operands
    source, reduction = Source.of(rows), folding.reduction
    work = Work(
        index.rows, source.width, source.itemsize, index.size, source.vector, source.by_columns
    )
    plain = reduction.fold is Fold.PLAIN and index.offsets is None and not index.period
    exclusive = index.longest == 1 and not index.needs_check
    unsorted = not index.sorted and has_atomics(reduction.lead.op, folding.cell)
    if plain and (
        exclusive or (unsorted and policy.prefers_atomics(work, index.prepared is not None))
    ):
        fold, sees_all = _plan_atomics(folding, index, source, rows.drop, emit), True
    else:
        fold, sees_all = plan_grouped(folding, work, index, source, rows.drop, emit), not index.drop
    return _checked(fold, index, rows, work.nbytes, sees_all)


def _plan_atomics(
    folding: Folding, index: SegmentIndex, source: Source, drop: bool, emit: Emit
) -> Reporter:
    size, width, cell = index.size, source.width, folding.cell.itemsize
    address = of_ids(index.ids, size, index.signed, width * cell, source.strides[0])
    address = address._replace(
        columns=Axis(width, cell),
        lookup=Lookup("raise" if index.needs_check else "fill", None, index.signed),
    )
    longest = 1 if index.longest == 1 else max(index.rows, 2)
    fold = plan_atomic(folding, address, source, longest, drop, emit is not Emit.MORE_STATES)
    reduction = folding.reduction
    finished = reduction.reducer.finish is Finish.VALUE and folding.cell == folding.result

    def into_tables(
        status: int, rows: RowSource, index: Any, counts: int, table: int, *_: int
    ) -> None:
        fold(status, index.given_ids.data.ptr, table, counts, *pointers(rows))

    if emit is not Emit.ANSWERS or (finished and not reduction.counts):
        return into_tables
    scratch, finish = Scratch(), folding.finisher(size, width)
    scratch.part(size * width * cell)
    counts = scratch.part(8 * size * (width if reduction.skipna else 1) * reduction.counts)

    def into_answers(status: int, rows: RowSource, index: Any, _: int, out: int, *__: int) -> None:
        memory = alloc(scratch.nbytes)
        table = memory.ptr
        fold(status, index.given_ids.data.ptr, table, table + counts, *pointers(rows))
        finish(table + counts, table, 0, 0, out)

    return into_answers


def _checked(
    fold: Reporter, index: SegmentIndex, source: RowSource, nbytes: int, sees_all: bool
) -> Callable[..., None]:
    """``sees_all`` says that ``fold`` reads the source's indices even in rows that it drops."""
    ids = index.ids if index.needs_check else None
    indices = None if source.drop else source.indices
    id_bytes = sum(x.nbytes for x in (ids, indices) if x is not None)
    if not id_bytes or (
        (sees_all or indices is None) and not policy.checks_first(id_bytes, nbytes)
    ):
        return watched(fold, bool(id_bytes))
    check_ids = None if ids is None else id_checker(index)
    check_indices = None if indices is None else checker(of_ids(indices, len(source.rows)))

    def check(status: int, source: RowSource, index: SegmentIndex, *_: int) -> None:
        if check_ids:
            check_ids(at(index.given_ids), status)
        if check_indices:
            check_indices(at(source.indices), status)

    return watched(fold, True, check)
