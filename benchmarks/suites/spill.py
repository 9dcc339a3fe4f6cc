"""Jobs that do not fit in the workers' memory: their time, restarts and bytes read back.

A lazily made table is gathered by a permutation, and summed into a quarter of its size. The CPU has
two workers of 1 GiB that spill to disk. On a GPU, this process takes all but 4 GiB of the card, and
the config "gpu" runs as it ships; then two workers share twice that, with the same limit each. Each
job runs once, compilation included.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from dask.sizeof import sizeof
from dask.utils import key_split
from distributed import Client, WorkerPlugin

import dindex as dx
from benchmarks.harness import Array, Case, Row, Run, clusters
from benchmarks.harness.memory import MIB, largest_task
from benchmarks.inputs import formulas
from benchmarks.inputs.formulas import Composed, Formula, Permutation, Runs, Table

WIDTH, ROWS_PER_SEGMENT = 64, 4


class ReadBack(WorkerPlugin):
    """Counts the bytes that come back from where the worker spills, by task name."""

    name = "read-back"

    def setup(self, worker: Any) -> None:
        self.bytes: Counter[str] = Counter()
        buffer = getattr(worker.data, "device_buffer", worker.data)
        buffer.slow_to_fast_callbacks.append(self.count)

    def count(self, key: Any, value: Any) -> None:
        self.bytes[key_split(key)] += sizeof(value)


def read_back(client: Client) -> Counter[str]:
    counts = client.run(lambda dask_worker: dict(dask_worker.plugins["read-back"].bytes))
    return sum(map(Counter, counts.values()), Counter())


def start(run: Run, gpu_workers: int, stack: ExitStack) -> clusters.Scheduler:
    if run.gpu:
        cuda = run.device.xp.cuda.runtime
        stack.callback(cuda.free, cuda.malloc(cuda.memGetInfo()[0] - gpu_workers * 4 * 2**30))
        if gpu_workers == 1:
            client = stack.enter_context(dx.cluster("gpu", silence_logs="error"))
        else:
            client = clusters.start_pair(stack, run.device, "tcp", device_memory_limit="1.8GiB")
    else:
        client = clusters.start(stack, run.device, n_workers=2, memory_limit="1 GiB")
    client.register_plugin(ReadBack())
    return clusters.Scheduler(run.device, client)


def summed(row: Formula, segments: Array) -> Array:
    return sum(row(segments * ROWS_PER_SEGMENT + k) for k in range(ROWS_PER_SEGMENT))


def case(run: Run, gpu_workers: int, chunks: int, chunk_rows: int, lookup: bool) -> Case:
    scheduler = run.shared(gpu_workers, partial(start, run, gpu_workers))
    client, device, chunk_rows = scheduler.client, run.device, 4 * run.scaled(chunk_rows // 4)
    rows, values, during = chunks * chunk_rows, Table(device, WIDTH), {}
    order, shuffle = (Permutation.near(rows, share) for share in (5**0.5 / 2 - 0.5, 2**0.5 - 1))
    lazy = partial(formulas.chunked, device, rows=rows, chunks=chunks)
    size = chunk_rows if lookup else rows // ROWS_PER_SEGMENT
    permuted = Composed(values, order)
    expected = permuted if lookup else partial(summed, Composed(permuted, shuffle.inverse()))

    def build() -> Array:
        table = lazy(values, name="table")
        if lookup:  # The table is persisted first, and one chunk of ids reads from all of it.
            ids = formulas.chunked(device, order, size, 1, "order")
            result = dx.gather(scheduler.persist(table), ids)
        else:
            ids = lazy(Composed(Runs(ROWS_PER_SEGMENT), shuffle), name="ids")
            result = dx.segment_sum(dx.gather(table, lazy(order, name="order")), ids, size)
        during["tasks"] = clusters.count_tasks(result)
        return result

    processes, before = set(client.run(os.getpid).values()), read_back(client)

    def check(result: Array) -> None:
        read, table_bytes = read_back(client) - before, rows * WIDTH * 4
        during["share of the table read back"] = read["table"] / table_bytes
        during["all that is read back, in tables"] = read.total() / table_bytes
        formulas.check(device, expected, size, result)

    def figures() -> dict[str, float]:
        during["restarts"] = len(processes - set(client.run(os.getpid).values()))
        scheduler.forget()
        if not (run.gpu or lookup):
            peak, _ = largest_task(lambda: build().persist(scheduler="synchronous"))
            during["MiB in the largest task"] = peak / MIB
        return during

    return scheduler.case(build, check=check, once=True, figures=figures)


def rows(run: Run) -> Iterator[Row]:
    gib, chunks, chunk_rows = (3, 24, 2**19) if run.gpu else (4, 128, 2**17)
    for gpu_workers, suffix in [(1, "")] + [(2, ", two workers")] * run.gpu:
        job = partial(case, run, gpu_workers)
        # A smoke run on the CPU also tries the lookup.
        if run.gpu or run.scale < 1:
            yield Row(f"lookup in 6 GiB{suffix}", partial(job, 48, 2**19, lookup=True))
        name = f"permute and sum {gib} GiB{suffix}"
        yield Row(name, partial(job, chunks, chunk_rows, lookup=False))
