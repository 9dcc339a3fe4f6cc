"""The ops that are a push: each says where its rows come from, and how a block is finished."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask.array as da

from dindex._blocks import checks as block_checks
from dindex._blocks import finishing
from dindex._blocks.rows import repeated
from dindex._graph.align import aligned
from dindex._graph.bags import Known, bag_sources
from dindex._graph.bounds import touched
from dindex._graph.budget import Budget, budget_for, chunk_size, homes
from dindex._graph.builder import Column, Graph, Node, call, columns_of
from dindex._graph.checks import rules
from dindex._graph.chunks import Edges, as_table, at_most, chunked, narrowed, together, width_of
from dindex._graph.push import OWNER_SHARE, Push, Source, sparse_row_bytes
from dindex._graph.sizes import require_few, split
from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import INT64, Constant
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import RANGES, Reduction
from dindex._spec.segments import IdBounds, RowSource, SegmentIndex

SEGMENTS = Lookup(signed=False)


def ranges(index: SegmentIndex) -> tuple[da.Array, da.Array]:
    """Each batch of chunks finds its starts and lengths, and these merge by min and by sum."""
    budget = budget_for(index.ids)
    (ids,) = aligned(narrowed(index.ids), most_rows=_most_rows(RANGES, index.size, None, budget))
    sizes = _result_chunks(RANGES, index.size, 1, budget)
    graph = Graph("segment-ranges", ids, rules(index), sizes)
    edges, firsts = Edges(graph, sizes), Edges(graph, ids)
    sources = _sources(graph, ids, firsts, ids, lambda k, column: None)
    reached = partial(touched, index.ids, ids, index.bounds, edges, SEGMENTS)
    merged = Push(graph, budget, RANGES, index, edges, 1).partials(sources, [()], reached)

    def result(name: str, *finish: Any) -> da.Array:
        return graph.array(name, (sizes,), ids, INT64, lambda k: call(*finish, merged(k)))

    return result("starts", finishing.starts, firsts.at(-1)), result("lengths", finishing.lengths)


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    chunks: Shape | None,
) -> da.Array:
    given = source.rows
    if source.indices is not None or isinstance(given, da.Array):
        given = as_table(given)
    budget = budget_for(given)
    sizes = chunks or _result_chunks(reduction, index.size, width_of(given), budget)
    if chunks and len(chunks) == 1:
        sizes = split(index.size, *chunks)
    if isinstance(given, da.Array):
        require_few((sizes, *given.chunks[1:]), given.npartitions)
    if source.indices is None:
        most_rows = _most_rows(reduction, index.size, given, budget)
        data, ids = aligned(given, narrowed(index.ids), most_rows=most_rows)
        graph = Graph(f"segment-{reduction.name}", reduction, data, ids, rules(index), fill, sizes)
        sources = _sources(graph, ids, Edges(graph, ids), data, partial(_block, graph, data))
        known: Known = index.ids, ids, index.bounds
    else:
        data, identity = chunked(given), (reduction, rules(index), source.drop, fill, sizes)
        graph, sources, index, known = bag_sources(identity, data, source, index, budget)
    edges = Edges(graph, sizes)

    def reached() -> Any:
        if known is None:
            return [range(len(sizes))] * len(sources)
        return touched(*known, edges, SEGMENTS)

    push = Push(graph, budget, reduction, index, edges, width_of(data))
    merged = push.partials(sources, columns_of(data), reached)
    return graph.array(
        "", (sizes, *data.chunks[1:]), data, reduction.dtype,
        lambda *at: call(finishing.finish, reduction, fill, merged(*at)),
    )  # fmt: skip


def scatter(
    reduction: Reduction,
    x: Array,
    given: Array,
    updates: Array,
    lookup: Lookup,
    bounds: IdBounds | None = None,
) -> da.Array:
    whole, once = as_table(x), updates.shape[0] == 1 != given.shape[0]
    budget, width = budget_for(whole), width_of(whole)
    most_rows = max(budget.limit // sparse_row_bytes(reduction, width), 1)
    x = chunked(whole, at_most(whole, most_rows))
    if once:
        updates, (ids,) = chunked(updates, (1,)), aligned(narrowed(given), most_rows=most_rows)
    else:
        updates, ids = aligned(updates, narrowed(given), most_rows=most_rows)
    x, updates, ids = together(x, chunked(updates, None, *x.chunks[1:]), ids)
    graph = Graph("scatter", reduction, x, ids, updates, lookup)
    edges, firsts = Edges(graph, x), Edges(graph, ids)

    def values(k: int, column: Column) -> Node:
        if once:
            return call(repeated, _block(graph, updates, 0, column), graph.block(ids, k))
        return _block(graph, updates, k, column)

    sources = [
        source._replace(
            ids=call(block_checks.resolve, source.ids, edges.at(-1), lookup, source.first)
        )
        for source in _sources(graph, ids, firsts, updates, values)
    ]
    push = Push(graph, budget, reduction, SegmentIndex(None, 0, drop=True), edges, width)
    merged = push.partials(
        sources, columns_of(x), partial(touched, given, ids, bounds, edges, lookup)
    )
    result = graph.array(
        "", x.chunks, x, x.dtype,
        lambda *at: call(finishing.updated, reduction, graph.block(x, *at), merged(*at)),
    )  # fmt: skip
    return chunked(result, whole.chunks[0])


def _block(graph: Graph, x: da.Array, k: int, column: Column) -> Node:
    return graph.block(x, k, *column)


def _sources(
    graph: Graph,
    ids: da.Array,
    firsts: Edges,
    data: da.Array,
    values: Callable[[int, Column], Node],
) -> list[Source]:
    """One source for each chunk of ``ids``, placed as the chunks of ``data`` are."""
    row_bytes = ids.itemsize + (data is not ids) * width_of(data) * data.itemsize
    places = homes(data if data.numblocks[0] == ids.numblocks[0] else ids)

    def rows_of(k: int, column: Column) -> Node:
        return call(RowSource, values(k, column), firsts.at(k))

    return [
        Source(graph.block(ids, k), firsts.at(k), partial(rows_of, k), n, n * row_bytes, places[k])
        for k, n in enumerate(firsts.sizes)
    ]


def _most_rows(reduction: Reduction, size: int, data: Array | None, budget: Budget) -> int | None:
    """Where to cut chunks whose sparse partial result, or whose copy in the graph, is too large."""
    width = 1 if data is None else width_of(data)
    if size * reduction.row_bytes(width) > budget.limit // 2:
        return max(budget.limit // sparse_row_bytes(reduction, width), 1)
    if data is None or isinstance(data, da.Array):
        return None
    return max(budget.limit // max(width * data.itemsize, 1), 1)


def _result_chunks(reduction: Reduction, size: int, width: int, budget: Budget) -> tuple[int, ...]:
    answers = chunk_size() // max(width * reduction.dtype.itemsize, 1)
    return split(
        size, min(answers, budget.limit // OWNER_SHARE // max(reduction.row_bytes(width), 1))
    )
