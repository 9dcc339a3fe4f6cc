"""Plan reductions of chunks that are still to be read or computed, on the threads of one process.

A batch holds all its chunks at once. So here it is only as large as makes its partial result
small beside it, and memory follows the result, not the data.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
from dask.utils import format_bytes
from numpy.typing import NDArray

from dindex._dask.plans.base import SMALL, Budget, Bundles, Cost, GraphPlan, Reach, bundle
from dindex._dask.plans.scatter_reduce import (
    KEY_BYTES,
    DenseReduce,
    ReduceJob,
    SparseReduce,
    merge_round,
    plan_dense,
    plan_reduce,
    plan_sparse,
)

#: The least that a batch holds: with less, its task would take longer than its work.
BATCH_BYTES = 2 * SMALL
#: Beside the time to fold chunks of this size, a few more tasks at their edges cost nothing.
HELD_BYTES = 4 * BATCH_BYTES
#: A batch holds this many times its partial result, which costs several passes to make and merge.
DENSE_RATIO, COHORT_RATIO = 8, 4
#: The partial results that wait for one merge.
FAN_IN = 4
#: Beside rows of this many bytes, it costs nothing to look at each id before the graph is built.
WIDE_BYTES = 1024

_Ids = NDArray[np.integer]


@dataclass(frozen=True, kw_only=True)
class RunsPlan(GraphPlan):
    """Each chunk of the result folds its own runs of rows, from the chunks that hold them."""

    #: The most rows that one task copies together, and the most in the chunks that they are from.
    batch_rows: int
    held_rows: int
    fan_in: int


def plan_runs(job: ReduceJob, budget: Budget) -> RunsPlan:
    """Plan for segments that are runs of rows, with offsets that are known."""
    room = min(HELD_BYTES, budget.limit // 2)
    if budget.workers > 1:
        # Chunks that are folded together must first meet, which saves two tasks at the least.
        room = min(room, int(budget.seconds(Cost(tasks=2)) / budget.seconds(Cost(budget.remote))))
    return RunsPlan(
        batch_rows=min(room, BATCH_BYTES) // max(job.row_bytes, 1),
        held_rows=room // max(job.row_bytes, 1),
        fan_in=min(max(budget.limit // 4 // max(job.state_bytes, 1), 2), budget.fan_out),
        pinned=budget.workers > 1 and job.sources.is_placed,
        cost=Cost(tasks=len(job.sources.sizes) + len(job.result.sizes)),
        budget=budget,
        summary=f"folding runs of rows into {len(job.result.sizes)} chunks, as their offsets are "
        "known",
    )


def plan_stream(
    job: ReduceJob, budget: Budget, named: Callable[[], Reach], ids: _Ids | None
) -> DenseReduce | SparseReduce:
    """Plan as ``plan_reduce`` does, in small batches. ``ids`` are all ids, if they are concrete."""
    plan = plan_reduce(job, budget, named)
    if not isinstance(plan, DenseReduce):
        return plan
    sizes = [n * job.row_bytes for n in job.sources.sizes]
    room = min(max(DENSE_RATIO * job.dense_bytes, BATCH_BYTES), budget.limit)
    if sum(sizes) <= room * budget.threads:
        return plan
    if ids is not None and job.row_bytes >= WIDE_BYTES and room > BATCH_BYTES:
        own = np.split(ids, np.cumsum(job.sources.sizes[:-1]))
        if cohorts := _plan_cohorts(job, budget, named, sizes, own):
            return cohorts
    return plan_dense(job, budget._replace(fan_out=FAN_IN), bundle(sizes, room))


def _plan_cohorts(
    job: ReduceJob, budget: Budget, named: Callable[[], Reach], sizes: list[int], ids: list[_Ids]
) -> SparseReduce | None:
    """Batch the chunks that name the same few segments, as the Januaries of many years do."""
    distinct, state_bytes = [*map(np.unique, ids)], job.state_bytes + KEY_BYTES
    most = max(map(len, distinct))
    if 2 * most > job.result.total:
        return None
    room = min(max(COHORT_RATIO * most * state_bytes, BATCH_BYTES), budget.limit // 2)
    order = sorted(range(len(ids)), key=lambda k: ids[k][:1].tolist())
    # Within a batch, rows must ascend.
    batches = _joined([[k] for k in order], bundle([sizes[k] for k in order], room))
    held = _united(distinct, batches)
    if 2 * sum(map(len, held)) * state_bytes > sum(sizes):
        return None
    fan_in, cohorts, rounds = min(max(budget.limit // job.dense_bytes, 2), FAN_IN), batches, []
    while sum(map(len, held)) > 2 * job.result.total and len(held) > 1:
        rounds.append(merges := merge_round(len(held), fan_in))
        cohorts, held = _joined(cohorts, merges), _united(held, merges)
    return replace(
        plan_sparse(job, budget, cohorts, named()),
        batches=batches,
        local=tuple(rounds),
        summary=f"merging {len(batches)} batches of chunks with like ids, as a dense partial "
        f"result for each would take {format_bytes(job.dense_bytes)}",
    )


def _joined(items: Sequence[Sequence[int]], merges: Bundles) -> Bundles:
    return tuple(tuple(sorted(chain.from_iterable(items[k] for k in group))) for group in merges)


def _united(ids: Sequence[_Ids], merges: Bundles) -> list[_Ids]:
    return [np.unique(np.concatenate([ids[k] for k in group])) for group in merges]
