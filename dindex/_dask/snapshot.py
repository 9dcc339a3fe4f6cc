"""Reading the cluster's state for a plan: its workers, their links, and where chunks are."""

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
from dindex._dask.budget import gpu_ipc_enabled, max_fan_out, max_task_bytes
from dindex._dask.chunks import estimated_chunks
from dindex._dask.plans.base import Budget, ChunkLayout

#: The limit of a task with no cluster, or on workers that have no memory limit.
DEFAULT_TASK_BYTES = 1 << 30
#: The memory that is assumed for each thread of workers that are yet to come, if nothing says more.
SMALL_WORKER_BYTES = 1 << 28


class Snapshot(NamedTuple):
    budget: Budget
    #: By name, the arrays that were asked about and are persisted.
    placed: Mapping[str, ChunkLayout]

    def rows(self, x: da.Array, source: Array | None = None) -> ChunkLayout:
        """Return the chunks of ``x``. If it is ``source`` rechunked, they lie where those do."""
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
    """Return the budget of a job on the device of ``data``, and where its inputs' chunks are."""
    budget = budget_for(data)
    lazy = [x for x in (data, *others) if isinstance(x, da.Array) and x.ndim]
    return Snapshot(budget, _placed(lazy) if budget.workers > 1 else {})


def budget_for(data: Array) -> Budget:
    """Return the limits of a job on the device of ``data``, for the workers that will run it."""
    gpu, client = on_gpu(meta_of(data)), running_client()
    if client and client.asynchronous:
        # Its calls must be awaited, so only its cluster's specification can be read.
        if specified := dask_compat.specified_worker(client.cluster, gpu):
            return _budget_of_one(specified, gpu)
        client = None
    workers = dask_compat.workers_of(client) if client else {}
    spill_limits: dict[str, int] = {}
    direct = float(any(address.startswith("ucx") for address in workers))
    if gpu and client:
        spill_limits, direct = _prepare_gpu_workers(client, tuple(workers), gpu_ipc_enabled())
    if client and not workers:
        return _budget_of_one(dask_compat.specified_worker(client.cluster, gpu), gpu)
    if len(workers) > 1:
        _add_placement(client, tuple(workers))
    threads = {address: worker["nthreads"] for address, worker in workers.items()}
    stated = spill_limits or {a: w["memory_limit"] for a, w in workers.items() if w["memory_limit"]}
    limit = min((_task_bytes(n, threads[a]) for a, n in stated.items()), default=DEFAULT_TASK_BYTES)
    if gpu and not spill_limits:
        limit = min(limit, DEFAULT_TASK_BYTES)
    memory = list(stated.values()) or [psutil.virtual_memory().total]
    local_threads = 1 if gpu else dask.config.get("num_workers", None) or CPU_COUNT
    return Budget(
        limit=max_task_bytes(limit),
        fan_out=max_fan_out(),
        workers=len(workers) or 1,
        threads=sum(threads.values()) or local_threads,
        memory=sum(memory),
        least_memory=min(memory),
        gpu=gpu,
        direct=direct,
    )


def _budget_of_one(specified: tuple[int, int] | None, gpu: bool) -> Budget:
    """Return the budget for one worker of the ``specified`` memory and threads, or a small one."""
    memory, threads = specified or (SMALL_WORKER_BYTES, 1)
    return Budget(
        limit=max_task_bytes(_task_bytes(memory, threads)),
        fan_out=max_fan_out(),
        workers=1,
        threads=threads,
        memory=memory,
        # This decides when a job is refused, which a guess must not cause.
        least_memory=memory if specified else psutil.virtual_memory().total,
        gpu=gpu,
    )


def _task_bytes(memory: int, threads: int) -> int:
    """Return a worker's limit for a task. Each thread may hold thrice that, beside the results."""
    return memory // max(8, 4 * threads)


def _placed(arrays: Sequence[da.Array]) -> dict[str, ChunkLayout]:
    future, futures = sys.modules["distributed"].Future, {}
    for x in arrays:
        rest = (0,) * (x.ndim - 1)
        own = [dask_compat.stored_block(x, k, *rest) for k in range(x.numblocks[0])]
        if all(isinstance(value, future) for value in own):
            futures[x.name] = x, own
    asked = [value for _, own in futures.values() for value in own]
    found = running_client().who_has(asked) if asked else {}
    return {
        name: ChunkLayout(
            tuple(estimated_chunks(x)[0]), tuple(min(found.get(f.key, ()), default="") for f in own)
        )
        for name, (x, own) in futures.items()
    }


def running_client() -> Any:
    """Return the client that ``compute`` would use, or ``None``."""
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


@lru_cache(maxsize=1)
def _add_placement(client: Any, workers: tuple[str, ...]) -> None:
    """Register the placement plugin, again for new ``workers``, as the scheduler may be new too."""
    from dindex._dask.placement import StayBesideInputs

    client.register_plugin(StayBesideInputs())


@lru_cache(maxsize=1)
def _prepare_gpu_workers(
    client: Any, workers: tuple[str, ...], gpu_ipc: bool
) -> tuple[dict[str, int], float]:
    """Set up transfers, and return each worker's spill limit and the share of direct links.

    It runs again whenever the ``workers`` or the setting ``gpu_ipc`` have changed.
    """
    from dindex._dask.direct_transfers import configure_transfers, share_of_direct_links

    configure_transfers(client)
    limits = client.run(dask_compat.device_memory_limit, on_error="ignore")
    return {w: limits[w] for w in workers if limits.get(w)}, share_of_direct_links(client, workers)
