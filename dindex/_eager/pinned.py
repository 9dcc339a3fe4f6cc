"""Pinned host buffers, through which messages and chunks pass on their way to and from a GPU.

The driver copies ordinary host memory at the pace of one core, and pinning takes long. So a process
keeps one bounded pool of pinned buffers, which all its threads reuse.
"""

import sys
import threading
import weakref
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np

from dindex._core import dask_compat

#: The share of the machine's memory that a process may pin: a quarter, with eight workers.
PINNED_SHARE = 1 / 32
#: Ordinary memory does as well for a buffer that is smaller.
MIN_PINNED_BYTES = 1 << 20
#: Large enough to hide the cost of a call, and small enough to stay in the processor's cache.
STAGING_BYTES = 1 << 22


class PinnedBuffers:
    """A pool of pinned host buffers that never takes more than ``capacity`` bytes."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._cuda = capacity, sys.modules["cupy"].cuda
        self._pool, self._lock = self._cuda.PinnedMemoryPool(self._pin), threading.Lock()
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def take(self, size: int) -> np.ndarray:
        """Return a buffer that rejoins the pool with its last view, or else ordinary memory."""
        # The pool rounds a size up to a power of two.
        if MIN_PINNED_BYTES <= size <= self._capacity // 2:
            with self._lock:
                try:
                    return np.frombuffer(self._pool.malloc(size), np.uint8, size)
                except (MemoryError, self._cuda.runtime.CUDARuntimeError):
                    self._pool.free_all_blocks()  # Those of other sizes may be what fills the pool.
        return np.empty(size, np.uint8)

    def _pin(self, size: int) -> Any:
        if sum(self._sizes.values()) + size > self._capacity:
            raise MemoryError
        self._sizes[memory := self._cuda.PinnedMemory(size)] = size
        return self._cuda.PinnedMemoryPointer(memory, 0)


@cache
def pinned_buffers() -> PinnedBuffers:
    """Return this process's pool. It pins nothing until a buffer is taken."""
    return PinnedBuffers(int(PINNED_SHARE * dask_compat.process_memory_limit()))


def upload(chunk: np.ndarray) -> Any:
    """Copy a chunk to the current GPU, piece by piece through a buffer of this thread's own."""
    import cupy

    chunk = np.asarray(chunk, order="C")
    result = cupy.empty(chunk.shape, chunk.dtype)
    for on_host, stage, on_gpu in _pieces(chunk, result):
        stage[:] = on_host
        on_gpu.copy_from_host(stage.ctypes.data, stage.size)
    return result


def download(chunk: Any) -> np.ndarray:
    """Copy a chunk from the current GPU to ordinary memory, as ``upload`` does the other way."""
    import cupy

    chunk = cupy.asarray(chunk, order="C")
    result = np.empty(chunk.shape, chunk.dtype)
    for on_host, stage, on_gpu in _pieces(result, chunk):
        on_gpu.copy_to_host(stage.ctypes.data, stage.size)
        on_host[:] = stage
    return result


def _pieces(on_host: np.ndarray, on_gpu: Any) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Yield slices of the host's bytes, each with its staging buffer and its GPU address."""
    flat, stage = on_host.reshape(-1).view(np.uint8), pinned_buffers().take(STAGING_BYTES)
    for start in range(0, flat.size, STAGING_BYTES):
        piece = flat[start : start + STAGING_BYTES]
        yield piece, stage[: piece.size], on_gpu.data + start
