"""Plans for bags, which pull rows and push them. They differ in where the two meet."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from dask.utils import format_bytes

from dindex._dask.plans.base import (
    ID_BYTES,
    Budget,
    Bundles,
    Cost,
    Plan,
    Reach,
    Rows,
    bundle,
    grouped,
)
from dindex._dask.plans.pull import Pull, RoutedPull, plan_joined, plan_routed, routed_cost
from dindex._dask.plans.push import (
    DensePush,
    Push,
    SparsePush,
    fits_densely,
    plan_dense,
    plan_push,
    sparse_row_bytes,
)


class Meeting(Enum):
    JOINED = "joining the table"
    AT_TABLE = "reducing where the rows are"
    AT_ENTRIES = "pulling each batch's distinct rows"


class Bags(NamedTuple):
    table: Rows
    row_bytes: int
    #: The push of the entries as they are: indices, ids and weights.
    entries: Push

    @property
    def table_bytes(self) -> int:
        return self.table.total * self.row_bytes


@dataclass(frozen=True, kw_only=True)
class BagPlan(Plan):
    #: Its sources are the chunks of entries; with several ``groups``, once for each in turn.
    push: DensePush | SparsePush
    #: The chunks of the table that are joined, unless there is a ``pull``.
    groups: Bundles = ()
    pull: RoutedPull | None = None


def choose_meeting(job: Bags, budget: Budget) -> Meeting:
    pull, entries = _pull(job), job.entries
    costs = {}
    if joined := plan_joined(pull, budget, [range(len(job.table.sizes))] * len(pull.ids.sizes)):
        costs[Meeting.JOINED] = joined.cost
    if len(job.table.sizes) == 1:
        return Meeting.JOINED
    if fits_densely(entries.dense_bytes, _beside_table(job, budget)):
        costs[Meeting.AT_TABLE] = _at_table_cost(job, budget)
    costs[Meeting.AT_ENTRIES] = routed_cost(pull, budget)
    return min(costs, key=lambda meeting: budget.seconds(costs[meeting]))


def most_entries(job: Bags, budget: Budget, meeting: Meeting) -> int:
    """Where to cut the chunks of entries."""
    nbytes = max(job.entries.row_bytes, ID_BYTES)
    if meeting is Meeting.AT_ENTRIES:
        return max(budget.limit // _pull(job).id_bytes, 1)
    budget = _beside_table(job, budget)
    if not fits_densely(job.entries.dense_bytes, budget):
        nbytes = max(nbytes, sparse_row_bytes(job.entries.state_bytes))
    return max(budget.limit // nbytes, 1)


def plan_bags(
    job: Bags,
    budget: Budget,
    meeting: Meeting,
    rows_named: Callable[[], Reach],
    bags_named: Callable[[], Reach],
) -> BagPlan:
    """The last two give the chunks of the table, and of the result, that entries may name."""
    groups: Bundles = ()
    pull = None
    if meeting is Meeting.JOINED:
        groups, copies = (tuple(range(len(job.table.sizes))),), budget.workers - 1 + budget.remote
        push = plan_push(job.entries, _beside_table(job, budget), bags_named)
        cost = Cost(moved=job.table_bytes * job.entries.columns * copies)
    elif meeting is Meeting.AT_TABLE:
        groups, cost = _groups(job, budget), _at_table_cost(job, budget)
        push = _fold_at(groups, job, _beside_table(job, budget))
    else:
        pull = plan_routed(_pull(job), budget, rows_named())
        push, cost = plan_push(job.entries, budget, bags_named, pull.batches), pull.cost
    at_table = meeting is Meeting.AT_TABLE
    return BagPlan(
        push=push,
        groups=groups,
        pull=pull,
        pinned=pull.pinned if pull else push.pinned,
        cost=cost if at_table else cost.plus(push.cost),
        budget=budget,
        summary=f"{meeting.value}, for {format_bytes(job.table_bytes)} of table; {push.summary}",
    )


def _pull(job: Bags) -> Pull:
    entries = job.entries
    held = max(job.row_bytes + entries.row_bytes, sparse_row_bytes(entries.state_bytes))
    return Pull(job.table, entries.sources, job.row_bytes, entries.columns, held)


def _beside_table(job: Bags, budget: Budget) -> Budget:
    return budget.beside(min(job.table_bytes, budget.limit))


def _groups(job: Bags, budget: Budget) -> Bundles:
    return grouped(job.table, range(len(job.table.sizes)), job.row_bytes, budget.limit)


def _fold_at(groups: Bundles, job: Bags, budget: Budget) -> DensePush:
    """Every group sees every entry, so what a task takes does not depend on the indices."""
    sizes, count = job.entries.sources.sizes, len(job.entries.sources.sizes)
    nbytes = [n * max(job.entries.row_bytes, ID_BYTES) for n in sizes]
    batches = bundle(nbytes, budget.limit, math.ceil(budget.threads / len(groups)))
    homes = tuple(job.table.homes[group[0]] for group in groups for _ in sizes)
    return plan_dense(
        job.entries._replace(sources=Rows(sizes * len(groups), homes)),
        budget,
        tuple(tuple(g * count + k for k in batch) for g in range(len(groups)) for batch in batches),
    )


def _at_table_cost(job: Bags, budget: Budget) -> Cost:
    entries, groups = job.entries, len(_groups(job, budget))
    nbytes, dense = entries.sources.total * entries.row_bytes, entries.dense_bytes * entries.columns
    scanned = entries.sources.total * max(entries.row_bytes, ID_BYTES)
    folds = groups * math.ceil(scanned / budget.limit)
    table, workers = job.table_bytes * entries.columns, min(groups, budget.workers)
    moved = (workers - 1) * (nbytes + dense) + (0 if job.table.is_placed else table * budget.remote)
    # Each chunk of entries is a step of its own in every group's fold.
    steps = groups * len(entries.sources.sizes) / 8
    return Cost(moved, table + groups * scanned + 2 * folds * dense, groups + 2 * folds + steps)
