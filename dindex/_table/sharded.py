"""The ``Rows`` of a table on the workers of a cluster, as a caller sees them.

Rows are dealt out in turn, so the busy start of a table that is sorted by frequency is shared by
all. Every call goes to every actor, so none succeeds once one is lost.
"""

from __future__ import annotations

import asyncio
import threading
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import pairwise
from typing import Any, TypeVar, cast

import numpy as np
from distributed import (
    Client,
    Future,
    get_client,
    wait,
    worker_client,
)
from distributed.utils import sync

from dindex._cluster.gpus import find_gpus
from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, concrete, join, to_host
from dindex._core.dask_compat import workers_of
from dindex._core.errors import TableLostError
from dindex._core.indexing import Lookup
from dindex._core.segments import RowSource
from dindex._eager.checks import resolve
from dindex._eager.distinct import factorize
from dindex._eager.rows import rounded
from dindex._io.locations import Location
from dindex._ops import options
from dindex._ops.gather.api import gather
from dindex._ops.reduce.api import segment_reduce
from dindex._table import batches, memory
from dindex._table.actor import ShardActor, writes
from dindex._table.batches import BagBatch, BagEntries
from dindex._table.checkpoint import Draft, Manifest
from dindex._table.deadlocks import current_worker, require_no_deadlock
from dindex._table.peers import POLL_INTERVAL_S, Checkpoint, Message, Peers, Server, ShardAddress
from dindex._table.reruns import Claim, next_claim
from dindex._table.schema import Progress, Schema, pieces
from dindex._table.shard import TABLE

Result = TypeVar("Result")
#: Dask would hand a second thread the client that the first is still starting.
_CONNECTING = threading.Lock()


