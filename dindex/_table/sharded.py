"""The ``Rows`` of a table on the workers of a cluster, as a caller sees them.

Rows are dealt out in turn, so the busy start of a table that is sorted by frequency is shared by
all. A batch goes to the mapped shards if this process can map them, and else by messages.
"""

from __future__ import annotations

import time
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from distributed import Client, Future, Worker, wait, worker_client

from dindex._cluster.gpus import find_gpus
from dindex._core.arrays import Array, Scalar, device_of, on_gpu, to_host
from dindex._core.dask_compat import workers_of
from dindex._core.errors import TableLostError
from dindex._core.reducers import LINEAR
from dindex._io.locations import Location
from dindex._table import batches, mappings, memory, transfers
from dindex._table.actor import ShardActor
from dindex._table.batches import BagBatch, BagEntries
from dindex._table.changes import Assignment, Change, Step
from dindex._table.checkpoint import Draft, Manifest
from dindex._table.connection import Connection
from dindex._table.deadlocks import current_worker
from dindex._table.journal import Unavailable
from dindex._table.mapped import MappedTable
from dindex._table.messages import RemoteTable
from dindex._table.peers import (
    POLL_INTERVAL_S,
    Checkpoint,
    Message,
    Peers,
    Request,
    ShardAddress,
    request,
)
from dindex._table.plugins import KEY_PREFIX, KeepShardsAlive
from dindex._table.reruns import Claim, next_claim
from dindex._table.schema import Progress, Schema, pieces
from dindex._table.shard import TABLE, moved_to


def seceded() -> AbstractContextManager[object]:
    """Free the calling task's thread, which the tasks that make a table may need."""
    return worker_client() if current_worker() else nullcontext()


def create_shards(
    client: Client, schema: Schema, gpu: bool, addresses: Sequence[str] = ()
) -> ShardedRows:
    """Make rows of zeros on these workers, or by default on all that are there now."""
    scheduler: Any = client.scheduler
    client.register_plugin(KeepShardsAlive())
    workers = workers_of(client)
    if not workers:
        raise RuntimeError(
            "the cluster has no workers to hold the table: call wait_for_workers, and first give "
            "an adaptive cluster a minimum"
        )
    if gone := set(addresses) - workers.keys():
        raise TableLostError(f"its worker {min(gone)} is gone")
    addresses = addresses or sorted(workers)[: schema.rows]
    hosts = {address: workers[address]["host"] for address in addresses}
    peers = Peers(tuple(ShardAddress(each, KEY_PREFIX + uuid.uuid4().hex) for each in hosts))
    if not gpu:
        _require_memory(client, schema, hosts)
    connection = Connection(peers, scheduler.address, client.scheduler_info()["id"], client)
    rows = ShardedRows(schema, connection, gpu)
    try:
        rows.start(client)
        connection.ask_all(request(ShardActor.allocate, gpu))
    except BaseException:
        rows.close()
        raise
    return rows


def _require_memory(client: Client, schema: Schema, hosts: dict[str, str]) -> None:
    """Check that each shard fits, and not by a task, which a full worker would never start."""
    counts = Counter(hosts.values())
    sharing = {address: counts[host] for address, host in hosts.items()}
    nbytes = schema.shard_rows(len(hosts)) * schema.row_bytes
    for address, free in client.run(_free_bytes, sharing, workers=list(hosts)).items():
        memory.require(nbytes, free, TABLE, f"the worker {address}, one of {len(hosts)}")


async def _free_bytes(sharing: dict[str, int], dask_worker: Worker) -> int:
    mappings.release_resident()  # They are mapped again if they still fit.
    return await memory.free_on_worker(sharing, dask_worker)


