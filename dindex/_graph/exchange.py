"""Routing ascending keys, and what travels with them, to the owners of ranges of keys.

One stage costs a task for each pair of a load and an owner. Where that is too many, a stage cuts
the owners into a few spans and pools the loads' parts for each span, which is then routed alone.
"""

import math
import operator
from bisect import bisect, bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from dindex._blocks import distinct, reading
from dindex._graph.bounds import union
from dindex._graph.budget import Budget, bundle
from dindex._graph.builder import Graph, Node, after, call, many
from dindex._spec.arrays import join


class ShuffleInput(NamedTuple):
    node: Node
    #: The expected size of the rows that it holds or asks for.
    nbytes: int
    #: The owners that it may have keys for, ascending.
    owners: Sequence[int]


class Exchange:
    """Owner ``k`` of ``count`` has the keys from ``bound(k)`` up to ``bound(k + 1)``."""

    def __init__(
        self, graph: Graph, budget: Budget, count: int, bound: Callable[[int], Node]
    ) -> None:
        self._graph, self._budget, self._owners, self._bound = graph, budget, range(count), bound

    def is_staged(self, loads: Sequence[ShuffleInput], owners: range | None = None) -> bool:
        count, fan_out = len(owners or self._owners), self._budget.fan_out
        return sum(len(load.owners) for load in loads) > fan_out * (len(loads) + count)

    def deliver(
        self,
        parcels: list[ShuffleInput],
        combine: Callable[[Node], Node],
        owners: range | None = None,
    ) -> Iterator[list[ShuffleInput]]:
        """The parts of ``parcels`` for each owner in turn. ``combine`` makes one parcel of many."""
        whole = owners or self._owners
        if len(whole) == 1:
            yield parcels
            return
        for span, shares in self._stage(parcels, whole, distinct.cut, self._may_spill(parcels)):
            # An owner that nothing is meant for gets an empty part, which has the rows' shape.
            parts = [part for _, part in shares] or [
                ShuffleInput(self._cut(distinct.cut, parcels[0].node, span), 0, span[:1])
            ]
            if len(span) == 1:
                yield parts
            else:
                teams = [[parts[k] for k in team] for team in self.teams(parts, parcels)]
                yield from self.deliver([self._pool(combine, t) for t in teams], combine, span)

    def fetch(
        self,
        asks: list[ShuffleInput],
        servers: Sequence[Callable[[int, Node], Node]],
        sweep: bool,
        owners: range | None = None,
    ) -> list[list[Node]]:
        """For each grouping in ``asks`` and each server: the rows for its distinct keys.

        A server is given an owner and some of its keys. In a ``sweep`` one task serves many asks.
        """
        add, spills = self._graph.add, sweep or self._may_spill(asks)
        replies: list[list[list[Node]]] = [[[] for _ in servers] for _ in asks]
        for span, shares in self._stage(asks, owners or self._owners, distinct.cut_keys):
            parts = [part for _, part in shares]
            if sweep or len(span) > 1:
                teams = self.teams(parts, asks)
            elif self._budget.workers > 1:
                # Few reads, as the scheduler would move an owner's rows to shorten its queue.
                teams = bundle([asks[k].nbytes for k, _ in shares], self._budget.limit)
            else:
                teams = [[k] for k in range(len(parts))]
            members = [[parts[k] for k in team] for team in teams]
            if len(span) == 1:
                answers = [[_serve(serve, span[0], m) for serve in servers] for m in members]
            else:
                pools = [self._pool(lambda keys: call(distinct.group, keys), m) for m in members]
                fetched = self.fetch(pools, servers, sweep, span) if pools else []
                answers = [
                    [_split_replies(rows, pool, len(team)) for rows in columns]
                    for columns, pool, team in zip(fetched, pools, teams, strict=True)
                ]
            for team, columns in zip(teams, answers, strict=True):
                for column, answer in enumerate(columns):
                    node = add("read" if len(span) == 1 else "deal", answer)
                    handed = [node]
                    if len(team) > 1:
                        picks = (call(operator.getitem, node, j) for j in range(len(team)))
                        handed = self._at_once([add("split-stage", pick) for pick in picks], spills)
                    for k, part in zip(team, handed, strict=True):
                        replies[shares[k][0]][column].append(part)
        return [[call(join, many(parts)) for parts in columns] for columns in replies]

    def teams(
        self, parts: list[ShuffleInput], wholes: Sequence[ShuffleInput] = ()
    ) -> list[list[int]]:
        """Parts to pool. They are taken from far apart, so that sorted keys spread evenly too."""
        limit = max([self._budget.limit, *(load.nbytes for load in wholes)])
        count = min(max(math.ceil(sum(part.nbytes for part in parts) / limit), 1), len(parts))
        return [list(range(k, len(parts), count)) for k in range(count)]

    def _stage(
        self,
        loads: list[ShuffleInput],
        owners: range,
        cut: Callable[..., object],
        spills: bool = False,
    ) -> Iterator[tuple[range, list[tuple[int, ShuffleInput]]]]:
        """Spans of owners, each with the number and the part of every load that reaches it."""
        count = len(owners)
        if self.is_staged(loads, owners):
            count = math.ceil(count ** (1 / math.ceil(math.log(count, self._budget.fan_out))))
        edges = [owners.start + len(owners) * k // count for k in range(count + 1)]
        spans = [range(*ends) for ends in pairwise(edges)]
        shares: list[list[tuple[int, ShuffleInput]]] = [[] for _ in spans]
        for k, (node, nbytes, reached) in enumerate(loads):
            within, rest = {}, reached
            while rest:
                s = bisect(edges, rest[0]) - 1
                n = bisect_left(rest, edges[s + 1])
                within[s], rest = rest[:n], rest[n:]
            parts = self._at_once([self._cut(cut, node, spans[s]) for s in within], spills)
            for (s, own), part in zip(within.items(), parts, strict=True):
                shares[s].append((k, ShuffleInput(part, nbytes * len(own) // len(reached), own)))
        return zip(spans, shares, strict=True)

    def _cut(self, cut: Callable[..., object], node: Node, span: range) -> Node:
        part = call(cut, node, self._bound(span.start), self._bound(span.stop))
        return self._graph.add("split-stage", part)

    def _may_spill(self, loads: list[ShuffleInput]) -> bool:
        spills = self._budget.may_spill(sum(load.nbytes for load in loads))
        self._graph.decide(spills)
        return spills

    def _at_once(self, parts: list[Node], spills: bool) -> list[Node]:
        """Dask makes a part when it is needed, and would read a spilled whole back each time."""
        if not spills or len(parts) == 1:
            return parts
        done = self._graph.add("split-stage", call(len, many(parts)))
        return [after(done, part) for part in parts]

    def _pool(self, combine: Callable[[Node], Node], team: list[ShuffleInput]) -> ShuffleInput:
        nodes, sizes, owners = zip(*team, strict=True)
        return ShuffleInput(
            self._graph.add("pool", combine(many(nodes))), sum(sizes), union(owners)
        )


def _serve(server: Callable[[int, Node], Node], owner: int, team: list[ShuffleInput]) -> Node:
    answers = [server(owner, part.node) for part in team]
    return answers[0] if len(team) == 1 else call(tuple, many(answers))


def _split_replies(rows: Node, pool: ShuffleInput, members: int) -> Node:
    if members == 1:
        return call(reading.unpermute, rows, pool.node, 0)
    return call(reading.split_replies, rows, pool.node)
