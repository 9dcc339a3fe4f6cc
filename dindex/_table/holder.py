"""The actor that holds one worker's rows.

An update is first *staged* on every holder, which changes nothing. Then the first holder *commits*
it: it gives the update its turn, and has all apply it. So all holders make the same steps in the
same order, and a caller that dies leaves no half of one.
"""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from inspect import iscoroutinefunction
from pathlib import Path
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
from dindex._ops.bag.api import embedding_bag
from dindex._ops.gather.api import gather
from dindex._table import batches
from dindex._table.batches import Entries
from dindex._table.checkpoint import Draft, Manifest, read_piece
from dindex._table.peers import Message, Peers
from dindex._table.reruns import Claim, is_new
from dindex._table.schema import Progress, Schema, pieces
from dindex._table.shard import CLOSED, Shard


def shares_of(rows: slice, holders: int) -> list[tuple[slice, slice]]:
    """For each holder: which of these rows it has, and where it keeps them."""
    return [
        (
            slice((k - rows.start) % holders, None, holders),
            slice(len(range(k, rows.start, holders)), len(range(k, rows.stop, holders))),
        )
        for k in range(holders)
    ]


def writes(name: str, rows: slice, columns: slice, block: Array, holders: int) -> list[Any]:
    """The arguments of each holder's ``write``, for some consecutive rows of the table."""
    shares = shares_of(rows, holders)
    return [(name, own, columns, contiguous(block[part])) for part, own in shares]


class Holder:
    """Arrays come and go on the host. Rows are given by their place in this shard."""

    _shard: Shard

    def __init__(self, schema: Schema, peers: Peers, number: int) -> None:
        self._schema, self._number, self._worker = schema, number, get_worker()
        self._peers = Peers(peers.homes)
        self._staged: dict[str, Gradient] = {}
        self._closed = False
        # Only the first holder uses these. Every call reaches it, so it can refuse for all.
        self._order = asyncio.Lock()
        self._broken: str | None = None

    async def answer(self, message: Message) -> Message:
        """Run a method. One that is no coroutine takes a thread, so the worker stays awake."""
        method, *args = self._peers.open(message)
        if method is not Holder.close:
            self._require_whole()
        if iscoroutinefunction(method):
            return self._peers.seal(await method(self, *args))
        return self._peers.seal(await asyncio.to_thread(method, self, *args))

    def _require_whole(self) -> None:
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

    def bag(self, entries: Entries, bags: int, reduce: Any) -> Array:
        rows, ids, weights = entries
        return self._shard.access(
            lambda arrays: to_host(
                embedding_bag(arrays["weights"], rows, ids, bags, reduce=reduce, weights=weights)
            )
        )

    def stage(self, update: str, rows: Array, sums: Array) -> None:
        # In a message, an array may start at any byte.
        self._staged[update] = Gradient(*(self._shard.near(aligned(x)) for x in (rows, sums)))

    def stage_bags(self, update: str, entries: Entries, shares: Array) -> None:
        near = self._shard.near
        rows, bags, weights = entries
        entries = Entries(near(rows), near(bags), None if weights is None else near(weights))
        with working_on(self._shard.device):
            self._staged[update] = batches.of_bags(entries, near(shares), self._schema.rows)

    async def discard(self, update: str) -> None:
        self._staged.pop(update, None)

    async def commit(self, update: str, lr: float, claim: Claim | None) -> None:
        async with self._order:
            self._require_whole()
            # Claimed here, as a caller might die between its claim and the commit.
            if claim and not await is_new(self._worker, claim):
                await self._peers.ask_all(self._worker, Holder.discard, update)
                return
            try:
                await self._peers.ask_all(self._worker, Holder.apply, update, lr)
            except Exception as error:
                cause = error.args[0] if isinstance(error, TableLostError) else repr(error)
                self._broken = f"an update may have reached only some of its rows, as {cause}"
                self._require_whole()

    def apply(self, update: str, lr: float) -> None:
        self._shard.step(self._staged.pop(update), lr)

    # The whole table, of which each holder takes every n-th piece

    def read(self, name: str, rows: slice) -> Array:
        return self._shard.read(name, rows)

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        self._shard.write(name, rows, columns, block)

    async def between_steps(self, method: Any, *args: Any) -> Progress:
        """Have all holders run ``method`` while updates wait, and give the progress."""
        async with self._order:
            self._require_whole()
            await self._peers.ask_all(self._worker, method, *args)
            return await asyncio.to_thread(self.progress)

    def copy_to(self, copies: Peers) -> None:
        """Fill this worker's holder of a new table, whose rows are dealt out alike."""
        holder = dask_compat.local_actor(self._worker, copies.homes[self._number].key)
        holder._shard.copy_from(self._shard)

    async def save(self, draft: Draft, piece_rows: int) -> None:
        for name in self._schema.arrays:
            for rows in self._own_pieces(piece_rows):
                block = await self._collect(name, rows)
                await asyncio.to_thread(draft.write_piece, name, rows, block)

    async def load(self, path: Path, manifest: Manifest) -> None:
        for name in manifest.arrays:
            for rows in self._own_pieces(manifest.piece_rows):
                block = await asyncio.to_thread(read_piece, path, name, rows)
                parts = writes(name, rows, slice(None), block, len(self._peers))
                await self._peers.ask(self._worker, Holder.write, parts)
        await asyncio.to_thread(self._shard.restore, {}, manifest.progress)

    async def snapshot(self, name: str, piece_rows: int, gpu: bool, client: str) -> None:
        """Make chunks that belong to ``client``, as if it had scattered them: they can spill."""
        for rows in self._own_pieces(piece_rows):
            key, block = (name, rows.start // piece_rows, 0), await self._collect("weights", rows)
            if gpu:
                block = await asyncio.to_thread(self._shard.near, block)
                register_cupy_serializers()
            await dask_compat.store_for_client(self._worker, key, block, client)

    def _own_pieces(self, piece_rows: int) -> Sequence[slice]:
        return pieces(self._schema.rows, piece_rows)[self._number :: len(self._peers)]

    async def _collect(self, name: str, rows: slice) -> Array:
        shares, (columns, dtype) = shares_of(rows, len(self._peers)), self._schema.arrays[name]
        parts = await self._peers.ask(self._worker, Holder.read, [(name, own) for _, own in shares])
        block = np.empty((rows.stop - rows.start, columns), dtype)
        for (where, _), part in zip(shares, parts, strict=True):
            block[where] = part
        return block
