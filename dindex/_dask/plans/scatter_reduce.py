"""Plan how rows are reduced into their segments."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dask.utils import format_bytes

from dindex._dask.plans.base import (
    ID_BYTES,
    SMALL,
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

#: An owner holds this fraction of a task's bytes, so that so many parts can merge, whatever ids.
OWNER_DIVISOR = 4
#: What a key adds to its row of states while parts merge.
KEY_BYTES = 12
#: The rows that a run of sorted ids is taken to have.
RUN_ROWS = 16


class ReduceJob(NamedTuple):
    sources: ChunkLayout
    #: The bytes of a source's row, its id included.
    row_bytes: int
    result: ChunkLayout
    #: The bytes of one segment's states in one block, and how many blocks stand side by side.
    state_bytes: int
    columns: int = 1
    sorted: bool = False

    @property
    def dense_bytes(self) -> int:
        return self.result.total * self.state_bytes


@dataclass(frozen=True, kw_only=True)
class DenseReduce(GraphPlan):
    """Each batch folds into a table of all segments, and the tables merge."""

    batches: Bundles
    #: Rounds of merges among the tables of one worker.
    local: tuple[Bundles, ...]
    #: The chunks of the result. Each owner merges its partition of the tables that are left.
    owners: Bundles
    fan_in: int


@dataclass(frozen=True, kw_only=True)
class SparseReduce(GraphPlan):
    """Each batch folds into the segments that it has, and sends them to their owners."""

    batches: Bundles
    #: Rounds of merges among batches that have much the same segments, before any is routed.
    local: tuple[Bundles, ...] = ()
    owners: Bundles
    route: Route
    fan_in: int
    #: Whether all parts of a batch are cut in one go, so that it is read back once if it spills.
    sweeps: bool
    #: For each owner, chunks of a persisted target that draw what it receives to their worker.
    anchors: Bundles


def sparse_row_bytes(state_bytes: int) -> int:
    """Return the bytes that a row counts for in its batch, if it has a segment to itself."""
    return max(2 * state_bytes, ID_BYTES)


def fits_densely(dense_bytes: int, budget: Budget) -> bool:
    return dense_bytes <= budget.limit // 2


def owner_rows(state_bytes: int, budget: Budget) -> int:
    return max(budget.limit // OWNER_DIVISOR // (state_bytes + KEY_BYTES), 1)


def most_rows(row_bytes: int, state_bytes: int, segments: int, budget: Budget) -> int:
    """Return the most rows that a chunk of sources may have."""
    if not fits_densely(segments * state_bytes, budget):
        row_bytes = max(row_bytes, sparse_row_bytes(state_bytes))
    return max(budget.limit // max(row_bytes, 1), 1)


def most_target_rows(updates: int, state_bytes: int, budget: Budget) -> int:
    """Return the most rows that a chunk of a scatter's table may have, if each is updated."""
    small = _is_small_batch(updates, state_bytes, budget)
    return 2**63 if small else owner_rows(state_bytes, budget)


def plan_direct(
    table: ChunkLayout, most: int, state_bytes: int, budget: Budget
) -> GraphPlan | None:
    """Plan the scatter of a concrete batch that has up to ``most`` updates for a chunk."""
    if not _is_small_batch(most, state_bytes, budget):
        return None
    return GraphPlan(
        # Its table may be the result of the step before, whose location is not known yet.
        pinned=budget.workers > 1,
        cost=Cost(tasks=len(table.sizes)),
        budget=budget,
        summary=f"giving each chunk its own updates, as none has more than {most}",
    )


def plan_reduce(
    job: ReduceJob, budget: Budget, named: Callable[[], Reach], batches: Bundles | None = None
) -> DenseReduce | SparseReduce:
    """Choose a plan. ``named`` finds the result's chunks that each source may name, at a cost."""
    sparse_batches = batches or _batches(job, budget, sparse=True)
    owners = _owners(job, budget)
    if fits_densely(job.dense_bytes, budget):
        dense = plan_dense(job, budget, batches or _batches(job, budget, sparse=False))
        sparse = _sparse_cost(job, budget, sparse_batches, len(owners))
        if budget.seconds(dense.cost) <= budget.seconds(sparse):
            return dense
    return _plan_sparse(job, budget, sparse_batches, owners, named())


def plan_sparse(job: ReduceJob, budget: Budget, batches: Bundles, reach: Reach) -> SparseReduce:
    return _plan_sparse(job, budget, batches, _owners(job, budget), reach)


def plan_scatter(
    job: ReduceJob, budget: Budget, named: Callable[[], Reach]
) -> DenseReduce | SparseReduce:
    """Plan a reduction into a table that exists. Sparse updates go to its chunks, which stay."""
    batches, table = _batches(job, budget, sparse=True), job.result
    if job.sources.total >= table.total and fits_densely(job.dense_bytes, budget):
        dense = plan_dense(job, budget, _batches(job, budget, sparse=False))
        sparse = _sparse_cost(job, budget, batches, budget.workers)
        if budget.seconds(dense.cost) <= budget.seconds(sparse):
            return dense
    reach, row_bytes = named(), job.state_bytes + KEY_BYTES
    limit = budget.limit // OWNER_DIVISOR
    if _is_small_batch(job.sources.total, job.state_bytes, budget):
        # It bounds what any owner receives. Chunks whose locations are unknown each get their own.
        limit = 0 if budget.workers > 1 and not all(table.locations) else table.total * row_bytes
    return _plan_sparse(job, budget, batches, grouped(table, union(reach), row_bytes, limit), reach)


