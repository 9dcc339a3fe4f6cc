"""Build reductions by segment: each says where its rows come from and how a block is finished."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import starmap
from typing import NamedTuple

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, Shape, concrete
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.reducers import RANGES, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.unions import Reducing, Union, as_union
from dindex._dask.align import aligned
from dindex._dask.bags import reduce_bags
from dindex._dask.bounds import SEGMENTS, chunks_named
from dindex._dask.budget import chunk_size
from dindex._dask.builder import Column, Graph, Ref, call, columns_of
from dindex._dask.checks import id_rules
from dindex._dask.chunks import ChunkOffsets, as_table, is_held, narrowed, unknown, width_of
from dindex._dask.plans.base import Budget, ChunkLayout
from dindex._dask.plans.scatter_reduce import ReduceJob, most_rows, owner_rows, plan_reduce
from dindex._dask.plans.streams import plan_runs, plan_stream
from dindex._dask.scatter_reduce import ReduceInput, ScatterReducer
from dindex._dask.sizes import asked_for, require_few, split
from dindex._dask.snapshot import Snapshot, snapshot
from dindex._dask.sorted_runs import RunsReducer, cohort_chunks
from dindex._eager import finishing
from dindex._eager.folding import Partial
from dindex._eager.weighted import WEIGHTED_BYTES


class Folded(NamedTuple):
    """A reduction up to its last step."""

    graph: Graph
    #: The rows or the table as they were chunked, or else the ids.
    data: da.Array
    sizes: Shape
    #: Makes the partial result for a block of the result.
    partial: Callable[..., Ref[Partial]]

    def finished(self, step: str, dtype: DType, finish: Callable[[Partial], Array]) -> da.Array:
        chunks = self.sizes, *self.data.chunks[1:]
        return self.graph.array(
            step, chunks, self.data, dtype, lambda *at: call(finish, self.partial(*at))
        )


def ranges(index: SegmentIndex) -> tuple[da.Array, da.Array]:
    """Return each segment's start and length. Those of the batches merge by min and by sum."""
    cluster = snapshot(index.ids)
    sizes = _result_chunks(RANGES, index.size, 1, None, cluster.budget)
    done = _reduce_rows("ranges", RowSource(None), index, RANGES, None, sizes, cluster)
    rows = ChunkOffsets(done.graph, done.data).at(-1)
    starts = done.graph.array(
        "starts",
        (sizes,),
        done.data,
        INT64,
        lambda k: call(finishing.starts, rows, done.partial(k)),
    )
    return starts, done.finished("lengths", INT64, finishing.lengths)


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    chunks: Shape | None,
) -> da.Array:
    """Reduce by an index of ids, or by one from ``by_ids_or_runs``."""
    source, sizes, cluster = _lay_out(source, index, reduction, chunks)
    if index.offsets is not None:
        runs = _reduce_runs(reduction.name, source, index, reduction, fill, sizes, cluster, chunks)
        answers, shape = partial(runs.answers, reduction, fill), (runs.sizes, *runs.rows.chunks[1:])
        return runs.graph.array("", shape, runs.rows, reduction.dtype, answers)
    if source.indices is None:
        done = _reduce_rows(reduction.name, source, index, reduction, fill, sizes, cluster)
    else:
        graph, table, merged = reduce_bags(source, index, reduction, fill, sizes, cluster)
        done = Folded(graph, table, sizes, merged)
    return done.finished("", reduction.dtype, partial(finishing.finish, reduction, fill))


def reduce_union(
    source: RowSource,
    index: SegmentIndex,
    union: Union,
    fills: Sequence[Constant | None],
    chunks: Shape | None,
) -> tuple[da.Array, ...]:
    """Reduce by several reducers at once. The results share all tasks but their last."""
    source, sizes, cluster = _lay_out(source, index, union, chunks)
    if index.offsets is None:
        done = _reduce_rows("together", source, index, union, fills, sizes, cluster)
    else:
        runs = _reduce_runs("together", source, index, union, fills, sizes, cluster, chunks)
        done = Folded(runs.graph, runs.rows, runs.sizes, cache(runs.partial))

    def result(k: int, member: Reduction) -> da.Array:
        finish = partial(finishing.finish_member, union, k, fills[k])
        return done.finished(f"{member.name}-{k}", member.dtype, finish)

    return tuple(starmap(result, enumerate(union.members)))


