"""Whole reductions of concrete arrays."""

from dindex._backends import backend_of
from dindex._blocks import edges, finishing
from dindex._blocks.checks import raise_bad_id
from dindex._blocks.folding import fold, group_segments, readable, states
from dindex._blocks.index import placed
from dindex._blocks.lengths import ranges_of_runs
from dindex._blocks.rows import is_aligned, matrix, written
from dindex._spec.arrays import Array, Shape, namespace
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.errors import Rejected
from dindex._spec.reducers import RANGES, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step, prepared_by, run

_Operands = tuple[RowSource, SegmentIndex, Array | None]


def plan_reduce(
    operands: _Operands, reduction: Reduction, fill: Constant | None, chunks: Shape | None
) -> Step:
    source, index, _ = operands
    shape, dtype = (index.size, *source.rows.shape[1:]), reduction.dtype
    if reduction.fold is None or reduction.dates is not None or 0 in shape or not index.rows:
        return lambda source, index, out: written(
            finishing.finish(reduction, fill, fold(reduction, [(index, source)])), out
        )

    def prepare(source: RowSource, index: SegmentIndex, out: Array | None) -> _Operands:
        return readable(reduction, source), placed(index, source.rows), out

    def plan(source: RowSource, index: SegmentIndex, out: Array | None) -> Step:
        new, direct = namespace(source.rows).ndarray, out is not None and is_aligned(out)
        reduce = backend_of(source.rows).plan_reduce(reduction, index, source, fill)

        def step(source: RowSource, index: SegmentIndex, out: Array) -> Array:
            result = out if direct else new(shape, dtype)
            try:
                reduce(index, source, result)
            except Rejected:
                raise_bad_id((index, source))
            return result if direct or out is None else written(result, out)

        return step

    def as_matrix(source: RowSource, index: SegmentIndex, out: Array | None) -> _Operands:
        """Rows with several axes mostly need nothing else, and are then spared ``prepare``."""
        values = matrix(source.rows)
        return source if values is source.values else RowSource(values, *source[1:]), index, out

    step = prepared_by(as_matrix, lambda *ready: prepared_by(prepare, plan, ready), operands)

    def of_edges(source: RowSource, index: SegmentIndex, out: Array | None) -> Array:
        assert source.indices is not None
        kept = edges.find_or_keep(source.indices, len(source.rows), source.drop, index)
        if kept is None:
            return step(source, index, out)
        return run(plan_reduce, (*edges.by_bag(source, index, kept), out), reduction, fill, chunks)

    if source.indices is None:
        return step
    recurs = edges.may_recur(source.rows, source.indices, index, source.drop, by_row=False)
    return of_edges if recurs else step


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None = None,
    chunks: Shape | None = None,
) -> Array:
    return run(plan_reduce, (source, index, None), reduction, fill, chunks)


def reduce_present(
    source: RowSource, ids: Array, size: int, reduction: Reduction
) -> tuple[Array, Array]:
    present, places, _ = group_segments([(SegmentIndex(ids, size, drop=True), 0)])
    index = SegmentIndex(places, len(present), drop=True)
    return present.astype(INT64), reduce(source, index, reduction)


def ranges(index: SegmentIndex) -> tuple[Array, Array]:
    if index.offsets is not None:
        return ranges_of_runs(index.offsets, index.rows)
    done = states(RANGES, fold(RANGES, [(index, RowSource(None))]))
    starts = done["position"].ravel()
    return namespace(starts).minimum(starts, index.rows, out=starts), done["count"].ravel()
