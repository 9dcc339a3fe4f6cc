"""Reductions by segment: each says where its rows come from, and how a block is finished."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da

from dindex._blocks import finishing
from dindex._graph.align import aligned
from dindex._graph.bags import push_bags
from dindex._graph.bounds import SEGMENTS, touched
from dindex._graph.budget import chunk_size
from dindex._graph.builder import Column, Graph, Node, call, columns_of
from dindex._graph.checks import rules
from dindex._graph.chunks import Edges, as_table, narrowed, width_of
from dindex._graph.plans.base import Budget, Rows
from dindex._graph.plans.push import Push, most_rows, owner_rows, plan_push
from dindex._graph.push import Pusher, Source
from dindex._graph.sizes import require_few, split
from dindex._graph.snapshot import Snapshot, snapshot
from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.reducers import RANGES, Reduction
from dindex._spec.segments import RowSource, SegmentIndex


def ranges(index: SegmentIndex) -> tuple[da.Array, da.Array]:
    """Each batch of chunks finds its starts and lengths, and these merge by min and by sum."""
    cluster = snapshot(index.ids)
    sizes = _result_chunks(RANGES, index.size, 1, None, cluster.budget)
    graph, ids, merged = _push_rows("segment-ranges", None, index, RANGES, None, sizes, cluster)

    def result(name: str, *finish: Any) -> da.Array:
        return graph.array(name, (sizes,), ids, INT64, lambda k: call(*finish, merged(k)))

    rows = Edges(graph, ids).at(-1)
    return result("starts", finishing.starts, rows), result("lengths", finishing.lengths)


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    chunks: Shape | None,
) -> da.Array:
    rows, cluster = source.rows, snapshot(source.rows, source.indices, index.ids)
    if source.indices is not None or isinstance(rows, da.Array):
        rows = as_table(rows, cluster.budget.limit)
    sizes = _result_chunks(reduction, index.size, width_of(rows), chunks, cluster.budget)
    if isinstance(rows, da.Array):
        require_few((sizes, *rows.chunks[1:]), rows.npartitions)
    if source.indices is None:
        name = f"segment-{reduction.name}"
        graph, data, merged = _push_rows(name, rows, index, reduction, fill, sizes, cluster)
    else:
        bags = source._replace(values=rows)
        graph, data, merged = push_bags(bags, index, reduction, fill, sizes, cluster)
    return graph.array(
        "", (sizes, *data.chunks[1:]), data, reduction.dtype,
        lambda *at: call(finishing.finish, reduction, fill, merged(*at)),
    )  # fmt: skip


def _push_rows(
    name: str,
    rows: Array | None,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    sizes: Shape,
    cluster: Snapshot,
) -> tuple[Graph, da.Array, Callable[..., Node]]:
    """The graph, the rows as they were chunked or else the ids, and the partial results."""
    budget, given = cluster.budget, [narrowed(index.ids)]
    given[:0] = [] if rows is None else [rows]
    state_bytes = reduction.row_bytes(width_of(given[0]))
    row_bytes = sum(width_of(x) * x.itemsize for x in given)
    arrays = aligned(*given, most_rows=most_rows(row_bytes, state_bytes, index.size, budget))
    data, ids, columns = arrays[0], arrays[-1], columns_of(arrays[0])
    chunks = cluster.rows(data, given[0])
    job = Push(chunks, row_bytes, Rows.nowhere(sizes), state_bytes, len(columns), index.sorted)
    plan = plan_push(job, budget, partial(touched, index.ids, ids, index.bounds, sizes, SEGMENTS))
    graph = Graph(name, reduction, arrays, rules(index), fill, sizes, plan=plan)
    firsts = Edges(graph, ids)

    def rows_of(k: int, column: Column) -> Node:
        values = None if rows is None else graph.block(data, k, *column)
        return call(RowSource, values, firsts.at(k))

    sources = [
        Source(graph.block(ids, k), firsts.at(k), partial(rows_of, k))
        for k in range(ids.npartitions)
    ]
    pusher = Pusher(graph, reduction, index, Edges(graph, sizes), sources, columns)
    return graph, data, pusher.partials(plan)


def _result_chunks(
    reduction: Reduction, size: int, width: int, given: Shape | None, budget: Budget
) -> Shape:
    if given:
        return given if len(given) > 1 else split(size, given[0])
    answers = chunk_size() // max(width * reduction.dtype.itemsize, 1)
    return split(size, min(answers, owner_rows(reduction.row_bytes(width), budget)))
