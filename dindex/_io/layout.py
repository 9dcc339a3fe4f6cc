"""Describe what a file holds, and how it is cut into chunks."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import dask.array as da
import numpy as np

from dindex._dask.budget import chunk_size
from dindex._dask.plans.distinct import OBJECT_BYTES

if TYPE_CHECKING:
    from dindex._io.parquet import Column

Chunks = tuple[tuple[int, ...], ...]
#: Reads one chunk. Given true, it masks the nulls of integers and bools; else it refuses them.
Reader = Callable[[bool], np.ndarray]
Dims = tuple[str | None, ...]
Slices = tuple[slice, ...]

#: The attribute of a Zarr array of dates that names their time zone.
ZONE = "timezone"


class ReadPlan(NamedTuple):
    dtype: np.dtype
    chunks: Chunks
    #: One for each chunk, in C order.
    readers: Sequence[Reader]
    #: Whether there may be nulls for which the dtype has no NaN.
    nullable: bool = False
    #: The names of the axes, if the file has any.
    dims: Dims = ()
    zone: str | None = None
    #: For the job's summary: how the values differ from what is stored.
    note: str | None = None
    #: What the numbers count, if they are times that xarray encoded.
    time_units: str | None = None
    #: The Parquet column, if it is one of numbers or dates.
    column: Column | None = None


class Result(NamedTuple):
    """An array to write, with what it keeps of its inputs' metadata."""

    array: da.Array
    dims: tuple[str, ...] | None = None
    zone: str | None = None


class ChunkWrites(NamedTuple):
    """The calls ``write(place, *chunks)`` that fill a draft, with one chunk of each array."""

    arrays: Sequence[da.Array]
    #: By the index of the chunks: where they go, as ``write`` understands it.
    places: Mapping[tuple[int, ...], Any]
    write: Callable[..., None]


def refuse_nulls(which: str) -> ValueError:
    return ValueError(
        f"it has nulls {which}: fill them, or leave them out with --mode drop "
        "(among ids) or --skipna (among data to reduce)"
    )


def working_dtype(dtype: np.dtype, nullable: bool) -> np.dtype:
    """Return the dtype to size chunks by: to leave out nulls takes an int64 id for each value."""
    if dtype.hasobject:
        return np.dtype(f"V{OBJECT_BYTES}")
    return np.dtype(np.int64) if nullable else dtype


def contiguous_chunks(shape: tuple[int, ...], dtype: np.dtype) -> tuple[int, ...]:
    """Return the largest chunk shape within ``array.chunk-size`` that is one range of bytes."""
    budget = chunk_size() // max(dtype.itemsize, 1)
    sizes = []
    for length in reversed(shape):
        sizes.append(max(min(length, budget), 1))
        budget //= max(length, 1)
    return tuple(reversed(sizes))
