"""Calling the holders of a table, from a client or a worker, and noticing that one is gone.

A holder is a Dask actor, but Dask's ``Actor`` handle is not used. It sends each call through the
scheduler, and never answers once the actor has left a worker that is still there.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from distributed import Client, Worker

from dindex._core import dask_compat
from dindex._core.errors import TableLostError

#: After so many seconds without an answer, the scheduler is asked who is left. Dask itself would
#: try a dead address for half a minute.
PATIENCE = 0.25

Server: TypeAlias = Client | Worker


class Home(NamedTuple):
    address: str
    #: The actor's.
    key: str


class Checkpoint(NamedTuple):
    steps: int
    time: float
    path: str


@dataclass(frozen=True)
class Message:
    """A request or a reply. Each names the last checkpoint, so that any survivor knows it."""

    body: Any
    checkpoint: Checkpoint | None


@dataclass
class Peers:
    """Holder ``k`` of ``n`` has the rows ``k``, ``k + n``, ``k + 2n`` and so on."""

    homes: tuple[Home, ...]
    checkpoint: Checkpoint | None = None

    def __len__(self) -> int:
        return len(self.homes)

    def seal(self, body: Any) -> Message:
        return Message(body, self.checkpoint)

    def open(self, message: Message) -> Any:
        if news := message.checkpoint:
            self.checkpoint = max(self.checkpoint or news, news)
        return message.body

    def lost(self, why: str) -> TableLostError:
        last = self.checkpoint
        return TableLostError(why, last.path, last.steps) if last else TableLostError(why)

    async def ask_all(self, server: Server, method: Callable[..., Any], *args: Any) -> list[Any]:
        return await self.ask(server, method, [args] * len(self))

    async def ask(
        self, server: Server, method: Callable[..., Any], arguments: Sequence[Sequence[Any]]
    ) -> list[Any]:
        """Call ``method`` of the first holders, each with its own arguments.

        An error is raised only once every holder has answered or is gone.
        """
        calls = {
            asyncio.ensure_future(self._call(server, home, (method, *args))): home
            for home, args in zip(self.homes, arguments, strict=False)
        }
        while waiting := (await asyncio.wait(calls, timeout=PATIENCE))[1]:
            gone = await _gone(server, [calls[call] for call in waiting])
            for call in waiting:
                if calls[call] in gone:
                    call.cancel()
        errors = [None if call.cancelled() else call.exception() for call in calls]
        for (call, home), error in zip(calls.items(), errors, strict=True):
            if call.cancelled():
                raise self.lost(f"its worker {home.address} is gone")
            if isinstance(error, TableLostError):
                # Made anew, as a later reply may have named a later checkpoint.
                raise self.lost(error.args[0])
        return [call.result() for call in calls]

    async def _call(self, server: Server, home: Home, request: tuple[Any, ...]) -> Any:
        message = self.seal(request)
        if isinstance(server, Worker) and server.address == home.address:
            holder = dask_compat.local_actor(server, home.key)
            if holder is not None:
                return self.open(await holder.answer(message))
        try:
            reply = await dask_compat.call_actor(server, home.address, home.key, "answer", message)
        except OSError as error:
            raise self.lost(f"its worker {home.address} cannot be reached ({error})") from error
        except KeyError:
            raise self.lost(
                f"its worker {home.address} has restarted, or the table was closed or deleted "
                "by the process that made it"
            ) from None
        if isinstance(reply, BaseException):
            raise reply
        return self.open(reply)


async def _gone(server: Server, homes: list[Home]) -> list[Home]:
    try:
        found = await dask_compat.who_has(server, [home.key for home in homes])
    except OSError:
        return homes
    return [home for home in homes if home.address not in found[home.key]]
