"""Build scatters: the updates go to the chunks that they name, and other chunks pass through."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from itertools import pairwise

import dask.array as da

from dindex._core.arrays import Array, is_lazy, require_known, to_host
from dindex._core.errors import UNBOUNDED, IndexRangeError
from dindex._core.indexing import Layout, Lookup
from dindex._core.reducers import Reduction
from dindex._core.segments import IdBounds, RowSource, SegmentIndex
from dindex._dask.align import aligned
from dindex._dask.bounds import chunks_named
from dindex._dask.builder import Column, Graph, Ref, after, call, columns_of, many
from dindex._dask.chunks import (
    ChunkOffsets,
    as_table,
    at_most,
    chunked,
    edges_of,
    estimated_chunks,
    narrowed,
    on_one_device,
    width_of,
)
from dindex._dask.groups import ChunkGroups
from dindex._dask.maps import rowwise
from dindex._dask.plans.scatter_reduce import (
    DenseReduce,
    ReduceJob,
    SparseReduce,
    most_rows,
    most_target_rows,
    plan_direct,
    plan_scatter,
)
from dindex._dask.rows import broadcast, from_rows, to_rows
from dindex._dask.scatter_reduce import ReduceInput, ScatterReducer
from dindex._dask.snapshot import Snapshot, snapshot
from dindex._eager import merging, reading
from dindex._eager.checks import resolve
from dindex._eager.finishing import updated
from dindex._eager.rows import repeated
from dindex._ops.gather.lazy import flat_rows
from dindex._ops.scatter import eager


def scatter(
    x: Array, indices: Array, updates: Array, layout: Layout, lookup: Lookup, reduction: Reduction
) -> Array:
    rows, located = flat_rows(indices, layout, lookup)
    updates, dtype = _update_rows(updates, layout), x.dtype.newbyteorder("=")
    if not is_lazy(updates):
        updates = eager.cast_updates(updates, dtype)
    elif updates.dtype != dtype:
        updates = rowwise(eager.cast_updates, dtype, updates, dtype)
    result = _scatter_rows(
        reduction, to_rows(x, layout.keyed), rows, updates, located, layout.bounds
    )
    return from_rows(result, layout.keyed_shape, layout.keyed)


def _update_rows(updates: Array, layout: Layout) -> Array:
    """Return a row of updates for each point, or a single one that serves them all."""
    updates = updates[(None,) * (len(layout.shape) - updates.ndim) + (...,)]
    shape = [to if n == 1 else n for n, to in zip(updates.shape, layout.shape, strict=True)]
    if math.prod(updates.shape[k] for k in layout.spanned) == 1:
        shape = [1 if k in layout.spanned else n for k, n in enumerate(shape)]
    else:
        require_known(*(to for n, to in zip(updates.shape, shape, strict=True) if n == 1))
    return to_rows(broadcast(updates, tuple(shape)), layout.spanned)


def _scatter_rows(
    reduction: Reduction,
    x: Array,
    ids: Array,
    updates: Array,
    lookup: Lookup,
    bounds: IdBounds | None = None,
) -> da.Array:
    """Scatter ``updates``, which has a row for each of the flat ``ids`` or one for them all."""
    cluster = snapshot(x, ids, updates)
    x = as_table(x, cluster.budget.limit)
    if not (is_lazy(ids) or is_lazy(updates) or math.isnan(x.size)):
        # A bad index is left for a task to find, as errors wait for compute.
        with suppress(IndexRangeError):
            result = _direct(reduction, x, to_host(ids), to_host(updates), lookup, cluster)
            if result is not None:
                return result
    return chunked(_shuffled(reduction, x, ids, updates, lookup, bounds, cluster), x.chunks[0])


def _direct(
    reduction: Reduction, x: da.Array, ids: Array, updates: Array, lookup: Lookup, cluster: Snapshot
) -> da.Array | None:
    """Put each chunk's updates into its own task, or return ``None`` if they are too many."""
    edges = [edges_of(sizes) for sizes in x.chunks]
    rows, order, cuts = eager.by_chunk(resolve(ids, len(x), lookup), edges[0])
    most = max(stop - start for start, stop in pairwise(cuts))
    plan = plan_direct(cluster.rows(x), most, reduction.row_bytes(width_of(x)), cluster.budget)
    if plan is None:
        return None
    once = len(updates) != len(ids)
    rows, updates = narrowed(rows), updates.copy() if once else updates[order]
    graph = Graph("scatter", reduction, x, rows, cuts, updates, plan=plan)

    def block(k: int, *column: int) -> Ref[Array]:
        own = slice(cuts[k], cuts[k + 1])
        if own.start == own.stop:
            return graph.block(x, k, *column)
        sides = (slice(e[j], e[j + 1]) for e, j in zip(edges[1:], column, strict=True))
        values = updates[slice(None) if once else own, *sides]
        return call(eager.scatter_block, reduction, graph.block(x, k, *column), rows[own], values)

    return graph.array("", x.chunks, x, x.dtype, block)


