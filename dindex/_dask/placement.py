"""Keep a task beside its large inputs.

The scheduler weighs a transfer against each worker's backlog. So while a chunk's worker is busy, if
only with compiling, it sends the chunk to a batch of a thousandth its size. Annotations could
prevent that, but Dask drops them when it optimizes an array's graph.
"""

from typing import Any, cast

from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState

from dindex._core import dask_compat
from dindex._dask.plans.base import ANCHOR, DEALT_STEP

#: A worker that holds this share of a task's inputs is worth waiting for.
NEARLY_ALL = 7 / 8


class StayBesideInputs(SchedulerPlugin):
    """A plugin that hints at a worker for each pinned task. If that is lost, any other does."""

    name = "dindex-stay-beside-inputs"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def transition(self, key: Any, start: str, finish: str, *args: Any, **kwargs: Any) -> None:
        """Hint at workers for the tasks that have just become ready, before they are given one."""
        pinned = dask_compat.NO_STEAL_PREFIX
        for task in dask_compat.newly_ready(self._scheduler, key, finish, pinned):
            self._hint(task)

    def _hint(self, task: TaskState) -> None:
        if isinstance(key := task.key, tuple) and key[1:2] == (DEALT_STEP,):
            addresses = sorted(dask_compat.worker_states(self._scheduler))
            turn = cast(int, key[2]) % max(len(addresses), 1)
            workers = set(addresses[turn : turn + 1])
        else:
            total, held = dask_compat.input_bytes(task, ANCHOR)
            if not total:
                total, held = dask_compat.input_bytes(task)
            workers = {address for address, n in held.items() if n >= NEARLY_ALL * total}
        if workers:
            dask_compat.prefer_workers(task, workers)
