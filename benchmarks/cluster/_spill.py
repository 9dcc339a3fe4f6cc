"""A job that does not fit: a lazily made table is permuted, then summed to a quarter its size."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dask.sizeof import sizeof
from dask.utils import key_split
from distributed import Client, WorkerPlugin, wait

import dindex as dx
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster import _clusters, _formulas, _task_memory
from benchmarks.cluster._formulas import Composed, Permutation, Runs, Table
from benchmarks.cluster._race import Track, count_tasks

_WIDTH = 64
_ROWS_PER_SEGMENT = 4
_MIB = 2**20
_LEFT_FREE = 4 * 2**30


def out_of_core(options: Options, stack: ExitStack) -> Iterator[Row]:
    """4 GiB in 128 chunks, and a tenth of that.

    The CPU has two workers of 1 GiB that spill to disk. The GPU has one, which keeps a quarter of
    the table's size on the card and spills to the host.
    """
    device, chunk_rows = options.device, options.scaled(2**15) * _ROWS_PER_SEGMENT
    if device is Device.GPU:
        client = _clusters.start(stack, device, device_memory_limit=32 * chunk_rows * _WIDTH * 4)
    else:
        client = _clusters.start(stack, device, n_workers=2, memory_limit="1 GiB")
    client.register_plugin(_ReadBack())
    peaks: dict[int, int] = {}

    def memory(chunks: int) -> Outcome:
        peak, task = _task_memory.largest(device, _Job(device, chunks, chunk_rows).build())
        peaks[chunks] = peak
        text, figures = f"{peak / _MIB:.0f} MiB, in {task}", {"peak_bytes": peak, "task": task}
        if len(peaks) == 1:
            return Outcome(text, figures)
        growth = peak / peaks[min(peaks)]
        text += f"; {growth:.2f}x that at a tenth"
        return Outcome(text, {**figures, "growth": growth}, "1.1x", growth <= 1.1)

    for name, chunks in [("a tenth", 13), ("4 GiB", 128)]:
        yield f"job, {name}", partial(_run, client, _Job(device, chunks, chunk_rows))
        yield f"largest task, {name}", partial(memory, chunks)


def full_card(options: Options, stack: ExitStack) -> Iterator[Row]:
    """This process takes all but 4 GiB of the card. The config ``gpu`` gets no memory option."""
    device, chunk_rows = options.device, options.scaled(2**17) * _ROWS_PER_SEGMENT
    if device is Device.GPU:
        cuda = device.xp.cuda.runtime
        stack.callback(cuda.free, cuda.malloc(cuda.memGetInfo()[0] - _LEFT_FREE))
    client = stack.enter_context(dx.cluster(device, silence_logs="error"))
    client.register_plugin(_ReadBack())

    def run(job: _Job) -> Outcome:
        outcome = _run(client, job)
        met = any(outcome.figures["read_back_bytes"].values()) and not outcome.figures["restarts"]
        return replace(
            outcome, target="spills, no restart", met=met if device is Device.GPU else None
        )

    yield "lookup in 6 GiB", partial(run, _Lookup(device, 48, chunk_rows))
    yield "job, 3 GiB", partial(run, _Job(device, 24, chunk_rows))


@dataclass(frozen=True)
class _Job:
    device: Device
    chunks: int
    chunk_rows: int

    @property
    def rows(self) -> int:
        return self.chunks * self.chunk_rows

    @property
    def result_rows(self) -> int:
        return self.rows // _ROWS_PER_SEGMENT

    @property
    def order(self) -> Permutation:
        return Permutation.near(self.rows, 5**0.5 / 2 - 0.5)

    @property
    def shuffle(self) -> Permutation:
        return Permutation.near(self.rows, 2**0.5 - 1)

    def build(self) -> Array:
        lazy = partial(_formulas.chunked, self.device, rows=self.rows, chunks=self.chunks)
        table = lazy(Table(self.device, _WIDTH), name="table")
        ids = lazy(Composed(Runs(_ROWS_PER_SEGMENT), self.shuffle), name="ids")
        rows = dx.gather(table, lazy(self.order, name="order"))
        return dx.segment_sum(rows, ids, self.result_rows)

    def expected(self, segments: Array) -> Array:
        row = Composed(Table(self.device, _WIDTH), Composed(self.order, self.shuffle.inverse()))
        return sum(row(segments * _ROWS_PER_SEGMENT + k) for k in range(_ROWS_PER_SEGMENT))


class _Lookup(_Job):
    """The table is persisted first, and one chunk of ids reads from all of it."""

    @property
    def result_rows(self) -> int:
        return self.chunk_rows

    def build(self) -> Array:
        ids = _formulas.chunked(self.device, self.order, self.result_rows, 1, "order")
        table = Table(self.device, _WIDTH)
        held = _formulas.chunked(self.device, table, self.rows, self.chunks, "table").persist()
        wait(held)
        return dx.gather(held, ids)

    def expected(self, segments: Array) -> Array:
        return Table(self.device, _WIDTH)(self.order(segments).astype("int64"))


class _ReadBack(WorkerPlugin):
    """Counts the bytes that come back from where the worker spills, by task name."""

    name = "read-back"

    def setup(self, worker: Any) -> None:
        self.bytes: Counter[str] = Counter()
        buffer = getattr(worker.data, "device_buffer", worker.data)
        buffer.slow_to_fast_callbacks.append(self._count)

    def _count(self, key: Any, value: Any) -> None:
        self.bytes[key_split(key)] += sizeof(value)


def _read_back(client: Client) -> Counter[str]:
    counts = client.run(lambda dask_worker: dict(dask_worker.plugins["read-back"].bytes))
    return sum(map(Counter, counts.values()), Counter())


def _run(client: Client, job: _Job) -> Outcome:
    """Run the job once, compilation included, and check it afterwards: a second run is too dear."""
    processes, before = client.run(os.getpid), _read_back(client)
    tasks: list[int] = []

    def build() -> Array:
        tasks.append(count_tasks(lazy := job.build()))
        return lazy

    with Track(job.device, client).computed(build) as (result, seconds):
        read_back = _read_back(client) - before
        _formulas.check(job.device, job.expected, job.result_rows, result)
    restarts = len(set(processes.values()) - set(client.run(os.getpid).values()))
    table_bytes = job.rows * _WIDTH * 4
    table_reads, all_reads = read_back["table"] / table_bytes, read_back.total() / table_bytes
    return Outcome(
        f"{seconds:.1f} s, {tasks[0]:,} tasks, {restarts} restarts; read back, in tables: "
        f"{table_reads:.2f} of the table, {all_reads:.2f} in all",
        {
            "seconds": seconds,
            "tasks": tasks[0],
            "restarts": restarts,
            "table_bytes": table_bytes,
            "read_back_bytes": dict(read_back),
        },
        "no restart, table 1.25",
        restarts == 0 and table_reads <= 1.25,
    )
