"""The ``Rows`` of a table that lives in this process."""

import os
import threading
from pathlib import Path
from typing import Any, cast

from dindex._ops import Segments, embedding_bag, gather
from dindex._spec.arrays import Array, Scalar, on_gpu
from dindex._spec.optimizers import Gradient
from dindex._table import batches, room
from dindex._table.batches import Bags, Entries
from dindex._table.checkpoint import Draft, Manifest, read_piece
from dindex._table.schema import Schema, pieces
from dindex._table.shard import TABLE, Shard

_HERE = "this process"


class LocalRows:
    #: Tasks in other processes could not reach the rows.
    scheduler = "threads"

    def __init__(self, schema: Schema, gpu: bool) -> None:
        if not gpu:
            room.require(schema.rows * schema.row_bytes, room.of_process(), TABLE, _HERE)
        self._schema, self._shard = schema, Shard(schema, schema.rows, gpu, _HERE)
        self.piece_rows, self.pid = schema.piece_rows(), os.getpid()
        #: Held for a step, and for as long as steps must wait. Lookups do not take it.
        self._order = threading.Lock()

    def near(self, x: Array) -> Array:
        return self._shard.near(x)

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        self._shard.write("weights", rows, columns, block)

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        with self._shard.using() as arrays:
            weights = arrays["weights"]
            return gather(weights, indices, mode=mode, fill_value=fill_value, wrap_negative=False)

    def bag(self, bags: Bags) -> Array:
        indices, index, weights, reduce, mode = cast(Any, bags)
        with self._shard.using() as arrays:
            table, ids = arrays["weights"], Segments(index)
            return embedding_bag(table, indices, ids, reduce=reduce, weights=weights, mode=mode)

    def update(self, rows: Array, g: Array, lr: float) -> None:
        self._step(batches.of_lookup(rows, g, self._schema.rows), lr)

    def update_bags(self, entries: Entries, shares: Array, lr: float) -> None:
        self._step(batches.of_bags(entries, shares, self._schema.rows), lr)

    def _step(self, gradient: Gradient, lr: float) -> None:
        with self._order:
            self._shard.step(gradient, lr)

    def steps(self) -> int:
        return self._shard.steps

    def snapshot(self, name: str) -> tuple[list[Any], bool]:
        gpu = on_gpu(self._shard.device)
        if not gpu:
            room.require(self._schema.stand_in.nbytes, room.of_process(), "a snapshot", _HERE)
        spans = pieces(self._schema.rows, self.piece_rows)
        with self._shard.using() as arrays:
            return [arrays["weights"][rows].copy() for rows in spans], gpu

    def save(self, draft: Draft) -> int:
        with self._order:
            for name in self._schema.arrays:
                for rows in pieces(self._schema.rows, self.piece_rows):
                    draft.write_piece(name, rows, self._shard.read(name, rows))
            return self._shard.steps

    def load(self, path: Path, manifest: Manifest) -> None:
        for name in self._schema.arrays:
            for rows in pieces(self._schema.rows, manifest.piece_rows):
                self._shard.write(name, rows, slice(None), read_piece(path, name, rows))
        self._shard.steps = manifest.steps

    def note_checkpoint(self, path: Path, steps: int) -> None:
        """These rows are never lost."""

    def for_other_processes(self) -> None:
        return None

    def close(self) -> None:
        with self._order:
            self._shard.close()
