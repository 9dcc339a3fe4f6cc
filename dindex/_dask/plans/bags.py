"""Plan bags, which gather rows and reduce them. The plans differ in where the two steps meet."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate
from typing import NamedTuple

from dask.utils import format_bytes

from dindex._dask.plans.base import (
    ID_BYTES,
    SMALL,
    Budget,
    Bundles,
    ChunkLayout,
    Cost,
    GraphPlan,
    Reach,
    bundle,
    grouped,
)
from dindex._dask.plans.gather import GatherJob, RoutedGather, plan_joined, plan_routed, routed_cost
from dindex._dask.plans.scatter_reduce import (
    DenseReduce,
    ReduceJob,
    SparseReduce,
    fits_densely,
    plan_dense,
    plan_reduce,
    sparse_row_bytes,
)


class BagStrategy(Enum):
    JOINED = "joining the table"
    AT_TABLE = "reducing where the rows are"
    AT_ENTRIES = "gathering each batch's distinct rows"


class BagJob(NamedTuple):
    table: ChunkLayout
    row_bytes: int
    #: The reduction of the entries as they are: indices, ids and weights.
    entries: ReduceJob

    @property
    def table_bytes(self) -> int:
        return self.table.total * self.row_bytes


@dataclass(frozen=True, kw_only=True)
class BagPlan(GraphPlan):
    #: Its sources are the chunks of entries; with several ``groups``, once for each in turn.
    reduce: DenseReduce | SparseReduce
    #: The chunks of the table that are joined, unless there is a ``gather``.
    groups: Bundles = ()
    gather: RoutedGather | None = None


def choose_strategy(job: BagJob, budget: Budget) -> BagStrategy:
    gather, entries = _gather_job(job), job.entries
    costs = {}
    if joined := plan_joined(gather, budget, [range(len(job.table.sizes))] * len(gather.ids.sizes)):
        costs[BagStrategy.JOINED] = joined.cost
    if len(job.table.sizes) == 1:
        return BagStrategy.JOINED
    if fits_densely(entries.dense_bytes, _beside_table(job, budget)):
        costs[BagStrategy.AT_TABLE] = _at_table_cost(job, budget)
    costs[BagStrategy.AT_ENTRIES] = routed_cost(gather, budget)
    return min(costs, key=lambda strategy: budget.seconds(costs[strategy]))


def most_entries(job: BagJob, budget: Budget, strategy: BagStrategy) -> int:
    """Return the most entries that a chunk may have."""
    nbytes = max(job.entries.row_bytes, ID_BYTES)
    if strategy is BagStrategy.AT_ENTRIES:
        return max(budget.limit // _gather_job(job).id_bytes, 1)
    budget = _beside_table(job, budget)
    if not fits_densely(job.entries.dense_bytes, budget):
        nbytes = max(nbytes, sparse_row_bytes(job.entries.state_bytes))
    return max(budget.limit // nbytes, 1)


def plan_bags(
    job: BagJob,
    budget: Budget,
    strategy: BagStrategy,
    rows_named: Callable[[], Reach],
    bags_named: Callable[[], Reach],
) -> BagPlan:
    """Plan bags, given which chunks of the table and of the result the entries may name."""
    groups: Bundles = ()
    gather = None
    if strategy is BagStrategy.JOINED:
        groups, copies = (tuple(range(len(job.table.sizes))),), budget.workers - 1 + budget.remote
        reduce = plan_reduce(job.entries, _beside_table(job, budget), bags_named)
        cost = Cost(moved=job.table_bytes * job.entries.columns * copies)
    elif strategy is BagStrategy.AT_TABLE:
        groups, cost = _groups(job, budget), _at_table_cost(job, budget)
        reduce = _fold_at(groups, job, _beside_table(job, budget))
    else:
        gather = plan_routed(_gather_job(job), budget, rows_named())
        reduce, cost = plan_reduce(job.entries, budget, bags_named, gather.batches), gather.cost
    at_table = strategy is BagStrategy.AT_TABLE
    return BagPlan(
        reduce=reduce,
        groups=groups,
        gather=gather,
        pinned=gather.pinned if gather else reduce.pinned,
        cost=cost if at_table else cost.plus(reduce.cost),
        budget=budget,
        summary=f"{strategy.value}, for {format_bytes(job.table_bytes)} of table; {reduce.summary}",
    )


def _gather_job(job: BagJob) -> GatherJob:
    entries = job.entries
    held = max(job.row_bytes + entries.row_bytes, sparse_row_bytes(entries.state_bytes))
    return GatherJob(job.table, entries.sources, job.row_bytes, entries.columns, held)


def _beside_table(job: BagJob, budget: Budget) -> Budget:
    return budget.beside(min(job.table_bytes, budget.limit))


def _groups(job: BagJob, budget: Budget) -> Bundles:
    return grouped(job.table, range(len(job.table.sizes)), job.row_bytes, budget.limit)


def _fold_at(groups: Bundles, job: BagJob, budget: Budget) -> DenseReduce:
    """Plan folds in which every group sees every entry, so no task's size depends on indices."""
    sizes, count = job.entries.sources.sizes, len(job.entries.sources.sizes)
    nbytes = [n * max(job.entries.row_bytes, ID_BYTES) for n in sizes]
    batches = bundle(nbytes, budget.limit, math.ceil(budget.threads / len(groups)))
    locations = tuple(job.table.locations[group[0]] for group in groups for _ in sizes)
    return plan_dense(
        job.entries._replace(sources=ChunkLayout(sizes * len(groups), locations)),
        budget,
        tuple(tuple(g * count + k for k in batch) for g in range(len(groups)) for batch in batches),
    )


