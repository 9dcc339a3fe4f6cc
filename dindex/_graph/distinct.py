"""Factorizing: owners of ranges of labels collect the distinct ones, then tell their ranks."""

import math
import operator
from functools import partial

import dask.array as da

from dindex._blocks import distinct, reading
from dindex._graph.builder import Graph, Node, call, many
from dindex._graph.chunks import Edges, at_most, chunked
from dindex._graph.exchange import Exchange
from dindex._graph.plans.base import ID_BYTES
from dindex._graph.plans.distinct import plan_distinct
from dindex._graph.pull import collected
from dindex._graph.snapshot import snapshot
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64

#: The labels that each batch offers for choosing the owners' ranges.
SAMPLES = 256


def factorize(given: Array) -> tuple[da.Array, da.Array]:
    cluster = snapshot(given)
    labels = chunked(given, at_most(given, cluster.budget.limit // ID_BYTES))
    plan = plan_distinct(cluster.rows(labels, given), labels.itemsize, cluster.budget)
    graph, count = Graph("factorize", labels, plan=plan), plan.owners
    asks = [
        graph.add("group", call(distinct.group, many(graph.block(labels, k) for k in batch)))
        for batch in plan.batches
    ]
    samples = many(graph.add("sample", call(distinct.sample, ask, SAMPLES)) for ask in asks)
    splitters = graph.add("choose-ranges", call(distinct.splitters, samples, count))

    def bound(owner: int) -> Node:
        return call(operator.getitem, splitters, owner) if 0 < owner < count else None

    exchange, dtype = Exchange(graph, bound, plan.sweeps), labels.dtype.newbyteorder("=")
    parcels = [graph.add("keys", call(operator.getitem, ask, slice(1))) for ask in asks]
    parts = list(exchange.deliver(plan.route, parcels, partial(call, distinct.union)))

    def owned(owner: int) -> Node:
        return call(distinct.keys_of, call(distinct.union, many(parts[owner])))

    uniques = graph.array("uniques", ((math.nan,) * count,), labels, dtype, owned)
    firsts = Edges(graph, uniques)

    def rank(owner: int, keys: Node) -> Node:
        return call(distinct.rank, graph.block(uniques, owner), firsts.at(owner), keys)

    replies = exchange.fetch(plan.route, asks, [rank], INT64.itemsize)
    blocks = collected(graph, plan.batches, asks, replies, [()])
    ids = graph.array(
        "ids", labels.chunks, labels, INT64, lambda *at: call(reading.take_rows, *blocks[at])
    )
    return ids, uniques