def _reduce_runs(
    name: str,
    source: RowSource,
    index: SegmentIndex,
    reduction: Reducing,
    fill: object,
    sizes: Shape,
    cluster: Snapshot,
    chunks: Shape | None,
) -> RunsReducer:
    assert index.offsets is not None
    budget, offsets = cluster.budget, concrete(index.offsets)
    given = [x for x in (source.rows, source.weights) if x is not None]
    row_bytes, state_bytes = _row_bytes(given, source), reduction.row_bytes(width_of(source.rows))
    rows, *weights = aligned(*given, most_rows=max(budget.limit // max(row_bytes, 1), 1))
    if not chunks:
        sizes = cohort_chunks(offsets, rows, sizes)
    job = ReduceJob(
        cluster.rows(rows, source.rows), row_bytes, ChunkLayout.unplaced(sizes), state_bytes
    )
    plan = plan_runs(job, budget)
    graph = Graph(f"segment-{name}", reduction, rows, weights, offsets, fill, sizes, plan=plan)
    factors = weights[0] if weights else None
    return RunsReducer(graph, plan, reduction, rows, factors, offsets, sizes)


def _lay_out(
    source: RowSource, index: SegmentIndex, reduction: Reducing, chunks: Shape | None
) -> tuple[RowSource, Shape, Snapshot]:
    """Return the source with rows that fit a task, the chunks of the result, and the cluster."""
    rows, cluster = source.rows, snapshot(source.rows, source.indices, index.source)
    if source.indices is not None or isinstance(rows, da.Array):
        rows = as_table(rows, cluster.budget.limit)
    sizes = _result_chunks(reduction, index.size, width_of(rows), chunks, cluster.budget)
    if isinstance(rows, da.Array):
        require_few((sizes, *rows.chunks[1:]), rows.npartitions)
    return source._replace(values=rows), sizes, cluster


def _reduce_rows(
    name: str,
    source: RowSource,
    index: SegmentIndex,
    reduction: Reducing,
    fill: object,
    sizes: Shape,
    cluster: Snapshot,
) -> Folded:
    budget, rows, weights = cluster.budget, source.values, source.weights
    given = [x for x in (rows, weights, narrowed(index.ids)) if x is not None]
    state_bytes = reduction.row_bytes(width_of(given[0]))
    row_bytes = _row_bytes(given, source)
    arrays = aligned(*given, most_rows=most_rows(row_bytes, state_bytes, index.size, budget))
    data, ids, columns = arrays[0], arrays[-1], columns_of(arrays[0])
    chunks = cluster.rows(data, given[0])
    job = ReduceJob(
        chunks, row_bytes, ChunkLayout.unplaced(sizes), state_bytes, len(columns), index.sorted
    )
    named = partial(chunks_named, index.ids, ids, index.bounds, sizes, SEGMENTS)
    if budget.workers == 1 and not budget.gpu and not is_held(given[0]) and not unknown(data):
        known_now = index.ids if isinstance(index.ids, np.ndarray) else None
        plan = plan_stream(job, budget, named, known_now)
    else:
        plan = plan_reduce(job, budget, named)
    graph = Graph(f"segment-{name}", reduction, arrays, id_rules(index), fill, sizes, plan=plan)
    firsts = ChunkOffsets(graph, ids)

    def rows_of(k: int, column: Column) -> Ref[RowSource]:
        values = None if rows is None else graph.block(data, k, *column)
        factors = None if weights is None else graph.block(arrays[1], k)
        return call(RowSource, values, firsts.at(k), None, factors)

    sources = [
        ReduceInput(graph.block(ids, k), firsts.at(k), partial(rows_of, k))
        for k in range(ids.npartitions)
    ]
    reducer = ScatterReducer(graph, reduction, index, ChunkOffsets(graph, sizes), sources, columns)
    return Folded(graph, data, sizes, reducer.partials(plan))


def _row_bytes(given: Sequence[Array], source: RowSource) -> int:
    """Return what a task holds for one row of the arrays ``given``, of which it folds the first."""
    weighted = 0 if source.weights is None else WEIGHTED_BYTES * width_of(given[0])
    return weighted + sum(width_of(x) * x.itemsize for x in given)


def _result_chunks(
    reduction: Reducing, size: int, width: int, given: Shape | None, budget: Budget
) -> Shape:
    if wanted := asked_for(size, given):
        return wanted
    itemsize = max(member.dtype.itemsize for member in as_union(reduction).members)
    answers = chunk_size() // max(width * itemsize, 1)
    return split(size, min(answers, owner_rows(reduction.row_bytes(width), budget)))
