"""Where the rows of bags are read: from a joined table, or at each chunk of a sharded one."""

import operator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask.array as da
from dask.utils import format_bytes

from dindex._blocks import bags, distinct
from dindex._graph.align import aligned
from dindex._graph.bounds import touched, union
from dindex._graph.budget import SMALL, Budget, bundle, homes
from dindex._graph.builder import Column, Graph, Node, call, many
from dindex._graph.checks import checked_ids
from dindex._graph.chunks import Edges, guessed, narrowed, together, whole_rows, width_of
from dindex._graph.exchange import Exchange, ShuffleInput
from dindex._graph.pull import ID_BYTES, copies, joined_table
from dindex._graph.push import Source
from dindex._spec.arrays import Array, require_known
from dindex._spec.indexing import Lookup
from dindex._spec.segments import IdBounds, RowSource, SegmentIndex

#: The ids as given, as chunked, and their bounds: the first arguments of ``touched``.
Known = tuple[Array, da.Array, IdBounds | None] | None


def bag_sources(
    identity: Any, table: da.Array, source: RowSource, index: SegmentIndex, budget: Budget
) -> tuple[Graph, list[Source], SegmentIndex, Known]:
    """A graph with the sources to push, their rules, and what is known of their ids."""
    assert source.indices is not None
    given = [narrowed(source.indices), narrowed(index.ids)]
    if (weights := source.weights) is not None:
        require_known(*table.shape[1 : weights.ndim], *weights.shape[1:])
        given.append(whole_rows(weights))
    row_bytes = width_of(table) * table.itemsize
    # A batch's partial result has a row for each of its entries, unless all bags fit in one.
    small_result = index.size * row_bytes <= budget.limit // 2
    own_bytes = ID_BYTES + (0 if weights is None else (width_of(weights) - 1) * weights.itemsize)
    entry_bytes = own_bytes if small_result else max(row_bytes, own_bytes)
    most_rows = max(min(budget.limit // 2 // entry_bytes, _share(given[0], row_bytes, budget)), 1)
    table, *arrays = together(table, *aligned(*given, most_rows=most_rows))
    count, table_bytes = sum(guessed(arrays[0])[0]), sum(guessed(table)[0]) * row_bytes
    sharded_cost = count * row_bytes
    if budget.workers > 1:
        sharded_cost = count * ID_BYTES + min(count, budget.workers * index.size) * row_bytes
    cheap = table_bytes * copies(arrays[0].npartitions, budget) <= max(sharded_cost, SMALL)
    join = table.numblocks[0] == 1 or (cheap and table_bytes <= budget.limit // 2)
    graph = Graph("embedding-bag", identity, table, arrays, join)
    if join:
        graph.log("joining the table", f"it takes only {format_bytes(table_bytes)}")
        return (
            graph,
            _joined(graph, table, arrays, source.drop),
            index,
            (index.ids, arrays[1], index.bounds),
        )
    graph.log(
        "reducing where the rows are", f"{format_bytes(table_bytes)} of table is too much to send"
    )
    arrays[1] = checked_ids(replace(index, given_ids=arrays[1]))
    sources = _sharded(graph, table, source.indices, arrays, source.drop, entry_bytes, budget)
    return graph, sources, replace(index, sorted=False), None


def _share(indices: Any, row_bytes: int, budget: Budget) -> int:
    """The entries that give each thread some work. Lazy ones keep the chunks that they have."""
    if isinstance(indices, da.Array):
        return 2**63
    return max(-(-indices.size // budget.threads), SMALL // max(row_bytes, 1))


def _heads(table: da.Array, column: Column, arrays: list[da.Array]) -> bags.Heads:
    """The part of each entry's weights that goes with one column of the table's blocks."""
    axes = zip(table.chunks[1 : arrays[-1].ndim], column, strict=False)
    return tuple(range(sum(sizes[:k]), sum(sizes[: k + 1])) for sizes, k in axes)


def _joined(graph: Graph, table: da.Array, arrays: list[da.Array], drop: bool) -> list[Source]:
    indices, ids, *weights = arrays
    firsts, rows = Edges(graph, ids), cache(partial(joined_table, graph, table))

    def rows_of(k: int, column: Column) -> Node:
        own = None
        for x in weights:
            block = graph.block(x, k, *(0,) * (x.ndim - 1))
            own = call(bags.of_heads, block, _heads(table, column, arrays))
        whole = rows(range(table.numblocks[0]), column)
        return call(RowSource, whole, firsts.at(k), graph.block(indices, k), own, drop)

    return [
        Source(graph.block(ids, k), firsts.at(k), partial(rows_of, k), n, n * ID_BYTES, home)
        for k, (n, home) in enumerate(zip(firsts.sizes, homes(indices), strict=True))
    ]


def _sharded(
    graph: Graph,
    table: da.Array,
    given: Any,
    arrays: list[da.Array],
    drop: bool,
    entry_bytes: int,
    budget: Budget,
) -> list[Source]:
    edges, firsts = Edges(graph, table), Edges(graph, arrays[0])
    budget = budget._replace(limit=budget.limit // 2 or 1)
    sizes = [n * entry_bytes for n in firsts.sizes]
    batches = bundle(sizes, budget.limit, budget.workers, homes(arrays[0]))
    wanted = touched(given, arrays[0], None, edges, Lookup(signed=False))
    graph.decide(batches, wanted, entry_bytes, budget.limit, budget.fan_out)
    parcels = []
    for batch in batches:
        pieces = many(
            many([firsts.at(k), *(graph.block(x, k, *(0,) * (x.ndim - 1)) for x in arrays)])
            for k in batch
        )
        node = graph.add("sort-entries", call(bags.entries, pieces, edges.at(-1), drop))
        parcels.append(
            ShuffleInput(node, sum(sizes[k] for k in batch), union([wanted[k] for k in batch]))
        )

    def rows_of(k: int, parcel: Node, column: Column) -> Node:
        return call(
            bags.source_of,
            graph.block(table, k, *column),
            edges.at(k),
            parcel,
            _heads(table, column, arrays),
        )

    exchange, sources = Exchange(graph, budget, len(edges.sizes), edges.at), []
    delivered = exchange.deliver(parcels, partial(call, distinct.pack))
    needed, places, row_bytes = set(union(wanted)), homes(table), width_of(table) * table.itemsize
    for k, parts in enumerate(delivered):
        for team in exchange.teams(parts) if k in needed else ():
            parcel = graph.add("pool", call(distinct.pack, many(parts[j].node for j in team)))
            rows = sum(parts[j].nbytes for j in team) // entry_bytes
            ids, nbytes = (
                call(operator.getitem, parcel, 1),
                rows * ID_BYTES + edges.sizes[k] * row_bytes,
            )
            sources.append(Source(ids, 0, partial(rows_of, k, parcel), rows, nbytes, places[k]))
    return sources
