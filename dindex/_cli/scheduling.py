"""Run a job's graphs on a cluster or, where ``client`` is ``None``, on this process's threads.

Only a job on a cluster imports distributed, which takes longer than a small job's work.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any

import dask
import dask.local
import dask.threaded
from dask.diagnostics.progress import ProgressBar
from dask.system import CPU_COUNT

from dindex._cli.allocator import reusing_memory

if TYPE_CHECKING:
    from distributed import Client

#: How the names of the threads that run tasks in this process begin.
TASK_THREAD = "dindex-task"
#: A bar is drawn this often, and each ``compute`` waits for its last drawing.
REDRAW_INTERVAL_S = 0.03


@contextmanager
def on_threads() -> Iterator[None]:
    """Send each ``compute`` in the block to a thread for each core, and show its progress."""
    pool = ThreadPoolExecutor(CPU_COUNT, TASK_THREAD)
    with ExitStack() as stack:
        # Given a scheduler by name, or no method, Dask would import distributed to seek a client.
        settings = {"scheduler": dask.threaded.get, "pool": pool, "array.rechunk.method": "tasks"}
        stack.enter_context(dask.config.set(settings))
        stack.enter_context(reusing_memory())
        if sys.stderr.isatty():
            stack.enter_context(ProgressBar(dt=REDRAW_INTERVAL_S, out=sys.stderr))
        try:
            yield
        finally:
            # After a signal, a task that is stuck in a read must not hold up the clean-up.
            pool.shutdown(not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


def on_cluster() -> dask.config.set:
    """Send each ``compute`` in a block to the current client, and show its progress."""
    return dask.config.set(scheduler=_get)


def _get(graph: Any, keys: Any, **_: Any) -> Any:
    """Run a graph on the cluster. It is no closure, as Dask pickles its config for workers."""
    from distributed import Client

    client = Client.current()
    _show_progress(futures := client.get(graph, keys, sync=False))
    return client.gather(futures)


def persisted(client: Client | None, arrays: list[Any]) -> list[Any]:
    """Compute Dask arrays, leave them on the workers, and raise any error among them."""
    if client is None:
        return list(dask.persist(*arrays))
    from distributed import as_completed, futures_of

    _show_progress(held := list(client.persist(arrays)))
    futures = futures_of(held)
    for future in as_completed(futures) if futures else ():
        if future.status != "finished":
            future.result()
    return held


def fetch(client: Client | None, chunks: tuple[Any, ...]) -> tuple[Any, ...]:
    """Bring delayed chunks of persisted arrays into this process, with no progress bar."""
    if client is None:
        return dask.compute(*chunks, scheduler=dask.local.get_sync, callbacks=())
    return dask.compute(*chunks, scheduler=client.get)


def _show_progress(work: Any) -> None:
    """Follow futures or persisted arrays with a progress bar, if a person is watching."""
    from distributed import progress

    if sys.stderr.isatty():
        with redirect_stdout(sys.stderr):
            progress(work, notebook=False)
