"""Tell Dask what it cannot see by itself: that a worker with a shard is in use."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin
from tornado.ioloop import PeriodicCallback

from dindex._core import dask_compat

if TYPE_CHECKING:
    from distributed.scheduler import WorkerState

    from dindex._table.actor import ShardActor

#: The key of every shard's actor starts with this.
KEY_PREFIX = "dindex-table-"
#: The scheduler looks at its idle time every 250 ms.
_RESET_INTERVAL_MS = 200


class KeepShardsAlive(SchedulerPlugin):
    """Keeps adaptive scaling from retiring a worker with a shard, and the cluster from idling."""

    name = "dindex-table-shards"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        def reset_idle_time() -> None:
            if any(map(_holds_a_shard, dask_compat.worker_states(scheduler).values())):
                dask_compat.reset_idle_time(scheduler)

        self._timer = PeriodicCallback(reset_idle_time, _RESET_INTERVAL_MS)
        self._timer.start()

    async def close(self) -> None:
        self._timer.stop()

    def valid_workers_downscaling(
        self, scheduler: Scheduler, workers: list[WorkerState]
    ) -> list[WorkerState]:
        return [worker for worker in workers if not _holds_a_shard(worker)]


class ReleaseShards(WorkerPlugin):
    """Closes the shards that a worker drops, as callers that have mapped them send no message."""

    name = "dindex-table-shards"

    def __init__(self) -> None:
        self._actors: dict[Key, ShardActor] = {}
        self._closing: set[asyncio.Future[None]] = set()

    @classmethod
    async def watch(cls, worker: Worker, key: Key, actor: ShardActor) -> None:
        if cls.name not in worker.plugins:
            await dask_compat.add_worker_plugin(worker, cls(), cls.name)
        plugin = worker.plugins[cls.name]
        assert isinstance(plugin, cls)
        plugin._actors[key] = actor

    def transition(self, key: Key, start: str, finish: str, **_: Any) -> None:
        if finish in ("released", "forgotten"):
            self._release(key, "it was deleted by the process that made it, or that one has ended")

    async def teardown(self, worker: Worker) -> None:
        for key in list(self._actors):
            self._release(key, f"its worker {worker.address} is gone")
        await asyncio.gather(*self._closing)

    def _release(self, key: Key, why: str) -> None:
        if actor := self._actors.pop(key, None):
            actor.mark_lost(why)
            self._closing.add(closing := asyncio.ensure_future(actor.free()))
            closing.add_done_callback(self._closing.discard)


def _holds_a_shard(worker: WorkerState) -> bool:
    return any(str(key).startswith(KEY_PREFIX) for key in dask_compat.actor_keys(worker))
