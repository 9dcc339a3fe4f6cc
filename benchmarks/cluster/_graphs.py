"""The size of graphs that are too large to run here, and the time to build them."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import dask.array as da

import dindex as dx
from benchmarks._device import Array
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster._race import count_tasks

_ROWS_PER_CHUNK = 2**21  # 256 MiB, at 32 float32 values a row


def sizes(options: Options, stack: ExitStack) -> Iterator[Row]:
    """256 GiB in 1,024 chunks, read by 2^30 ids or summed into 2^30 rows; then ten times that."""
    builds: list[tuple[str, Callable[[int], Array]]] = [
        ("gather", _gather),
        ("sum", partial(_sum, sorted=False)),
        ("sorted sum", partial(_sum, sorted=True)),
    ]
    for name, build in builds:
        counts: dict[int, int] = {}
        for times in (1, 10):
            row = partial(_count, build, options.scaled(1024), times, counts)
            yield f"{name}, {256 * times} GiB", row


def _table(chunks: int) -> Array:
    return da.empty((chunks * _ROWS_PER_CHUNK, 32), dtype="float32", chunks=(_ROWS_PER_CHUNK, 32))


def _ids(chunks: int, per_chunk: int) -> Array:
    return da.zeros(chunks * per_chunk, dtype="int64", chunks=per_chunk)


def _gather(chunks: int) -> Array:
    return dx.gather(_table(chunks), _ids(chunks, _ROWS_PER_CHUNK // 2))


def _sum(chunks: int, sorted: bool) -> Array:
    segments = chunks * _ROWS_PER_CHUNK // 2
    return dx.segment_sum(_table(chunks), _ids(chunks, _ROWS_PER_CHUNK), segments, sorted=sorted)


def _count(
    build: Callable[[int], Array], chunks: int, times: int, counts: dict[int, int]
) -> Outcome:
    start = time.perf_counter()
    tasks = counts[times] = count_tasks(build(chunks * times))
    seconds = time.perf_counter() - start
    text = f"{tasks:,} tasks, built in {seconds:.1f} s"
    figures = {"chunks": chunks * times, "tasks": tasks, "build_seconds": seconds}
    if times == 1:
        return Outcome(text, figures, "150,000 tasks", tasks <= 150_000)
    growth = tasks / (counts.get(1) or count_tasks(build(chunks)))
    text += f"; {growth:.1f}x the tasks"
    return Outcome(text, {**figures, "growth": growth}, "20x", growth <= 20)
