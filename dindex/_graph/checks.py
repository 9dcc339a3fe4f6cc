"""Checking segment ids across chunks."""

from collections.abc import Sequence

import dask.array as da
import numpy as np

from dindex._blocks import checks
from dindex._graph.builder import Graph, Node, after, call, many
from dindex._graph.chunks import Edges, as_table, narrowed
from dindex._spec.dtypes import BOOL
from dindex._spec.terms import Labels


def checked(labels: Labels) -> da.Array:
    graph, ids, firsts, borders = _start(labels)

    def block(k: int) -> Node:
        own = call(Labels, graph.block(ids, k), *rules(labels))
        return after(borders, call(checks.checked, own, firsts.at(k)))

    return graph.array("", ids.chunks, ids, ids.dtype, block)


def validate(labels: Labels) -> None:
    graph, ids, firsts, borders = _start(labels)
    blocks = [call(Labels, graph.block(ids, k), *rules(labels)) for k in range(ids.npartitions)]
    done = [
        graph.add("chunk", call(checks.validate, b, firsts.at(k))) for k, b in enumerate(blocks)
    ]
    graph.array(
        "all", (), None, BOOL, lambda: after(many([*done, borders]), np.array(True))
    ).compute()


def rules(labels: Labels) -> tuple[int, bool, bool]:
    return labels.size, labels.sorted, labels.drop


def check_borders(
    graph: Graph, labels: Labels, bundles: Sequence[Sequence[tuple[Node, Node]]]
) -> Node:
    """A task that checks the order between chunks, each given as ids and their first position."""
    if not labels.sorted or sum(map(len, bundles)) == 1:
        return None
    ends = [graph.add("find-ends", call(checks.ends, many(map(many, b)))) for b in bundles]
    return graph.add("check-borders", call(checks.check_borders, labels.size, labels.drop, *ends))


def _start(labels: Labels) -> tuple[Graph, da.Array, Edges, Node]:
    ids = as_table(narrowed(labels.ids))
    graph = Graph("check-ids", ids, rules(labels))
    firsts = Edges(graph, ids)
    chunks = [[(graph.block(ids, k), firsts.at(k))] for k in range(ids.npartitions)]
    return graph, ids, firsts, check_borders(graph, labels, chunks)
