"""What plans are made from: the settings, the cluster's size, and where chunks are."""

import math
import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import dask
import dask.array as da
import psutil
from dask.highlevelgraph import MaterializedLayer
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from dindex._blocks.transport import mend_transfers
from dindex._spec.arrays import Array, meta_of, on_gpu

#: Work this small is not worth a second task, nor is moving it worth avoiding.
SMALL = 1 << 22


class Budget(NamedTuple):
    #: The bytes that a task's inputs should stay within.
    limit: int
    #: The most parts that one stage of routing cuts its rows into.
    fan_out: int
    workers: int
    threads: int
    #: The memory of all workers together.
    memory: int

    def may_spill(self, nbytes: int) -> bool:
        """Workers spill when about half full, and a job holds its rows in several forms."""
        return nbytes > self.memory // 8


def budget_for(data: Array) -> Budget:
    gpu, client = on_gpu(meta_of(data)), _client()
    workers = client.scheduler_info(n_workers=-1)["workers"] if client else {}
    threads = sum(worker["nthreads"] for worker in workers.values())
    if not workers:
        threads = 1 if gpu else dask.config.get("num_workers", None) or CPU_COUNT
    room = [worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]]
    if gpu and workers:
        room = _device_room(client, tuple(workers)) or room
    limit = _setting("max-task-bytes", min([1 << 30, *(n // 8 for n in room)]), least=1)
    memory = sum(room) or psutil.virtual_memory().total
    return Budget(limit, _setting("max-fan-out", 32, least=2), len(workers) or 1, threads, memory)


def chunk_size() -> int:
    return parse_bytes(dask.config.get("array.chunk-size"))


def homes(x: da.Array) -> list[str]:
    """The worker that holds each row of chunks, or "" if that is not known. It is only a hint."""
    client, layer = _client(), x.dask.layers.get(x.name)
    keys = [(x.name, k, *(0,) * (x.ndim - 1)) for k in range(x.numblocks[0])]
    found: dict[Any, Sequence[str]] = {}
    if client and isinstance(layer, MaterializedLayer):
        future = sys.modules["distributed"].Future
        futures = [value for value in map(layer.get, keys) if isinstance(value, future)]
        found = client.who_has(futures) if futures else {}
    return [min(found.get(key, ()), default="") for key in keys]


def bundle(
    sizes: Sequence[int],
    limit: int,
    at_least: int = 1,
    places: Sequence[str] | None = None,
    worth: int = SMALL,
) -> list[list[int]]:
    """The numbers of items in even bundles of at most ``limit`` bytes, each from one place.

    There are about ``at_least`` bundles, unless they would then be too small to be ``worth`` it.
    """
    by_place, everything = defaultdict(list), max(sum(sizes), 1)
    for k in range(len(sizes)):
        by_place[places[k] if places else ""].append(k)
    bundles: list[list[int]] = []
    for items in by_place.values():
        total = sum(sizes[k] for k in items)
        share = round(at_least * total / everything)
        count = max(math.ceil(total / limit), min(share, total // worth), 1)
        held = None
        for k in items:
            if held is None or 0 < total <= held * count or (held and held + sizes[k] > limit):
                bundles.append([])
                held = 0
            bundles[-1].append(k)
            held += sizes[k]
    return bundles


def _setting(name: str, default: int, least: int) -> int:
    given = dask.config.get(f"dindex.{name}", None)
    try:
        value = default if given is None else parse_bytes(given)
    except (AttributeError, ValueError):
        value = 0
    if value < least:
        raise ValueError(f"dindex.{name} must be a number of at least {least}, not {given!r}")
    return value


def _client() -> Any:
    """The current client, if it can be asked questions without awaiting the answers."""
    if "distributed" not in sys.modules:
        return None
    # Another thread may be half-way through importing it, which this waits for.
    import distributed

    client = dask.config.get("scheduler", None)
    try:
        client = client if isinstance(client, distributed.Client) else distributed.default_client()
    except ValueError:
        return None
    return client if client.status == "running" and not client.asynchronous else None


@lru_cache(maxsize=1)
def _device_room(client: Any, workers: tuple[str, ...]) -> list[int]:
    # The chunks that go into a graph may be sent before any of its tasks has run.
    mend_transfers()
    client.run(mend_transfers, on_error="ignore")
    answers = client.run(_device_memory, workers=list(workers), on_error="ignore")
    return [n for n in answers.values() if n]


def _device_memory(dask_worker: Any) -> int:
    """What a dask-cuda worker keeps on its GPU before it spills."""
    buffer = getattr(dask_worker.data, "device_buffer", None)
    return int(getattr(buffer, "n", None) or 0)
