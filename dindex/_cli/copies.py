"""Copy chunks between the host and a GPU.

The driver copies ordinary host memory at the pace of one core. Here each thread passes its chunk
through a small pinned buffer of its own, so that several cores share the work.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np

from dindex._io.overlap import map_copies

#: Large enough to hide the cost of a call, and small enough to stay in the processor's cache.
STAGING_BYTES = 1 << 22


def to_gpu(x: da.Array) -> da.Array:
    import cupy

    return map_copies("to-gpu", _upload, x, cupy.empty((0,) * x.ndim, x.dtype))


def to_host(x: da.Array) -> da.Array:
    return map_copies("to-host", _download, x, np.empty((0,) * x.ndim, x.dtype))


def _upload(chunk: np.ndarray) -> Any:
    import cupy

    chunk = np.asarray(chunk, order="C")
    result = cupy.empty(chunk.shape, chunk.dtype)
    for on_host, stage, on_gpu in _pieces(chunk, result):
        stage[:] = on_host
        on_gpu.copy_from_host(stage.ctypes.data, stage.size)
    return result


def _download(chunk: Any) -> np.ndarray:
    import cupy

    chunk = cupy.asarray(chunk, order="C")
    result = np.empty(chunk.shape, chunk.dtype)
    for on_host, stage, on_gpu in _pieces(result, chunk):
        on_gpu.copy_to_host(stage.ctypes.data, stage.size)
        on_host[:] = stage
    return result


def _pieces(on_host: np.ndarray, on_gpu: Any) -> Iterator[tuple[np.ndarray, np.ndarray, Any]]:
    """Yield slices of the host's bytes, each with its staging buffer and its GPU address."""
    import cupyx

    flat, stage = on_host.reshape(-1).view(np.uint8), cupyx.empty_pinned(STAGING_BYTES, np.uint8)
    for start in range(0, flat.size, STAGING_BYTES):
        piece = flat[start : start + STAGING_BYTES]
        yield piece, stage[: piece.size], on_gpu.data + start
