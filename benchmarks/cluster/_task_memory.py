"""The most memory that any one task of a graph needs: its inputs and all that it allocates.

The graph runs in this process, a task at a time. On a worker, transfers and spilling would
allocate at the same time and blur the figure.
"""

import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from dask.callbacks import Callback
from dask.sizeof import sizeof
from dask.utils import key_split

from benchmarks._device import Array, Device


def largest(device: Device, lazy: Array) -> tuple[int, str]:
    """Return the largest task's peak in bytes, and that task's name."""
    return largest_of(device, lambda: lazy.persist(scheduler="synchronous"))


def largest_of(device: Device, run: Callable[[], object]) -> tuple[int, str]:
    """The same for whatever ``run`` computes, which must be on the synchronous scheduler."""
    peaks: list[tuple[int, str]] = []
    with (_watch_gpu if device is Device.GPU else _watch_host)() as growth:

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
def _watch_host() -> Iterator[Callable[[], int]]:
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


@contextmanager
def _watch_gpu() -> Iterator[Callable[[], int]]:
    """The same for CuPy's memory pool."""
    import cupy

    class Hook(cupy.cuda.MemoryHook):
        name = "task memory"
        level = peak = 0

        def malloc_postprocess(self, *, mem_size: int, **_: int) -> None:
            self.level += mem_size
            self.peak = max(self.peak, self.level)

        def free_postprocess(self, *, mem_size: int, **_: int) -> None:
            self.level -= mem_size

        def growth(self) -> int:
            peak, self.level, self.peak = self.peak, 0, 0
            return peak

    hook = Hook()
    with hook:
        yield hook.growth
