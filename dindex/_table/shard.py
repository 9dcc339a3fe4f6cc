"""Rows and their optimizer's states, in this process."""

from __future__ import annotations

import threading
import uuid
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np

from dindex._core.arrays import Array, contiguous, namespace, on_gpu, to_device_of, to_host
from dindex._core.optimizers import Gradient, Position
from dindex._eager.context import working_on
from dindex._eager.rows import rounded
from dindex._kernels import backend_of
from dindex._table import memory
from dindex._table.schema import Progress, Schema, pieces

CLOSED = "the table is closed"
TABLE = "the table, with its optimizer's state,"


Arrays: TypeAlias = Mapping[str, Array]
Result = TypeVar("Result")


class Shard:
    """Its methods take turns, so none sees a part of a row's update.

    ``KeyboardInterrupt``, or whatever else a signal handler raises, can come between any two
    lines. So a change is noted before it begins, and the next access settles one that was cut off.
    """

    def __init__(
        self, schema: Schema, gpu: bool, where: str, first_row: int = 0, row_stride: int = 1
    ) -> None:
        xp, rows = _cupy(where) if gpu else np, len(range(first_row, schema.rows, row_stride))
        try:
            self._arrays = {
                name: xp.empty((rows, columns), dtype)
                for name, (columns, dtype) in schema.arrays.items()
            }
        except MemoryError as error:
            why = f"could not allocate that ({error})"
            raise memory.too_large(rows * schema.row_bytes, TABLE, where, why) from None
        #: Says where the rows are, and holds none.
        self.device: Array = xp.empty(1, np.uint8)
        self._schema, self._lock = schema, threading.RLock()
        self._last_use: Any = xp.cuda.Event(disable_timing=True) if gpu else None
        self._placement = first_row, row_stride
        #: The steps, as the optimizer's kernel counts them, and a copy that needs no wait for it.
        self._counter, self._steps = xp.zeros(1, np.int64), 0
        #: Whether a step has begun, and may be missing from that copy.
        self._stepping = False
        #: The last restore, if it has not been finished.
        self._restoring: tuple[Arrays, Progress] | None = None
        self.restore({}, Progress(0, uuid.uuid4().hex))
        self.access(_zero)

    def to_device(self, x: Array) -> Array:
        """``x`` on the device of the rows."""
        return to_device_of(x, self.device) if on_gpu(self.device) else to_host(x)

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
            self._steps = int(self._counter[0])
            self._stepping = False
        if self._restoring is not None:
            sources, progress = self._restoring
            for name, source in sources.items():
                for rows in pieces(len(source), self._schema.piece_rows()):
                    self._arrays[name][rows] = self.to_device(source[rows])
            self._counter.fill(progress.steps)
            self._steps, self._restored = progress.steps, progress
            #: Names the steps since this restore.
            self.lineage = uuid.uuid4().hex
            self._restoring = None

    def progress(self) -> Progress:
        def current(_: Arrays) -> Progress:
            if self._steps == self._restored.steps:
                return self._restored
            return Progress(self._steps, f"{self.lineage}-{self._steps}")

        return self.access(current)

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

    def step(self, gradient: Gradient, lr: float) -> None:
        rows, sums, leaders = gradient
        gradient = Gradient(contiguous(rows), contiguous(sums), leaders)
        optimizer = self._schema.optimizer

        def optimizer_step(arrays: Arrays) -> None:
            position = Position(self._steps + 1, *self._placement)
            rule, by = optimizer._rule, optimizer._coefficients(lr, position.step)
            self._stepping = True
            if len(rows):
                backend_of(rows).optimizer_step(
                    rule, by, position, gradient, self._counter, **arrays
                )
            else:
                self._counter.fill(position.step)
            self._steps = position.step
            self._stepping = False

        self.access(optimizer_step)

    def read(self, name: str, rows: slice) -> Array:
        """Rows on the host. They may be a view, so the caller holds updates off."""
        return self.access(lambda arrays: to_host(arrays[name][rows]))

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        def assign(arrays: Arrays) -> None:
            arrays[name][rows, columns] = rounded(self.to_device(block), arrays[name].dtype)

        self.access(assign)

    def close(self) -> None:
        with self._lock:
            if self._last_use is not None:
                self._last_use.synchronize()
            self._arrays, self._restoring = {}, None


def _zero(arrays: Arrays) -> None:
    # Pages that nothing has written to would seem free to the next table.
    for x in arrays.values():
        x.view(np.uint8)[...] = 0


def _cupy(where: str) -> Any:
    from dindex._cluster.gpus import find_gpus

    if problem := find_gpus().problem:
        raise RuntimeError(f"{where} cannot hold a table on a GPU: {problem}")
    return import_module("cupy")
