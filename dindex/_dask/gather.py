"""Build the tasks that gather rows by index."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import dask.array as da

from dindex._core.arrays import Array, to_host
from dindex._core.errors import IndexRangeError
from dindex._core.indexing import Lookup
from dindex._core.segments import IdBounds
from dindex._dask.bounds import chunks_named
from dindex._dask.budget import chunk_size
from dindex._dask.builder import (
    Column,
    Graph,
    Ref,
    call,
    call_or_value,
    columns_of,
    is_known,
    many,
    tupled,
)
from dindex._dask.chunks import (
    ChunkOffsets,
    as_table,
    at_most,
    chunked,
    estimated_chunks,
    narrowed,
    on_one_device,
    width_of,
)
from dindex._dask.groups import ChunkGroups, joined_table
from dindex._dask.local_gather import gather_locally
from dindex._dask.plans.base import ID_BYTES, SMALL, Bundles
from dindex._dask.plans.gather import (
    REQUEST_BYTES,
    GatherJob,
    JoinedGather,
    RoutedGather,
    plan_gather,
)
from dindex._dask.rows import from_rows, to_rows
from dindex._dask.shuffle import Shuffle
from dindex._dask.sizes import require_few
from dindex._dask.snapshot import Snapshot, snapshot
from dindex._eager import distinct, reading
from dindex._eager.distinct import Grouping
from dindex._eager.reading import Numbering

#: So many concrete ids are sorted while the graph is built, in about the time of a few tasks.
FEW_IDS = 1 << 16


class Fetched(NamedTuple):
    """The distinct rows of one block's batch, and which of them each of its ids names."""

    rows: Ref[Array]
    places: Ref[Array]


def take(
    x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None
) -> da.Array:
    rows, flat = to_rows(x, [axis]), to_rows(ids, range(ids.ndim))
    cluster = snapshot(x, ids)
    table = as_table(rows, cluster.budget.limit)
    inner = math.prod(ids.shape[1:])
    sizes = _result_chunks(table, flat, inner, cluster.budget.limit)
    result = gather_locally(table, flat, sizes, inner, lookup, cluster)
    if result is None:
        result = gather_rows(table, flat, sizes, lookup, bounds, cluster)
    return from_rows(result, ids.shape, range(axis, axis + ids.ndim))


def gather_rows(
    table: da.Array,
    given: Array,
    sizes: tuple[int, ...],
    lookup: Lookup,
    bounds: IdBounds | None,
    cluster: Snapshot,
) -> da.Array:
    """Return the rows of ``table`` that the flat ids ``given`` name, in chunks of ``sizes``."""
    chunks = sizes, *table.chunks[1:]
    require_few(chunks, max(table.npartitions, getattr(given, "npartitions", 0)))
    table, ids = on_one_device(table, chunked(narrowed(given), sizes))
    row_bytes, columns = width_of(table) * table.itemsize, len(columns_of(table))
    job = GatherJob(cluster.rows(table), cluster.rows(ids, given), row_bytes, columns)
    named = partial(chunks_named, given, ids, bounds, table, lookup)
    plan = plan_gather(job, cluster.budget, named, _are_few(given))
    graph = Graph("gather", table, ids, lookup, plan=plan)
    if isinstance(plan, JoinedGather):
        return graph.array("", chunks, table, table.dtype, _joined(graph, plan, table, ids, lookup))
    blocks = fetch(graph, plan, table, ids, given, lookup)
    return graph.array(
        "", chunks, table, table.dtype,
        lambda *at: call(reading.take_rows, *blocks[at], lookup.fill),
    )  # fmt: skip


