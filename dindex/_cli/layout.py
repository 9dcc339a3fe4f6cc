"""Chunks that suit a file in C order."""

from __future__ import annotations

import dask
import numpy as np
from dask.utils import parse_bytes


def chunk_bytes() -> int:
    return parse_bytes(dask.config.get("array.chunk-size"))


def contiguous_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The largest chunk shape within ``array.chunk-size`` that is one run of bytes in the file."""
    room = chunk_bytes() // max(dtype.itemsize, 1)
    sizes = []
    for length in reversed(shape):
        sizes.append(max(min(length, room), 1))
        room //= max(length, 1)
    return tuple(reversed(sizes))
