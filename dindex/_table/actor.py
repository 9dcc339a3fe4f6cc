"""The actor that holds one worker's rows.

An update is first *staged* on every actor, which changes nothing. Then the first actor *commits*
it: it gives the update its turn, and has all apply it. So all actors make the same steps in the
same order, and a caller that dies leaves no half of one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from inspect import iscoroutinefunction
from typing import Any

import numpy as np
from distributed import get_worker

from dindex._core import dask_compat
from dindex._core.arrays import Array, contiguous, to_host
from dindex._core.errors import TableLostError
from dindex._core.optimizers import Gradient
from dindex._eager.context import working_on
from dindex._eager.rows import aligned
from dindex._eager.transport import register_cupy_serializers
from dindex._io.locations import Location
from dindex._ops.bag.api import embedding_bag
from dindex._ops.gather.api import gather
from dindex._table import batches
from dindex._table.batches import BagEntries
from dindex._table.checkpoint import Draft, Manifest, read_piece
from dindex._table.peers import Message, Peers
from dindex._table.reruns import Claim, is_new
from dindex._table.schema import Progress, Schema, pieces
from dindex._table.shard import CLOSED, Shard


def shard_slices(rows: slice, actors: int) -> list[tuple[slice, slice]]:
    """For each actor: which of these rows it has, and where it keeps them."""
    return [
        (
            slice((k - rows.start) % actors, None, actors),
            slice(len(range(k, rows.start, actors)), len(range(k, rows.stop, actors))),
        )
        for k in range(actors)
    ]


def writes(name: str, rows: slice, columns: slice, block: Array, actors: int) -> list[Any]:
    """The arguments of each actor's ``write``, for some consecutive rows of the table."""
    slices = shard_slices(rows, actors)
    return [(name, own, columns, contiguous(block[part])) for part, own in slices]


class ShardActor:
    """Arrays come and go on the host. Rows are given by their place in this shard."""

    _shard: Shard

    def __init__(self, schema: Schema, peers: Peers, number: int) -> None:
        self._schema, self._number, self._worker = schema, number, get_worker()
        self._peers = Peers(peers.shards)
        self._staged: dict[str, Gradient] = {}
        self._closed = False
        # Only the first actor uses these. Every call reaches it, so it can refuse for all.
        self._order = asyncio.Lock()
        self._broken: str | None = None

    async def answer(self, message: Message) -> Message:
        """Run a method. One that is no coroutine takes a thread, so the worker stays awake."""
        method, *args = self._peers.unwrap(message)
        if method is not ShardActor.close:
            self._require_usable()
        if iscoroutinefunction(method):
            return self._peers.wrap(await method(self, *args))
        return self._peers.wrap(await asyncio.to_thread(method, self, *args))

    def _require_usable(self) -> None:
        if self._closed:
            raise ValueError(CLOSED)
        if self._broken:
            raise self._peers.lost(self._broken)

    def allocate(self, gpu: bool) -> None:
        where = f"the worker {self._worker.address}"
        self._shard = Shard(self._schema, gpu, where, self._number, len(self._peers))

    def close(self) -> None:
        self._closed = True
        self._staged.clear()
        if hasattr(self, "_shard"):
            self._shard.close()

    def progress(self) -> Progress:
        return self._shard.progress()

    # A batch

    def lookup(self, rows: Array) -> Array:
        return self._shard.access(lambda arrays: to_host(gather(arrays["weights"], rows)))

    def bag(self, entries: BagEntries, bags: int, reduce: Any) -> Array:
        rows, ids, weights = entries
        return self._shard.access(
            lambda arrays: to_host(
                embedding_bag(arrays["weights"], rows, ids, bags, reduce=reduce, weights=weights)
            )
        )

    def stage(self, update: str, rows: Array, sums: Array) -> None:
        # In a message, an array may start at any byte.
        self._staged[update] = Gradient(*(self._shard.to_device(aligned(x)) for x in (rows, sums)))

    def stage_bags(self, update: str, entries: BagEntries, bag_grads: Array) -> None:
        to_device = self._shard.to_device
        rows, bags, weights = entries
        entries = BagEntries(
            to_device(rows), to_device(bags), None if weights is None else to_device(weights)
        )
        with working_on(self._shard.device):
            self._staged[update] = batches.bag_gradient(
                entries, to_device(bag_grads), self._schema.rows
            )

    async def discard(self, update: str) -> None:
        self._staged.pop(update, None)

    async def commit(self, update: str, lr: float, claim: Claim | None) -> None:
        async with self._order:
            self._require_usable()
            # Claimed here, as a caller might die between its claim and the commit.
            if claim and not await is_new(self._worker, claim):
                await self._peers.ask_all(self._worker, ShardActor.discard, update)
                return
            try:
                await self._peers.ask_all(self._worker, ShardActor.apply, update, lr)
            except Exception as error:
                cause = error.args[0] if isinstance(error, TableLostError) else repr(error)
                self._broken = f"an update may have reached only some of its rows, as {cause}"
                self._require_usable()

    def apply(self, update: str, lr: float) -> None:
        self._shard.step(self._staged.pop(update), lr)

    # The whole table, of which each actor takes every n-th piece

    def read(self, name: str, rows: slice) -> Array:
        return self._shard.read(name, rows)

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        self._shard.write(name, rows, columns, block)

    async def between_steps(self, method: Any, *args: Any) -> Progress:
        """Have all actors run ``method`` while updates wait, and give the progress."""
        async with self._order:
            self._require_usable()
            await self._peers.ask_all(self._worker, method, *args)
            return await asyncio.to_thread(self.progress)

    def copy_to(self, copies: Peers) -> None:
        """Fill this worker's actor of a new table, whose rows are dealt out alike."""
        actor = dask_compat.local_actor(self._worker, copies.shards[self._number].key)
        actor._shard.copy_from(self._shard)

    async def save(self, draft: Draft, piece_rows: int) -> None:
        for name in self._schema.arrays:
            for rows in self._own_pieces(piece_rows):
                block = await self._collect(name, rows)
                await asyncio.to_thread(draft.write_piece, name, rows, block)

    async def load(self, path: Location, manifest: Manifest) -> None:
        for name in manifest.arrays:
            for rows in self._own_pieces(manifest.piece_rows):
                block = await asyncio.to_thread(read_piece, path, name, rows)
                parts = writes(name, rows, slice(None), block, len(self._peers))
                await self._peers.ask(self._worker, ShardActor.write, parts)
        await asyncio.to_thread(self._shard.restore, {}, manifest.progress)

    async def snapshot(self, name: str, piece_rows: int, gpu: bool, client: str) -> None:
        """Make chunks that belong to ``client``, as if it had scattered them: they can spill."""
        for rows in self._own_pieces(piece_rows):
            key, block = (name, rows.start // piece_rows, 0), await self._collect("weights", rows)
            if gpu:
                block = await asyncio.to_thread(self._shard.to_device, block)
                register_cupy_serializers()
            await dask_compat.store_for_client(self._worker, key, block, client)

    def _own_pieces(self, piece_rows: int) -> Sequence[slice]:
        return pieces(self._schema.rows, piece_rows)[self._number :: len(self._peers)]

    async def _collect(self, name: str, rows: slice) -> Array:
        slices, (columns, dtype) = shard_slices(rows, len(self._peers)), self._schema.arrays[name]
        parts = await self._peers.ask(
            self._worker, ShardActor.read, [(name, own) for _, own in slices]
        )
        block = np.empty((rows.stop - rows.start, columns), dtype)
        for (where, _), part in zip(slices, parts, strict=True):
            block[where] = part
        return block
