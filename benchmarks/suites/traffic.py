"""The bytes that four CPU workers send each other, beside Dask, flox and the least possible.

A persisted table of 2M x 32 in 32 chunks is gathered and summed. The least possible counts only the
partial results of segments that span workers. A time is that of the first run.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import dask.array as da
import numpy as np
from distributed import futures_of

import dindex as dx
from benchmarks.harness import Array, Call, Case, Device, Row, Run, clusters
from benchmarks.harness.memory import MIB
from benchmarks.inputs import formulas
from benchmarks.inputs.formulas import Formula, Runs, Table, Uniform
from benchmarks.work.chunked import flox_sum

CPU, VALUES = Device.CPU, Table(Device.CPU, 32)


class Jobs:
    """A cluster that holds the table. Each kind of row is a method that returns its case."""

    def __init__(self, run: Run, stack: ExitStack) -> None:
        self.run, self.rows = run, run.scaled(2_000_000)
        self.scheduler = clusters.Scheduler(CPU, clusters.start(stack, CPU, n_workers=4))
        self.x, self.table = self.given(VALUES)

    def given(self, formula: Formula) -> tuple[Array, Array]:
        lazy = formulas.chunked(CPU, formula, self.rows, 32, "input")
        return formulas.whole(CPU, formula, self.rows), self.scheduler.persist(lazy)

    def case(self, build: Call, peers: dict[str, Call], expected: Array, **sizes: float) -> Case:
        def figures() -> dict[str, float]:
            builds = {"dindex": build} | ({} if self.run.alone else peers)
            moved = {f"MiB moved by {n}": self.scheduler.mib_moved(b) for n, b in builds.items()}
            return moved | {f"MiB {n.replace('_', ' ')}": size / MIB for n, size in sizes.items()}

        return self.scheduler.case(
            build, peers, reference=lambda: expected, once=True, figures=figures
        )

    def gather(self) -> Case:
        ids, lazy = self.given(Uniform(self.rows, self.run.seed))
        build, peers = partial(dx.gather, self.table, lazy), {"Dask": lambda: self.table[lazy]}
        return self.case(build, peers, self.x[ids], of_output_and_ids=self.x.nbytes + ids.nbytes)

    def total(self, formula: Formula, size: int, flox: bool) -> Case:
        ids, lazy = self.given(formula)
        flox = flox and self.run.wants("flox")
        return self.case(
            partial(dx.segment_sum, self.table, lazy, size, sorted=isinstance(formula, Runs)),
            {"flox": partial(flox_sum, self.table, lazy, size)} if flox else {},
            formulas.sums(CPU, self.x, ids, size),
            at_least=self.partial_results(self.table, ids) * self.x[0].nbytes,
        )

    def ranges(self, size: int) -> Case:
        ids, lazy = self.given(Uniform(size, self.run.seed + 1))
        starts = np.full(size, self.rows)
        np.minimum.at(starts, ids, np.arange(self.rows))
        expected = np.stack([starts, np.bincount(ids, minlength=size)])
        least = self.partial_results(lazy, ids) * 16
        return self.case(
            lambda: da.stack(dx.segment_ranges(lazy, size)), {}, expected, at_least=least
        )

    def partial_results(self, data: Array, ids: Array) -> int:
        """Count the partial results that must move: for each segment, all but one worker's."""
        borders, held = np.cumsum((0, *data.chunks[0])), defaultdict(list)
        for (_, chunk, *_), workers in self.scheduler.client.who_has(futures_of(data)).items():
            held[workers[0]].append(ids[borders[chunk] : borders[chunk + 1]])
        partials = sum(np.unique(np.concatenate(parts)).size for parts in held.values())
        return partials - np.unique(ids).size


def rows(run: Run) -> Iterator[Row]:
    def row(name: str, kind: Callable[..., Case], *arguments: object) -> Row:
        return Row(name, lambda: kind(run.shared("cluster", partial(Jobs, run)), *arguments))

    few, half, runs = map(run.scaled, (2**14, 1_000_000, 250_000))
    yield row("gather", Jobs.gather)
    yield row("sum into 2^14 rows", Jobs.total, Uniform(few, run.seed), few, True)
    # flox would make a dense partial result of half the table's size for every chunk.
    yield row("sum into 1M rows", Jobs.total, Uniform(half, run.seed), half, False)
    yield row("sorted sum into 250k rows", Jobs.total, Runs(8), runs, True)
    yield row("segment_ranges, 1M segments", Jobs.ranges, half)
