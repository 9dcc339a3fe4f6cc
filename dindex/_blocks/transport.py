"""Sending CuPy arrays: those that Dask loses on the way, and large ones from pinned memory.

A receiver fails on an empty buffer, and a type string says only "two bytes" for bfloat16. And Dask
copies an array to new host memory, which takes longer than sending it. All three can be put right
in what is sent, so only a sender has to be taught.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import psutil

from dindex._spec.arrays import Array

Serializer = Callable[[Array], tuple[dict[str, Any], list[Any]]]

#: The share of the machine's memory that a process may pin: a quarter, with eight workers.
PINNED_SHARE = 1 / 32


def mend_transfers() -> None:
    if sys.modules.get("distributed") and sys.modules.get("cupy"):
        _register()


@cache
def _register() -> None:
    from distributed.protocol import cuda_serialize, dask_serialize

    kind = sys.modules["cupy"].ndarray
    try:
        original = cuda_serialize.dispatch(kind)
    except (ImportError, TypeError):  # This process cannot send CuPy arrays at all.
        return
    pinned = PinnedBuffers(int(PINNED_SHARE * psutil.virtual_memory().total))
    cuda_serialize.register(kind, partial(_on_gpu, original))
    dask_serialize.register(kind, partial(_on_host, original, pinned))


class PinnedBuffers:
    """Host buffers that are used again and again, and that never take more than ``room``."""

    def __init__(self, room: int) -> None:
        self._room, self._cuda = room, sys.modules["cupy"].cuda
        self._pool, self._lock = self._cuda.PinnedMemoryPool(self._pin), threading.Lock()
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def take(self, size: int) -> np.ndarray | None:
        """A buffer that comes back when its last view is gone, or None if there is no room."""
        with self._lock:
            try:
                return np.frombuffer(self._pool.malloc(size), np.uint8, size)
            except (MemoryError, self._cuda.runtime.CUDARuntimeError):
                self._pool.free_all_blocks()  # Those of other sizes may be what fills the room.
                return None

    def _pin(self, size: int) -> Any:
        if sum(self._sizes.values()) + size > self._room:
            raise MemoryError
        self._sizes[memory := self._cuda.PinnedMemory(size)] = size
        return self._cuda.PinnedMemoryPointer(memory, 0)


def _on_gpu(original: Serializer, x: Array) -> Any:
    if not x.size:
        raise NotImplementedError  # Dask then pickles it.
    header, frames = original(x)
    return header | {"typestr": "bfloat16"} if x.dtype.name == "bfloat16" else header, frames


def _on_host(original: Serializer, pinned: PinnedBuffers, x: Array, context: Any = None) -> Any:
    """Only a message has a ``context``. A chunk that is spilled would keep its buffer for long."""
    header, frames = _on_gpu(original, x)
    return header, [f.get(out=pinned.take(f.size) if context else None).data for f in frames]
