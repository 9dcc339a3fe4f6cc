"""One look at the cluster: its workers, their link, and where persisted chunks are."""

import math
import sys
from bisect import bisect
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import dask
import dask.array as da
import psutil
from dask.system import CPU_COUNT

from dindex._core import dask_compat
from dindex._core.arrays import Array, meta_of, on_gpu
from dindex._dask.budget import max_fan_out, max_task_bytes
from dindex._dask.chunks import estimated_chunks
from dindex._dask.plans.base import Budget, ChunkLayout
from dindex._eager.transport import register_cupy_serializers

#: The limit of a task where no worker states its memory.
UNSTATED_LIMIT = 1 << 30


class Snapshot(NamedTuple):
    budget: Budget
    #: By name, the arrays that were asked about and are persisted.
    placed: Mapping[str, ChunkLayout]

    def rows(self, x: da.Array, source: Array | None = None) -> ChunkLayout:
        """The chunks of ``x``. If it is ``source`` in other chunks, they are where those are."""
        sizes = tuple(estimated_chunks(x)[0])
        known = self.placed.get(getattr(x if source is None else source, "name", ""))
        if known is not None and len(known.sizes) == len(sizes):
            return ChunkLayout(sizes, known.locations)
        if known is None or math.isnan(x.shape[0]):
            return ChunkLayout.unplaced(sizes)
        ends = list(accumulate(known.sizes))[:-1]
        starts = accumulate(sizes[:-1], initial=0)
        return ChunkLayout(sizes, tuple(known.locations[bisect(ends, start)] for start in starts))


def snapshot(data: Array, *others: Array | None) -> Snapshot:
    """For a job on the device of ``data``."""
    budget = budget_for(data)
    lazy = [x for x in (data, *others) if isinstance(x, da.Array) and x.ndim]
    return Snapshot(budget, _placed(lazy) if budget.workers > 1 else {})


def budget_for(data: Array) -> Budget:
    gpu, client = on_gpu(meta_of(data)), _client()
    workers = dask_compat.workers_of(client) if client else {}
    threads = {address: worker["nthreads"] for address, worker in workers.items()}
    room = {address: w["memory_limit"] for address, w in workers.items() if w["memory_limit"]}
    if len(workers) > 1:
        _add_placement(client, tuple(workers))
    on_device = _device_room(client, tuple(workers)) if gpu and workers else {}
    room = on_device or room
    # Every thread may hold three times the limit, and a worker also keeps results.
    limit = min((n // max(8, 4 * threads[w]) for w, n in room.items()), default=UNSTATED_LIMIT)
    if gpu and not on_device:
        limit = min(limit, UNSTATED_LIMIT)
    memory = list(room.values()) or [psutil.virtual_memory().total]
    local_threads = 1 if gpu else dask.config.get("num_workers", None) or CPU_COUNT
    return Budget(
        limit=max_task_bytes(limit),
        fan_out=max_fan_out(),
        workers=len(workers) or 1,
        threads=sum(threads.values()) or local_threads,
        memory=sum(memory),
        least_memory=min(memory),
        gpu=gpu,
        ucx=any(address.startswith("ucx") for address in workers),
    )


def _placed(arrays: Sequence[da.Array]) -> dict[str, ChunkLayout]:
    future, futures = sys.modules["distributed"].Future, {}
    for x in arrays:
        rest = (0,) * (x.ndim - 1)
        own = [dask_compat.stored_block(x, k, *rest) for k in range(x.numblocks[0])]
        if all(isinstance(value, future) for value in own):
            futures[x.name] = x, own
    asked = [value for _, own in futures.values() for value in own]
    found = _client().who_has(asked) if asked else {}
    return {
        name: ChunkLayout(
            tuple(estimated_chunks(x)[0]), tuple(min(found.get(f.key, ()), default="") for f in own)
        )
        for name, (x, own) in futures.items()
    }


def running_client() -> Any:
    """The client that ``compute`` would go to, if there is one."""
    if "distributed" not in sys.modules:
        return None
    # Another thread may be half-way through importing it, which this waits for.
    import distributed

    client = dask.config.get("scheduler", None)
    try:
        client = client if isinstance(client, distributed.Client) else distributed.Client.current()
    except ValueError:
        return None
    return client if client.status == "running" else None


def _client() -> Any:
    """One that can be asked questions without awaiting the answers."""
    client = running_client()
    return None if client is None or client.asynchronous else client


@lru_cache(maxsize=1)
def _add_placement(client: Any, workers: tuple[str, ...]) -> None:
    """Other ``workers`` may mean that the scheduler has been replaced."""
    from dindex._dask.placement import StayBesideInputs

    client.register_plugin(StayBesideInputs())


@lru_cache(maxsize=1)
def _device_room(client: Any, workers: tuple[str, ...]) -> dict[str, int]:
    # The chunks that go into a graph may be sent before any of its tasks has run.
    register_cupy_serializers()
    client.run(register_cupy_serializers, on_error="ignore")
    answers = client.run(dask_compat.device_memory_limit, workers=list(workers), on_error="ignore")
    return {address: n for address, n in answers.items() if n}
