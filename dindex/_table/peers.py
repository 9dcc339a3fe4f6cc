"""Call the actors of a table from a client or a worker, and notice that one is gone.

Dask's ``Actor`` handle is not used. It sends each call through the scheduler, and never answers
once the actor has left a worker that is still there.
"""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    NamedTuple,
    ParamSpec,
    TypeAlias,
    TypeVar,
    overload,
)

from distributed import Client, Worker

from dindex._core import dask_compat
from dindex._core.errors import TableLostError

if TYPE_CHECKING:
    from dindex._table.actor import ShardActor

#: After so many seconds without an answer, the scheduler is asked who is left. Dask itself would
#: try a dead address for half a minute.
POLL_INTERVAL_S = 0.25
#: A message whose connection fails is sent again until so long after the first failure.
RETRY_TIMEOUT_S = 10

P = ParamSpec("P")
Result = TypeVar("Result")
Reply = TypeVar("Reply", covariant=True)
Server: TypeAlias = Client | Worker


class ShardAddress(NamedTuple):
    address: str
    #: The key of the shard's actor.
    key: str


#: The name of that class in stored pickles.
Home = ShardAddress


class Checkpoint(NamedTuple):
    steps: int
    time: float
    path: str


@dataclass(frozen=True)
class Request(Generic[Reply]):
    """A call of an actor's method, which must be safe to repeat. ``request`` makes one."""

    method: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    id: str = field(default_factory=lambda: uuid.uuid4().hex)


@overload
def request(
    method: Callable[Concatenate[ShardActor, P], Coroutine[Any, Any, Result]],
    *args: P.args,
    **kwargs: P.kwargs,
) -> Request[Result]: ...
@overload
def request(
    method: Callable[Concatenate[ShardActor, P], Result], *args: P.args, **kwargs: P.kwargs
) -> Request[Result]: ...
def request(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Request[Any]:
    """Describe a call of an actor's method, such that its arguments and result are type-checked."""
    return Request(method, args, kwargs)


@dataclass(frozen=True)
class Message(Generic[Reply]):
    """A request or a reply. Each names the last checkpoint, so that any survivor knows it."""

    body: Reply
    checkpoint: Checkpoint | None


@dataclass
class Peers:
    """The actors of a table. Shard ``k`` of ``n`` has the rows ``k``, ``k + n`` and so on."""

    shards: tuple[ShardAddress, ...]
    checkpoint: Checkpoint | None = None

    def __len__(self) -> int:
        return len(self.shards)

    @property
    def checkpoint_stamp(self) -> int:
        """Return a number that changes with the last checkpoint."""
        return int(self.checkpoint.time * 1e6) if self.checkpoint else 0

    def wrap(self, body: Result) -> Message[Result]:
        return Message(body, self.checkpoint)

    def unwrap(self, message: Message[Result]) -> Result:
        if news := message.checkpoint:
            self.checkpoint = max(self.checkpoint or news, news)
        return message.body

    def lost(self, why: str) -> TableLostError:
        last = self.checkpoint
        return TableLostError(why, last.path, last.steps) if last else TableLostError(why)

    async def ask_all(self, server: Server, each: Request[Result]) -> list[Result]:
        return await self.ask(server, [each] * len(self))

    async def ask(self, server: Server, requests: Sequence[Request[Result]]) -> list[Result]:
        """Send the first actors a request each.

        An error is raised only once every actor has answered or is gone.
        """
        calls = {
            asyncio.ensure_future(self._call(server, shard, own)): shard
            for shard, own in zip(self.shards, requests, strict=False)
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

    async def _call(self, server: Server, shard: ShardAddress, own: Request[Result]) -> Result:
        message, (address, key) = self.wrap(own), shard
        reply: Message[Result] | BaseException
        try:
            if isinstance(server, Worker) and server.address == address:
                reply = await _call_local(server, key, message)
            else:
                reply = await retrying(
                    lambda: dask_compat.call_actor(server, address, key, "answer", message)
                )
        except OSError as error:
            raise self.lost(f"its worker {address} cannot be reached ({error})") from error
        except KeyError:
            raise self.lost(
                f"its worker {address} has restarted, or the table was closed or deleted "
                "by the process that made it"
            ) from None
        if isinstance(reply, BaseException):
            raise reply
        return self.unwrap(reply)


async def retrying(send: Callable[[], Awaitable[Result]]) -> Result:
    """Send a message that is safe to repeat, and send it again if its connection fails."""
    deadline, pause = None, 0.01
    while True:
        try:
            return await send()
        except OSError:
            deadline = deadline or time.monotonic() + RETRY_TIMEOUT_S
            if time.monotonic() >= deadline:
                raise
        await asyncio.sleep(pause)
        pause = min(2 * pause, 1)


async def _call_local(worker: Worker, key: str, message: Message[Any]) -> Any:
    """Do what ``call_actor`` does for this worker's own actor, with no connection."""
    if (actor := dask_compat.local_actor(worker, key)) is None:
        raise KeyError(key)
    try:
        return await actor.answer(message)
    except Exception as error:
        return error


async def _gone(server: Server, shards: list[ShardAddress]) -> list[ShardAddress]:
    if server.scheduler is None:
        return shards
    try:
        found = await retrying(lambda: dask_compat.who_has(server, [key for _, key in shards]))
    except OSError:
        return shards
    return [shard for shard in shards if shard.address not in found[shard.key]]
