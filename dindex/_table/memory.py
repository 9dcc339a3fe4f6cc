"""Refuse rows that do not fit, before the system or a nanny kills the process for them."""

import asyncio
import math
from typing import TYPE_CHECKING

import psutil
from dask.utils import format_bytes

from dindex._core import dask_compat
from dindex._ops.gather.api import gather
from dindex._table.schema import PIECE_BYTES

if TYPE_CHECKING:
    from distributed import Worker

#: For pieces on their way in and out.
_SPARE = 2 * PIECE_BYTES
#: The fraction of its limit up to which a worker takes memory for speed alone. Dask spills beyond.
_TARGET = 0.6
#: The fraction that mapped shards may take. It lies between where Dask spills by the process's
#: memory (0.7) and where it kills (0.95), so it is safe even before they have been unmapped.
_MAPPED = 0.25


def free_in_process(sharing: int = 1) -> int:
    """Return the bytes that this process can take, if ``sharing`` processes take as many each."""
    free = min(psutil.virtual_memory().available, dask_compat.process_memory_limit() - _resident())
    return int(free) // sharing - _SPARE


async def free_on_worker(sharing: dict[str, int], dask_worker: "Worker") -> int:
    """Return the bytes that a worker can take before it pauses, once its chunks have spilled."""
    await asyncio.to_thread(gather, [0.0], [0])  # Numba takes over 100 MiB for its first loop.
    free = free_in_process(sharing[dask_worker.address])
    if not (limit := dask_compat.pause_limit(dask_worker)):
        return free
    spillable = dask_compat.spillable_bytes(dask_worker)
    return min(free, limit - _resident() + spillable)


def is_limited() -> bool:
    """Return whether this process is a worker whose resident memory Dask watches."""
    return _worker_limit() < math.inf


def may_allocate(nbytes: int) -> bool:
    """Return whether this process can take more memory and, if it is a worker, need not spill."""
    return nbytes <= min(free_in_process(), _TARGET * _worker_limit() - _resident())


def may_map(nbytes: int, mapped: int) -> bool:
    """Return whether this process may map so many bytes of other processes, beside ``mapped``."""
    limit = _worker_limit()
    fits = mapped + nbytes <= _MAPPED * limit and _resident() + nbytes <= _TARGET * limit
    return fits or not nbytes


def is_crowded() -> bool:
    """Return whether this process is a worker that must let go of what it has mapped."""
    return is_limited() and _resident() > _TARGET * _worker_limit()


def _worker_limit() -> float:
    limits = map(dask_compat.memory_limit, dask_compat.running_workers())
    return min(filter(None, limits), default=math.inf)


def require(nbytes: int, free: int, what: str, where: str) -> None:
    if nbytes > free:
        raise too_large(nbytes, what, where, f"has room for {format_bytes(max(free, 0))}")


def too_large(nbytes: int, what: str, where: str, why: str) -> MemoryError:
    return MemoryError(
        f"{what} does not fit: it needs {format_bytes(nbytes)} of memory in {where}, which {why}. "
        "Use more workers or larger ones, a narrower dtype, or an optimizer with less state"
    )


def _resident() -> int:
    return int(psutil.Process().memory_info().rss)
