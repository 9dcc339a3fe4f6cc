"""Decide whether a job fits in memory, and detect workers that pause or die for lack of it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import psutil
from dask.utils import format_bytes, key_split

from dindex._core import dask_compat
from dindex._io.errors import JobError

if TYPE_CHECKING:
    from distributed import Client

#: The workers have stalled once they look the same this many times, this many seconds apart.
STALL_POLLS, POLL_INTERVAL_S = 20, 3.0
ADVICE = "raise memory_limit or start fewer workers; -v shows their logs"
#: A job may hold its arrays this many times: a sort has its input, its keys, an order and a copy.
HEADROOM = 4
#: A container's hard and soft limits, in both versions of Linux's control groups.
CGROUP = Path("/sys/fs/cgroup")
_LIMITS = (
    "memory.max",
    "memory.high",
    "memory/memory.limit_in_bytes",
    "memory/memory.soft_limit_in_bytes",
)


class TooLargeForThreads(Exception):
    """The job has written nothing yet, and must start again on a worker that can spill."""


def require_memory(client: Client | None, nbytes: int) -> None:
    """Stop a job on this process's threads, which cannot spill, unless so many bytes are free."""
    if client is None and nbytes > available_memory():
        raise TooLargeForThreads


def available_memory() -> int:
    """Return the free bytes, within the limit of a container or a batch system.

    Dask's own rule is in distributed, which takes longer to import than a small job's work.
    """
    limits = [psutil.Process().rlimit(psutil.RLIMIT_RSS)[1]] if sys.platform == "linux" else []
    for name in _LIMITS:
        with suppress(OSError, ValueError):  # With no limit, the file is missing or says "max".
            limits.append(int((CGROUP / name).read_text()))
    return min([psutil.virtual_memory().available, *(limit for limit in limits if limit > 0)])


@contextmanager
def with_memory_watchdog(client: Client) -> Iterator[None]:
    """End the block if the workers stall, as Dask may wait for ever. Explain a stall or a death."""
    from distributed import KilledWorker

    done, reasons = threading.Event(), []

    def watch() -> None:
        # A connection that breaks is for the block itself to report.
        with suppress(Exception):
            if reason := _wait_for_stall(client, done):
                reasons.append(reason)
                client.close()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception as error:
        if isinstance(killed := error.__cause__ or error, KilledWorker):
            reasons.append(f"workers died in {key_split(killed.task)}, probably for lack of memory")
        if reasons:
            raise JobError(f"{reasons[0]}: {ADVICE}") from error
        raise
    finally:
        done.set()


def _wait_for_stall(client: Client, done: threading.Event) -> str | None:
    """Wait until all workers are paused or gone, run no task and spill no more, and say which."""
    held: list[int] = []
    while not done.wait(POLL_INTERVAL_S):
        workers = dask_compat.worker_loads(client)
        # A cluster that was only joined may yet get workers from a batch system.
        if not all(w.is_stuck for w in workers) or not (workers or client.cluster):
            held.clear()
            continue
        held.append(sum(w.managed_bytes for w in workers))
        if held[-STALL_POLLS:] != held[-1:] * STALL_POLLS:
            continue
        if not workers:
            return "no worker stays up, probably for lack of memory"
        used, limit = workers[0].process_bytes, workers[0].memory_limit
        return f"every worker has paused, one at {format_bytes(used)} of {format_bytes(limit)}"
    return None
