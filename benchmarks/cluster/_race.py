"""One chunked job, checked and then timed for dindex and for its rivals."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

from distributed import Client, futures_of, wait

from benchmarks._device import Array, Device
from benchmarks._report import Outcome, one_line

Build: TypeAlias = Callable[[], Array]

_BUDGET_SECONDS = 1.0
_MOST_REPEATS = 5


def count_tasks(lazy: Array) -> int:
    """Count the keys of the graph as it was built, the inputs' chunks included."""
    return len(dict(lazy.__dask_graph__()))


@dataclass(frozen=True)
class Track:
    """Where jobs run: on a cluster, or without a ``client`` on this process's threads."""

    device: Device = Device.CPU
    client: Client | None = None
    peers: bool = True

    def persist(self, lazy: Array) -> Array:
        """Compute ``lazy`` and leave its chunks where they are; a concrete array passes through."""
        if not hasattr(lazy, "dask"):
            return lazy
        if self.client is None:
            return lazy.persist(scheduler="threads", num_workers=2)
        result = self.client.persist(lazy)
        wait(result)
        for future in futures_of(result):
            if future.status != "finished":
                future.result()  # raises the task's error
        if self.device is Device.GPU:
            self.client.run(self.device.synchronize)
        return result

    @contextmanager
    def computed(self, build: Build) -> Iterator[tuple[Array, float]]:
        """Give a result and its seconds; then forget it, so that a second run computes again."""
        start = time.perf_counter()
        result = self.persist(build())
        try:
            yield result, time.perf_counter() - start
        finally:
            if self.client is not None:
                keys = {future.key for future in futures_of(result)}
                for future in futures_of(result):
                    future.release()
                while keys & set(self.client.who_has()):
                    time.sleep(0.005)

    def seconds(self, build: Build, check: Callable[[Array], None]) -> float:
        """Check one run, which also warms the workers up, and return the median of the next."""
        with self.computed(build) as (result, _):
            check(result)
        times: list[float] = []
        while len(times) < _MOST_REPEATS and sum(times) < _BUDGET_SECONDS:
            del result
            with self.computed(build) as (result, seconds):
                times.append(seconds)
        return statistics.median(times)

    def race(
        self,
        ours: Build,
        rivals: dict[str, Build],
        check: Callable[[Array], None],
        targets: dict[str, float],
    ) -> Outcome:
        """Time dindex and its rivals; ``targets`` holds the speed-ups wanted over them."""
        seconds, tasks = self.seconds(ours, check), count_tasks(ours())
        figures: dict[str, Any] = {"dindex": {"seconds": seconds, "tasks": tasks}}
        cells, notes, verdicts = [f"{seconds:.3f} s, {tasks:,} tasks"], [], []
        for name, build in rivals.items() if self.peers else ():
            try:
                theirs = self.seconds(build, check)
            except Exception as error:
                notes.append(f"{name} left out: {one_line(error)}")
                continue
            figures[name] = {"seconds": theirs, "speedup": theirs / seconds}
            if hasattr(lazy := build(), "dask"):
                figures[name]["tasks"] = count_tasks(lazy)
            cells.append(f"{name} {theirs:.3f} s = {theirs / seconds:.2f}x")
            if name in targets:
                verdicts.append(theirs / seconds >= targets[name])
        target = ", ".join(f"{factor:g}x {name}" for name, factor in targets.items())
        met = all(verdicts) if targets and len(verdicts) == len(targets) else None
        return Outcome("; ".join(cells), figures, target, met, notes)
