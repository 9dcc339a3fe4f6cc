"""Factorizing: owners of ranges of labels collect the distinct ones, then tell their ranks."""

import math
import operator
from functools import partial

import dask.array as da

from dindex._blocks import distinct
from dindex._graph.budget import budget_for, bundle, homes
from dindex._graph.builder import Graph, Node, call, many
from dindex._graph.chunks import Edges, at_most, chunked, guessed
from dindex._graph.exchange import Exchange, ShuffleInput
from dindex._graph.pull import ID_BYTES, unpermuted
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64

#: The labels that each batch offers for choosing the owners' ranges.
SAMPLES = 256


def factorize(labels: Array) -> tuple[da.Array, da.Array]:
    budget = budget_for(labels)
    labels = chunked(labels, at_most(labels, budget.limit // ID_BYTES))
    sizes = [n * ID_BYTES for n in guessed(labels)[0]]
    batches = bundle(sizes, budget.limit, budget.threads, homes(labels))
    count = min(max(math.ceil(sum(sizes) / budget.limit), 1), len(batches))
    graph = Graph("factorize", labels, batches, count, len(batches) > 1 and budget[:3])
    graph.log(f"routing {len(batches)} batches to {count} owners", "all labels may be distinct")
    asks = []
    for batch in batches:
        node = graph.add("group", call(distinct.group, many(graph.block(labels, k) for k in batch)))
        asks.append(ShuffleInput(node, sum(sizes[k] for k in batch), range(count)))
    samples = many(graph.add("sample", call(distinct.sample, ask.node, SAMPLES)) for ask in asks)
    splitters = graph.add("choose-ranges", call(distinct.splitters, samples, count))

    def bound(owner: int) -> Node:
        return call(operator.getitem, splitters, owner) if 0 < owner < count else None

    exchange, dtype = Exchange(graph, budget, count, bound), labels.dtype.newbyteorder("=")
    parcels = [
        a._replace(node=graph.add("keys", call(operator.getitem, a.node, slice(1)))) for a in asks
    ]
    parts = list(exchange.deliver(parcels, partial(call, distinct.union)))

    def owned(owner: int) -> Node:
        return call(operator.getitem, call(distinct.union, many(p.node for p in parts[owner])), 0)

    uniques = graph.array("uniques", ((math.nan,) * count,), labels, dtype, owned)
    firsts = Edges(graph, uniques)

    def rank(owner: int, keys: Node) -> Node:
        return call(distinct.rank, graph.block(uniques, owner), firsts.at(owner), keys)

    block = unpermuted(graph, batches, asks, exchange.fetch(asks, [rank], sweep=False), [()])
    return graph.array("ids", labels.chunks, labels, INT64, block), uniques
