"""Build the tasks of bags: each chunk of entries gathers its rows for a scatter-reduce."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask.array as da

from dindex._core.arrays import Array, Shape, require_known
from dindex._core.dtypes import Constant
from dindex._core.indexing import Lookup
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.bounds import SEGMENTS, chunks_named
from dindex._dask.builder import Column, Graph, Ref, call, columns_of
from dindex._dask.checks import checked_ids, id_rules
from dindex._dask.chunks import ChunkOffsets, chunked, narrowed, on_one_device, whole_rows, width_of
from dindex._dask.gather import fetch
from dindex._dask.groups import ChunkGroups, joined_table
from dindex._dask.plans.bags import (
    BagJob,
    BagPlan,
    BagStrategy,
    choose_strategy,
    most_entries,
    plan_bags,
)
from dindex._dask.plans.base import SMALL, ChunkLayout
from dindex._dask.plans.scatter_reduce import ReduceJob
from dindex._dask.scatter_reduce import ReduceInput, ScatterReducer
from dindex._dask.snapshot import Snapshot
from dindex._eager import bags
from dindex._eager.folding import Partial


def reduce_bags(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    sizes: Shape,
    cluster: Snapshot,
) -> tuple[Graph, da.Array, Callable[..., Ref[Partial]]]:
    """Return the graph, the chunked table, and what makes each block's partial result."""
    assert source.indices is not None
    table, budget = chunked(source.rows), cluster.budget
    given = [narrowed(source.indices), narrowed(index.ids)]
    if source.weights is not None:
        require_known(*table.shape[1 : source.weights.ndim], *source.weights.shape[1:])
        given.append(whole_rows(source.weights))
    columns, row_bytes = columns_of(table), width_of(table) * table.itemsize

    def job_of(indices: Any) -> BagJob:
        lazy = isinstance(indices, da.Array)
        chunks = (
            cluster.rows(indices, source.indices) if lazy else ChunkLayout.unplaced(indices.shape)
        )
        entry_bytes = sum(width_of(x) * x.itemsize for x in given)
        state_bytes = reduction.row_bytes(width_of(table))
        reduce = ReduceJob(
            chunks, entry_bytes, ChunkLayout.unplaced(sizes), state_bytes, len(columns)
        )
        return BagJob(cluster.rows(table), row_bytes, reduce._replace(sorted=index.sorted))

    strategy = choose_strategy(job_of(given[0]), budget)
    most = most_entries(job_of(given[0]), budget, strategy)
    if not isinstance(given[0], da.Array):  # Each thread gets some work.
        most = min(most, max(-(-given[0].size // budget.threads), SMALL // max(row_bytes, 1), 1))
    table, *arrays = on_one_device(table, *aligned(*given, most_rows=most))
    lookup = Lookup("fill" if source.drop else "raise", signed=False)
    rows_named = partial(chunks_named, source.indices, arrays[0], None, table, lookup)
    bags_named = partial(chunks_named, index.ids, arrays[1], index.bounds, sizes, SEGMENTS)
    plan = plan_bags(job_of(arrays[0]), budget, strategy, rows_named, bags_named)
    if strategy is BagStrategy.AT_TABLE and index.sorted:
        # Every group sees every chunk of ids, so their order is checked apart.
        arrays[1] = checked_ids(replace(index, given_ids=arrays[1]))
        index = replace(index, sorted=False)
    identity = reduction, table, arrays, id_rules(index), lookup, fill, sizes
    graph = Graph("embedding-bag", *identity, plan=plan)
    sources = _sources(graph, plan, table, arrays, source.indices, lookup)
    reducer = ScatterReducer(graph, reduction, index, ChunkOffsets(graph, sizes), sources, columns)
    return graph, table, reducer.partials(plan.reduce)


def _sources(
    graph: Graph,
    plan: BagPlan,
    table: da.Array,
    arrays: list[da.Array],
    given: Array,
    lookup: Lookup,
) -> list[ReduceInput]:
    indices, ids, *weights = arrays
    firsts, drop = ChunkOffsets(graph, ids), lookup.mode == "fill"
    joined = cache(partial(joined_table, graph, table))
    groups = ChunkGroups(graph, table, plan.groups) if len(plan.groups) > 1 else None
    fetched = fetch(graph, plan.gather, table, indices, given, lookup) if plan.gather else {}

    def rows_of(group: int, k: int, column: Column) -> Ref[RowSource]:
        first, own = firsts.at(k), None
        for x in weights:
            block = graph.block(x, k, *(0,) * (x.ndim - 1))
            own = call(bags.of_heads, block, _heads(table, column, x))
        if plan.gather:
            rows, places = fetched[k, *column]
            return call(RowSource, rows, first, places, own, drop)
        rows, named = joined(plan.groups[group], column), graph.block(indices, k)
        if groups:
            named = call(bags.within, named, lookup, first, groups.numbering, groups.start(group))
        return call(RowSource, rows, first, named, own, drop or groups is not None)

    return [
        ReduceInput(graph.block(ids, k), firsts.at(k), partial(rows_of, group, k))
        for group in range(len(plan.groups) or 1)
        for k in range(ids.npartitions)
    ]


def _heads(table: da.Array, column: Column, weights: da.Array) -> bags.Heads:
    """Return the part of each entry's weights that goes with one column of the table's blocks."""
    axes = zip(table.chunks[1 : weights.ndim], column, strict=False)
    return tuple(range(sum(sizes[:k]), sum(sizes[: k + 1])) for sizes, k in axes)
