"""Save, load and copy out a sharded table, of which each actor takes every n-th piece.

The coroutines run on the actors, as requests.
"""

import asyncio
from collections.abc import Sequence
from functools import partial

import numpy as np

from dindex._core import dask_compat
from dindex._core.arrays import Array, contiguous
from dindex._io.locations import Location
from dindex._table.actor import ShardActor
from dindex._table.checkpoint import Draft, Manifest, read_piece
from dindex._table.peers import Request, request, retrying
from dindex._table.schema import pieces


def shard_slices(rows: slice, count: int) -> list[tuple[slice, slice]]:
    """Return for each of ``count`` shards which of these rows it has, and where it keeps them."""
    return [
        (
            slice((k - rows.start) % count, None, count),
            slice(len(range(k, rows.start, count)), len(range(k, rows.stop, count))),
        )
        for k in range(count)
    ]


def writes(name: str, rows: slice, columns: slice, block: Array, count: int) -> list[Request[None]]:
    """Return each actor's request to write its part of some consecutive rows of the table."""
    return [
        request(ShardActor.write, name, own, columns, contiguous(block[part]))
        for part, own in shard_slices(rows, count)
    ]


async def save(actor: ShardActor, draft: Draft, piece_rows: int) -> None:
    for name in actor.schema.arrays:
        for rows in _own_pieces(actor, piece_rows):
            block = await _collect(actor, name, rows)
            await asyncio.to_thread(draft.write_piece, name, rows, block)


async def load(actor: ShardActor, path: Location, manifest: Manifest) -> None:
    for name in manifest.arrays:
        for rows in _own_pieces(actor, manifest.piece_rows):
            block = await asyncio.to_thread(read_piece, path, name, rows)
            parts = writes(name, rows, slice(None), block, len(actor.peers))
            await actor.peers.ask(actor.worker, parts)
    await asyncio.to_thread(actor.set_progress, manifest.progress)


async def snapshot(actor: ShardActor, name: str, piece_rows: int, gpu: bool, client: str) -> None:
    """Make chunks that belong to ``client``, as if it had scattered them: they can spill."""
    for rows in _own_pieces(actor, piece_rows):
        key, block = (name, rows.start // piece_rows, 0), await _collect(actor, "weights", rows)
        if gpu:
            block = await asyncio.to_thread(actor.to_device, block)
        await retrying(partial(dask_compat.store_for_client, actor.worker, key, block, client))


def _own_pieces(actor: ShardActor, piece_rows: int) -> Sequence[slice]:
    return pieces(actor.schema.rows, piece_rows)[actor.number :: len(actor.peers)]


async def _collect(actor: ShardActor, name: str, rows: slice) -> Array:
    slices, (columns, dtype) = shard_slices(rows, len(actor.peers)), actor.schema.arrays[name]
    reads = [request(ShardActor.read, name, own) for _, own in slices]
    block = np.empty((rows.stop - rows.start, columns), dtype)
    for (where, _), part in zip(slices, await actor.peers.ask(actor.worker, reads), strict=True):
        block[where] = part
    return block
