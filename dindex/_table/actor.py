"""The actor that holds one worker's rows.

A change that comes by messages is a two-phase commit. It is *staged* on every actor, which changes
nothing. Then the first actor *commits* it: it gives the change its turn, and has all apply it. So
all make the same steps in the same order, and a caller that dies leaves no half of one. What it has
staged *expires* after a lease. Any request may arrive twice, after a connection has dropped, and
then acts once.

Callers that have mapped the rows take the same turns and locks, as ``journal`` describes.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from distributed import get_worker

from dindex._core import dask_compat
from dindex._core.arrays import Array, on_gpu, to_host
from dindex._core.errors import TableLostError
from dindex._core.optimizers import Gradient
from dindex._core.programs import size_class
from dindex._eager.context import working_on
from dindex._eager.rows import aligned
from dindex._eager.transport import register_cupy_serializers
from dindex._ops.bag.api import embedding_bag
from dindex._table import batches, journal, memory, reruns
from dindex._table.batches import BagEntries
from dindex._table.changes import Assignment, Change, Step
from dindex._table.journal import ExportedShard, Journal, Unavailable, journal_columns
from dindex._table.peers import Message, Peers, Request, request
from dindex._table.plugins import ReleaseShards
from dindex._table.reruns import Claim
from dindex._table.schema import Progress, Schema
from dindex._table.shard import ASSIGNMENTS, CLOSED, STEPS, Shard, allocating
from dindex._table.shared_memory import ExportedBlock, SharedBlock, block_bytes, locked

Result = TypeVar("Result")


class ShardActor:
    """Arrays come and go on the host. Rows are given by their place in this shard."""

    _shard: Shard

    def __init__(self, schema: Schema, peers: Peers, number: int) -> None:
        self.schema, self.number, self.worker = schema, number, get_worker()
        self.peers = Peers(peers.shards)
        self._block: SharedBlock | None = None
        self._staged: dict[str, Change] = {}
        self._running: dict[str, asyncio.Future[Any]] = {}
        self._closed, self._device_bytes = False, 0
        self._lost: str | None = None
        # Only the first actor uses these.
        self._order, self._order_queue = SharedBlock.create(0), asyncio.Lock()
        self._journal: Journal | None = None
        self._committing: str | None = None
        self._expired: set[str] = set()

    async def answer(self, message: Message[Request[Result]]) -> Message[Result]:
        """Run a request, or wait for it if it is running already."""
        call = self.peers.unwrap(message)
        if self._block:
            self._block.header[journal.CHECKPOINT] = self.peers.checkpoint_stamp
        running = self._start(call.id, partial(self._run, call))
        return self.peers.wrap(await asyncio.shield(running))

    def _start(self, key: str, work: Callable[[], Awaitable[Result]]) -> asyncio.Future[Result]:
        """Start some work unless it is running. Its error is only for those who wait for it."""

        async def run() -> Result:
            try:
                return await work()
            finally:
                del self._running[key]

        if not (running := self._running.get(key)):
            running = self._running[key] = asyncio.ensure_future(run())
            running.add_done_callback(lambda done: done.cancelled() or done.exception())
        return running

    async def _run(self, call: Request[Any]) -> Any:
        """Call a method. One that is no coroutine takes a thread, so the worker stays awake."""
        while True:
            if call.method is not ShardActor.close:
                self._require_usable()
            if iscoroutinefunction(call.method):
                return await call.method(self, *call.args, **call.kwargs)
            try:
                return await asyncio.to_thread(call.method, self, *call.args, **call.kwargs)
            except Unavailable:
                await self.peers.ask(self.worker, [request(ShardActor.recover)])

    def _require_usable(self) -> SharedBlock | None:
        if self._closed:
            raise ValueError(CLOSED)
        if self._lost:
            raise self.peers.lost(self._lost)
        return self._block

    def _locked(self, work: Callable[[], Result], dirty: bool = False) -> Result:
        """Call ``work`` while no other process uses the rows, which are whole unless ``dirty``."""
        block = self._require_usable()
        assert block is not None

        def checked() -> Result:
            if block.header[journal.DIRTY] and not dirty:
                raise Unavailable
            try:
                return work()
            finally:
                self._shard.synchronize()

        return locked([block], checked)

    # Memory

    async def allocate(self, gpu: bool) -> None:
        if self._block:
            return
        schema, number, count = self.schema, self.number, len(self.peers)
        nbytes = block_bytes(schema.arrays, schema.shard_rows(count))

        def allocate() -> SharedBlock:
            with allocating(nbytes, gpu, f"the worker {self.worker.address}"):
                block = SharedBlock.create(nbytes, gpu)
            whole = block.arrays(schema.arrays, schema.shard_rows(count))
            arrays = schema.shard_arrays(whole, number, count)
            self._shard = Shard(schema, arrays, block.header, number, count)
            self._shard.synchronize()
            return block

        await ReleaseShards.watch(self.worker, self.peers.shards[number].key, self)
        self._count_on_device(nbytes if gpu else 0)
        self._block = await asyncio.to_thread(allocate)

    def _count_on_device(self, nbytes: int) -> None:
        """Count so many more bytes towards the worker's ``device_memory_limit``."""
        if nbytes:
            register_cupy_serializers()
            self._device_bytes += nbytes
            dask_compat.reserve_device_memory(self.worker, nbytes)

    async def export(self) -> ExportedShard | None:
        """Describe the rows for a caller that would map them, if they can be shared."""
        if not (self._block and self._block.exported and self._order.exported):
            return None
        order = None if self.number else self._order.exported
        return ExportedShard(self._block.exported, order, self._shard.origin)

    def mark_lost(self, why: str) -> None:
        """Refuse all later calls, also those of callers that have mapped the rows."""
        self._lost = self._lost or why
        for block in self._block, self._journal and self._journal.block:
            if block:
                block.close()

    async def close(self) -> None:
        self._closed = True
        self.mark_lost(CLOSED)
        await self.free()

    async def free(self) -> None:
        """Give the memory back, once no caller is using it."""
        if block := self._block:
            await asyncio.to_thread(locked, [block], self._shard.close)
            block.discard()
        self._block = self._journal = None
        self._staged.clear()
        self._count_on_device(-self._device_bytes)

    # A batch

    def progress(self) -> Progress:
        return self._locked(self._shard.progress)

    def lookup(self, rows: Array) -> Array:
        return self._read(lambda weights: batches.lookup(weights, rows, "raise", None))

    def bag(self, entries: BagEntries, bags: int, reduce: Any) -> Array:
        rows, ids, factors = entries
        return self._read(
            lambda weights: embedding_bag(weights, rows, ids, bags, reduce=reduce, weights=factors)
        )

    def _read(self, work: Callable[[Array], Array]) -> Array:
        access = self._shard.access
        return self._locked(lambda: access(lambda arrays: to_host(work(arrays["weights"]))))

    def to_device(self, x: Array) -> Array:
        """Return an array of a message, where it may start at any byte, beside the rows."""
        return self._shard.to_device(aligned(x))

    def _in_table(self, rows: Array) -> Array:
        return rows * len(self.peers) + self.number

    def step_of(self, rows: Array, sums: Array, lr: float) -> Change:
        return Step(Gradient(self.to_device(self._in_table(rows)), self.to_device(sums)), lr)

    def step_of_bags(self, entries: BagEntries, bag_grads: Array, lr: float) -> Change:
        entries = entries._replace(rows=self._in_table(entries.rows)).map(self.to_device)
        with working_on(self._shard.device):
            gradient = batches.bag_gradient(entries, self.to_device(bag_grads), self.schema.rows)
        return Step(gradient, lr)

    def assignment_of(self, rows: Array, values: Array) -> Change:
        return Assignment(self.to_device(rows), {"weights": self.to_device(values)})

    async def stage(self, name: str, make: Request[Change], lease: float) -> None:
        """Keep a change for its commit, which must be asked for within ``lease`` seconds."""
        self._staged[name] = await asyncio.to_thread(make.method, self, *make.args, **make.kwargs)
        asyncio.get_running_loop().call_later(lease, self._on_lease_end, name, lease)

    def _on_lease_end(self, name: str, lease: float) -> None:
        if self._lost:
            self._staged.clear()
        elif name in self._staged:
            expire = request(ShardActor.expire, name)
            self._start(name, partial(self.peers.ask, self.worker, [expire]))
            # The first actor may be out of reach for now.
            asyncio.get_running_loop().call_later(lease, self._on_lease_end, name, lease)

    async def is_staged(self, name: str) -> bool:
        return name in self._staged

    async def discard(self, name: str) -> None:
        self._staged.pop(name, None)

    def apply(self, name: str) -> None:
        def apply() -> None:
            if change := self._staged.pop(name, None):
                self._shard.apply(change)

        self._locked(apply)

    def undo(self, old: Assignment, steps: int, assignments: int) -> None:
        """Put back the rows and counts from before a direct change that was cut short."""

        def undo() -> None:
            values = {name: self.to_device(x) for name, x in old.values.items()}
            self._shard.access(Assignment(self.to_device(old.rows), values).apply)
            assert self._block is not None
            self._block.header[STEPS], self._block.header[ASSIGNMENTS] = steps, assignments

        self._locked(undo, dirty=True)

    async def mark_whole(self) -> None:
        """Clear this shard's flag. The first shard's, which stands for all, is cleared last."""
        if self._block and self.number:
            self._block.header[journal.DIRTY] = 0

    # The order of changes, which the first actor keeps

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        """Hold all other changes off, once any that was cut short has been finished or undone."""
        async with self._order_queue:
            with self._order.lock_file() as file:
                try:
                    await asyncio.to_thread(self._order.lock, file)
                    await self._roll_back()
                    await self._finish_commit()
                    yield
                finally:
                    self._order.unlock(file)

    async def recover(self) -> None:
        async with self._turn():
            pass

    async def commit(self, name: str, claim: Claim | None) -> bool:
        """Make a staged change. Return false if it has expired, and so must be staged anew."""
        async with self._turn():
            expired = name in self._expired
            if not expired and name not in self._staged:  # It is made, and the answer was lost.
                return True
            # Claimed here, as a caller might die between its claim and the commit.
            if expired or (claim and not await reruns.is_new(self.worker, claim)):
                await self.peers.ask_all(self.worker, request(ShardActor.discard, name))
                return not expired
            self._committing, self._order.header[journal.COMMITTING] = name, 1
            await self._finish_commit()
            return True

    async def expire(self, name: str) -> None:
        """Drop a change whose caller seems to be gone, unless it has been committed meanwhile."""
        async with self._turn():
            if any(await self.peers.ask_all(self.worker, request(ShardActor.is_staged, name))):
                self._expired.add(name)
                await self.peers.ask_all(self.worker, request(ShardActor.discard, name))

    async def _finish_commit(self) -> None:
        """Have every actor apply the committed change. If that fails, the next turn will."""
        if self._committing is None:
            return
        try:
            await self.peers.ask_all(self.worker, request(ShardActor.apply, self._committing))
        except TableLostError:
            raise
        except Exception as error:
            self.mark_lost(f"an update may have reached only some of its rows, as {error!r}")
            self._require_usable()
        self._committing, self._order.header[journal.COMMITTING] = None, 0

    async def _roll_back(self) -> None:
        """Undo the change of a direct writer that was killed or interrupted before its commit."""
        block, order, worker = self._require_usable(), self._order.header, self.worker
        assert block is not None
        ticket = order[journal.TICKET]
        if not (ticket or block.header[journal.DIRTY]):
            return
        if ticket and block.header[journal.DIRTY]:
            counts = order[STEPS], order[ASSIGNMENTS]
            assert self._journal is not None
            logged = order[journal.ENTRIES], order[journal.ARRAYS], len(self.peers)
            parts = await asyncio.to_thread(self._journal.by_shard, *logged)
            await self.peers.ask(worker, [request(ShardActor.undo, old, *counts) for old in parts])
        if ticket not in (0, journal.UNCLAIMED):
            await reruns.revoke(worker, ticket)
        await self.peers.ask_all(worker, request(ShardActor.mark_whole))
        block.header[journal.DIRTY] = order[journal.TICKET] = 0

    async def reserve_journal(self, entries: int) -> tuple[ExportedBlock, int] | None:
        """Return a journal for at least so many entries and its capacity, if there is room."""
        async with self._turn():
            if self._journal is None or len(self._journal.rows) < entries:
                await self._grow_journal(size_class(max(entries, 1024)))
            log = self._journal
            if log is None or log.block.exported is None or len(log.rows) < entries:
                return None
            return log.block.exported, len(log.rows)

    async def _grow_journal(self, capacity: int) -> None:
        columns, gpu = journal_columns(self.schema), on_gpu(self._shard.device)
        nbytes = block_bytes(columns, capacity)
        if nbytes > journal.MAX_JOURNAL_BYTES or not (gpu or memory.may_allocate(nbytes)):
            return

        def allocate() -> Journal:
            with working_on(self._shard.device):
                log = Journal.of(SharedBlock.create(nbytes, gpu), self.schema, capacity)
            for x in () if gpu else (log.rows, *log.values.values()):
                x[...] = 0  # The pages then count as this worker's.
            return log

        self._count_on_device(nbytes if gpu else 0)
        try:
            old, self._journal = self._journal, await asyncio.to_thread(allocate)
        except MemoryError:
            self._count_on_device(-nbytes if gpu else 0)
            return
        if old:
            old.block.close()
            self._count_on_device(-block_bytes(columns, len(old.rows)) if gpu else 0)

    async def between_steps(self, each: Request[None]) -> Progress:
        """Have all actors run a request while changes wait, and return the progress."""
        async with self._turn():
            await self.peers.ask_all(self.worker, each)
            return await asyncio.to_thread(self.progress)

    # Pieces of the whole table

    def read(self, name: str, rows: slice) -> Array:
        return self._shard.read(name, rows)

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        self._locked(lambda: self._shard.write(name, rows, columns, block))

    def copy_to(self, copies: Peers) -> None:
        """Fill this worker's actor of a new table, whose rows are dealt out alike."""
        actor: ShardActor = dask_compat.local_actor(self.worker, copies.shards[self.number].key)
        actor._locked(lambda: actor._shard.copy_from(self._shard))

    def set_progress(self, progress: Progress) -> None:
        self._shard.restore({}, progress)
