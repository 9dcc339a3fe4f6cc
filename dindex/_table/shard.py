"""Rows and their optimizer's states, in this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.context import working_on
from dindex._blocks.rows import rounded
from dindex._spec.arrays import Array, contiguous, namespace, on_gpu, to_device_of, to_host
from dindex._spec.optimizers import Gradient
from dindex._table import room
from dindex._table.schema import Schema

CLOSED = "the table is closed"
TABLE = "the table, with its optimizer's state,"


class Shard:
    """Its methods take turns, so none sees a part of a row's update."""

    def __init__(self, schema: Schema, rows: int, gpu: bool, where: str) -> None:
        xp = _cupy(where) if gpu else np
        try:
            self._arrays = {
                name: xp.empty((rows, columns), dtype)
                for name, (columns, dtype) in schema.arrays.items()
            }
        except MemoryError as error:
            why = f"could not allocate that ({error})"
            raise room.too_large(rows * schema.row_bytes, TABLE, where, why) from None
        #: Says where the rows are, and holds none.
        self.device: Array = xp.empty(1, np.uint8)
        self.steps = 0
        self._optimizer, self._lock = schema.optimizer, threading.Lock()
        self._last_use: Any = xp.cuda.Event(disable_timing=True) if gpu else None
        with self.using() as arrays:
            # Pages that nothing has written to would seem free to the next table.
            for x in arrays.values():
                x.view(np.uint8)[...] = 0

    def near(self, x: Array) -> Array:
        """``x`` on the device of the rows."""
        return to_device_of(x, self.device) if on_gpu(self.device) else to_host(x)

    @contextmanager
    def using(self) -> Iterator[dict[str, Array]]:
        """The arrays. On a GPU, the current stream first waits for whichever used them last."""
        with self._lock, working_on(self.device):
            if not self._arrays:
                raise ValueError(CLOSED)
            if self._last_use is None:
                yield self._arrays
                return
            stream = namespace(self.device).cuda.get_current_stream()
            stream.wait_event(self._last_use)
            try:
                yield self._arrays
            finally:
                stream.record(self._last_use)

    def step(self, gradient: Gradient, lr: float) -> None:
        rows, sums, leaders = gradient
        gradient = Gradient(contiguous(rows), contiguous(sums), leaders)
        with self.using() as arrays:
            by = self._optimizer._coefficients(lr, self.steps + 1)
            if len(rows):
                backend_of(rows).descend(self._optimizer._rule, by, gradient, **arrays)
            self.steps += 1

    def read(self, name: str, rows: slice) -> Array:
        """Rows on the host. They may be a view, so the caller holds updates off."""
        with self.using() as arrays:
            return to_host(arrays[name][rows])

    def write(self, name: str, rows: slice, columns: slice, block: Array) -> None:
        with self.using() as arrays:
            arrays[name][rows, columns] = rounded(self.near(block), arrays[name].dtype)

    def close(self) -> None:
        with self._lock:
            if self._last_use is not None:
                self._last_use.synchronize()
            self._arrays = {}


def _cupy(where: str) -> Any:
    from dindex._cluster.gpus import find_gpus

    if problem := find_gpus().problem:
        raise RuntimeError(f"{where} cannot hold a table on a GPU: {problem}")
    return import_module("cupy")
