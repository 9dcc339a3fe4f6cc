"""Send requests to a table's actors from a caller's thread, and wait for the answers."""

from __future__ import annotations

import asyncio
import threading
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, cast

from distributed import Client, Security, get_client, sync

from dindex._core import dask_compat
from dindex._table.actor import ShardActor
from dindex._table.changes import Change
from dindex._table.deadlocks import current_worker, require_no_deadlock
from dindex._table.peers import Peers, Request, Server, request
from dindex._table.reruns import Claim

Result = TypeVar("Result")
#: Dask would hand a second thread the client that the first is still starting.
_CONNECTING = threading.Lock()
#: Actors keep a staged change this long. A caller that was slower tries again with twice the time.
LEASE_S = 5.0


class Connection:
    """It uses the client that made the table, or else whatever reaches its scheduler from here."""

    def __init__(
        self, peers: Peers, scheduler_address: str, scheduler_id: str, server: Server | None = None
    ) -> None:
        self.peers, self._server = peers, server
        self._scheduler_address, self._scheduler_id = scheduler_address, scheduler_id
        #: The threads that were interrupted in a change, which may still be under way.
        self._interrupted: set[int] = set()
        #: The change that each calling thread has under way. Only the event loop uses this.
        self._changing: dict[int, asyncio.Future[Any]] = {}

    def for_other_processes(self) -> Connection:
        return Connection(self.peers, self._scheduler_address, self._scheduler_id)

    @property
    def client(self) -> Client:
        """Return a client of the table's scheduler, under whatever name it has joined that."""
        if isinstance(self._server, Client):
            return self._server
        with _CONNECTING:
            if current_worker():
                get_client()  # A worker makes its own, with its credentials.
            for client, scheduler_id in dask_compat.running_clients():
                if scheduler_id == self._scheduler_id and not client.asynchronous:
                    return client
            _require_credentials(self._scheduler_address)
            return get_client(self._scheduler_address)

    def server(self) -> Server:
        """Return what sends the messages. Raise if this thread could never get an answer."""
        if self._server is None:
            require_no_deadlock(None)  # Connecting waits too.
            self._server = current_worker() or self.client
        if isinstance(self._server, Client) and self._server.status != "running":
            raise self.peers.lost("its client is closed")
        require_no_deadlock(self._server)
        return self._server

    def is_idle(self) -> bool:
        """Return whether every change that this thread has sent is known to have ended."""
        return threading.get_ident() not in self._interrupted

    def ask(self, requests: Sequence[Request[Result]]) -> list[Result]:
        return self._run(lambda server: self.peers.ask(server, requests))

    def ask_all(self, each: Request[Result]) -> list[Result]:
        return self.ask([each] * len(self.peers))

    def ask_first(self, only: Request[Result]) -> Result:
        return self.ask([only])[0]

    def commit(self, parts: Sequence[Request[Change]], claim: Claim | None) -> None:
        """Have each actor make its part of a change and stage it, and then commit the change."""
        peers, thread = self.peers, threading.get_ident()

        async def attempt(server: Server, name: str, lease: float) -> bool:
            try:
                await peers.ask(server, [request(ShardActor.stage, name, x, lease) for x in parts])
            except Exception:
                await peers.ask_all(server, request(ShardActor.discard, name))
                raise
            return (await peers.ask(server, [request(ShardActor.commit, name, claim)]))[0]

        async def stage_and_commit(server: Server) -> None:
            self._changing[thread] = cast("asyncio.Task[Any]", asyncio.current_task())
            try:
                lease = LEASE_S
                while not await attempt(server, uuid.uuid4().hex, lease):
                    lease *= 2
            finally:
                del self._changing[thread]

        self._interrupted.add(thread)
        self._run(stage_and_commit)

    def _run(self, work: Callable[[Server], Awaitable[Result]]) -> Result:
        """Run ``work`` to its end, even if the wait for it is interrupted."""
        server: Any = self.server()
        thread = threading.get_ident()

        async def in_order() -> Result:
            # A change whose caller was interrupted ends before that caller can look at the table.
            while change := self._changing.get(thread):
                await asyncio.wait([change])
            return await work(server)

        result: Result = sync(server.loop, lambda: _shielded(in_order()))
        self._interrupted.discard(thread)
        return result


def _shielded(work: Awaitable[Result]) -> Awaitable[Result]:
    """Shield work from its caller's interrupt, after which an error is no news for the log."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return asyncio.shield(task)


def _require_credentials(address: str) -> None:
    encrypted = address.startswith(("tls://", "wss://"))
    if encrypted and Security().get_connection_args("client")["ssl_context"] is None:
        raise RuntimeError(
            f"the table is on the TLS cluster {address}, which this process has not joined, and a "
            f"pickle holds no credentials: first call Client({address!r}, security=Security(...)) "
            "here, or set distributed.comm.tls in Dask's configuration"
        )
