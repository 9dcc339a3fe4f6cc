"""How a file is cut into chunks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dindex._graph.budget import chunk_size

Chunks = tuple[tuple[int, ...], ...]
Reader = Callable[[], Any]
# A file's dtype, its chunks, and a function that reads each chunk, in C order.
Plan = tuple[np.dtype, Chunks, Sequence[Reader]]


def contiguous_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """The largest chunk shape within ``array.chunk-size`` that is one run of bytes in the file."""
    room = chunk_size() // max(dtype.itemsize, 1)
    sizes = []
    for length in reversed(shape):
        sizes.append(max(min(length, room), 1))
        room //= max(length, 1)
    return tuple(reversed(sizes))