def _at_table_cost(job: BagJob, budget: Budget) -> Cost:
    entries, groups = job.entries, len(_groups(job, budget))
    nbytes, dense = entries.sources.total * entries.row_bytes, entries.dense_bytes * entries.columns
    scanned = entries.sources.total * max(entries.row_bytes, ID_BYTES)
    folds = groups * math.ceil(scanned / budget.limit)
    table, workers = job.table_bytes * entries.columns, min(groups, budget.workers)
    moved = (workers - 1) * (nbytes + dense) + (0 if job.table.is_placed else table * budget.remote)
    # Each chunk of entries is a step of its own in every group's fold.
    steps = groups * len(entries.sources.sizes) / 8
    return Cost(moved, table + groups * scanned + 2 * folds * dense, groups + 2 * folds + steps)


# A pattern that is cut into CSR blocks once, for many rounds

#: What an entry or a bag counts for in a block, whose task sorts it.
BLOCK_ENTRY_BYTES = 64
#: Fewer entries take less time than the task of one more block.
FEWEST_ENTRIES = 1 << 17


class BlockSizes(NamedTuple):
    #: The most entries in a block, and the most bags.
    most: int
    threads: int

    def entries(self, total: int) -> int:
        """Return the entries to aim for. A block that ends between bags may get twice as many."""
        turns = math.ceil(total / (self.most // 2 * self.threads))
        return min(max(math.ceil(total / (turns * self.threads)), FEWEST_ENTRIES), self.most // 2)


def block_sizes(budget: Budget) -> BlockSizes:
    return BlockSizes(max(budget.limit // BLOCK_ENTRY_BYTES, 2), budget.threads)


def plan_blocks(blocks: int, budget: Budget) -> GraphPlan:
    return _of_blocks(blocks, budget, f"keeping the sorted entries in {blocks} blocks")


def plan_round(blocks: int, reads_table: bool, budget: Budget) -> GraphPlan:
    how = "from the table's chunks" if reads_table else "by a gather of its distinct ones"
    return _of_blocks(blocks, budget, f"giving each of {blocks} prepared blocks its rows {how}")


def round_width(entries: int, column_bytes: int, budget: Budget) -> int:
    """Return how many columns a block can take at once, or 0 if the limit has fallen too far."""
    fits = entries * BLOCK_ENTRY_BYTES <= 2 * budget.limit
    return budget.limit // max(column_bytes, 1) if fits else 0


def reads_chunks(
    sizes: Sequence[int], windows: Sequence[range], wanted: int, row_bytes: int, budget: Budget
) -> bool:
    """Return whether each block should take its window of chunks whole, given the rows wanted."""
    ends = [0, *accumulate(sizes)]
    rows = [ends[window.stop] - ends[window.start] for window in windows]
    if max(rows) * row_bytes > budget.limit:
        return False
    if sum(map(len, windows)) > budget.fan_out * (len(sizes) + len(windows)):
        return False
    # A worker fetches a chunk once, however many of its blocks read it.
    moved = min(sum(rows), budget.workers * ends[-1]) * budget.remote
    return moved <= 2 * wanted or moved * row_bytes <= SMALL


def _of_blocks(blocks: int, budget: Budget, summary: str) -> GraphPlan:
    return GraphPlan(
        pinned=budget.workers > 1, cost=Cost(tasks=blocks), budget=budget, summary=summary
    )