def _shuffled(
    reduction: Reduction,
    whole: da.Array,
    given: Array,
    given_updates: Array,
    lookup: Lookup,
    bounds: IdBounds | None,
    cluster: Snapshot,
) -> da.Array:
    budget, width = cluster.budget, width_of(whole)
    state_bytes, row_bytes = reduction.row_bytes(width), width * whole.itemsize + given.itemsize
    most = most_rows(row_bytes, state_bytes, UNBOUNDED, budget)
    if once := given_updates.shape[0] == 1 != given.shape[0]:
        updates, (ids,) = chunked(given_updates, (1,)), aligned(narrowed(given), most_rows=most)
    else:
        updates, ids = aligned(given_updates, narrowed(given), most_rows=most)
    x = chunked(
        whole, at_most(whole, most_target_rows(sum(estimated_chunks(ids)[0]), state_bytes, budget))
    )
    x, updates, ids = on_one_device(x, chunked(updates, None, *x.chunks[1:]), ids)
    chunks, columns = cluster.rows(ids, given if once else given_updates), columns_of(x)
    job = ReduceJob(chunks, row_bytes, cluster.rows(x, whole), state_bytes, len(columns))
    plan = plan_scatter(job, budget, partial(chunks_named, given, ids, bounds, x, lookup))
    graph = Graph("scatter", reduction, x, ids, updates, lookup, plan=plan)
    edges, firsts = ChunkOffsets(graph, x), ChunkOffsets(graph, ids)
    groups = ChunkGroups(graph, x, plan.owners)

    def rows_of(k: int, column: Column) -> Ref[RowSource]:
        values = graph.block(updates, 0 if once else k, *column)
        values = call(repeated, values, graph.block(ids, k)) if once else values
        return call(RowSource, values, firsts.at(k))

    def source(k: int) -> ReduceInput:
        rows = call(reading.renumbered, graph.block(ids, k), lookup, firsts.at(k), groups.numbering)
        return ReduceInput(rows, firsts.at(k), partial(rows_of, k))

    sources = [source(k) for k in range(ids.npartitions)]
    reducer = ScatterReducer(
        graph, reduction, SegmentIndex(None, 0, drop=True), edges, sources, columns
    )
    if isinstance(plan, DenseReduce):
        return graph.array("", x.chunks, x, x.dtype, _dense_blocks(reduction, reducer, plan, x))
    return graph.array(
        "", x.chunks, x, x.dtype, _sparse_blocks(reduction, reducer, plan, x, groups)
    )


def _dense_blocks(
    reduction: Reduction, reducer: ScatterReducer, plan: DenseReduce, x: da.Array
) -> Callable[..., Ref[Array]]:
    merged = reducer.partials(plan)
    return lambda *at: call(updated, reduction, reducer.graph.block(x, *at), merged(*at))


def _sparse_blocks(
    reduction: Reduction,
    reducer: ScatterReducer,
    plan: SparseReduce,
    x: da.Array,
    groups: ChunkGroups,
) -> Callable[..., Ref[Array]]:
    graph, blocks = reducer.graph, {}
    for column, received in reducer.sparse(plan, groups.start).items():
        for owner, parts in enumerate(received):
            node, anchors = parts[0], [graph.block(x, k, *column) for k in plan.anchors[owner]]
            if anchors or len(parts) > 1:
                # Once this is beside the chunks, their tasks have no reason to run elsewhere.
                merged = call(merging.merge_sparse, reduction, many(parts))
                node = graph.add("receive", after(many(anchors), merged))
            for place, k in enumerate(plan.owners[owner]):
                chunk, low = graph.block(x, k, *column), groups.start(owner, place)
                blocks[k, *column] = call(eager.update_block, reduction, chunk, low, node)
    return lambda *at: blocks[at] if at in blocks else graph.block(x, *at)
