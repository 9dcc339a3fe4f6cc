"""Tasks that read, write or copy chunks on the cores that a GPU worker leaves idle.

A dask-cuda worker has one thread, so that one task at a time takes the GPU's memory. These tasks
hand that thread on as they start. On any other worker they are tasks like the rest.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.system import cpu_count
from dask.task_spec import Task, TaskRef

from dindex import _cluster
from dindex._core import dask_compat

#: The worker's memory that each such task needs. It holds a chunk of about 128 MiB in up to four
#: forms, and as much again is left for the chunks that wait.
ROOM = 1 << 30
#: The copies to or from the GPU at one time. Each holds a chunk there that Dask cannot spill.
COPIES = 4


class _Unfused(dask_compat.Unfused, Task):
    """Fused with this task, the GPU's next one would leave the worker's thread too."""


def file_task(key: Any, function: Callable[..., Any], *args: Any) -> Task:
    return _Unfused(key, run_aside, function, *args)


def map_copies(label: str, copy: Callable[[Any], Any], x: da.Array, meta: Any) -> da.Array:
    name, run = f"{label}-{tokenize(x.name)}", partial(run_aside, most=COPIES)
    graph: dict[Any, Task] = {
        (name, *index): _Unfused((name, *index), run, copy, TaskRef((x.name, *index)))
        for index in np.ndindex(*x.numblocks)
    }
    layers = HighLevelGraph.from_collections(name, graph, [x])  # type: ignore[list-item]
    return da.Array(layers, name, x.chunks, meta=meta)


def run_aside(function: Callable[..., Any], *args: Any, most: int | None = None) -> Any:
    """Call ``function`` as the last step of a task, with at most ``most`` of its kind at a time."""
    if "distributed" not in sys.modules:
        return function(*args)
    import distributed

    try:
        worker = distributed.get_worker()
    except ValueError:
        worker = None
    if worker is None or not _cluster.is_gpu_worker(worker):
        return function(*args)
    # A task waits for its turn in the worker's thread, so no more are started than can run.
    with _turns(dask_compat.memory_limit(worker), most):
        distributed.secede()
        return function(*args)


@cache
def _turns(memory_limit: int, most: int | None) -> threading.Semaphore:
    limits = [cpu_count(), most, memory_limit and max(memory_limit // ROOM, 1)]
    return threading.Semaphore(min(filter(None, limits)))
