"""Pulling rows by index. docs/scaling.md gives the cost of each plan."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import accumulate

import dask.array as da
import numpy as np
from dask.utils import format_bytes

from dindex._blocks import reading
from dindex._graph.bounds import renumbered, touched, union
from dindex._graph.budget import SMALL, Budget, budget_for, bundle, chunk_size, homes
from dindex._graph.builder import Column, Graph, Node, call, columns_of, many
from dindex._graph.chunks import (
    Edges,
    as_table,
    at_most,
    chunked,
    guessed,
    narrowed,
    together,
    width_of,
)
from dindex._graph.exchange import Exchange, ShuffleInput
from dindex._graph.rows import from_rows, to_rows
from dindex._graph.sizes import require_few
from dindex._spec.arrays import Array, join
from dindex._spec.dtypes import Constant
from dindex._spec.indexing import Lookup
from dindex._spec.segments import IdBounds

#: What sorting an id takes, which counts in place of a row that is smaller.
ID_BYTES = 24
#: Up to this many pairs of a batch and a group, a cluster's batches are kept small.
FINE_PAIRS = 256


def take(
    x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None
) -> da.Array:
    table = as_table(to_rows(x, [axis]))
    budget, row_bytes = budget_for(table), max(width_of(table) * table.itemsize, 1)
    flat, largest = to_rows(ids, range(ids.ndim)), max(guessed(table)[0]) * row_bytes
    rows = min(chunk_size() // row_bytes, max(budget.limit, largest) // max(row_bytes, ID_BYTES))
    if not isinstance(ids, da.Array):
        rows = min(rows, max(largest, SMALL) // row_bytes)
    inner = math.prod(ids.shape[1:])
    sizes = at_most(flat, rows - rows % inner if 0 < inner <= rows else rows)
    result = pull(table, flat, sizes, lookup, bounds, budget)
    return from_rows(result, ids.shape, range(axis, axis + ids.ndim))


def pull(
    table: da.Array,
    given: Array,
    sizes: tuple[int, ...],
    lookup: Lookup,
    bounds: IdBounds | None,
    budget: Budget,
) -> da.Array:
    """The rows of ``table`` that the flat ids ``given`` name, in chunks of these ``sizes``."""
    require_few(
        (sizes, *table.chunks[1:]), max(table.npartitions, getattr(given, "npartitions", 0))
    )
    table, ids = together(table, chunked(narrowed(given), sizes))
    plan = _Pull(Graph("gather", table, ids, lookup), table, ids, lookup, budget)
    everything = [range(table.numblocks[0])] * len(sizes)
    block = plan.joined(everything)
    if block is None:
        wanted = touched(given, ids, bounds, plan.edges, lookup)
        block = plan.joined([range(w[0], w[-1] + 1) for w in wanted]) or plan.routed(wanted)
    return plan.graph.array("", (sizes, *table.chunks[1:]), table, table.dtype, block)


def joined_table(graph: Graph, table: da.Array, chunks: range, column: Column) -> Node:
    blocks = [graph.block(table, k, *column) for k in chunks]
    if len(blocks) == 1:
        return blocks[0]
    return graph.add("join-table", call(join, many(blocks)), (table.name, chunks, column))


def copies(users: int, budget: Budget) -> float:
    """The cost of a joined table in multiples of its size: it is moved, or else only copied."""
    return min(users, budget.workers) if min(users, budget.workers) > 1 else 1 / 4


class _Pull:
    """Each plan returns the function that makes the task of a block of the result."""

    def __init__(
        self, graph: Graph, table: da.Array, ids: da.Array, lookup: Lookup, budget: Budget
    ) -> None:
        self.graph, self.table, self.ids = graph, table, ids
        self.lookup, self.budget = lookup, budget
        self.edges, self.firsts = Edges(graph, table), Edges(graph, ids)
        self.row_bytes = width_of(table) * table.itemsize
        self.chunk_bytes = [n * self.row_bytes for n in self.edges.sizes]

    def joined(self, windows: list[range]) -> Callable[..., Node] | None:
        """Each chunk of ids reads from its window of the table's chunks, joined into one array."""
        graph, budget, ends = self.graph, self.budget, [0, *accumulate(self.chunk_bytes)]
        users = Counter(windows)
        nbytes = {w: ends[w.stop] - ends[w.start] for w in users}
        cost = sum(nbytes[w] * copies(users[w], budget) for w in users if len(w) > 1)
        result_bytes = sum(self.firsts.sizes) * self.row_bytes
        fits = all(len(w) == 1 or nbytes[w] <= budget.limit for w in users)
        if not fits or (cost > result_bytes and sum(nbytes.values()) > SMALL // 4):
            return None
        graph.decide(windows)
        largest = format_bytes(max(nbytes.values()))
        graph.log("joining the table", f"no chunk of indices reads from more than {largest} of it")
        window = cache(partial(joined_table, graph, self.table))

        def block(k: int, *column: int) -> Node:
            rows, ids = window(windows[k], column), graph.block(self.ids, k)
            if len(windows[k]) == len(self.chunk_bytes):
                return call(reading.take_block, rows, ids, self.lookup, self.firsts.at(k))
            place = self.edges.at(windows[k].start), self.edges.at(-1)
            return call(reading.take_window, rows, *place, ids, self.lookup, self.firsts.at(k))

        return block

    def routed(self, wanted: list[Sequence[int]]) -> Callable[..., Node]:
        """Batches of ids ask groups of the table's chunks for their rows."""
        graph, budget, table, ids = self.graph, self.budget, self.table, self.ids
        needed, places = union(wanted), homes(table)
        sizes = [self.chunk_bytes[k] for k in needed]
        groups = bundle(sizes, budget.limit, places=[places[k] for k in needed])
        groups = [[needed[k] for k in group] for group in groups]
        asked = [n * max(self.row_bytes, ID_BYTES) for n in self.firsts.sizes]
        sweep = budget.may_spill(sum(sizes) * len(columns_of(table)))
        if sweep:
            # Workers that spill have little room beside a batch's rows and their copy.
            batches = bundle(asked, budget.limit // 2 or 1, budget.threads, homes(ids))
        elif budget.workers > 1:
            # An idle worker steals one task of a batch, and fetches all of that batch's rows.
            count = max(FINE_PAIRS // len(groups), budget.threads)
            batches = bundle(asked, budget.limit, count, homes(ids), worth=SMALL // 16)
        else:
            batches = bundle(asked, budget.limit, budget.threads, homes(ids))
        reached = renumbered([union([wanted[k] for k in batch]) for batch in batches], groups)
        graph.decide(
            groups, batches, reached, sweep, budget.workers > 1, budget.limit, budget.fan_out
        )

        # Rows are numbered group by group, so that each group owns one range of them.
        order = [k for group in groups for k in group]
        order += sorted(set(range(len(places))) - set(order))
        virtual, starts = Edges(graph, table, order), [0, *accumulate(map(len, groups))]
        exchange = Exchange(graph, budget, len(groups), lambda g: virtual.at(starts[g]))
        numbering = graph.add(
            "number-rows", call(reading.numbering, self.edges.all, np.array(order))
        )
        asks = []
        for batch, owners in zip(batches, reached, strict=True):
            pieces = many(many([graph.block(ids, k), self.firsts.at(k)]) for k in batch)
            ask = graph.add("ask", call(reading.ask, pieces, self.lookup, numbering))
            asks.append(ShuffleInput(ask, sum(asked[k] for k in batch), owners))
        graph.log(
            f"{'sweeping' if sweep else 'routing'} {len(batches)} batches of indices over "
            f"{len(groups)} groups of chunks{' in stages' * exchange.is_staged(asks)}",
            f"{format_bytes(sum(sizes))} of table "
            + ("may spill" if sweep else "is too much to join and send"),
        )

        def serve(column: Column, g: int, rows: Node) -> Node:
            chunks = many(graph.block(table, k, *column) for k in groups[g])
            return call(reading.serve, chunks, virtual.at(starts[g]), rows)

        columns = columns_of(table)
        replies = exchange.fetch(asks, [partial(serve, column) for column in columns], sweep)
        return unpermuted(graph, batches, asks, replies, columns, self.lookup.fill)


def unpermuted(
    graph: Graph,
    batches: list[list[int]],
    asks: list[ShuffleInput],
    replies: list[list[Node]],
    columns: list[Column],
    fill: Constant | None = None,
) -> Callable[..., Node]:
    """The blocks of a result, from the rows that were fetched for each batch of its chunks."""
    blocks = {}
    for batch, ask, fetched in zip(batches, asks, replies, strict=True):
        for column, rows in zip(columns, fetched, strict=True):
            rows = graph.add("collect", rows) if len(batch) > 1 else rows
            for piece, k in enumerate(batch):
                blocks[k, *column] = call(reading.unpermute, rows, ask.node, piece, fill)
    return lambda *index: blocks[index]
