"""Read and change the shards of a table directly, from a process on their machine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dindex._core.arrays import Array, Scalar, namespace, pointer
from dindex._core.errors import IndexRangeError, Rejected
from dindex._core.indexing import Lookup, along
from dindex._core.optimizers import Position
from dindex._core.programs import Pointer
from dindex._eager.checks import as_int64, check_indices, raise_bad_index, resolve
from dindex._eager.context import working_on
from dindex._eager.reading import copy_rows
from dindex._eager.rows import copy_into
from dindex._kernels import backend_of
from dindex._ops.inputs import on_device_of
from dindex._table import batches, journal, reruns
from dindex._table.batches import BagBatch
from dindex._table.changes import Assignment, Change
from dindex._table.joint import JointView
from dindex._table.journal import ExportedShard, Journal, Unavailable
from dindex._table.reruns import Claim
from dindex._table.schema import Progress, Schema
from dindex._table.shard import ASSIGNMENTS, STEPS
from dindex._table.shared_memory import SharedBlock, locked

Result = TypeVar("Result")


class MappedTable:
    """All the shards of a table, in this process's address space. ``journal`` has the protocol.

    A method raises ``Unavailable`` if a shard is closed or lost, or a change was cut short.
    """

    def __init__(self, schema: Schema, exported: Sequence[ExportedShard], populate: bool) -> None:
        """Map the shards, for the current GPU if they are on GPUs, or raise ``OSError``."""
        assert exported[0].order is not None
        self._schema, self._origin, count = schema, exported[0].origin, len(exported)
        self._order = SharedBlock.open(exported[0].order)
        self._blocks = [SharedBlock.open(shard.rows, populate) for shard in exported]
        self._shards = [
            schema.shard_arrays(block.arrays(schema.arrays, schema.shard_rows(count)), k, count)
            for k, block in enumerate(self._blocks)
        ]
        self._views = {
            name: JointView([arrays[name] for arrays in self._shards]) for name in schema.arrays
        }
        xp = namespace(self._views["weights"].array)
        #: Says where this process works on the rows. The optimizer's kernel counts into it.
        self.device: Array = xp.zeros(1, np.int64)
        self._numbers = xp.arange(count).reshape(count, 1)
        self._blocks[0].synchronize()
        self.journal: Journal | None = None

    def is_open(self) -> bool:
        return all(block.is_open() for block in self._blocks)

    @property
    def checkpoint_stamp(self) -> int:
        return self._blocks[0].header[journal.CHECKPOINT]

    def _access(self, work: Callable[[], Result]) -> Result:
        """Call ``work`` with every shard locked and whole, until a GPU has done that work."""

        def checked() -> Result:
            if self._blocks[0].header[journal.DIRTY] or not self.is_open():
                raise Unavailable
            try:
                return work()
            finally:
                self._blocks[0].synchronize()

        return locked(self._blocks, checked)

    def progress(self) -> Progress:
        counts = self._blocks[0].header
        if self._order.header[journal.COMMITTING]:
            raise Unavailable
        with working_on(self.device):
            return self._access(lambda: self._origin.after(counts[STEPS], counts[ASSIGNMENTS]))

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array:
        view, schema, lookup = self._views["weights"], self._schema, Lookup(mode, None, False)
        with on_device_of(self.device):
            resolves = mode in ("clip", "wrap")
            rows = resolve(indices, schema.rows, lookup) if resolves else as_int64(indices)
            try:
                places = view.locate(rows, checked=mode == "raise")
            except Rejected:
                raise_bad_index(indices, along(schema.shape, indices.shape, 0), lookup)
            if mode == "fill":
                places = places.reshape(indices.shape)
                return self._access(lambda: batches.lookup(view.array, places, mode, fill_value))
            result = namespace(places).ndarray((*indices.shape, schema.width), schema.dtype)
            out = backend_of(result).pointer(result)
            self._access(lambda: copy_rows(view.array, places, out))
            return result

    def bag(self, bags: BagBatch) -> Array:
        view = self._views["weights"]
        with working_on(self.device):
            places = view.locate(as_int64(bags.indices)).reshape(bags.indices.shape)
            try:
                return self._access(lambda: batches.bag(view.array, bags._replace(indices=places)))
            except IndexRangeError:
                if bags.mode == "raise":
                    check_indices(bags.indices, self._schema.rows)
                raise

    def apply(self, change: Change, log: Journal, claim: Claim | None) -> None:
        """Make a change in its turn, given a journal with room for its rows."""
        order, first = self._order.header, self._blocks[0].header
        names = [*(change.values if isinstance(change, Assignment) else self._views)]
        with working_on(self.device):
            parts: Sequence[Change] = [change] * len(self._blocks)
            if isinstance(change, Assignment):
                parts = change.split(self._numbers)
            views = {self._views[name].layout: self._views[name] for name in names}
            places = {layout: view.locate(change.rows) for layout, view in views.items()}

            def in_turn() -> None:
                pending = order[journal.TICKET] or order[journal.COMMITTING] or first[journal.DIRTY]
                if pending or log.block.closed:
                    raise Unavailable
                order[STEPS], order[ASSIGNMENTS] = first[STEPS], first[ASSIGNMENTS]
                order[journal.ENTRIES], order[journal.ARRAYS] = 0, len(names)
                order[journal.TICKET] = claim.ticket if claim else journal.UNCLAIMED
                if reruns.is_new_in_task(claim):
                    self._access(write)
                order[journal.TICKET] = 0

            def write() -> None:
                count = len(change.rows)
                copy_into(log.rows[:count], change.rows)
                for name in names:
                    view = self._views[name]
                    copy_rows(view.array, places[view.layout], Pointer(pointer(log.values[name])))
                log.block.synchronize()
                order[journal.ENTRIES] = count
                self._write(parts)

            locked([self._order], in_turn)

    def _write(self, parts: Sequence[Change]) -> None:
        """Apply each shard's part of a change that is in the journal, and commit it."""
        headers = [block.header for block in self._blocks]
        for header in headers:
            header[journal.DIRTY] = 1
        for k, (part, arrays, header) in enumerate(zip(parts, self._shards, headers, strict=True)):
            if isinstance(part, Assignment):
                header[ASSIGNMENTS] += 1
                part.apply(arrays)
            else:
                header[STEPS] += 1
                position = Position(header[STEPS], k, len(parts))
                part.apply(self._schema.optimizer, arrays, position, self.device)
        self._blocks[0].synchronize()
        self._order.header[journal.TICKET] = 0
        for header in reversed(headers):
            header[journal.DIRTY] = 0
