"""Rows and their optimizer's states, in this process."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dindex._core.arrays import Array, namespace, on_gpu, to_device_of, to_host
from dindex._core.optimizers import Position
from dindex._eager.context import working_on
from dindex._eager.rows import rounded
from dindex._table import memory
from dindex._table.changes import Arrays, Assignment, Change
from dindex._table.schema import Progress, Schema, pieces

CLOSED = "the table is closed"
TABLE = "the table, with its optimizer's state,"
#: The places of a shard's two counts.
STEPS, ASSIGNMENTS = 0, 1

Result = TypeVar("Result")


class Origin(NamedTuple):
    """The state that a shard was made with, or last restored to."""

    progress: Progress
    #: Names the changes since then.
    lineage: str

    def after(self, steps: int, assignments: int) -> Progress:
        """Return the progress of a shard with these counts."""
        if (steps, assignments) == (self.progress.steps, 0):
            return self.progress
        return Progress(steps, f"{self.lineage}-{steps}-{assignments}")


class Shard:
    """Its methods take turns, so none sees a part of a row's update.

    ``KeyboardInterrupt``, or whatever else a signal handler raises, can come between any two
    lines. So a change is noted before it begins, and the next access recovers from one cut short.
    """

    def __init__(
        self,
        schema: Schema,
        arrays: Arrays,
        counts: list[int] | memoryview,
        first_row: int = 0,
        row_stride: int = 1,
    ) -> None:
        """Zero ``arrays`` and ``counts``, and keep the rows and the numbers of changes in them."""
        xp = namespace(arrays["weights"])
        #: Says where the rows are, and holds none.
        self.device: Array = xp.empty(1, np.uint8)
        self._schema, self._arrays, self._lock = schema, arrays, threading.RLock()
        self._last_use: Any = xp.cuda.Event(disable_timing=True) if xp is not np else None
        self._placement = first_row, row_stride
        #: The steps, as the optimizer's kernel counts them, and counts that need no wait for it.
        self._counter, self._counts = xp.zeros(1, np.int64), counts
        #: Whether a step has begun, and may be missing from those counts.
        self._stepping = False
        #: The last restore, if it has not been finished.
        self._restoring: tuple[Arrays, Progress] | None = None
        self.restore({}, Progress(0, uuid.uuid4().hex))
        self.access(_zero)

    def to_device(self, x: Array) -> Array:
        """Return ``x`` on the device of the rows."""
        return moved_to(x, self.device)

    def access(self, work: Callable[[Arrays], Result]) -> Result:
        """Call ``work`` with the arrays. On a GPU, its stream first waits for their last use.

        This is no context manager, as an interrupt within one's own code would leave the lock held.
        """
        with self._lock, working_on(self.device):
            if not self._arrays:
                raise ValueError(CLOSED)
            if self._last_use is None:
                self._recover()
                return work(self._arrays)
            stream = namespace(self.device).cuda.get_current_stream()
            stream.wait_event(self._last_use)
            try:
                self._recover()
                return work(self._arrays)
            finally:
                stream.record(self._last_use)

    def _recover(self) -> None:
        """Finish a restore that has begun, or find out whether an interrupted step was made."""
        if self._stepping:
            if on_gpu(self._counter):
                self._counter.device.synchronize()
            self._counts[STEPS] = max(self._counts[STEPS], int(self._counter[0]))
            self._stepping = False
        if self._restoring is not None:
            sources, progress = self._restoring
            for name, source in sources.items():
                for rows in pieces(len(source), self._schema.piece_rows()):
                    self._arrays[name][rows] = self.to_device(source[rows])
            self._counter.fill(progress.steps)
            self._counts[STEPS], self._counts[ASSIGNMENTS] = progress.steps, 0
            self.origin = Origin(progress, uuid.uuid4().hex)
            self._restoring = None

    def progress(self) -> Progress:
        counts = self._counts
        return self.access(lambda _: self.origin.after(counts[STEPS], counts[ASSIGNMENTS]))

    def restore(self, sources: Arrays, progress: Progress) -> None:
        """Set the progress, and overwrite the arrays that ``sources`` has, as one change."""
        with self._lock:
            self.access(len)  # An earlier restore is finished first.
            try:
                self._restoring = sources, progress
                self.access(len)
            finally:
                self.access(len)  # After an interrupt, the caller may change the sources.

    def copy_from(self, other: Shard) -> None:
        other.access(lambda arrays: self.restore(arrays, other.progress()))

    def apply(self, change: Change) -> None:
        """Make a change whose arrays are on the device of the rows, and count it."""

        def apply(arrays: Arrays) -> None:
            if isinstance(change, Assignment):
                self._counts[ASSIGNMENTS] += 1  # First, so that new rows never have an old version.
                change.apply(arrays)
                return
            position = Position(self._counts[STEPS] + 1, *self._placement)
            self._stepping = True
            change.apply(self._schema.optimizer, arrays, position, self._counter)
            self._counts[STEPS] = position.step
            self._stepping = False

        self.access(apply)

    def read(self, name: str, rows: slice) -> Array:
        """Return a copy of some rows on the host, which outlives the shard's memory."""
        return self.access(lambda arrays: to_host(arrays[name][rows]).copy())

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        def assign(arrays: Arrays) -> None:
            arrays[name][rows, columns] = rounded(self.to_device(block), arrays[name].dtype)

        self.access(assign)

    def synchronize(self) -> None:
        """Wait until a GPU has done all the work on the arrays so far."""
        if self._last_use is not None:
            self._last_use.synchronize()

    def close(self) -> None:
        with self._lock:
            self.synchronize()
            self._arrays, self._restoring, self._counts = {}, None, [0, 0]


def moved_to(x: Array, device: Array | None) -> Array:
    """Return ``x`` on the GPU that holds ``device``, or else on the host."""
    return to_device_of(x, device) if device is not None and on_gpu(device) else to_host(x)


@contextmanager
def allocating(nbytes: int, gpu: bool, where: str) -> Iterator[Any]:
    """Give the module that allocates a table's arrays, and explain its ``MemoryError``."""
    from dindex._cluster.gpus import find_gpus

    if gpu and (problem := find_gpus().problem):
        raise RuntimeError(f"{where} cannot hold a table on a GPU: {problem}")
    try:
        yield import_module("cupy") if gpu else np
    except MemoryError as error:
        raise memory.too_large(nbytes, TABLE, where, f"could not allocate that ({error})") from None


def _zero(arrays: Arrays) -> None:
    # Pages that nothing has written to would seem free to the next table.
    for x in arrays.values():
        x.view(np.uint8)[...] = 0
