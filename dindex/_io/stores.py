"""Read an array of a Zarr store."""

from __future__ import annotations

import asyncio
import json
import logging
from functools import partial
from typing import Any

import numpy as np
import zarr
from dask.array.core import normalize_chunks, slices_from_chunks

from dindex._io.completeness import require_chunks
from dindex._io.encoding import ATTRIBUTES, Encoding, encoding_of, time_units
from dindex._io.layout import ZONE, Dims, ReadPlan, working_dtype
from dindex._io.locations import Location, explaining_errors, zarr_store
from dindex._io.table_formats import refuse_table_folders

logger = logging.getLogger("dindex")

_RECTILINEAR = (
    "its chunk grid is rectilinear, and dindex reads only regular ones: "
    "copy it to an array whose chunks are all of one shape"
)


def plan_zarr(path: Location, raw: bool) -> ReadPlan:
    array = _open(path)
    require_chunks(path, array)
    dims = _dimension_names(array)
    encoding = None if raw or dims is None else encoding_of(array, path)
    if not raw and dims is None and (unused := [key for key in ATTRIBUTES if key in array.attrs]):
        logger.warning(
            "Warning: %s has no dimension names, so it is read as stored, without its %s.",
            path,
            " and ".join(unused),
        )
    dtype = encoding.dtype if encoding else array.dtype
    nullable = bool(encoding and dtype.kind in "iu" and encoding.fills)
    if not array.size:
        chunks = normalize_chunks(-1, array.shape)
    else:
        sized_by = working_dtype(dtype, nullable)
        chunks = normalize_chunks("auto", array.shape, dtype=sized_by, previous_chunks=array.chunks)
    readers = [partial(_read, path, at, encoding) for at in slices_from_chunks(chunks)]
    zone = str(array.attrs[ZONE]) if dtype.kind == "M" and ZONE in array.attrs else None
    note = f"applied {encoding.applied}; --raw gives the stored values" if encoding else None
    units = None if raw or dims is None else time_units(array)
    return ReadPlan(dtype, chunks, readers, nullable, dims or (), zone, note, units)


def _open(path: Location) -> zarr.Array:
    cannot = f"zarr {zarr.__version__} cannot read"
    try:
        with zarr_store(path) as store:
            array = zarr.open(store, mode="r")
    except FileNotFoundError:
        refuse_table_folders([path.resolve()])
        raise ValueError("not a Zarr store; for Parquet files, write FOLDER:COLUMN") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"its metadata is cut short or damaged ({error})") from error
    except (KeyError, TypeError, ValueError) as error:
        # Each of zarr and numcodecs has a class of this name.
        if type(error).__name__ == "UnknownCodecError":
            raise ValueError(f"it needs a codec that is not installed ({error})") from error
        if "rectilinear" in str(error).lower():
            raise ValueError(_RECTILINEAR) from None
        if "chunk grid" in str(error).lower():
            raise ValueError(f"{cannot} its chunk grid ({error})") from error
        if "data type" in str(error).lower():
            raise ValueError(f"{cannot} its data type ({error})") from error
        raise ValueError(
            f"{cannot} its metadata, which is in a draft or unknown format, or damaged ({error})"
        ) from error
    if isinstance(array, zarr.Group):
        raise ValueError(f"a Zarr group; add /NAME for one of: {', '.join(sorted(array))}")
    # Newer versions of zarr open such an array if their config allows it, but give it no chunks.
    grid: Any = array.metadata.to_dict().get("chunk_grid", {})
    if grid.get("name") == "rectilinear":
        raise ValueError(_RECTILINEAR)
    return array


def _dimension_names(array: zarr.Array) -> Dims | None:
    """Read the dimension names from where xarray keeps them in each format."""
    if array.metadata.zarr_format == 3:
        names = array.metadata.dimension_names or ()
    else:
        names = array.attrs.get("_ARRAY_DIMENSIONS")  # type: ignore[assignment]
    return tuple(names) if isinstance(names, list | tuple) and len(names) == array.ndim else None


def _read(
    path: Location, at: tuple[slice, ...], encoding: Encoding | None, masked: bool
) -> np.ndarray:
    # Opened on the worker: one that cannot see the store must fail, not read fill values.
    array = _open(path)
    require_chunks(path, array, at)
    try:
        # Zarr's own loop has one thread, which would copy the chunks of every task in the process.
        with explaining_errors(path), asyncio.Runner(loop_factory=asyncio.new_event_loop) as loop:
            stored = np.asarray(loop.run(array.async_array.getitem(at)))
    except (EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"a chunk is cut short or damaged ({error})") from error
    return encoding.decode(stored, masked) if encoding else stored
