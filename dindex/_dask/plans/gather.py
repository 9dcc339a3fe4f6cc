"""Plan how the rows of a table are read by index."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from dask.utils import format_bytes

from dindex._dask.plans.base import (
    ID_BYTES,
    SORT_BYTES,
    Budget,
    Bundles,
    ChunkLayout,
    Cost,
    GraphPlan,
    Reach,
    bundle,
    grouped,
    reach_of,
    union,
)
from dindex._dask.plans.route import Load, Route, plan_route, routing_cost, stages

#: What a batch keeps for each id once it has found the distinct ones.
REQUEST_BYTES = 8
#: A local gather joins at most this many of the table's rows for each id.
JOINED_ROWS = 4


class GatherJob(NamedTuple):
    table: ChunkLayout
    ids: ChunkLayout
    #: Of one block, and how many blocks stand side by side.
    row_bytes: int
    columns: int = 1
    #: What an id counts for in its batch, if more is done there than to read its row.
    id_bytes: int = ID_BYTES

    @property
    def result_bytes(self) -> int:
        return self.ids.total * self.row_bytes


@dataclass(frozen=True, kw_only=True)
class JoinedGather(GraphPlan):
    """Each chunk of ids reads from its window of the table's chunks, joined into one array."""

    windows: tuple[range, ...]


@dataclass(frozen=True, kw_only=True)
class RoutedGather(GraphPlan):
    """Batches of ids request their distinct rows from groups of the table's chunks."""

    batches: Bundles
    groups: Bundles
    route: Route
    row_bytes: int
    #: Whether a group is sent its own keys alone. That takes a task for each pair.
    cuts_keys: bool
    #: Whether a group serves all batches in one go, so that it is read back once if it spills.
    sweeps: bool


def plan_gather(
    job: GatherJob, budget: Budget, named: Callable[[], Reach], few: bool = False
) -> JoinedGather | RoutedGather:
    """Choose a plan. ``named`` finds the chunks that each chunk of ids may name.

    That takes time, so unless the ids are ``few`` it is not asked for a table that is best joined.
    """
    routing, count = budget.seconds(routed_cost(job, budget)), len(job.table.sizes)

    def joined(windows: Sequence[range]) -> JoinedGather | None:
        plan = plan_joined(job, budget, windows)
        return plan if plan and budget.seconds(plan.cost) <= routing else None

    if not few and (plan := joined([range(count)] * len(job.ids.sizes))):
        return plan
    reach = named()
    windows, wanted = [range(own[0], own[-1] + 1) for own in reach], union(reach)
    if len(wanted) == count and (plan := joined([range(count)] * len(job.ids.sizes))):
        return plan
    reads_others = len(union(windows)) > len(wanted)
    return (None if reads_others else joined(windows)) or plan_routed(job, budget, reach)


