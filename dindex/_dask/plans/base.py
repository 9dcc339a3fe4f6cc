"""The sizes, costs and budget that all plans are made from."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

#: Work this small is not worth a second task, nor is moving it worth avoiding.
SMALL = 1 << 22
#: Making an id distinct holds up to three times this, which counts in place of a smaller row.
ID_BYTES = 32
#: It takes as long as copying this much.
SORT_BYTES = 128

# Rough rates, which only rank plans. TCP's is Dask's own guess, for a network that is shared.
TASK_SECONDS = 1e-3
HOST_RATE, GPU_RATE, TCP_RATE, DIRECT_RATE = 4e9, 5e11, 1e8, 2e10

#: The scheduler takes many tasks that need fewer than this many others for a graph's roots, and
#: deals them out with no regard for where their inputs are.
FEW_INPUTS = 5

#: A pinned task stays beside the arrays that have this in their name, however small they are.
ANCHOR = "csr_blocks"
#: The tasks of this step of a pinned plan are dealt out to the workers in turn.
DEALT_STEP = "deal"

#: The numbers of some items, in bundles.
Bundles: TypeAlias = tuple[tuple[int, ...], ...]
#: For each of some items, the ascending numbers of the chunks or owners that it may have keys for.
Reach: TypeAlias = Sequence[Sequence[int]]


class ChunkLayout(NamedTuple):
    """The sizes of the chunks on an array's first axis, and the workers that hold them."""

    #: Guesses, where Dask does not know them.
    sizes: tuple[int, ...]
    #: "" where that is not known. It is only a hint.
    locations: tuple[str, ...]

    @classmethod
    def unplaced(cls, sizes: Sequence[int]) -> "ChunkLayout":
        return cls(tuple(sizes), ("",) * len(sizes))

    @property
    def total(self) -> int:
        return sum(self.sizes)

    @property
    def is_placed(self) -> bool:
        return any(self.locations)


class Cost(NamedTuple):
    """An estimate, for ids that are spread evenly."""

    #: The bytes that pass between workers, and those that are copied within one.
    moved: float = 0
    copied: float = 0
    tasks: float = 0

    def plus(self, other: "Cost") -> "Cost":
        return Cost(*map(sum, zip(self, other, strict=True)))


class Budget(NamedTuple):
    """The settings, and the cluster at one moment."""

    #: The bytes that a task's inputs should stay within. With all that it makes, it holds thrice.
    limit: int
    #: The most parts that one stage of routing cuts its rows into.
    fan_out: int
    workers: int
    threads: int
    #: The memory of all workers together, and of the smallest.
    memory: int
    least_memory: int
    gpu: bool = False
    #: The share of pairs of workers that are linked by UCX or CUDA IPC, and not through TCP.
    direct: float = 0

    @property
    def remote(self) -> float:
        """Return the fraction of rows that change worker in an even shuffle."""
        return 1 - 1 / self.workers

    def seconds(self, cost: Cost) -> float:
        moving = cost.moved * (self.direct / DIRECT_RATE + (1 - self.direct) / TCP_RATE)
        memory = GPU_RATE if self.gpu else HOST_RATE
        return moving + cost.copied / memory + cost.tasks * TASK_SECONDS

    def rows_within(self, held: int) -> int:
        """Return how many rows a task can take, if it holds ``held`` bytes for each."""
        return max(5 * self.limit // (2 * max(held, 1)), 1)

    def may_spill(self, nbytes: float) -> bool:
        """Return whether a job may spill. Workers do at half full, and rows have several forms."""
        return nbytes > self.memory // 8

    def pins(self, placed: bool, batches: int) -> bool:
        """Return whether the scheduler would do worse than to leave each task beside its inputs."""
        return self.workers > 1 and (placed or batches < FEW_INPUTS)

    def beside(self, nbytes: int) -> "Budget":
        """Return the budget that is left for a task that also holds ``nbytes``."""
        return self._replace(limit=max(self.limit - nbytes // 3, self.limit // 2, 1))


@dataclass(frozen=True, kw_only=True)
class GraphPlan:
    """The base of all plans. Its ``repr`` is in every key, so it must show all that tasks use."""

    #: For the log: what is done, and why.
    summary: str = field(repr=False)
    cost: Cost = field(repr=False)
    budget: Budget = field(repr=False)
    #: Whether the scheduler is kept from taking tasks away from their inputs.
    pinned: bool


def bundle(
    sizes: Sequence[int], limit: int, at_least: int = 1, locations: Sequence[Hashable] | None = None
) -> Bundles:
    """Split items into even bundles of at most ``limit`` bytes, each from one worker.

    There are about ``at_least``, unless they would then be too small to be worth it.
    """
    by_location, everything = defaultdict(list), max(sum(sizes), 1)
    for k in range(len(sizes)):
        by_location[locations[k] if locations else ""].append(k)
    bundles: list[list[int]] = []
    for items in by_location.values():
        total = sum(sizes[k] for k in items)
        wanted = round(at_least * total / everything)
        count = max(math.ceil(total / max(limit, 1)), min(wanted, total // SMALL), 1)
        held = None
        for k in items:
            if held is None or 0 < total <= held * count or (held and held + sizes[k] > limit):
                bundles.append([])
                held = 0
            bundles[-1].append(k)
            held += sizes[k]
    return tuple(map(tuple, bundles))


def grouped(table: ChunkLayout, chunks: Sequence[int], row_bytes: int, limit: int) -> Bundles:
    """Split some ``chunks`` of a table into groups that each lie on one worker."""
    sizes, locations = (
        [table.sizes[k] * row_bytes for k in chunks],
        [table.locations[k] for k in chunks],
    )
    return tuple(
        tuple(chunks[k] for k in group) for group in bundle(sizes, limit, locations=locations)
    )


def union(sets: Reach) -> Sequence[int]:
    if all(s == sets[0] for s in sets):
        return sets[0]
    return tuple(sorted({k for s in {*map(tuple, sets)} for k in s}))


def reach_of(chunks: Reach, batches: Bundles, owners: Bundles) -> Reach:
    """Return the owners that each batch may name, given the ``chunks`` that each item may."""
    owner_of = {k: owner for owner, members in enumerate(owners) for k in members}
    named = (union([chunks[k] for k in batch]) for batch in batches)
    return [
        range(len(owners)) if len(s) == len(owner_of) else tuple(sorted({owner_of[k] for k in s}))
        for s in named
    ]
