"""Plan the way that keys take from their batches to their owners.

One stage costs a task for each pair of a batch and an owner. Where that is too many, a stage cuts
the owners into a few spans and pools the batches' parts for each span, which is then routed alone.
"""

import math
import random
from bisect import bisect, bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from dindex._dask.plans.base import Budget, Bundles, Cost, union


class Load(NamedTuple):
    """The keys of a batch or a pool, as the planner sees them."""

    #: The expected size of the rows that it holds or asks for.
    nbytes: int
    #: The owners that it may have keys for, ascending.
    owners: Sequence[int]


class Branch(NamedTuple):
    """What one stage sends to a span of owners."""

    span: range
    #: The loads that have a part for it.
    loads: tuple[int, ...]
    #: Unless the span is one owner: the loads whose parts make each pool, and the pools' way on.
    pools: Bundles = ()
    onward: "Route" = ()
    #: If ids could make a pool too large for a worker: the bytes at which the job stops.
    most: int | None = None


Route: TypeAlias = tuple[Branch, ...]


def plan_route(loads: Sequence[Load], owners: range, budget: Budget, even: bool = False) -> Route:
    """Plan a shuffle. ``even`` says that all owners get as many keys, in whatever order."""
    edges = _edges(loads, owners, budget.fan_out, even)
    parts: list[dict[int, Load]] = [{} for _ in edges[1:]]
    for k, (nbytes, reached) in enumerate(loads):
        within = _by_span(reached, edges)
        for span, own in within.items():
            expected = max(nbytes * len(own) // len(reached), nbytes // len(within))
            parts[span][k] = Load(expected, own)
    spans = (range(*ends) for ends in pairwise(edges))
    return tuple(_branch(*pair, loads, budget, even) for pair in zip(spans, parts, strict=True))


def stages(route: Route) -> int:
    return 1 + max((stages(branch.onward) for branch in route if branch.onward), default=0)


def routing_cost(nbytes: float, batches: int, owners: int, budget: Budget) -> Cost:
    """Return the cost of sending ``nbytes`` in all, from every batch to every owner."""
    fan_out = budget.fan_out
    count = _stage_count(batches * owners, batches, owners, fan_out)
    tasks = batches * owners if count == 1 else count * fan_out * max(batches, owners)
    return Cost(count * nbytes * budget.remote, count * 3 * nbytes, tasks + batches + owners)


def _stage_count(pairs: int, loads: int, owners: int, fan_out: int) -> int:
    return 1 if pairs <= fan_out * (loads + owners) else math.ceil(math.log(owners, fan_out))


def _edges(loads: Sequence[Load], owners: range, fan_out: int, even: bool) -> list[int]:
    """Return where the spans of a stage begin, and where the last ends."""
    pairs = sum(len(load.owners) for load in loads)
    count = math.ceil(len(owners) ** (1 / _stage_count(pairs, len(loads), len(owners), fan_out)))
    edges = [owners.start + len(owners) * k // count for k in range(count + 1)]
    if owners.start == 0 and not even:
        # By Zipf's law, each doubling of a table that is sorted by frequency has an equal load.
        edges[1:1] = [edges[1] >> k for k in range(edges[1].bit_length() - 1, 0, -1)]
    return edges


def _by_span(owners: Sequence[int], edges: list[int]) -> dict[int, Sequence[int]]:
    within, start = {}, 0
    while start < len(owners):
        span = bisect(edges, owners[start]) - 1
        stop = bisect_left(owners, edges[span + 1], start)
        within[span], start = owners[start:stop], stop
    return within


def _branch(
    span: range, parts: dict[int, Load], loads: Sequence[Load], budget: Budget, even: bool
) -> Branch:
    numbers = tuple(parts)
    if len(span) == 1 or not parts:
        return Branch(span, numbers)
    limit = max(budget.limit, *(loads[k].nbytes for k in numbers))
    count = math.ceil(sum(part.nbytes for part in parts.values()) / limit)
    count = min(max(count, 1), len(numbers))
    # A pool's loads lie far apart, so that sorted keys spread evenly too.
    dealt = _shuffled(numbers, count) if even else numbers
    pools = tuple(dealt[k::count] for k in range(count))
    pooled = [
        Load(sum(parts[k].nbytes for k in pool), union([parts[k].owners for k in pool]))
        for pool in pools
    ]
    # A pool's task holds its rows twice, and its worker has other things to keep.
    most = max(budget.least_memory // 4, 2 * limit)
    at_risk = any(sum(loads[k].nbytes for k in pool) > most for pool in pools)
    onward = plan_route(pooled, span, budget, even)
    return Branch(span, numbers, pools, onward, most if at_risk else None)


def _shuffled(numbers: tuple[int, ...], run: int) -> tuple[int, ...]:
    """Shuffle each run, so that keys which repeat with some period do not crowd a pool."""
    shuffle = random.Random(len(numbers)).sample
    runs = (numbers[start : start + run] for start in range(0, len(numbers), run))
    return tuple(k for own in runs for k in shuffle(own, len(own)))