def _shielded(work: Awaitable[Result]) -> Awaitable[Result]:
    """Once its caller is interrupted, an error of the work is no news for the log."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    return asyncio.shield(task)


def seceded() -> AbstractContextManager[object]:
    """Making a table runs tasks, which may need the thread of the task that is making it."""
    return worker_client() if current_worker() else nullcontext()


def create_shards(
    client: Client, schema: Schema, gpu: bool, addresses: Sequence[str] = ()
) -> ShardedRows:
    """Make rows of zeros on these workers, or by default on all that are there now."""
    scheduler: Any = client.scheduler
    workers = workers_of(client)
    if not workers:
        raise RuntimeError("the cluster has no workers to hold the table: call wait_for_workers")
    if gone := set(addresses) - workers.keys():
        raise TableLostError(f"its worker {min(gone)} is gone")
    addresses = addresses or sorted(workers)[: schema.rows]
    hosts = {address: workers[address]["host"] for address in addresses}
    if not gpu:
        _require_memory(client, schema, hosts)
    peers = Peers(tuple(ShardAddress(address, f"table-{uuid.uuid4().hex}") for address in hosts))
    rows = ShardedRows(schema, peers, gpu, scheduler.address)
    try:
        rows.start(client)
        rows.ask_all(ShardActor.allocate, gpu)
    except BaseException:
        rows.close()
        raise
    return rows


def _require_memory(client: Client, schema: Schema, hosts: dict[str, str]) -> None:
    """Not by a task: a worker that is full would never start it."""
    counts = Counter(hosts.values())
    sharing = {address: counts[host] for address, host in hosts.items()}
    nbytes = -(-schema.rows // len(hosts)) * schema.row_bytes
    for address, free in client.run(memory.free_on_worker, sharing, workers=list(hosts)).items():
        memory.require(nbytes, free, TABLE, f"the worker {address}, one of {len(hosts)}")


class ShardedRows:
    pid = None

    def __init__(self, schema: Schema, peers: Peers, gpu: bool, scheduler_address: str) -> None:
        self._schema, self._peers, self._gpu = schema, peers, gpu
        self._scheduler_address = scheduler_address
        self.piece_rows = schema.piece_rows(len(peers))
        #: The most rows that a actor has.
        self._stride = -(-schema.rows // len(peers))
        self._server: Server | None = None
        #: Only the process that made the table has these. Dask drops the actors with them.
        self._actors: list[Future[Any]] = []
        #: The step that each calling thread has under way. Only the event loop uses this.
        self._stepping: dict[int, asyncio.Future[Any]] = {}

    def start(self, client: Client) -> None:
        self._server, shards = client, self._peers.shards
        for number, (address, key) in enumerate(shards):
            args = self._schema, self._peers, number
            self._actors.append(
                client.submit(ShardActor, *args, key=key, workers=address, actor=True)
            )
        # Dask would wait for ever for a worker that has left.
        while not all(actor.done() for actor in self._actors):
            try:
                wait(self._actors, timeout=POLL_INTERVAL_S)
            except TimeoutError:
                if gone := {shard.address for shard in shards} - client.nthreads().keys():
                    raise self._peers.lost(f"its worker {min(gone)} is gone") from None
        for actor in self._actors:
            if error := actor.exception():
                raise error

    def for_other_processes(self) -> ShardedRows:
        return ShardedRows(self._schema, self._peers, self._gpu, self._scheduler_address)

    def close(self) -> None:
        try:
            if all(actor.status in ("finished", "error") for actor in self._actors):
                with suppress(TableLostError):
                    self.ask_all(ShardActor.close)
        finally:
            for actor in self._actors:
                actor.release()

    # Reaching the actors

    @property
    def scheduler(self) -> Client:
        if isinstance(self._server, Client):
            return self._server
        with _CONNECTING:
            return get_client(self._scheduler_address)

    def _run(self, work: Callable[..., Awaitable[Result]], *args: Any) -> Result:
        """Run ``work(server, *args)`` to its end, even if the wait for it is interrupted."""
        if self._server is None:
            require_no_deadlock(None)  # Connecting waits too.
            self._server = current_worker() or self.scheduler
        server: Any = self._server
        if isinstance(server, Client) and server.status != "running":
            raise self._peers.lost("its client is closed")
        require_no_deadlock(server)
        thread = threading.get_ident()
        return sync(server.loop, lambda: _shielded(self._in_turn(thread, work, server, *args)))

    async def _in_turn(
        self, thread: int, work: Callable[..., Awaitable[Result]], *args: Any
    ) -> Result:
        """A step whose caller was interrupted ends before that caller can look at the table."""
        while step := self._stepping.get(thread):
            await asyncio.wait([step])
        if work != self._stage_and_commit:
            return await work(*args)
        self._stepping[thread] = cast("asyncio.Task[Any]", asyncio.current_task())
        try:
            return await work(*args)
        finally:
            del self._stepping[thread]

    def ask(self, method: Callable[..., Any], arguments: list[Any]) -> list[Any]:
        return self._run(self._peers.ask, method, arguments)

    def ask_all(self, method: Callable[..., Any], *args: Any) -> list[Any]:
        return self._run(self._peers.ask_all, method, *args)

    def _step(self, rows: Array, stage: Any, parts: list[Any], lr: float) -> None:
        claim = next_claim(self._peers.shards[0].key, rows)
        self._run(self._stage_and_commit, stage, parts, lr, claim)

    async def _stage_and_commit(
        self, server: Server, stage: Any, parts: list[Any], lr: float, claim: Claim | None
    ) -> None:
        update, peers = uuid.uuid4().hex, self._peers
        try:
            await peers.ask(server, stage, [(update, *part) for part in parts])
        except Exception:
            await peers.ask_all(server, ShardActor.discard, update)
            raise
        await peers.ask(server, ShardActor.commit, [(update, lr, claim)])

    # A batch

    def to_device(self, x: Array) -> Array:
        return to_host(x)

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        rows = resolve(indices, self._schema.rows, Lookup(mode, signed=False))
        places, keys = factorize(self._keys(rows))
        found = join(self.ask(ShardActor.lookup, [(own,) for own, _ in self._by_shard(keys)]))
        return gather(found, places.reshape(indices.shape), mode=mode, fill_value=fill_value)

    def update(self, rows: Array, g: Array, lr: float) -> None:
        size = self._stride * len(self._peers)
        keys, sums, _ = batches.distinct(RowSource(g), self._keys(rows), size)
        parts = [(own, sums[span]) for own, span in self._by_shard(keys)]
        self._step(rows, ShardActor.stage, parts, lr)

    def bag(self, bags: BagBatch) -> Array:
        """Each actor reduces its own entries, and sends a row for each bag that has some."""
        entries, dtype = batches.entries_of(bags, self._schema.rows), self._schema.dtype
        weights, size = entries.weights, bags.segments.size
        if weights is not None:
            dtype = dtypes.promoted(dtype, weights.dtype)
        fill = options.fill_for(bags.fill_value, dtype)
        if dtypes.is_half(dtype):  # Weights of float32 keep the actors from rounding their sums.
            factors = np.ones(len(entries.rows)) if weights is None else weights
            entries = entries._replace(weights=factors.astype(np.float32))
        reduce: Any = bags.reduce if bags.reduce in ("min", "max") else "sum"
        parts = list(self._split(entries))
        partials = self.ask(ShardActor.bag, [(own, len(ids), reduce) for own, ids in parts])
        pooled = segment_reduce(
            join(partials), join([ids for _, ids in parts]), size, reduce=reduce
        )
        pooled = batches.divide_by_size(pooled, entries, bags.reduce)
        pooled = rounded(pooled, dtype)
        if fill is not None or bags.reduce == "mean":
            pooled[batches.bag_sizes(entries, size) == 0] = np.nan if fill is None else fill.array()
        return pooled

    def update_bags(self, entries: BagEntries, bag_grads: Array, lr: float) -> None:
        parts = [(own, bag_grads[ids]) for own, ids in self._split(entries)]
        self._step(entries.rows, ShardActor.stage_bags, parts, lr)

    def _keys(self, rows: Array) -> Array:
        """Numbers that sort the rows by actor, with the table's size, for no row, last."""
        places, actors = np.divmod(concrete(rows), len(self._peers))
        actors[rows == self._schema.rows], places[rows == self._schema.rows] = len(self._peers), 0
        return actors * self._stride + places

    def _by_shard(self, keys: Array) -> Iterator[tuple[Array, slice]]:
        """For each actor, its rows among ascending keys, and where they stand."""
        edges = np.searchsorted(concrete(keys), np.arange(len(self._peers) + 1) * self._stride)
        for k, (start, stop) in enumerate(pairwise(edges)):
            yield keys[start:stop] - k * self._stride, slice(start, stop)

    def _split(self, entries: BagEntries) -> Iterator[tuple[BagEntries, Array]]:
        """Each actor's entries, whose bags are numbered anew, and those bags."""
        places, actors = np.divmod(concrete(entries.rows), len(self._peers))
        for k in range(len(self._peers)):
            own = entries._replace(rows=places).at(np.flatnonzero(actors == k))
            numbers, bags = factorize(own.bags)
            yield own._replace(bags=numbers), bags

    # The whole table

    def progress(self) -> Progress:
        """Each actor has versions of its own, so the first one's stand for the table's."""
        each = self.ask_all(ShardActor.progress)
        return Progress(min(steps for steps, _ in each), each[0].version)

    def clone(self) -> ShardedRows:
        self.progress()  # A table that is lost or closed says so.
        addresses = [shard.address for shard in self._peers.shards]
        with seceded():
            copy = create_shards(self.scheduler, self._schema, self._gpu, addresses)
        try:
            self.ask(ShardActor.between_steps, [(ShardActor.copy_to, copy._peers)])
        except BaseException:
            copy.close()
            raise
        return copy

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        self.ask(
            ShardActor.write, writes("weights", rows, columns, to_host(block), len(self._peers))
        )

    def snapshot(self, name: str) -> tuple[list[Any], bool]:
        self.progress()  # A closed client is named as the cause, before it is used.
        # Dask cannot describe chunks on a GPU in a process that has none.
        client, gpu = self.scheduler, self._gpu and find_gpus().visible > 0
        count = len(pieces(self._schema.rows, self.piece_rows))
        chunks: list[Any] = [Future((name, k, 0), client) for k in range(count)]
        self.ask(
            ShardActor.between_steps, [(ShardActor.snapshot, name, self.piece_rows, gpu, client.id)]
        )
        return chunks, gpu

    def save(self, draft: Draft) -> Progress:
        return Progress(
            *self.ask(ShardActor.between_steps, [(ShardActor.save, draft, self.piece_rows)])[0]
        )

    def load(self, path: Location, manifest: Manifest) -> None:
        self.ask_all(ShardActor.load, path, manifest)

    def note_checkpoint(self, path: Location, steps: int) -> None:
        self._peers.unwrap(Message(None, Checkpoint(steps, time.time(), str(path))))
        self.progress()  # Any call tells the actors.
