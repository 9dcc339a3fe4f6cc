"""Reductions: choosing between atomics and groups, and seeing that the ids are checked."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import cupy

from dindex._backends import Piece
from dindex._backends.cuda import policy
from dindex._backends.cuda.atomic import has_atomics
from dindex._backends.cuda.grouped import Emit, plan_grouped
from dindex._backends.cuda.grouping import id_checker
from dindex._backends.cuda.launch import alignment, at, zero
from dindex._backends.cuda.moves import WORD, cast, checker
from dindex._backends.cuda.policy import Work
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.status import Reporter, watched
from dindex._backends.cuda.structs import Source
from dindex._backends.cuda.ungrouped import plan_ungrouped
from dindex._spec.address import of_ids
from dindex._spec.arrays import Array
from dindex._spec.dtypes import Constant, DType
from dindex._spec.reducers import BY_OP, Fold, Reduction, Table
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import run
from dindex._spec.terms import LONG_CHAIN, Op


def plan_reduce(
    reduction: Reduction, index: SegmentIndex, source: RowSource, fill: Constant | None
) -> Callable[[SegmentIndex, RowSource, Array], None]:
    step = _plan((source, index), Folding.of(reduction, fill), Emit.ANSWERS)
    return lambda index, source, out: step(source, index, 0, at(out), 0, 0, 0)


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
    addresses = _addresser(folding)(tables)
    for k, (index, source) in enumerate(pieces):
        earlier = tables[0].copy() if k and reduction.counts else None
        emit = Emit.MORE_STATES if k else Emit.STATES
        run(_plan_piece, (source, index), folding, emit)(source, index, *addresses, at(earlier))
    return tuple(cast(table, t.dtype) for table, t in zip(tables, shapes, strict=True))


def finish(
    reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
) -> None:
    run(_plan_finish, (out,), reduction, fill)(tables, out)


def plan_softmax(
    index: SegmentIndex, values: Array, dtype: DType
) -> Callable[[SegmentIndex, Array, Array], None]:
    reduction = Reduction("logsumexp", dtype)
    step = _plan_spread(reduction, index, RowSource(values), dtype, Emit.SOFTMAX)
    return lambda index, values, out: step(index, RowSource(values), None, out)


def plan_softmax_gradient(
    index: SegmentIndex, shares: Array, g: Array, dtype: DType
) -> Callable[[SegmentIndex, Array, Array, Array], None]:
    source = RowSource(shares, weights=g)
    step = _plan_spread(Reduction("sum", g.dtype), index, source, dtype, Emit.SOFTMAX_GRADIENT)
    return lambda index, shares, g, out: step(index, RowSource(shares, weights=g), None, out)


def plan_extreme_gradient(
    index: SegmentIndex, values: Array, g: Array, op: Op, split: bool
) -> Callable[[SegmentIndex, Array, Array, Array], None]:
    emit = Emit.SPLIT_GRADIENT if split else Emit.GRADIENT
    reduction = Reduction(f"{BY_OP[op]}_ties", values.dtype)
    step = _plan_spread(reduction, index, RowSource(values), g.dtype, emit)
    return lambda index, values, g, out: step(index, RowSource(values), g, out)


def _plan_spread(
    reduction: Reduction, index: SegmentIndex, source: RowSource, dtype: DType, emit: Emit
) -> Callable[[SegmentIndex, RowSource, Array | None, Array], None]:
    step = _plan((source, index), Folding.of(reduction)._replace(result=dtype), emit)

    def spread(index: SegmentIndex, source: RowSource, g: Array | None, out: Array) -> None:
        if index.drop:
            zero(at(out), out.nbytes)
        if g is not None and alignment(g) < WORD:
            g = g.copy()
        step(source, index, 0, at(out), at(g), 0, 0)

    return spread


@lru_cache(256)
def _tables(
    reduction: Reduction, width: int, precise: bool
) -> tuple[Folding, list[Table], list[DType]]:
    """How to fold, the table of each state, and its dtype until the fold is done."""
    folding, states = Folding.of(reduction), reduction.states
    if precise and reduction.lead.op is Op.ADD:
        folding = folding._replace(cell=Op.ADD.precise(folding.cell))
    tables = [reduction.table(state, width) for state in states]
    return folding, tables, [*map(folding.cell_of, states)]


def _plan_finish(
    operands: tuple[Array], reduction: Reduction, fill: Constant | None
) -> Callable[..., Callable[[Sequence[Array], Array], None]]:
    (out,), folding = operands, Folding.of(reduction, fill)
    launch = folding.finisher(len(out), out.size // len(out))
    addresses = _addresser(folding)
    return lambda _: lambda tables, out: launch(*addresses(tables), at(out))


def _addresser(folding: Folding) -> Callable[[Sequence[Array]], list[int]]:
    """Gives the addresses of the states' tables, as ``Tables`` of folds.cuh has them."""
    no_counts, count = [0] * (not folding.reduction.counts), 1 + folding.tables
    return lambda tables: [*no_counts, *map(at, tables), 0, 0][:count]


def _plan_piece(
    operands: tuple[RowSource, SegmentIndex], folding: Folding, emit: Emit
) -> Callable[..., Callable[..., None]]:
    step = _plan(operands, folding, emit)
    return lambda *_: step


def _plan(
    operands: tuple[RowSource, SegmentIndex], folding: Folding, emit: Emit
) -> Callable[..., None]:
    """The step takes the source, the index, those of ``Tables``, and the earlier counts."""
    rows, index = operands
    source = Source.of(rows)
    work = Work(
        index.rows, source.width, source.itemsize, index.size, source.vector, source.by_columns
    )
    if _takes_atomics(folding, work, index, emit):
        fold = plan_ungrouped(folding, index, source, rows.drop, emit)
        sees_all, early = True, folding.reduction.fold is not Fold.PLAIN
    else:
        fold = plan_grouped(folding, work, index, source, rows.drop, emit)
        sees_all, early = not index.drop, index.prepared is None
    if early and rows.indices is None:
        # Its first kernels check the ids, and it says when they have.
        return watched(fold, index.needs_check)
    nbytes = work.nbytes + work.size * folding.reduction.row_bytes(work.width)
    return _checked(fold, index, rows, nbytes, sees_all)


def _takes_atomics(folding: Folding, work: Work, index: SegmentIndex, emit: Emit) -> bool:
    reduction, reused = folding.reduction, index.prepared is not None
    if index.given_ids is None or index.offsets is not None or index.period:
        return False
    if reduction.fold is Fold.PLAIN:
        if index.longest == 1 and not index.needs_check:
            return True
        possible = not index.sorted and has_atomics(reduction.lead.op, folding.cell)
        return possible and policy.prefers_atomics(work, reused)
    # A second state could not follow a first that later rows still change.
    possible = reduction.fold not in (Fold.MOMENTS, Fold.SUMMARY) and emit is not Emit.MORE_STATES
    possible = possible and not index.sorted and folding.number.kind != "c"
    return possible and policy.prefers_two_passes(work, reduction.row_bytes(work.width), reused)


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
