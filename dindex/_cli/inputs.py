"""Open .npy, Zarr and Parquet as Dask arrays. Only metadata is read here; workers read the rest."""

from __future__ import annotations

import itertools
import json
import logging
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task

from dindex._cli.failures import naming
from dindex._cli.layout import Plan, Reader, contiguous_chunks
from dindex._cli.parquet import parquet_files, plan_parquet

logger = logging.getLogger("dindex")


def open_input(spec: str) -> da.Array:
    """``a.npy``, ``a.zarr`` or ``a.parquet:column``, in C order and native byte order."""
    with naming(spec):
        dtype, chunks, readers = _plan(spec)
        if dtype.hasobject:
            raise TypeError("it holds strings or other objects; only fixed-size types work")
    dtype = dtype.newbyteorder("=")
    # Never the same twice: a shared scheduler may still hold chunks of a file that has changed.
    name = f"read-{uuid.uuid4().hex}"
    keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
    graph = {
        key: Task(key, _read_chunk, spec, read, dtype)
        for key, read in zip(keys, readers, strict=True)
    }
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def paths_of(spec: str) -> list[Path]:
    """The files or the store that an input is read from, with links followed."""
    path, column = _split(spec)
    return [file.resolve() for file in (parquet_files(path) if column else [path])]


def _read_chunk(spec: str, read: Reader, dtype: np.dtype) -> np.ndarray:
    with naming(spec):
        return np.asarray(read(), dtype, order="C")


def _plan(spec: str) -> Plan:
    path, column = _split(spec)
    if column is not None and path.suffix.lower() in (".npy", ".zarr"):
        raise ValueError("only Parquet takes :COLUMN; for an array in a Zarr group, write /NAME")
    if column is not None or path.suffix.lower() in (".parquet", ".pq"):
        return plan_parquet(path, column)
    return _plan_zarr(path) if path.is_dir() else _plan_npy(path)


def _split(spec: str) -> tuple[Path, str | None]:
    """The path and the column, either of which may have a colon in it."""
    parts = spec.split(":")
    for count in range(len(parts), 0, -1):
        path = Path(":".join(parts[:count])).expanduser()
        if spec and path.exists():
            return path.absolute(), ":".join(parts[count:]) or None
    raise FileNotFoundError("no such file or folder")


def _plan_npy(path: Path) -> Plan:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        if "Python objects" in str(error):
            raise ValueError("it holds pickled objects, which are never loaded") from error
        if "mmap length" in str(error) or "EOF" in str(error):
            raise ValueError("the file is cut short") from error
        raise ValueError(f"not a .npy file, and pickles are never loaded ({error})") from error
    chunks = normalize_chunks(contiguous_chunks(array.shape, array.dtype), array.shape)
    return array.dtype, chunks, [partial(_read_npy, path, at) for at in slices_from_chunks(chunks)]


def _read_npy(path: Path, at: tuple[slice, ...]) -> np.ndarray:
    return np.array(np.lib.format.open_memmap(path, mode="r")[at], order="C")


def _plan_zarr(path: Path) -> Plan:
    try:
        array = zarr.open(path, mode="r")
    except FileNotFoundError:
        raise ValueError("not a Zarr store; for Parquet files, write FOLDER:COLUMN") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"its metadata is cut short or damaged ({error})") from error
    if isinstance(array, zarr.Group):
        raise ValueError(f"a Zarr group; add /NAME for one of: {', '.join(sorted(array))}")
    if packed := sorted(array.attrs.keys() & {"scale_factor", "add_offset"}):
        logger.warning("Warning: %s is read as stored, without its %s.", path, " and ".join(packed))
    if array.dtype.hasobject or not array.size:
        chunks = normalize_chunks(-1, array.shape)
    else:
        chunks = normalize_chunks(
            "auto", array.shape, dtype=array.dtype, previous_chunks=array.chunks
        )
    return array.dtype, chunks, [partial(_read_zarr, path, at) for at in slices_from_chunks(chunks)]


def _read_zarr(path: Path, at: tuple[slice, ...]) -> Any:
    # Opened on the worker: one that cannot see the store must fail, not read fill values.
    array = zarr.open_array(path, mode="r")
    try:
        _refuse_empty_shards(path, array, at)
        return array[at]
    except (EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"a chunk is cut short or damaged ({error})") from error


def _refuse_empty_shards(path: Path, array: zarr.Array, at: tuple[slice, ...]) -> None:
    """Zarr would take a shard of no bytes for one that was never written."""
    if not (array.shards and array.size):
        return
    spans = [range(s.start // n, -(-s.stop // n)) for s, n in zip(at, array.shards, strict=True)]
    for key in map(array.metadata.encode_chunk_key, itertools.product(*spans)):
        if (path / key).exists() and not (path / key).stat().st_size:
            raise ValueError(f"{key} is empty")
