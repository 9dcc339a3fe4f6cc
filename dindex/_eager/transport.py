"""CuPy arrays between processes: those that Dask loses on the way, and large ones.

A receiver fails on an empty buffer, and a type string says only "two bytes" for bfloat16. Both are
put right in what is sent, so they arrive in a process that was never taught.

Over TCP, each end passes an array through new host memory, which takes longer than the socket does.
So both ends use pinned buffers, again and again. Only CuPy arrays are read from those: a forked
child shares pinned memory with its parent, so no object on the host may lie in it.
"""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dindex._core import dask_compat
from dindex._core.arrays import Array
from dindex._core.devices import using_device

Serializer = Callable[[Array], tuple[dict[str, Any], list[Any]]]

#: The share of the machine's memory that a process may pin: a quarter, with eight workers.
PINNED_SHARE = 1 / 32
#: Ordinary memory does as well for a message that is smaller.
LEAST_PINNED = 1 << 20


def register_cupy_serializers() -> None:
    if sys.modules.get("distributed") and hasattr(sys.modules.get("cupy"), "ndarray"):
        _register()


@cache
def _register() -> None:
    from distributed.protocol import cuda_serialize, dask_deserialize, dask_serialize
    from distributed.system import MEMORY_LIMIT

    kind = sys.modules["cupy"].ndarray
    try:
        dump, load = dask_compat.serializers_of(kind)
    except (ImportError, TypeError):  # This process cannot send CuPy arrays at all.
        return
    pinned = PinnedBuffers(int(PINNED_SHARE * MEMORY_LIMIT))
    cuda_serialize.register(kind, partial(_on_gpu, dump))
    dask_serialize.register(kind, partial(_on_host, dump, pinned))
    dask_deserialize.register(kind, partial(_from_host, load, pinned))


class PinnedBuffers:
    """Host buffers that are used again and again, and that never take more than ``room``."""

    def __init__(self, room: int) -> None:
        self._room, self._cuda = room, sys.modules["cupy"].cuda
        self._pool, self._lock = self._cuda.PinnedMemoryPool(self._pin), threading.Lock()
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def take(self, size: int) -> np.ndarray:
        """A buffer that comes back when its last view is gone, or else ordinary memory."""
        # The pool rounds a size up to a power of two.
        if LEAST_PINNED <= size <= self._room // 2:
            with self._lock:
                try:
                    return np.frombuffer(self._pool.malloc(size), np.uint8, size)
                except (MemoryError, self._cuda.runtime.CUDARuntimeError):
                    self._pool.free_all_blocks()  # Those of other sizes may be what fills the room.
        return np.empty(size, np.uint8)

    def _pin(self, size: int) -> Any:
        if sum(self._sizes.values()) + size > self._room:
            raise MemoryError
        self._sizes[memory := self._cuda.PinnedMemory(size)] = size
        return self._cuda.PinnedMemoryPointer(memory, 0)


def receive_into(take: Callable[[int], np.ndarray]) -> None:
    """Receive TCP messages into ``take``'s buffers. Dask has no setting for this, only functions.

    What a message holds is known only once it has arrived, so host data is then copied out.
    """

    def copy_out_host_data(frames: list[Any]) -> None:
        if any(map(_is_pooled, frames)):
            for kind, shards in dask_compat.message_buffers(frames):
                if kind != "cupy.ndarray" and any(map(_is_pooled, frames[shards])):
                    frames[shards] = _copied(frames[shards])

    dask_compat.hook_tcp_receive(lambda n: take(n).data, copy_out_host_data)


def _is_pooled(frame: Any) -> bool:
    buffer = getattr(frame, "obj", None)
    return isinstance(buffer, np.ndarray) and not buffer.flags.owndata


def _copied(shards: list[Any]) -> list[memoryview]:
    """Copy shards end to end into ordinary memory, where Dask joins them with no further copy."""
    whole = np.concatenate([np.frombuffer(shard, np.uint8) for shard in shards]).data
    ends = pairwise(accumulate(map(len, shards), initial=0))
    return [whole[start:stop] for start, stop in ends]


def _on_gpu(dump: Serializer, x: Any) -> Any:
    if not x.size:
        raise NotImplementedError  # Dask then pickles it.
    with using_device(x.data.device_id):
        header, frames = dump(x)
    return header | {"typestr": "bfloat16"} if x.dtype.name == "bfloat16" else header, frames


def _on_host(dump: Serializer, pinned: PinnedBuffers, x: Any, context: Any = None) -> Any:
    """Only a message has a ``context``. A chunk that is spilled would keep its buffer for long."""
    header, frames = _on_gpu(dump, x)
    with using_device(x.data.device_id):
        return header, [f.get(out=pinned.take(f.size) if context else None).data for f in frames]


def _from_host(
    load: Callable[..., Array], pinned: PinnedBuffers, header: Any, frames: Any
) -> Array:
    """Pinning takes a CUDA context, so it waits for the first array that needs one anyway."""
    receive_into(pinned.take)
    return load(header, frames)
