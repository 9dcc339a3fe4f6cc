"""Serializers that send CuPy arrays through the host, in place of Dask's own.

With Dask's, a receiver fails on an empty buffer, and bfloat16 arrives as two untyped bytes. Both
are corrected by the sender, so a receiver does not need these serializers.

Over TCP, each end passes an array through new host memory, which takes longer than the socket does.
So both ends reuse pinned buffers. Only CuPy arrays are read from those: a forked child shares
pinned memory with its parent, so no object on the host may lie in it.
"""

import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from dindex._core import dask_compat
from dindex._core.arrays import Array
from dindex._core.devices import using_device
from dindex._eager.pinned import PinnedBuffers, pinned_buffers

Serializer = Callable[[Array], tuple[dict[str, Any], list[Any]]]


def register_cupy_serializers() -> None:
    """Register the serializers, if this process has imported both CuPy and distributed."""
    if sys.modules.get("distributed") and hasattr(sys.modules.get("cupy"), "ndarray"):
        _register()


@cache
def _register() -> None:
    from distributed.protocol import cuda_serialize, dask_deserialize, dask_serialize

    kind = sys.modules["cupy"].ndarray
    try:
        dump, load = dask_compat.serializers_of(kind)
    except (ImportError, TypeError):  # This process cannot send CuPy arrays at all.
        return
    pinned = pinned_buffers()
    cuda_serialize.register(kind, partial(_dump_gpu_frames, dump))
    dask_serialize.register(kind, partial(_dump_host_frames, dump, pinned))
    dask_deserialize.register(kind, partial(_load_host_frames, load, pinned))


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


def _dump_gpu_frames(dump: Serializer, x: Any) -> Any:
    if not x.size:
        raise NotImplementedError  # Dask then pickles it.
    with using_device(x.data.device_id):
        header, frames = dump(x)
    return header | {"typestr": "bfloat16"} if x.dtype.name == "bfloat16" else header, frames


def _dump_host_frames(dump: Serializer, pinned: PinnedBuffers, x: Any, context: Any = None) -> Any:
    """Copy an array to the host: to pinned memory for a message, which alone has a ``context``."""
    header, frames = _dump_gpu_frames(dump, x)
    with using_device(x.data.device_id):
        return header, [f.get(out=pinned.take(f.size) if context else None).data for f in frames]


def _load_host_frames(
    load: Callable[..., Array], pinned: PinnedBuffers, header: Any, frames: Any
) -> Array:
    """Copy an array to the GPU, and pin later messages, now that there is a CUDA context."""
    receive_into(pinned.take)
    return load(header, frames)
