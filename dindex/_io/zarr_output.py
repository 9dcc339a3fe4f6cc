"""Lay out the Zarr draft of a job, and find the chunks that it still lacks."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import dask
import numpy as np
import zarr
from dask.array.core import slices_from_chunks
from zarr.codecs import ZstdCodec

from dindex._io.completeness import MARK, mark_complete
from dindex._io.layout import ZONE, ChunkWrites, Result, Slices
from dindex._io.locations import Location, map_requests, remove, versions, zarr_store
from dindex._io.overlap import run_aside
from dindex._io.resuming import ResumeState

#: Zarr's default level takes half as long again on floats, and makes them no smaller.
LEVEL = 1
#: What zarr and its codecs raise for a chunk that is cut short or damaged.
_DAMAGE = (EOFError, RuntimeError, ValueError)


def create_zarr(
    results: Mapping[str, Result], draft: Location, resume: ResumeState | None
) -> list[ChunkWrites]:
    """Make the arrays, or open those of a kept draft. Several results are a group."""
    if resume:
        resume.keep_draft()
    if len(results) == 1:
        return [_create_array(result, draft, resume) for result in results.values()]
    if resume:
        for key in versions(draft):
            if key.partition("/")[0] not in results:
                (draft / key).unlink()
    with zarr_store(draft) as store:
        zarr.create_group(store)
    return [_create_array(result, draft / name, resume) for name, result in results.items()]


def _create_array(result: Result, path: Location, resume: ResumeState | None) -> ChunkWrites:
    x = result.array
    array = _open_kept(path, x.shape) if resume else None
    if array is None:
        with zarr_store(path) as store:
            array = zarr.create_array(
                store,
                shape=x.shape,
                dtype=str if x.dtype.hasobject else x.dtype,
                # Each stored chunk must have one writer, and Zarr's chunks are all of one shape.
                chunks=tuple(max(*sizes, 1) for sizes in x.chunks),
                # The checksum shows a later job whether a chunk reached the disk whole.
                compressors=ZstdCodec(level=LEVEL, checksum=bool(resume)),
                dimension_names=result.dims,
                attributes={ZONE: result.zone} if result.zone else None,
            )
    mark_complete(path, array)
    x = x.rechunk(array.chunks, method="tasks")
    places = dict(zip(np.ndindex(*x.numblocks), slices_from_chunks(x.chunks), strict=True))
    if resume:
        whole = _keep_whole_chunks(path, array, places)
        resume.reused, resume.total = resume.reused + len(whole), resume.total + len(places)
        places = {index: at for index, at in places.items() if index not in whole}
    return ChunkWrites([x], places, partial(_write_chunk, path))


def _open_kept(path: Location, shape: tuple[Any, ...]) -> zarr.Array | None:
    """Open an array of a kept draft, or remove it if its metadata was not written whole."""
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError), zarr_store(path) as store:
        if (array := zarr.open_array(store, mode="r")).shape == shape:
            return array
    remove(path)
    return None


def _keep_whole_chunks(
    path: Location, array: zarr.Array, places: Mapping[tuple[int, ...], Slices]
) -> set[tuple[int, ...]]:
    """Have the workers decode the chunks that are there, and remove every other file."""
    files = versions(path).keys() - {"zarr.json", MARK}
    indices = {array.metadata.encode_chunk_key(index): index for index in places}
    present = [key for key in indices if key in files]
    check = dask.delayed(run_aside, name="check-chunk")
    verdicts = dask.compute(*(check(partial(_decodes, path, places[indices[x]])) for x in present))
    whole = {key for key, is_whole in zip(present, verdicts, strict=True) if is_whole}
    map_requests(path, lambda key: (path / key).unlink(), files - whole)
    return {indices[key] for key in whole}


def _decodes(path: Location, at: Slices) -> bool:
    with zarr_store(path) as store:
        array = zarr.open_array(store, mode="r")
        with suppress(*_DAMAGE):
            array[at]
            return True
    return False


def _write_chunk(path: Location, at: Slices, chunk: np.ndarray) -> None:
    # Opened on the worker: one that cannot see the draft must fail, not write to its own disk.
    with zarr_store(path) as store:
        array = zarr.open_array(store, mode="r+", zarr_format=3)
        # Zarr would leave out a chunk that equals the fill value, as one of complex -0 does.
        # A later job would then take it for lost.
        array.with_config({"write_empty_chunks": True})[at] = chunk