def fetch(
    graph: Graph, plan: RoutedGather, table: da.Array, ids: da.Array, given: Array, lookup: Lookup
) -> dict[tuple[int, ...], Fetched]:
    """Route the requests, and return the rows for each chunk of ids and column of blocks."""
    groups, columns = ChunkGroups(graph, table, plan.groups), columns_of(table)
    requests = list(_requests(graph, plan.batches, ids, given, lookup, groups.numbering))

    def serve(column: Column, group: int, keys: Ref[Array]) -> Ref[Array]:
        return call(reading.serve, groups.blocks(group, column), groups.start(group), keys)

    servers = [partial(serve, column) for column in columns]
    shuffle = Shuffle(graph, groups.start, plan.sweeps)
    replies = shuffle.fetch(plan.route, requests, servers, plan.row_bytes, plan.cuts_keys)
    return collected(graph, plan.batches, requests, replies, columns)


def collected(
    graph: Graph,
    batches: Bundles,
    requests: Sequence[Ref[Grouping]],
    replies: list[list[Ref[Array]]],
    columns: list[Column],
) -> dict[tuple[int, ...], Fetched]:
    blocks = {}
    for batch, request, fetched in zip(batches, requests, replies, strict=True):
        apart = len(batch) > 1
        for column, rows in zip(columns, fetched, strict=True):
            own = request
            if apart and is_known(request):
                rows = graph.add("collect", rows)
            elif apart:
                # With one input, a block's task cannot be drawn to another worker.
                own = graph.add("collect", call(reading.answered, request, rows))
                rows = call(distinct.keys_of, own)
            for piece, k in enumerate(batch):
                blocks[k, *column] = Fetched(rows, call_or_value(distinct.places, own, piece))
    return blocks


def _result_chunks(table: da.Array, ids: Array, inner: int, limit: int) -> tuple[int, ...]:
    """Return the ids' chunks, cut where too large and if possible between runs of ``inner``."""
    row_bytes, longest = max(width_of(table) * table.itemsize, 1), max(estimated_chunks(table)[0])
    if longest * row_bytes > limit:
        fitting = longest * row_bytes // max(row_bytes, ID_BYTES)
    else:
        # One task may hold the replies, their join and the result, beside what it asked.
        fitting = limit // max(row_bytes + REQUEST_BYTES, ID_BYTES)
    if isinstance(ids, da.Array) and max(ids.chunks[0]) <= min(longest, fitting):
        return ids.chunks[0]
    rows = min(chunk_size() // row_bytes, fitting)
    if not isinstance(ids, da.Array):
        rows = min(rows, max(longest, SMALL // row_bytes))
    return at_most(ids, rows - rows % inner if 0 < inner <= rows else rows)


def _are_few(ids: Array) -> bool:
    return not isinstance(ids, da.Array) and ids.size <= FEW_IDS


def _joined(
    graph: Graph, plan: JoinedGather, table: da.Array, ids: da.Array, lookup: Lookup
) -> Callable[..., Ref[Array]]:
    edges, firsts = ChunkOffsets(graph, table), ChunkOffsets(graph, ids)
    joined = cache(partial(joined_table, graph, table))

    def block(k: int, *column: int) -> Ref[Array]:
        window = plan.windows[k]
        rows, place = joined(window, column), (edges.at(window.start), edges.at(-1))
        return call(reading.take_window, rows, *place, graph.block(ids, k), lookup, firsts.at(k))

    return block


def _requests(
    graph: Graph,
    batches: Bundles,
    ids: da.Array,
    given: Array,
    lookup: Lookup,
    numbering: Ref[Numbering],
) -> Iterator[Ref[Grouping]]:
    firsts = ChunkOffsets(graph, ids)
    known_now = _are_few(given) and is_known(numbering) and is_known(firsts.all)
    for batch in batches:
        request: Ref[Grouping] | None = None
        # A bad id is left for its task to find, as errors wait for compute.
        with suppress(IndexRangeError):
            if known_now:
                own = [(to_host(given[firsts.at(k) : firsts.at(k + 1)]), 0) for k in batch]
                request = reading.ask(own, lookup, numbering)
        if request is None:
            pieces = many(tupled(graph.block(ids, k), firsts.at(k)) for k in batch)
            request = graph.add("request", call(reading.ask, pieces, lookup, numbering))
        yield request
