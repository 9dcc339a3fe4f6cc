"""Passing CuPy arrays to another process of this machine through a GPU staging buffer.

The sender copies the arrays into memory that CUDA can export, and pickles only where they lie.
Unpickling copies them out, from device to device. The extra copy is a small part of a transfer, and
with it every allocator works and no receiver ever maps, or holds on to, a sender's own pool.

A random stamp precedes the arrays, and the receiver reads it last. If the sender has died or given
up, and the buffer has been cleared or reused, the stamp shows it.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from dindex._core import ipc
from dindex._core.arrays import Array, concrete, contiguous, pointer

#: The reusable buffer takes the least of these: a share of the GPU's free memory, a share of what
#: the worker keeps there before it spills, and a fixed size.
FREE_SHARE, SPILL_LIMIT_SHARE, MAX_BUFFER_BYTES = 1 / 16, 1 / 8, 1 << 30
#: A message that does not fit there gets a buffer of its own, if this share of free memory does.
TEMPORARY_SHARE = 1 / 8
ALIGNMENT, STAMP_BYTES = 256, 16
#: A receiver unmaps a buffer that has been idle this long, which releases a dead sender's memory.
IDLE_SECONDS = 2.0


class StagingBuffer:
    """Exportable GPU memory, parts of which are lent to messages. One thread uses it."""

    def __init__(self, spill_limit: int = 0) -> None:
        shares = FREE_SHARE * _free_bytes(), SPILL_LIMIT_SHARE * spill_limit or MAX_BUFFER_BYTES
        self._memory = ipc.allocate(int(min(*shares, MAX_BUFFER_BYTES)))
        self._exported = ipc.export_array(self._memory)
        #: The start and the end of each part that is lent.
        self._lent: dict[int, int] = {}

    def stage(self, arrays: Sequence[Array], receiver: str) -> "StagedMessage":
        """Copy arrays to where the process ``receiver`` can read them, or raise ``IpcError``."""
        size = _offsets(arrays)[-1]
        start = self._first_fit(size)
        if start is None:
            if size > TEMPORARY_SHARE * _free_bytes():
                raise ipc.IpcError(f"the GPU has too little free memory to stage {size} bytes")
            memory = ipc.allocate(size)
            return StagedMessage(arrays, receiver, memory, ipc.export_array(memory))
        exported = self._exported._replace(offset=self._exported.offset + start, shape=(size,))
        memory = self._memory[start : start + size]
        message = StagedMessage(arrays, receiver, memory, exported, lambda: self._lent.pop(start))
        self._lent[start] = start + size
        return message

    def _first_fit(self, size: int) -> int | None:
        start = 0
        for low, high in sorted(self._lent.items()):
            if low - start >= size:
                break
            start = high
        return start if start + size <= self._memory.size else None


class _Call:
    """An object that is unpickled as the result of a call."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return self._call


class StagedMessage:
    """Arrays in a staging buffer, which the sender keeps until the receiver has answered.

    The receiver unpickles ``arrays`` into its own copies. They are valid once it has also unpickled
    ``receipt``. Either raises ``IpcError`` if the transfer has failed.
    """

    def __init__(
        self,
        arrays: Sequence[Array],
        receiver: str,
        memory: Array,
        exported: ipc.ExportedArray,
        give_back: Callable[[], object] | None = None,
    ) -> None:
        self._memory, self._give_back = memory, give_back
        self.arrays: list[_Call] = []
        for x, offset in zip(arrays, _offsets(arrays), strict=False):
            flags = concrete(x).flags
            order = "F" if flags.f_contiguous and not flags.c_contiguous else "C"
            # The stream orders the copy before any reuse of a temporary's memory.
            packed = x if order == "F" else contiguous(x)
            _copy(pointer(memory) + offset, pointer(packed), x.nbytes)
            part = exported._replace(offset=exported.offset + offset, shape=(x.nbytes,))
            self.arrays.append(_Call(_copy_out, receiver, part, x.shape, x.dtype, order))
        stamp = os.urandom(STAMP_BYTES)
        self._write_stamp(stamp)
        self.receipt = _Call(_check_stamp, receiver, exported, stamp, give_back is None)

    def release(self, delivered: bool) -> None:
        """Give the memory back. Unless it was ``delivered``, the receiver may still be reading."""
        if not delivered:
            self._write_stamp(bytes(STAMP_BYTES))
        if self._give_back:
            self._give_back()
        del self._memory

    def _write_stamp(self, stamp: bytes) -> None:
        on_host = np.frombuffer(stamp, np.uint8)
        _copy(pointer(self._memory), pointer(on_host), STAMP_BYTES)
        ipc.synchronize()


def _offsets(arrays: Sequence[Array]) -> list[int]:
    """Return where each array starts, after the stamp, and where the last one ends."""
    return list(accumulate((x.nbytes + -x.nbytes % ALIGNMENT for x in arrays), initial=ALIGNMENT))


def _copy_out(receiver: str, part: ipc.ExportedArray, shape: Any, dtype: Any, order: str) -> Array:
    import cupy

    try:
        out = cupy.empty(shape, dtype, order)
    except MemoryError as error:
        # After any error but an OSError, Dask leaves the sender waiting with its buffer lent.
        raise ipc.IpcError(f"the GPU has no room for a chunk that was sent: {error}") from None
    return _read(receiver, part, out)


def _check_stamp(receiver: str, message: ipc.ExportedArray, stamp: bytes, temporary: bool) -> None:
    found = np.empty(STAMP_BYTES, np.uint8)
    _read(receiver, message, found)
    ipc.synchronize()
    if temporary:
        ipc.close_mappings(message.owner, message.handle)
    if found.tobytes() != stamp:
        raise ipc.IpcError("the sender's GPU buffer does not hold the bytes that were put there")


def _read(receiver: str, part: ipc.ExportedArray, out: Array) -> Array:
    """Start to fill ``out`` from the beginning of a part of the sender's buffer."""
    if receiver != ipc.process_id():
        raise ipc.IpcError("these GPU arrays were staged for another process")
    view, key = ipc.open_array(part), (part.owner, part.handle)
    try:
        with _lock:
            if key not in _last_used:
                threading.Thread(target=_close_when_idle, args=key, daemon=True).start()
            _last_used[key] = time.monotonic()
        _copy(pointer(out), pointer(view), out.nbytes)
    finally:
        del view  # Dask's log keeps tracebacks, and one would keep the mapping open.
    return out


def _close_when_idle(owner: str, handle: bytes) -> None:
    while True:
        with _lock:
            left = _last_used[owner, handle] + IDLE_SECONDS - time.monotonic()
            if left <= 0:
                del _last_used[owner, handle]
                break
        time.sleep(left)
    ipc.close_mappings(owner, handle)


def _copy(target: int, source: int, nbytes: int) -> None:
    """Copy bytes on the current stream, between any two kinds of memory."""
    cuda = sys.modules["cupy"].cuda
    stream = cuda.get_current_stream().ptr
    try:
        cuda.runtime.memcpyAsync(target, source, nbytes, cuda.runtime.memcpyDefault, stream)
    except cuda.runtime.CUDARuntimeError as error:
        raise ipc.IpcError(f"a copy of shared GPU memory failed: {error}") from None


def _free_bytes() -> int:
    return sys.modules["cupy"].cuda.runtime.memGetInfo()[0]


_lock = threading.Lock()
#: By owner and handle, when this process last read each buffer that it has mapped.
_last_used: dict[tuple[str, bytes], float] = {}
