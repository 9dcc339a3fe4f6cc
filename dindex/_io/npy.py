"""Read and write a .npy file in chunks."""

from __future__ import annotations

import io
import itertools
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from dindex._io.layout import ChunkWrites, ReadPlan, Slices, contiguous_chunks
from dindex._io.locations import Location, map_requests, version_of
from dindex._io.urls import Url

#: A client of a network file system writes back whole pages, and so may undo what another wrote
#: to the same page. No two tasks write within one block of this size, that of a huge page.
BLOCK = 1 << 21
#: S3 joins at most this many pieces into an object, of which all but the last have this size.
MOST_PIECES, SMALLEST_PIECE = 10_000, 5 << 20


def plan_npy(path: Location) -> ReadPlan:
    if isinstance(path, Url):
        return _plan_object(path)
    with _explaining_header_errors(path):
        array = np.lib.format.open_memmap(path, mode="r")
    chunks = normalize_chunks(contiguous_chunks(array.shape, array.dtype), array.shape)
    readers = [partial(_read_file, path, at) for at in slices_from_chunks(chunks)]
    return ReadPlan(array.dtype, chunks, readers)


def is_zip(path: Location) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return zipfile.is_zipfile(file)


@contextmanager
def _explaining_header_errors(path: Location) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from error
        if "mmap length" in str(error) or "EOF" in str(error):
            raise ValueError("the file is cut short") from error
        if is_zip(path):
            raise ValueError("it is an .npz archive: unzip it, and pass what it holds") from error
        raise ValueError(f"not a .npy file, and pickles are never loaded ({error})") from error


def _read_file(path: Path, at: Slices, masked: bool) -> np.ndarray:
    return np.array(np.lib.format.open_memmap(path, mode="r")[at], order="C")


def _plan_object(url: Url) -> ReadPlan:
    """Plan chunks that are each one range of bytes, in the order in which the array is stored."""
    npy, version = np.lib.format, version_of(url)
    with _explaining_header_errors(url), url.open("rb") as file:
        is_short = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0
        (shape, is_fortran, dtype), start = read_header(file), file.tell()
        if dtype.hasobject:
            raise ValueError("Python objects")
        if version.size < start + math.prod(shape) * dtype.itemsize:
            raise ValueError("EOF")
    axes = slice(None, None, -1 if is_fortran else 1)
    chunks = normalize_chunks(contiguous_chunks(shape[axes], dtype)[axes], shape)
    strides = [math.prod(shape[axes][n + 1 :]) * dtype.itemsize for n in range(len(shape))][axes]

    def read_at(at: Slices) -> partial[np.ndarray]:
        offset = start + sum(s.start * stride for s, stride in zip(at, strides, strict=True))
        lengths = tuple(s.stop - s.start for s in at)
        return partial(_read_range, url, version, offset, lengths, dtype, is_fortran)

    return ReadPlan(dtype, chunks, list(map(read_at, slices_from_chunks(chunks))))


def _read_range(
    url: Url,
    version: tuple[int, str],
    start: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    is_fortran: bool,
    masked: bool,
) -> np.ndarray:
    nbytes = math.prod(shape) * dtype.itemsize
    data = url.read_bytes(start, start + nbytes) if nbytes else b""
    if version_of(url) != version:
        raise ValueError("it has changed while the job was reading it")
    return np.ndarray(shape, dtype, data, order="F" if is_fortran else "C").copy("C")


def create_npy(x: da.Array, path: Location) -> ChunkWrites:
    """Plan to write ranges of a file or, as an object has one writer, pieces of an object."""
    shape = tuple(map(int, x.shape))
    if x.dtype.hasobject:
        raise TypeError("a .npy file cannot hold strings of any length; write .zarr or .parquet")
    if any(count > 1 for count in x.numblocks[1:]):
        x = x.rechunk(contiguous_chunks(shape, x.dtype), method="tasks")
    if isinstance(path, Url):
        header = _header(shape, x.dtype)
        block = max(SMALLEST_PIECE, (len(header) + int(x.nbytes)) // MOST_PIECES + 1)
        x, write = _cut_at_blocks(_as_bytes(x), len(header), block), partial(_put, path, header)
    else:
        start = np.lib.format.open_memmap(path, mode="w+", dtype=x.dtype, shape=shape).offset
        x, write = _cut_at_blocks(_as_bytes(x), start, BLOCK), partial(_write_range, path, start)
    offsets = itertools.accumulate(x.chunks[0][:-1], initial=0)
    return ChunkWrites([x], {(n,): int(offset) for n, offset in enumerate(offsets)}, write)


def join_npy_pieces(path: Location) -> None:
    """Have a bucket join the pieces that the workers wrote. A local file has none."""
    if isinstance(path, Url):
        pieces = [path / name for name in sorted(path.objects(), key=int)]
        path.join_from(pieces)
        map_requests(path, Url.unlink, pieces)


def _header(shape: tuple[int, ...], dtype: np.dtype) -> bytes:
    fields = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


def _as_bytes(x: da.Array) -> da.Array:
    """Return the bytes of an array whose chunks follow each other in C order."""
    name = f"bytes-{x.name}"
    graph: dict[Any, Task] = {
        (name, n): Task((name, n), _chunk_bytes, TaskRef((x.name, *index)), x.dtype)
        for n, index in enumerate(np.ndindex(*x.numblocks))
    }
    sizes = tuple(int(math.prod(shape)) * x.itemsize for shape in itertools.product(*x.chunks))
    layers = HighLevelGraph.from_collections(name, graph, [x])  # type: ignore[list-item]
    return da.Array(layers, name, (sizes,), meta=np.empty(0, np.uint8))


def _chunk_bytes(chunk: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(chunk, dtype).reshape(-1).view(np.uint8)


def _cut_at_blocks(x: da.Array, start: int, block: int) -> da.Array:
    """Move each border between chunks back to that of a block of the file."""
    ends = itertools.accumulate(x.chunks[0][:-1])
    borders = {(start + end) // block * block - start for end in ends}
    edges = [0, *sorted(border for border in borders if 0 < border < x.size), x.size]
    return x.rechunk((tuple(b - a for a, b in itertools.pairwise(edges)),), method="tasks")


def _write_range(path: Path, start: int, offset: int, chunk: np.ndarray) -> None:
    # A plain write: through a memory map, a full disk would kill the worker with SIGBUS.
    with path.open("r+b") as file:
        file.seek(start + offset)
        file.write(chunk.data)
        file.flush()
        os.fsync(file.fileno())


def _put(url: Url, header: bytes, offset: int, chunk: np.ndarray) -> None:
    (url / str(offset)).write_bytes(b"".join([b"" if offset else header, chunk.data]))
