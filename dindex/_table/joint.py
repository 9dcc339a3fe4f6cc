"""View the shards of an array as one array, so that one gather or one bag reads them all."""

from collections.abc import Sequence
from functools import cache
from math import gcd
from typing import Any

import numpy as np

from dindex._core.arrays import Array, array_at, concrete, device_of, namespace, on_gpu, pointer
from dindex._core.dtypes import INT64, UINT64


class JointView:
    """An array that spans the addresses from the lowest shard to the end of the highest.

    Its rows are a few bytes apart and overlap, so that each row of each shard is one of them. The
    others lie in memory that may not be mapped: read ``array`` only where ``locate`` points.
    """

    def __init__(self, shards: Sequence[Array]) -> None:
        like, self._shards = shards[0], shards
        width, row_bytes = like.shape[1], like.shape[1] * like.itemsize
        low = min(map(pointer, shards))
        starts = [pointer(x) - low for x in shards]
        span = max(start + x.nbytes for start, x in zip(starts, shards, strict=True))
        stride = gcd(row_bytes, *starts)
        shape, strides = ((span - row_bytes) // stride + 1, width), (stride, like.itemsize)
        xp = namespace(like)
        if on_gpu(like):
            memory = xp.cuda.UnownedMemory(low, span, shards, device_of(like))
            self.array = xp.ndarray(shape, like.dtype, xp.cuda.MemoryPointer(memory, 0), strides)
        else:
            self.array = array_at(low, shape, like.dtype, strides)
        #: Views with equal layouts locate rows alike.
        self.layout = row_bytes, *starts
        self._starts = xp.asarray(np.array(starts, INT64) // stride)
        self._step, self._size = row_bytes // stride, sum(map(len, shards))

    def locate(self, rows: Array) -> Array:
        """Return where flat int64 rows of the table are in ``array``, or -1 if out of range."""
        count = len(self._shards)
        if on_gpu(rows):
            return _locate_kernel()(rows, self._starts, count, self._step, self._size)
        places = concrete(rows) // count
        found = self._starts.take(rows - places * count, mode="clip")
        places *= self._step
        found += places
        if len(rows) and rows.view(UINT64).max() >= self._size:
            found[rows.view(UINT64) >= self._size] = -1
        return found


@cache
def _locate_kernel() -> Any:
    import cupy

    return cupy.ElementwiseKernel(
        "int64 row, raw int64 starts, int64 shards, int64 step, int64 total",
        "int64 found",
        "found = (row < 0 || row >= total) ? -1LL : starts[row % shards] + row / shards * step",
        "dindex_locate_rows",
    )
