"""Plan order within segments: a sample sort, and two plans that need none."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dindex._dask.plans.base import (
    SORT_BYTES,
    Budget,
    Bundles,
    ChunkLayout,
    Cost,
    GraphPlan,
    bundle,
)
from dindex._dask.plans.route import Load, Route, plan_route, routing_cost, stages

#: What a record counts for. It takes a quarter to a half of this, and several times that while it
#: is sorted. That leaves room for an owner that the sample gives more than the others.
RECORD_BYTES = 64
#: What it counts for besides, for each answer that it gets if it has a cell to itself.
ANSWER_BYTES = 32
#: The records that are sampled for each part of a stage, whose sizes then differ by about 3%.
SAMPLES = 1024
#: Where those would not fit in a task.
FEWEST_SAMPLES = 64
#: The bits that a round of a radix select counts. Fewer take more time in all than a sort.
FEWEST_BITS, MOST_BITS = 11, 16
#: So many counts stay in a cache, and are quick to send.
MOST_BINS = 1 << 20
#: Carries pass through one task after another, and so many take about as long as scheduling those.
MOST_CARRIED = 1 << 16


class SortJob(NamedTuple):
    sources: ChunkLayout
    #: What a source's row counts for, and the most that a batch keeps once it has thinned its own.
    row_bytes: int
    kept_bytes: float
    #: What each chunk of the result counts for.
    results: Sequence[int]
    columns: int = 1


@dataclass(frozen=True, kw_only=True)
class SortPlan(GraphPlan):
    """Batches send their records to owners of equal partitions, which answer to receivers."""

    batches: Bundles
    owners: int
    route: Route
    #: The most records that one task chooses splitters from.
    sample_room: int
    #: The chunks of the result, and the way to them from the owners.
    receivers: Bundles
    back: Route
    sweeps: bool

    def samples(self, loads: int, parts: int) -> int:
        """Return how many records each load offers, for a stage that makes so many parts."""
        total = max(min(SAMPLES * parts, self.sample_room), FEWEST_SAMPLES * parts)
        return -(-total // loads)


@dataclass(frozen=True, kw_only=True)
class DigitPlan(GraphPlan):
    """Batches count so many ``bits`` of their keys in each round, and the counts add up."""

    batches: Bundles
    bits: int
    fan_in: int


@dataclass(frozen=True, kw_only=True)
class CarryPlan(GraphPlan):
    """Each chunk is a batch of its own, and passes its segments' totals on to the next."""

    batches: Bundles


def most_records(budget: Budget) -> int:
    return max(budget.limit // RECORD_BYTES, 1)


def value_bytes(answers: int, places: int, budget: Budget) -> int:
    """Return what a value counts for if its cell gets ``answers``, of ``places`` in all."""
    return RECORD_BYTES + (ANSWER_BYTES * answers if 2 * places > most_records(budget) else 0)


def scanned_bytes(itemsize: int, working_itemsize: int) -> int:
    """Return what each value of a row counts for in a scan, which copies it often."""
    return 2 * itemsize + 3 * working_itemsize


def plan_sort(job: SortJob, budget: Budget) -> SortPlan:
    batches = _batches(job, budget)
    rows = (sum(job.sources.sizes[k] for k in batch) for batch in batches)
    kept = [int(min(n * job.row_bytes, job.kept_bytes)) for n in rows]
    owners = range(len(bundle(kept, budget.limit, budget.threads)))
    receivers = bundle(job.results, budget.limit, budget.threads)
    total, targets = sum(kept), range(len(receivers))
    answers = min(total, sum(job.results))
    route = plan_route([Load(n, owners) for n in kept], owners, budget, even=True)
    loads = [Load(answers // len(owners), targets)] * len(owners)
    # No place is answered twice, so where all could be, none gets more than its share.
    back = plan_route(loads, targets, budget, even=answers == sum(job.results))
    staged = stages(route) > 1 or stages(back) > 1
    moved, returned = (n * job.columns // 4 for n in (total, answers))
    sweeps = budget.may_spill(moved)
    cost = Cost(copied=total * job.columns // RECORD_BYTES * SORT_BYTES)
    cost = cost.plus(routing_cost(moved, len(batches), len(owners), budget))
    return SortPlan(
        batches=batches,
        owners=len(owners),
        route=route,
        sample_room=most_records(budget),
        receivers=receivers,
        back=back,
        sweeps=sweeps,
        pinned=not (staged or sweeps) and budget.pins(job.sources.is_placed, len(batches)),
        cost=cost.plus(routing_cost(returned, len(owners), len(receivers), budget)),
        budget=budget,
        summary=f"sorting {len(batches)} batches into {len(owners)} equal partitions"
        f"{' in stages' * staged}, as a segment may have rows in any chunk",
    )


def plan_digits(job: SortJob, wanted: int, budget: Budget) -> DigitPlan | None:
    """Plan a radix select of ``wanted`` records, if they are few and one task cannot sort all."""
    bins = min(most_records(budget), MOST_BINS) // max(wanted, 1)
    bits = min(bins.bit_length() - 1, MOST_BITS)
    if not wanted or bits < FEWEST_BITS or job.sources.total * job.row_bytes <= budget.limit:
        return None
    batches = _batches(job, budget)
    return DigitPlan(
        batches=batches,
        bits=bits,
        # A bin takes an eighth of what a record counts for.
        fan_in=min(RECORD_BYTES // 8, budget.fan_out),
        pinned=budget.pins(job.sources.is_placed, len(batches)),
        cost=Cost(tasks=len(batches) * 64 // bits),
        budget=budget,
        summary=f"counting {bits} bits at a time in {len(batches)} batches, "
        f"as only {wanted} values are wanted",
    )


def plan_carries(
    sources: ChunkLayout, row_bytes: int, carried: int, budget: Budget
) -> CarryPlan | None:
    """Plan a scan in which each chunk stays, and passes ``carried`` rows on to the next."""
    count = len(sources.sizes)
    room = min(sources.total // count // 2, budget.limit // row_bytes // 2, MOST_CARRIED)
    if count > 1 and carried > max(room, 1):
        return None
    return CarryPlan(
        batches=tuple((k,) for k in range(count)),
        pinned=False,
        cost=Cost(tasks=3 * count),
        budget=budget,
        summary=f"passing totals from chunk to chunk, as there are at most {carried}",
    )


def plan_runs_in_order(sources: ChunkLayout, results: int, budget: Budget) -> GraphPlan:
    """Plan for segments that are known runs of rows, each of which fits in a task."""
    return GraphPlan(
        pinned=budget.workers > 1 and sources.is_placed,
        cost=Cost(tasks=len(sources.sizes) + results),
        budget=budget,
        summary=f"ordering runs of rows in {results} chunks, as their offsets are known",
    )


def _batches(job: SortJob, budget: Budget) -> Bundles:
    sizes = [n * job.row_bytes for n in job.sources.sizes]
    return bundle(sizes, budget.limit, budget.threads, job.sources.locations)
