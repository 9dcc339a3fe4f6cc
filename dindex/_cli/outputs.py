"""Have the workers write results as .npy or Zarr."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr

from dindex._cli.destination import Destination
from dindex._cli.failures import naming
from dindex._cli.layout import contiguous_chunks

Slices = tuple[slice, ...]
Write = Callable[[Slices, np.ndarray], None]


@dataclass(frozen=True)
class _Target:
    """What ``da.store`` assigns chunks to."""

    destination: Destination
    write: Write

    def __setitem__(self, at: Slices, chunk: np.ndarray) -> None:
        with naming(self.destination.label), self.destination.writing():
            self.write(at, chunk)


def store(results: Mapping[str, da.Array], destination: Destination) -> Any:
    """Lay out the draft, and return the lazy work that fills it. Several results are a group."""
    label, draft = destination.label, destination.draft
    create = _create_npy if label.suffix == ".npy" else _create_zarr
    with naming(label):
        if len(results) > 1:
            zarr.create_group(draft)
        created = [create(x, draft / n if len(results) > 1 else draft) for n, x in results.items()]
    targets: list[Any] = [_Target(destination, write) for _, write in created]
    return da.store([x for x, _ in created], targets, lock=False, compute=False)


def _create_zarr(x: da.Array, path: Path) -> tuple[da.Array, Write]:
    # Each stored chunk must have one writer, and Zarr's chunks are all of one shape.
    chunks = tuple(max(*sizes, 1) for sizes in x.chunks)
    zarr.create_array(path, shape=x.shape, dtype=x.dtype, chunks=chunks)
    return x.rechunk(chunks, method="tasks"), partial(_write_zarr, path)


def _write_zarr(path: Path, at: Slices, chunk: np.ndarray) -> None:
    # Opened on the worker: one that cannot see the draft must fail, not write to its own disk.
    array = zarr.open_array(path, mode="r+")
    # Zarr would leave out a chunk that equals the fill value, as one of complex -0 does.
    array.with_config({"write_empty_chunks": True})[at] = chunk


def _create_npy(x: da.Array, path: Path) -> tuple[da.Array, Write]:
    shape = tuple(map(int, x.shape))
    start = np.lib.format.open_memmap(path, mode="w+", dtype=x.dtype, shape=shape).offset
    if any(count > 1 for count in x.numblocks[1:]):
        x = x.rechunk(contiguous_chunks(shape, x.dtype), method="tasks")
    return x, partial(_write_npy, path, start, shape, x.dtype)


def _write_npy(
    path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype, at: Slices, chunk: np.ndarray
) -> None:
    # A plain write: through a memory map, a full disk would kill the worker with SIGBUS.
    first = int(np.ravel_multi_index([axis.start for axis in at], shape)) if at else 0
    with path.open("r+b") as file:
        file.seek(start + first * dtype.itemsize)
        file.write(np.ascontiguousarray(chunk, dtype).reshape(-1).view(np.uint8).data)
        file.flush()
        os.fsync(file.fileno())