def _is_small_batch(rows: int, state_bytes: int, budget: Budget) -> bool:
    return rows * (state_bytes + KEY_BYTES) <= budget.limit // OWNER_DIVISOR // 2


def plan_dense(job: ReduceJob, budget: Budget, batches: Bundles) -> DenseReduce:
    nbytes, locations = job.dense_bytes, [job.sources.locations[batch[0]] for batch in batches]
    fan_in = min(max(budget.limit // max(nbytes, 1), 2), budget.fan_out)
    local = []
    while len(set(locations)) < len(locations):
        local.append(merges := merge_round(len(locations), fan_in, locations))
        locations = [locations[group[0]] for group in merges]
    # With one owner, one worker's link would carry all tables, and it would hold the result.
    owners = min(len(locations), budget.fan_out, nbytes // (4 * SMALL))
    crossing = len(locations) - 1 if job.sources.is_placed else (len(batches) - 1) * budget.remote
    whole = nbytes * job.columns
    return DenseReduce(
        batches=batches,
        local=tuple(local),
        owners=bundle(_owned(job), sum(_owned(job)), owners),
        fan_in=fan_in,
        pinned=budget.pins(job.sources.is_placed, len(batches)),
        cost=Cost(crossing * whole, 2 * (len(batches) - 1) * whole, len(batches)),
        budget=budget,
        summary=f"merging {len(batches)} dense partial results, as each takes only "
        + format_bytes(nbytes),
    )


def merge_round(count: int, fan_in: int, locations: Sequence[Hashable] | None = None) -> Bundles:
    """Return which of ``count`` partial results merge in one round of a tree reduction."""
    return bundle([1] * count, fan_in, locations=locations)


def _plan_sparse(
    job: ReduceJob, budget: Budget, batches: Bundles, owners: Bundles, reach: Reach
) -> SparseReduce:
    row_bytes, owned = job.state_bytes + KEY_BYTES, _owned(job)
    loads = [
        Load(min(rows, job.result.total) * row_bytes, targets)
        for rows, targets in zip(_rows(job, batches), reach_of(reach, batches, owners), strict=True)
    ]
    route = plan_route(loads, range(len(owners)), budget)
    staged, total = stages(route) > 1, sum(load.nbytes for load in loads)
    # With skewed ids, every part may have a row for each of its owner's segments.
    part = max(sum(owned[k] for k in owner) for owner in owners)
    fan_in = max(budget.limit // max(part, 1), 2) if total > budget.limit else max(len(loads), 2)
    sweeps, anchored = budget.may_spill(total * job.columns), job.result.is_placed
    anchored = anchored and budget.workers > 1
    return SparseReduce(
        batches=batches,
        owners=owners,
        route=route,
        fan_in=fan_in,
        sweeps=sweeps,
        anchors=tuple(_anchors(job, budget, owner) if anchored else () for owner in owners),
        pinned=anchored
        or (not (staged or sweeps) and budget.pins(job.sources.is_placed, len(batches))),
        cost=_sparse_cost(job, budget, batches, len(owners)),
        budget=budget,
        summary=f"routing {len(batches)} sparse partial results to {len(owners)} owners"
        f"{' in stages' * staged}, as a dense one for each would take "
        + format_bytes(job.dense_bytes),
    )


def _anchors(job: ReduceJob, budget: Budget, owner: tuple[int, ...]) -> tuple[int, ...]:
    return grouped(job.result, owner, job.state_bytes, budget.limit // 2)[0]


def _owners(job: ReduceJob, budget: Budget) -> Bundles:
    return bundle(_owned(job), budget.limit // OWNER_DIVISOR, budget.threads)


def _owned(job: ReduceJob) -> list[int]:
    return [n * (job.state_bytes + KEY_BYTES) for n in job.result.sizes]


def _rows(job: ReduceJob, batches: Bundles) -> list[int]:
    return [sum(job.sources.sizes[k] for k in batch) for batch in batches]


def _batches(job: ReduceJob, budget: Budget, sparse: bool) -> Bundles:
    row_bytes = max(job.row_bytes, sparse * sparse_row_bytes(job.state_bytes))
    sizes = [n * row_bytes for n in job.sources.sizes]
    return bundle(sizes, budget.limit, budget.threads, job.sources.locations)


def _sparse_cost(job: ReduceJob, budget: Budget, batches: Bundles, owners: int) -> Cost:
    run = RUN_ROWS if job.sorted else 1
    segments = sum(min(math.ceil(rows / run), job.result.total) for rows in _rows(job, batches))
    nbytes = segments * (job.state_bytes + 4) * job.columns
    sorting = Cost(copied=job.sources.total * (ID_BYTES if job.sorted else SORT_BYTES))
    return routing_cost(nbytes, len(batches), owners, budget).plus(sorting)
