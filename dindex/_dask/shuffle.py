"""Build the tasks that send ascending keys, and what travels with them, along a ``Route``."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dindex._core.arrays import Array, join
from dindex._dask.builder import Graph, Ref, after, call, call_or_value, is_known, many, tupled
from dindex._dask.plans.route import Branch, Route
from dindex._eager import distinct, pooling, reading
from dindex._eager.distinct import Grouping, KeyedRows

#: Given an owner and ascending keys, makes the rows for those of them that it owns.
Server: TypeAlias = Callable[[int, Ref[Array]], Ref[Array]]
#: Makes one payload of several, when a task runs.
Combine: TypeAlias = Callable[[Sequence[KeyedRows]], KeyedRows]

T = TypeVar("T")
W = TypeVar("W")


class Partitioner(NamedTuple):
    """The functions that cut a payload between two bounds, and measure some such parts."""

    cut: Callable[[KeyedRows, Any, Any], KeyedRows]
    part_bytes: Callable[[KeyedRows, Sequence[tuple[Any, Any]]], list[int]]


BY_KEY = Partitioner(distinct.cut, pooling.part_bytes)


class Shuffle:
    """An all-to-all exchange. Owner ``k`` has the keys from ``bound(k)`` up to ``bound(k + 1)``.

    Dask makes a part when it is needed, and would read a spilled whole back for each. So if it
    ``sweeps``, no part is used until all are made.
    """

    def __init__(
        self,
        graph: Graph,
        bound: Callable[[int], Ref[Any]],
        sweeps: bool,
        partitioner: Partitioner = BY_KEY,
    ) -> None:
        self._graph, self._bound = graph, bound
        self._sweeps, self._partitioner = sweeps, partitioner

    def deliver(
        self, route: Route, payloads: Sequence[Ref[KeyedRows]], combine: Combine
    ) -> Iterator[list[Ref[KeyedRows]]]:
        """Yield the parts of ``payloads`` for each owner in turn, through all stages."""
        for branch, arrived in self.stage(route, payloads, combine):
            if branch.pools:
                yield from self.deliver(branch.onward, arrived, combine)
            else:
                yield from (list(arrived) for _ in branch.span)

    def stage(
        self, route: Route, payloads: Sequence[Ref[KeyedRows]], combine: Combine
    ) -> Iterator[tuple[Branch, list[Ref[KeyedRows]]]]:
        """Yield each branch with its pools, or else with its parts of ``payloads``."""
        if len(route) == 1 and not route[0].pools:
            yield route[0], list(payloads)
            return
        parts, checked = self._cut_payloads(route, payloads), self._checker(route, payloads)
        for branch in route:
            if not branch.loads:
                # An owner that nothing is meant for gets an empty part, which has the rows' shape.
                yield branch, [self._cut(self._partitioner.cut, payloads[0], branch)]
            elif not branch.pools:
                yield branch, [parts[k][branch.span] for k in branch.loads]
            else:
                pools = []
                for pool in branch.pools:
                    pooled = call(combine, many(parts[k][branch.span] for k in pool))
                    check = checked(pool, branch.most) if branch.most else None
                    pools.append(self._graph.add("pool", after(check, pooled)))
                yield branch, pools

    def fetch(
        self,
        route: Route,
        requests: Sequence[Ref[Grouping]],
        servers: Sequence[Server],
        row_bytes: int,
        cuts_keys: bool = True,
    ) -> list[list[Ref[Array]]]:
        """Return the rows for the distinct keys of each request, from each server."""
        replies: list[list[list[Ref[Array]]]] = [[[] for _ in servers] for _ in requests]
        for branch in route:
            # Cutting keys that are known takes no task.
            keys = {
                k: self._cut(distinct.cut_keys, requests[k], branch)
                if branch.pools or is_known(requests[k]) or (cuts_keys and len(route) > 1)
                else call(distinct.keys_of, requests[k])
                for k in branch.loads
            }
            if branch.pools:
                answers = self._through_pools(branch, keys, servers, row_bytes, cuts_keys)
            else:
                answers = [self._read(serve, branch.span[0], keys) for serve in servers]
            for column, answer in enumerate(answers):
                for k, rows in answer.items():
                    replies[k][column].append(rows)
        return [[call(join, many(parts)) for parts in columns] for columns in replies]

    def _read(
        self, serve: Server, owner: int, keys: dict[int, Ref[Array]]
    ) -> dict[int, Ref[Array]]:
        rows = {k: self._graph.add("read", serve(owner, own)) for k, own in keys.items()}
        return self._all_made(rows)

    def _through_pools(
        self,
        branch: Branch,
        keys: dict[int, Ref[Array]],
        servers: Sequence[Server],
        row_bytes: int,
        cuts_keys: bool,
    ) -> list[dict[int, Ref[Array]]]:
        """Have each pool request the distinct keys of its loads, and deal the rows out to them."""
        graph = self._graph
        requests = [
            graph.add(
                "pool", call(pooling.ask, many(keys[k] for k in pool), row_bytes, branch.most)
            )
            for pool in branch.pools
        ]
        fetched = self.fetch(branch.onward, requests, servers, row_bytes, cuts_keys)
        answers: list[dict[int, Ref[Array]]] = [{} for _ in servers]
        for pool, request, columns in zip(branch.pools, requests, fetched, strict=True):
            for answer, replies in zip(answers, columns, strict=True):
                rows = graph.add("collect", replies)
                dealt = {
                    k: graph.part(call(reading.unpermute, rows, request, piece))
                    for piece, k in enumerate(pool)
                }
                answer |= self._all_made(dealt)
        return answers

    def _cut_payloads(
        self, route: Route, payloads: Sequence[Ref[KeyedRows]]
    ) -> list[dict[range, Ref[KeyedRows]]]:
        parts: list[dict[range, Ref[KeyedRows]]] = [{} for _ in payloads]
        for branch in route:
            for k in branch.loads:
                parts[k][branch.span] = self._cut(self._partitioner.cut, payloads[k], branch)
        for own in parts:
            if self._sweeps and len(own) > 1:
                done = self._graph.part(call(len, many(own.values())))
                own |= {span: after(done, part) for span, part in own.items()}
        return parts

    def _all_made(self, replies: dict[int, Ref[Array]]) -> dict[int, Ref[Array]]:
        """Make each reply wait for all. They repeat rows, so no one task may take them all."""
        if not self._sweeps or len(replies) < 2:
            return replies
        made = many(self._graph.part(call(len, rows)) for rows in replies.values())
        done = self._graph.part(call(len, made))
        return {k: after(done, rows) for k, rows in replies.items()}

    def _checker(
        self, route: Route, payloads: Sequence[Ref[KeyedRows]]
    ) -> Callable[[tuple[int, ...], int], Ref[None]]:
        """Return what adds a task to check, before any part is sent, that a pool will fit."""
        spans = [branch.span for branch in route if branch.most]

        @cache
        def sizes(k: int) -> Ref[list[int]]:
            bounds = many(tupled(self._bound(s.start), self._bound(s.stop)) for s in spans)
            return self._graph.part(call(self._partitioner.part_bytes, payloads[k], bounds))

        @cache
        def check(pool: tuple[int, ...], most: int) -> Ref[None]:
            return self._graph.add("check-pool", call(pooling.check, many(map(sizes, pool)), most))

        return check

    def _cut(self, cut: Callable[[W, Any, Any], T], whole: Ref[W], branch: Branch) -> Ref[T]:
        part = call_or_value(
            cut, whole, self._bound(branch.span.start), self._bound(branch.span.stop)
        )
        return part if is_known(part) else self._graph.part(part)
