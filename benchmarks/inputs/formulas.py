"""Chunked inputs whose values follow from their positions.

So any chunk is made where it is needed, and a result is checked where it lies. The values are
small whole numbers, whose float32 sums are exact in any order.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
from dask.base import tokenize

from benchmarks.harness import Array, Device
from benchmarks.harness.check import WrongAnswerError, assert_close

Formula: TypeAlias = Callable[[Array], Array]
"""Gives the rows of an array at the given int64 positions."""


@dataclass(frozen=True)
class Table:
    """float32 rows of ``width`` values; single values at width 1."""

    device: Device
    width: int

    def __call__(self, positions: Array) -> Array:
        first = (positions % 8191).astype("float32")
        if self.width == 1:
            return first
        return first[:, None] + self.device.xp.arange(self.width, dtype="float32")


@dataclass(frozen=True)
class Uniform:
    """int32 ids below ``limit`` that look evenly drawn: a hash of the position."""

    limit: int
    seed: int = 0

    def __call__(self, positions: Array) -> Array:
        bits = positions + self.seed * 2**40
        for multiplier in (0x2545F4914F6CDD1D, 0x5851F42D4C957F2D):
            bits = (bits ^ (bits >> 31)) * multiplier
        return (((bits >> 31) & (2**32 - 1)) % self.limit).astype("int32")


@dataclass(frozen=True)
class Runs:
    """Sorted int32 ids, each ``length`` times."""

    length: int

    def __call__(self, positions: Array) -> Array:
        return (positions // self.length).astype("int32")


@dataclass(frozen=True)
class Permutation:
    """Steps through ``size`` positions by ``step``, which shares no factor with it."""

    size: int
    step: int

    @classmethod
    def near(cls, size: int, share: float) -> "Permutation":
        """Return one that steps by about ``share``; an irrational one spreads neighbours evenly."""
        step = int(size * share)
        while math.gcd(step, size) != 1:
            step += 1
        return cls(size, step)

    def inverse(self) -> "Permutation":
        """Return the permutation that undoes this one."""
        return Permutation(self.size, pow(self.step, -1, self.size))

    def __call__(self, positions: Array) -> Array:
        return (positions.astype("int64") * self.step % self.size).astype("int32")


@dataclass(frozen=True)
class Composed:
    """``outer`` at the positions that ``inner`` gives."""

    outer: Formula
    inner: Formula

    def __call__(self, positions: Array) -> Array:
        return self.outer(self.inner(positions))


def whole(device: Device, formula: Formula, rows: int) -> Array:
    """Return the first ``rows`` rows as one concrete array."""
    return _rows(device, formula, 0, rows)


def chunked(device: Device, formula: Formula, rows: int, chunks: int, name: str) -> Array:
    """Return them as a lazy array in ``chunks`` chunks, whose keys start with ``name``."""
    meta = whole(device, formula, 0)
    sizes = da.core.normalize_chunks(math.ceil(rows / chunks), (rows,))
    return da.map_blocks(
        partial(_block, device, formula),
        chunks=(*sizes, *((size,) for size in meta.shape[1:])),
        dtype=meta.dtype,
        meta=meta,
        name=f"{name}-{tokenize(formula, rows, chunks)}",
    )


def sums(device: Device, data: Array, ids: Array, segments: int) -> Array:
    """Return the reference for a sum by segments of concrete arrays."""
    xp = device.xp
    columns = xp.zeros((data[0].size, segments), data.dtype)
    for out, column in zip(columns, data.reshape(len(data), -1).T, strict=True):
        xp.add.at(out, ids, column)  # NumPy's add.at is fast only in one dimension
    return columns.T.reshape(segments, *data.shape[1:])


def check(device: Device, formula: Formula, rows: int, result: Array) -> None:
    """Check each chunk of ``result``, with its array type, on the worker that holds it."""
    shape = (rows, *whole(device, formula, 0).shape[1:])
    if result.shape != shape:
        raise WrongAnswerError(f"shape {result.shape}, expected {shape}")
    result.map_blocks(
        partial(_check_block, device, formula),
        chunks=(1,) * result.ndim,
        meta=np.empty((0,) * result.ndim),
    ).compute()


def _rows(device: Device, formula: Formula, start: int, stop: int) -> Array:
    return formula(device.xp.arange(start, stop, dtype="int64"))


def _block(device: Device, formula: Formula, block_info: Any = None) -> Array:
    return _rows(device, formula, *block_info[None]["array-location"][0])


def _check_block(device: Device, formula: Formula, block: Array, block_info: Any = None) -> Array:
    rows, *columns = block_info[0]["array-location"]
    expected = _rows(device, formula, *rows)[:, *(slice(*span) for span in columns)]
    if (type(block), block.dtype) != (type(expected), expected.dtype):
        raise WrongAnswerError(f"a chunk is a {type(block)} of {block.dtype}")
    assert_close(block, expected)
    return np.zeros((1,) * block.ndim)
