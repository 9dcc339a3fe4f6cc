"""The interface between a table and the storage of its rows."""

from __future__ import annotations

from typing import Any, Protocol

from dindex._core.arrays import Array, Scalar
from dindex._io.locations import Location
from dindex._table.batches import BagBatch, BagEntries
from dindex._table.checkpoint import Draft, Manifest
from dindex._table.schema import Progress


class Rows(Protocol):
    """Batches come where ``to_device`` puts them, and gradients in the working dtype."""

    @property
    def piece_rows(self) -> int: ...

    @property
    def pid(self) -> int | None:
        """Return the only process that can use the rows, if there is but one."""

    @property
    def scheduler(self) -> Any:
        """Return what runs the tasks that fill the rows."""

    def to_device(self, x: Array) -> Array:
        """Return ``x`` on the device where the caller's part of the work is done."""

    def write(self, rows: slice, columns: slice, block: Array) -> None:
        """Set at most a piece of the weights."""

    def lookup(self, indices: Array, mode: Any, fill_value: Scalar | None) -> Array: ...

    def bag(self, bags: BagBatch) -> Array: ...

    def update(self, rows: Array, g: Array, lr: float) -> None:
        """Make one step. The rows are flat int64, and one that is out of range is skipped."""

    def update_bags(self, entries: BagEntries, bag_grads: Array, lr: float) -> None:
        """Make one step, in which each entry has its bag's gradient times its weight."""

    def assign(self, rows: Array, values: Array) -> None:
        """Set the weights of rows that are as in ``update``, to values of the table's dtype."""

    def progress(self) -> Progress: ...

    def clone(self) -> Rows:
        """Return independent rows in the same place, with the state between two steps."""

    def snapshot(self, name: str) -> tuple[list[Any], bool]:
        """Return the chunks of a Dask array of that name, and whether they are on GPUs."""

    def save(self, draft: Draft) -> Progress:
        """Write every array as it is after one step, and give that step."""

    def load(self, path: Location, manifest: Manifest) -> None: ...

    def note_checkpoint(self, path: Location, steps: int) -> None: ...

    def for_other_processes(self) -> Rows | None:
        """Return what reaches the same rows once it is pickled, if anything can."""

    def close(self) -> None: ...
