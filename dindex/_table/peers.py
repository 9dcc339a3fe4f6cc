"""Calling the actors of a table, from a client or a worker, and noticing that one is gone.

A actor is a Dask actor, but Dask's ``Actor`` handle is not used. It sends each call through the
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
POLL_INTERVAL_S = 0.25

Server: TypeAlias = Client | Worker


class ShardAddress(NamedTuple):
    address: str
    #: The actor's.
    key: str


#: The name of that class in stored pickles.
Home = ShardAddress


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
    """ShardActor ``k`` of ``n`` has the rows ``k``, ``k + n``, ``k + 2n`` and so on."""

    shards: tuple[ShardAddress, ...]
    checkpoint: Checkpoint | None = None

    def __len__(self) -> int:
        return len(self.shards)

    def wrap(self, body: Any) -> Message:
        return Message(body, self.checkpoint)

    def unwrap(self, message: Message) -> Any:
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
        """Call ``method`` of the first actors, each with its own arguments.

        An error is raised only once every actor has answered or is gone.
        """
        calls = {
            asyncio.ensure_future(self._call(server, shard, (method, *args))): shard
            for shard, args in zip(self.shards, arguments, strict=False)
        }
        while waiting := (await asyncio.wait(calls, timeout=POLL_INTERVAL_S))[1]:
            gone = await _gone(server, [calls[call] for call in waiting])
            for call in waiting:
                if calls[call] in gone:
                    call.cancel()
        errors = [None if call.cancelled() else call.exception() for call in calls]
        for (call, shard), error in zip(calls.items(), errors, strict=True):
            if call.cancelled():
                raise self.lost(f"its worker {shard.address} is gone")
            if isinstance(error, TableLostError):
                # Made anew, as a later reply may have named a later checkpoint.
                raise self.lost(error.args[0])
        return [call.result() for call in calls]

    async def _call(self, server: Server, shard: ShardAddress, request: tuple[Any, ...]) -> Any:
        message = self.wrap(request)
        if isinstance(server, Worker) and server.address == shard.address:
            actor = dask_compat.local_actor(server, shard.key)
            if actor is not None:
                return self.unwrap(await actor.answer(message))
        try:
            reply = await dask_compat.call_actor(
                server, shard.address, shard.key, "answer", message
            )
        except OSError as error:
            raise self.lost(f"its worker {shard.address} cannot be reached ({error})") from error
        except KeyError:
            raise self.lost(
                f"its worker {shard.address} has restarted, or the table was closed or deleted "
                "by the process that made it"
            ) from None
        if isinstance(reply, BaseException):
            raise reply
        return self.unwrap(reply)


async def _gone(server: Server, shards: list[ShardAddress]) -> list[ShardAddress]:
    try:
        found = await dask_compat.who_has(server, [shard.key for shard in shards])
    except OSError:
        return shards
    return [shard for shard in shards if shard.address not in found[shard.key]]
