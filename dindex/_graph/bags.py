"""Where the rows of bags are read: from a joined table, or at each chunk of a sharded one."""

import operator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import dask.array as da
from dask.utils import format_bytes

from dindex._blocks import bags, distinct
from dindex._graph.align import aligned
from dindex._graph.budget import SMALL, Budget, bundle, homes
from dindex._graph.builder import Column, Graph, Node, call, many
from dindex._graph.checks import checked
from dindex._graph.chunks import Edges, guessed, narrowed, together, width_of
from dindex._graph.exchange import Exchange, Load
from dindex._graph.pull import ID_BYTES, copies, joined_table
from dindex._graph.push import Source
from dindex._graph.reach import touched, union
from dindex._spec.arrays import Array
from dindex._spec.indexing import Lookup
from dindex._spec.terms import Feed, Labels, Reach

#: The ids as given, as chunked, and their reach: the first arguments of ``touched``.
Known = tuple[Array, da.Array, Reach | None] | None


def bag_sources(
    identity: Any, table: da.Array, feed: Feed, labels: Labels, budget: Budget
) -> tuple[Graph, list[Source], Labels, Known]:
    """A graph with the sources to push, their rules, and what is known of their ids."""
    given = [narrowed(feed.index), narrowed(labels.ids), feed.weights][
        : 2 + (feed.weights is not None)
    ]
    row_bytes = width_of(table) * table.itemsize
    # A batch's partial result has a row for each of its entries, unless all bags fit in one.
    small_result = labels.size * row_bytes <= budget.limit // 2
    entry_bytes = ID_BYTES if small_result else max(row_bytes, ID_BYTES)
    most_rows = max(min(budget.limit // 2 // entry_bytes, _share(given[0], row_bytes, budget)), 1)
    table, *arrays = together(table, *aligned(*given, most_rows=most_rows))
    count, table_bytes = sum(guessed(arrays[0])[0]), sum(guessed(table)[0]) * row_bytes
    sharded_cost = count * row_bytes
    if budget.workers > 1:
        sharded_cost = count * ID_BYTES + min(count, budget.workers * labels.size) * row_bytes
    cheap = table_bytes * copies(arrays[0].npartitions, budget) <= max(sharded_cost, SMALL)
    join = table.numblocks[0] == 1 or (cheap and table_bytes <= budget.limit // 2)
    graph = Graph("embedding-bag", identity, table, arrays, join)
    if join:
        graph.log("joining the table", f"it takes only {format_bytes(table_bytes)}")
        return graph, _joined(graph, table, arrays), labels, (labels.ids, arrays[1], labels.reach)
    graph.log(
        "reducing where the rows are", f"{format_bytes(table_bytes)} of table is too much to send"
    )
    arrays[1] = checked(replace(labels, ids=arrays[1]))
    sources = _sharded(graph, table, feed.index, arrays, labels.drop, entry_bytes, budget)
    return graph, sources, replace(labels, sorted=False), None


def _share(index: Any, row_bytes: int, budget: Budget) -> int:
    """The entries that give each thread some work. Lazy ones keep the chunks that they have."""
    if isinstance(index, da.Array):
        return 2**63
    return max(-(-index.size // budget.threads), SMALL // max(row_bytes, 1))


def _joined(graph: Graph, table: da.Array, arrays: list[da.Array]) -> list[Source]:
    index, ids, *weights = arrays
    firsts, rows = Edges(graph, ids), cache(partial(joined_table, graph, table))

    def feed(k: int, column: Column) -> Node:
        blocks = (graph.block(x, k) for x in (index, *weights))
        return call(Feed, rows(range(table.numblocks[0]), column), firsts.at(k), *blocks)

    return [
        Source(graph.block(ids, k), firsts.at(k), partial(feed, k), n, n * ID_BYTES, home)
        for k, (n, home) in enumerate(zip(firsts.sizes, homes(index), strict=True))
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
        pieces = many(many([firsts.at(k), *(graph.block(x, k) for x in arrays)]) for k in batch)
        node = graph.add("sort-entries", call(bags.entries, pieces, edges.at(-1), drop))
        parcels.append(Load(node, sum(sizes[k] for k in batch), union([wanted[k] for k in batch])))

    def feed(k: int, parcel: Node, column: Column) -> Node:
        return call(bags.feed, graph.block(table, k, *column), edges.at(k), parcel)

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
            sources.append(Source(ids, 0, partial(feed, k, parcel), rows, nbytes, places[k]))
    return sources