def plan_local(
    table: ChunkLayout, reach: Reach, ids: int, row_bytes: int, budget: Budget
) -> GraphPlan | None:
    """Plan for chunks of ids that each join the chunks they read, unless those are too many."""
    joins = [sum(table.sizes[k] for k in own) for own in reach if len(own) > 1]
    if joins and (max(joins) * row_bytes > budget.limit or sum(joins) > JOINED_ROWS * ids):
        return None
    if any(len(own) > max(len(table.sizes) // 2, 2) for own in reach):
        return None
    copied = sum(joins) * row_bytes
    return GraphPlan(
        pinned=budget.workers > 1 and table.is_placed,
        cost=Cost(copied * budget.remote, copied, len(reach)),
        budget=budget,
        summary=f"reading {len(reach)} runs of indices where their rows are, as each names few "
        "chunks",
    )


def plan_joined(job: GatherJob, budget: Budget, windows: Sequence[range]) -> JoinedGather | None:
    """Plan joins, unless a window is too large or a persisted table would move for little."""
    ends, users = [0, *accumulate(n * job.row_bytes for n in job.table.sizes)], Counter(windows)
    nbytes = {w: ends[w.stop] - ends[w.start] for w in users}
    joins = [w for w in users if len(w) > 1]
    moved = sum(nbytes[w] * (budget.remote + min(users[w], budget.workers) - 1) for w in joins)
    if any(nbytes[w] > budget.limit for w in joins):
        return None
    if job.table.is_placed and moved > 2 * job.result_bytes:
        return None
    copied, largest = sum(nbytes[w] for w in joins), max(nbytes.values())
    return JoinedGather(
        windows=tuple(windows),
        pinned=budget.workers > 1 and job.table.is_placed and largest > job.result_bytes,
        cost=Cost(moved * job.columns, copied * job.columns, len(joins) * job.columns),
        budget=budget,
        summary="joining the table, as no chunk of indices reads from more than "
        f"{format_bytes(largest)} of it",
    )


def plan_routed(job: GatherJob, budget: Budget, reach: Reach) -> RoutedGather:
    chunks = union(reach)
    table_bytes = sum(job.table.sizes[k] for k in chunks) * job.row_bytes
    requested = _requested_bytes(job)
    batches = _batches(job, budget, budget.may_spill(table_bytes * job.columns))
    # Chunks whose locations are unknown must meet to be a group, which a few rows do not pay for.
    apart = budget.workers > 1 and not all(job.table.locations) and sum(requested) <= budget.limit
    apart = apart and 4 * job.result_bytes < table_bytes
    groups = grouped(job.table, chunks, job.row_bytes, 0 if apart else budget.limit)
    loads = [
        Load(sum(requested[k] for k in batch), owners)
        for batch, owners in zip(batches, reach_of(reach, batches, groups), strict=True)
    ]
    route = plan_route(loads, range(len(groups)), budget)
    staged = stages(route) > 1
    sweeps = len(batches) > 1 and budget.may_spill(max(table_bytes, sum(requested)) * job.columns)
    copies = len(groups) if sweeps else min(len(groups), budget.workers)
    return RoutedGather(
        batches=batches,
        groups=groups,
        route=route,
        row_bytes=job.row_bytes,
        cuts_keys=(copies - 1) * REQUEST_BYTES > job.row_bytes // 4,
        sweeps=sweeps,
        pinned=not (staged or sweeps) and budget.pins(job.table.is_placed, len(batches)),
        cost=_cost(job, budget, batches, len(groups)),
        budget=budget,
        summary=f"{'sweeping' if sweeps else 'routing'} {len(batches)} batches of indices over "
        f"{len(groups)} groups of chunks{' in stages' * staged}, as "
        + ("the rows may spill" if sweeps else f"{format_bytes(table_bytes)} is too much to join"),
    )


def routed_cost(job: GatherJob, budget: Budget) -> Cost:
    groups = grouped(job.table, range(len(job.table.sizes)), job.row_bytes, budget.limit)
    return _cost(job, budget, _batches(job, budget, False), len(groups))


def _requested_bytes(job: GatherJob) -> list[int]:
    return [n * max(job.row_bytes, job.id_bytes) for n in job.ids.sizes]


def _batches(job: GatherJob, budget: Budget, spills: bool) -> Bundles:
    # Workers that spill have little room beside a batch's rows and their copy.
    return bundle(
        _requested_bytes(job), budget.limit // (1 + spills), budget.threads, job.ids.locations
    )


def _cost(job: GatherJob, budget: Budget, batches: Bundles, groups: int) -> Cost:
    rows = job.table.total
    distinct = sum(min(sum(job.ids.sizes[k] for k in batch), rows) for batch in batches)
    nbytes = distinct * (job.row_bytes * job.columns + REQUEST_BYTES // 2)
    sorting = Cost(copied=job.ids.total * SORT_BYTES)
    return routing_cost(nbytes, len(batches), groups, budget).plus(sorting)