class ShardedRows:
    pid = None

    def __init__(self, schema: Schema, connection: Connection, gpu: bool) -> None:
        self._schema, self._connection, self._gpu = schema, connection, gpu
        self._peers, self._remote = connection.peers, RemoteTable(schema, connection)
        self._key = self._peers.shards[0].key
        self.piece_rows = schema.piece_rows(len(self._peers))
        #: From the first batch on, it says where all batches go. ``None`` is the host.
        self._devices: list[Array | None] = [] if gpu else [None]
        #: Only the process that made the table has these. Dask drops the actors with them.
        self._actors: list[Future[Any]] = []

    def start(self, client: Client) -> None:
        shards = self._peers.shards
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
        return ShardedRows(self._schema, self._connection.for_other_processes(), self._gpu)

    def close(self) -> None:
        mappings.release(self._key)
        try:
            if all(actor.status in ("finished", "error") for actor in self._actors):
                with suppress(TableLostError):
                    self._connection.ask_all(request(ShardActor.close))
        finally:
            for actor in self._actors:
                actor.release()

    @property
    def scheduler(self) -> Client:
        return self._connection.client

    # A batch

    def _map(self, like: Array) -> MappedTable | None:
        self._connection.server()
        ask_all = self._connection.ask_all
        return mappings.map_table(
            self._key, self._schema, like, lambda: ask_all(request(ShardActor.export))
        )

    def _mapped(self, batch: Array) -> MappedTable:
        """Return the mapped shards if they can serve this batch, or raise ``Unavailable``."""
        table = self._map(batch) if on_gpu(batch) == self._gpu else None
        if table is None or device_of(table.device) != device_of(batch):
            raise Unavailable
        if table.checkpoint_stamp != self._peers.checkpoint_stamp or not self._connection.is_idle():
            self._remote.progress()  # It brings the news, after this thread's last change.
        return table

    def to_device(self, x: Array) -> Array:
        if not self._devices:
            self._devices.append(table.device if (table := self._map(x)) else None)
        return moved_to(x, self._devices[0])

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        with suppress(Unavailable):
            return self._mapped(indices).lookup(indices, mode, fill_value)
        return self._remote.lookup(indices, mode, fill_value)

    def bag(self, bags: BagBatch) -> Array:
        with suppress(Unavailable):
            return self._mapped(bags.indices).bag(bags)
        if bags.in_order and bags.reduce in LINEAR and not self._gpu:
            return self._remote.bag_in_order(bags)
        return self._remote.bag(bags)

    def update(self, rows: Array, g: Array, lr: float) -> None:
        claim, size = next_claim(self._key, rows), self._schema.rows
        with suppress(Unavailable):
            return self._apply(
                rows, lambda: Step(batches.lookup_gradient(rows, g, size), lr), claim
            )
        self._remote.update(rows, g, lr, claim)

    def update_bags(self, entries: BagEntries, bag_grads: Array, lr: float) -> None:
        def step() -> Step:
            return Step(batches.bag_gradient(entries, bag_grads, self._schema.rows), lr)

        claim = next_claim(self._key, entries.rows)
        with suppress(Unavailable):
            return self._apply(entries.rows, step, claim)
        self._remote.update_bags(entries, bag_grads, lr, claim)

    def assign(self, rows: Array, values: Array) -> None:
        claim = next_claim(self._key, rows)
        with suppress(Unavailable):
            return self._apply(rows, lambda: Assignment(rows, {"weights": values}), claim)
        self._remote.assign(rows, values, claim)

    def _apply(self, rows: Array, prepare: Callable[[], Change], claim: Claim | None) -> None:
        """Make a change on the mapped shards, or raise ``Unavailable``."""
        table, change = self._mapped(rows), prepare()
        entries, ask = len(change.rows), self._connection.ask_first
        log = mappings.journal_for(
            self._key,
            self._schema,
            entries,
            lambda: ask(request(ShardActor.reserve_journal, entries)),
        )
        table.apply(change, log, claim)

    # The whole table

    def progress(self) -> Progress:
        if table := mappings.find(self._key):
            with suppress(Unavailable):
                return self._mapped(table.device).progress()
        return self._remote.progress()

    def _between_steps(self, each: Request[None]) -> Progress:
        return Progress(*self._connection.ask_first(request(ShardActor.between_steps, each)))

    def clone(self) -> ShardedRows:
        self.progress()  # A table that is lost or closed says so.
        addresses = [shard.address for shard in self._peers.shards]
        with seceded():
            copy = create_shards(self.scheduler, self._schema, self._gpu, addresses)
        try:
            self._between_steps(request(ShardActor.copy_to, copy._peers))
        except BaseException:
            copy.close()
            raise
        return copy

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        parts = transfers.writes("weights", rows, columns, to_host(block), len(self._peers))
        self._connection.ask(parts)

    def snapshot(self, name: str) -> tuple[list[Any], bool]:
        self.progress()  # A closed client is named as the cause, before it is used.
        # Dask cannot describe chunks on a GPU in a process that has none.
        client, gpu = self.scheduler, self._gpu and find_gpus().visible > 0
        count = len(pieces(self._schema.rows, self.piece_rows))
        chunks: list[Any] = [Future((name, k, 0), client) for k in range(count)]
        self._between_steps(request(transfers.snapshot, name, self.piece_rows, gpu, client.id))
        return chunks, gpu

    def save(self, draft: Draft) -> Progress:
        return self._between_steps(request(transfers.save, draft, self.piece_rows))

    def load(self, path: Location, manifest: Manifest) -> None:
        self._connection.ask_all(request(transfers.load, path, manifest))

    def note_checkpoint(self, path: Location, steps: int) -> None:
        self._peers.unwrap(Message(None, Checkpoint(steps, time.time(), str(path))))
        self._remote.progress()  # Any message tells the actors.
