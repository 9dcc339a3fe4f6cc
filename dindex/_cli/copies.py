"""Move the chunks of a Dask array between the host and a GPU, on several threads."""

from __future__ import annotations

import dask.array as da
import numpy as np

from dindex._eager.pinned import download, upload
from dindex._io.overlap import map_copies


def to_gpu(x: da.Array) -> da.Array:
    import cupy

    return map_copies("to-gpu", upload, x, cupy.empty((0,) * x.ndim, x.dtype))


def to_host(x: da.Array) -> da.Array:
    return map_copies("to-host", download, x, np.empty((0,) * x.ndim, x.dtype))
