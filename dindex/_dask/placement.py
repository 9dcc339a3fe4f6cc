"""Keeping a task beside its large inputs.

The scheduler weighs a transfer against each worker's backlog. So while a chunk's worker is busy, if
only with compiling, it sends the chunk to a batch of a thousandth its size. Annotations could
prevent that, but Dask drops them when it optimizes an array's graph.
"""

from collections import Counter
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState

from dindex._dask.builder import UNMOVED

#: A worker that holds this share of a task's inputs is worth waiting for.
NEARLY_ALL = 7 / 8


class StayBesideInputs(SchedulerPlugin):
    """Hints at a worker for each task of a pinned plan. If that worker is lost, any other does."""

    name = "dindex-stay-beside-inputs"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """This is called before the tasks that have just become ready are given a worker."""
        if finish in ("waiting", "memory"):
            changed = self._scheduler.tasks[key]
            for task in (changed,) if finish == "waiting" else changed.waiters or ():
                # A task that Dask has fused with others has their names too.
                if not task.waiting_on and UNMOVED in task.prefix.name:
                    _hint(task)


def _hint(task: TaskState) -> None:
    if task.worker_restrictions or task.host_restrictions or task.resource_restrictions:
        return
    held: Counter[str] = Counter()
    for source in task.dependencies:
        held.update({worker.address: source.get_nbytes() for worker in source.who_has or ()})
    enough = NEARLY_ALL * sum(source.get_nbytes() for source in task.dependencies)
    if workers := {address for address, nbytes in held.items() if nbytes >= enough}:
        task.worker_restrictions, task.loose_restrictions = workers, True
