"""Detect table calls that would deadlock."""

import asyncio
import inspect
import os
import traceback
import weakref
from contextlib import suppress
from typing import Any

from distributed import Client, Worker, get_worker

from dindex._core import dask_compat
from dindex._dask.snapshot import running_client
from dindex._table.peers import Server

#: The servers that tables have used; and those that came by a fork, without their threads.
_USED: weakref.WeakSet[Server] = weakref.WeakSet()
_INHERITED: weakref.WeakSet[Server] = weakref.WeakSet()


def current_client() -> Client | None:
    client: Client | None = running_client()
    if client is not None:
        if client.asynchronous:
            raise RuntimeError("a table acts at once, so it cannot use an asynchronous client")
        require_no_deadlock(client)
    return client


def current_worker() -> Worker | None:
    """Return the worker whose task is calling, if there is one."""
    with suppress(ValueError):
        return get_worker()
    return None


def require_no_deadlock(server: Server | None) -> None:
    if server in _INHERITED:
        raise RuntimeError(
            "a forked process cannot reach a table on workers: "
            "start the process with the method 'spawn'"
        )
    if server is not None:
        _USED.add(server)
    if _on_dask_event_loop(server):
        raise RuntimeError(
            "a table cannot be called on Dask's event loop, as by Client.run or a plugin: "
            "call it from a task or another thread"
        )


def _on_dask_event_loop(server: Any) -> bool:
    try:
        running = asyncio.get_running_loop()
    except RuntimeError:
        return False
    worker: Any = current_worker()
    if any(s is not None and s.loop.asyncio_loop is running for s in (server, worker)):
        return True
    # Outside a task, Dask calls its users' code from its event loops alone.
    return worker is None and called_by_cluster()


def called_by_cluster() -> bool:
    """Return whether the code of a client, a scheduler or a worker is among the callers."""
    frames = traceback.walk_stack(inspect.currentframe())
    modules = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(name.startswith("distributed.") for name in modules)


def _note_fork() -> None:
    clients = [client for client, _ in dask_compat.running_clients()]
    _INHERITED.update(filter(None, [*_USED, *clients, running_client(), current_worker()]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
