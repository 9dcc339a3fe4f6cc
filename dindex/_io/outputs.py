"""Have the workers write results as .npy or Zarr."""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from zarr.codecs import ZstdCodec

from dindex._io.completeness import mark_complete
from dindex._io.errors import naming
from dindex._io.job_output import Destination
from dindex._io.layout import ZONE, contiguous_chunks
from dindex._io.overlap import run_aside

Slices = tuple[slice, ...]
Write = Callable[[Slices, np.ndarray], None]

#: A client of a network file system writes back whole pages, and so may undo what another wrote
#: to the same page. No two tasks write within one block of this size, that of a huge page.
BLOCK = 1 << 21
#: Zarr's default level takes half as long again on floats, and makes them no smaller.
COMPRESSOR = ZstdCodec(level=1)


class Result(NamedTuple):
    array: da.Array
    dims: tuple[str, ...] | None = None
    zone: str | None = None


@dataclass(frozen=True)
class _Target:
    """What ``da.store`` assigns chunks to."""

    destination: Destination
    write: Write

    def __setitem__(self, at: Slices, chunk: np.ndarray) -> None:
        run_aside(self._write, at, chunk)

    def _write(self, at: Slices, chunk: np.ndarray) -> None:
        with naming(self.destination.label), self.destination.writing():
            self.write(at, chunk)


def store(results: Mapping[str, Result], destination: Destination) -> Any:
    """Lay out the draft, and return the lazy work that fills it. Several results are a group."""
    label, draft = destination.label, destination.draft
    create = _create_npy if label.suffix == ".npy" else _create_zarr
    with naming(label):
        if len(results) > 1:
            zarr.create_group(draft)
        created = [create(x, draft / n if len(results) > 1 else draft) for n, x in results.items()]
    targets: list[Any] = [_Target(destination, write) for _, write in created]
    return da.store([x for x, _ in created], targets, lock=False, compute=False)


def _create_zarr(result: Result, path: Path) -> tuple[da.Array, Write]:
    x = result.array
    # Each stored chunk must have one writer, and Zarr's chunks are all of one shape.
    chunks = tuple(max(*sizes, 1) for sizes in x.chunks)
    array = zarr.create_array(
        path,
        shape=x.shape,
        dtype=str if x.dtype.hasobject else x.dtype,
        chunks=chunks,
        compressors=COMPRESSOR,
        dimension_names=result.dims,
        attributes={ZONE: result.zone} if result.zone else None,
    )
    mark_complete(path, array)
    return x.rechunk(chunks, method="tasks"), partial(_write_zarr, path)


def _write_zarr(path: Path, at: Slices, chunk: np.ndarray) -> None:
    # Opened on the worker: one that cannot see the draft must fail, not write to its own disk.
    array = zarr.open_array(path, mode="r+")
    # Zarr would leave out a chunk that equals the fill value, as one of complex -0 does.
    # A later job would then take it for lost.
    array.with_config({"write_empty_chunks": True})[at] = chunk


def _create_npy(result: Result, path: Path) -> tuple[da.Array, Write]:
    x, shape = result.array, tuple(map(int, result.array.shape))
    start = np.lib.format.open_memmap(path, mode="w+", dtype=x.dtype, shape=shape).offset
    if any(count > 1 for count in x.numblocks[1:]):
        x = x.rechunk(contiguous_chunks(shape, x.dtype), method="tasks")
    return _cut_at_blocks(_as_bytes(x), start), partial(_write_npy, path, start)


def _as_bytes(x: da.Array) -> da.Array:
    """The bytes of an array whose chunks follow each other in C order."""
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


def _cut_at_blocks(x: da.Array, start: int) -> da.Array:
    """Move each border between chunks back to that of a block of the file."""
    borders = {
        (start + end) // BLOCK * BLOCK - start for end in itertools.accumulate(x.chunks[0][:-1])
    }
    edges = [0, *sorted(border for border in borders if 0 < border < x.size), x.size]
    return x.rechunk((tuple(b - a for a, b in itertools.pairwise(edges)),), method="tasks")


def _write_npy(path: Path, start: int, at: Slices, chunk: np.ndarray) -> None:
    # A plain write: through a memory map, a full disk would kill the worker with SIGBUS.
    with path.open("r+b") as file:
        file.seek(start + at[0].start)
        file.write(chunk.data)
        file.flush()
        os.fsync(file.fileno())
