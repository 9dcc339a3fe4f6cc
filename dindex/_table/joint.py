"""View the shards of an array as one array, so that one gather or one bag reads them all."""

from collections.abc import Sequence
from math import gcd

import numpy as np

from dindex._core.arrays import Array, array_at, device_of, namespace, on_gpu, pointer
from dindex._core.dtypes import INT64
from dindex._kernels import backend_of


class JointView:
    """An array that spans the addresses from the lowest shard to the end of the highest.

    Its rows are a few bytes apart and overlap, so that each row of each shard is one of them. The
    others lie in memory that may not be mapped: read ``array`` only where ``locate`` points.
    """

    def __init__(self, shards: Sequence[Array]) -> None:
        like, self._shards = shards[0], shards  # On the host, only this keeps them alive.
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

    def locate(self, rows: Array, checked: bool = False) -> Array:
        """Return where contiguous int64 rows of the table are in ``array``.

        One that is out of range gets -1, or raises ``Rejected`` if they are ``checked``.
        """
        places = namespace(rows).ndarray(rows.shape, INT64)
        if len(rows):
            backend_of(rows).locate_rows(
                rows, self._size, self._starts, self._step, places, checked
            )
        return places
