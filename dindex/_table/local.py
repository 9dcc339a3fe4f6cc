"""The ``Rows`` of a table that lives in this process."""

from __future__ import annotations

import os
import threading
import uuid
from typing import Any

from dindex._core.arrays import Array, Scalar, on_gpu
from dindex._eager.context import working_on
from dindex._io.locations import Location
from dindex._table import batches, memory, reruns
from dindex._table.batches import BagBatch, BagEntries
from dindex._table.changes import Arrays, Assignment, Change, Step
from dindex._table.checkpoint import Draft, Manifest, read_piece
from dindex._table.schema import Progress, Schema, pieces
from dindex._table.shard import TABLE, Shard, allocating

_HERE = "this process"


class LocalRows:
    #: Tasks in other processes could not reach the rows.
    scheduler = "threads"

    def __init__(self, schema: Schema, gpu: bool) -> None:
        if not gpu:
            memory.require(schema.rows * schema.row_bytes, memory.free_in_process(), TABLE, _HERE)
        with allocating(schema.rows * schema.row_bytes, gpu, _HERE) as xp:
            arrays = {
                name: xp.empty((schema.rows, columns), dtype)
                for name, (columns, dtype) in schema.arrays.items()
            }
        self._schema, self._shard = schema, Shard(schema, arrays, [0, 0])
        self.piece_rows, self.pid = schema.piece_rows(), os.getpid()
        #: Held for a step, and for as long as steps must wait. Lookups do not take it.
        self._order = threading.RLock()

    def to_device(self, x: Array) -> Array:
        return self._shard.to_device(x)

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        self._shard.write("weights", rows, columns, block)

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        return self._shard.access(
            lambda arrays: batches.lookup(arrays["weights"], indices, mode, fill_value)
        )

    def bag(self, bags: BagBatch) -> Array:
        return self._shard.access(lambda arrays: batches.bag(arrays["weights"], bags))

    def update(self, rows: Array, g: Array, lr: float) -> None:
        self._apply(rows, Step(batches.lookup_gradient(rows, g, self._schema.rows), lr))

    def update_bags(self, entries: BagEntries, bag_grads: Array, lr: float) -> None:
        gradient = batches.bag_gradient(entries, bag_grads, self._schema.rows)
        self._apply(entries.rows, Step(gradient, lr))

    def assign(self, rows: Array, values: Array) -> None:
        self._apply(rows, Assignment(rows, {"weights": values}))

    def _apply(self, rows: Array, change: Change) -> None:
        if reruns.is_new_in_task(reruns.next_claim(self._shard.origin.lineage, rows)):
            with self._order:
                self._shard.apply(change)

    def progress(self) -> Progress:
        return self._shard.progress()

    def export_state(self) -> tuple[dict[str, Array], int]:
        def copies(arrays: Arrays) -> tuple[dict[str, Array], int]:
            return {name: x.copy() for name, x in arrays.items()}, self.progress().steps

        self._require_memory(self._schema.rows * self._schema.row_bytes, "a copy of the table")
        return self._shard.access(copies)

    def import_state(self, arrays: Arrays, steps: int) -> None:
        with self._order:
            self._shard.restore(arrays, Progress(steps, uuid.uuid4().hex))

    def clone(self) -> LocalRows:
        with working_on(self._shard.device):
            copy = LocalRows(self._schema, on_gpu(self._shard.device))
        copy._shard.copy_from(self._shard)
        return copy

    def _require_memory(self, nbytes: int, what: str) -> None:
        if not on_gpu(self._shard.device):
            memory.require(nbytes, memory.free_in_process(), what, _HERE)

    def snapshot(self, name: str) -> tuple[list[Any], bool]:
        self._require_memory(self._schema.placeholder.nbytes, "a snapshot")
        spans = pieces(self._schema.rows, self.piece_rows)
        blocks = self._shard.access(lambda arrays: [arrays["weights"][at].copy() for at in spans])
        return blocks, on_gpu(self._shard.device)

    def save(self, draft: Draft) -> Progress:
        with self._order:
            for name in self._schema.arrays:
                for rows in pieces(self._schema.rows, self.piece_rows):
                    draft.write_piece(name, rows, self._shard.read(name, rows))
            return self.progress()

    def load(self, path: Location, manifest: Manifest) -> None:
        for name in manifest.arrays:
            for rows in pieces(self._schema.rows, manifest.piece_rows):
                self._shard.write(name, rows, slice(None), read_piece(path, name, rows))
        self._shard.restore({}, manifest.progress)

    def note_checkpoint(self, path: Location, steps: int) -> None:
        """These rows are never lost."""

    def for_other_processes(self) -> None:
        return None

    def close(self) -> None:
        with self._order:
            self._shard.close()
