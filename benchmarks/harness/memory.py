"""Peaks of host memory, as tracemalloc sees them."""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dask.callbacks import Callback
from dask.sizeof import sizeof
from dask.utils import key_split

MIB = 2**20


def peak_mib(run: Callable[[], object]) -> float:
    """Return the most MiB that ``run`` holds at once, beyond what was held before."""
    with _tracing() as growth:
        run()
        return growth() / MIB


def largest_task(run: Callable[[], object]) -> tuple[int, str]:
    """Return the most bytes that a task needs, its inputs included, and that task's name.

    ``run`` must use Dask's synchronous scheduler. On a worker, transfers and spilling would
    allocate at the same time and blur the figure.
    """
    peaks: list[tuple[int, str]] = []
    with _tracing() as growth:

        def before(key: Any, graph: Any, state: Any) -> None:
            growth()
            inputs = sum(sizeof(state["cache"][name]) for name in state["dependencies"][key])
            peaks.append((inputs, key_split(key)))

        def after(*_: Any) -> None:
            inputs, name = peaks.pop()
            peaks.append((inputs + growth(), name))

        with Callback(pretask=before, posttask=after):
            run()
    return max(peaks)


@contextmanager
def _tracing() -> Iterator[Callable[[], int]]:
    """Give a function that says how far memory rose above its level at the last call."""
    level = 0

    def growth() -> int:
        nonlocal level
        previous, (level, peak) = level, tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        return peak - previous

    tracemalloc.start()
    try:
        yield growth
    finally:
        tracemalloc.stop()
