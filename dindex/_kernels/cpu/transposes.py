"""Copying a matrix from column order to row order, as a reduction along the last axis needs.

NumPy copies a whole row at a time, so it has to find a cache line again for each value.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import DType
from dindex._kernels.cpu.jit import Memory, loop
from dindex._kernels.cpu.memory import prefetch_row, view, word_of

#: The columns that are copied together. As many float32 values fill a cache line.
TILE = 16


def in_column_order(values: Array) -> bool:
    """Return whether ``values`` is a matrix of a tile or more, with each column contiguous."""
    if values.ndim != 2 or values.shape[1] < TILE or values.itemsize > 8:
        return False
    return len(values) > 1 and concrete(values).strides[0] == values.itemsize


def to_row_order(values: Array) -> Array:
    out = np.empty(values.shape, values.dtype)
    _copier(word_of(values.dtype))(values, concrete(values).strides[1], *values.shape, out)
    return out


@cache
def _copier(word: DType) -> Callable[..., None]:
    itemsize = word.itemsize

    def to_row_order(values: Memory, stride: int, rows: int, width: int, out: Memory) -> None:
        for start in range(0, width, TILE):
            # The last tile overlaps the one before it.
            left = min(start, width - TILE)
            for j in range(left + TILE, left + 2 * TILE):
                prefetch_row(values + j * stride, rows * itemsize)
            for i in range(rows):
                source = values + left * stride + i * itemsize
                target = view(out + (i * width + left) * itemsize, word)
                for j in range(TILE):
                    target[j] = view(source + j * stride, word)[0]

    return loop(to_row_order)
