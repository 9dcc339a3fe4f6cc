"""Open .npy, Zarr and Parquet as Dask arrays. Only metadata is read here; workers read the rest."""

from __future__ import annotations

import itertools
import json
import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task
from dask.utils import natural_sort_key

from dindex._cli.failures import naming
from dindex._cli.layout import chunk_bytes, contiguous_chunks

Chunks = tuple[tuple[int, ...], ...]
Reader = Callable[[], Any]
# A file's dtype, its chunks, and a function that reads each chunk, in C order.
Plan = tuple[np.dtype, Chunks, Sequence[Reader]]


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


def _read_chunk(spec: str, read: Reader, dtype: np.dtype) -> np.ndarray:
    with naming(spec):
        return np.asarray(read(), dtype, order="C")


def _plan(spec: str) -> Plan:
    path, column = _split(spec)
    if column is not None and path.suffix.lower() in (".npy", ".zarr"):
        raise ValueError("only Parquet takes :COLUMN; for an array in a Zarr group, write /NAME")
    if column is not None or path.suffix.lower() in (".parquet", ".pq"):
        return _plan_parquet(path, column)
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
        return array[at]
    except (EOFError, RuntimeError, ValueError) as error:
        raise ValueError(f"a chunk is cut short or damaged ({error})") from error


def _plan_parquet(path: Path, column: str | None) -> Plan:
    footers = {file: _footer(file) for file in _parquet_files(path)}
    types = {file: _column_type(file, footer, column) for file, footer in footers.items()}
    first, arrow_type = next(iter(types.items()))
    dtype, row_shape = _numpy_type(arrow_type)
    for file, other in types.items():
        if _numpy_type(other) != (dtype, row_shape):
            raise TypeError(f"the column is {arrow_type} in {first.name}, {other} in {file.name}")

    # Neighbouring row groups share a chunk until it is full.
    most_rows = chunk_bytes() // max(dtype.itemsize * math.prod(row_shape), 1)
    batches: list[list[tuple[Path, int]]] = [[]]
    rows = [0]
    for file, footer in footers.items():
        for group in range(footer.num_row_groups):
            count = footer.row_group(group).num_rows
            if rows[-1] and rows[-1] + count > most_rows:
                batches.append([])
                rows.append(0)
            batches[-1].append((file, group))
            rows[-1] += count
    readers = [partial(_read_parquet, batch, column, dtype, row_shape) for batch in batches]
    return dtype, (tuple(rows), *((size,) for size in row_shape)), readers


def _parquet_files(path: Path) -> list[Path]:
    """The file, or a folder's files with part.2 before part.10 and no _metadata or _SUCCESS."""
    if path.is_file():
        return [path]
    files = [
        file
        for file in path.rglob("*")
        if file.is_file()
        and not any(p.startswith(("_", ".")) for p in file.relative_to(path).parts)
    ]
    if not files:
        raise ValueError("the folder has no Parquet files")
    return sorted(files, key=lambda file: natural_sort_key(str(file)))


def _footer(file: Path) -> pq.FileMetaData:
    try:
        return pq.read_metadata(file)
    except pa.ArrowInvalid as error:
        raise ValueError(f"{file.name} is cut short, or is not Parquet") from error


def _column_type(file: Path, footer: pq.FileMetaData, column: str | None) -> pa.DataType:
    schema = footer.schema.to_arrow_schema()
    if column not in schema.names:
        problem = f"{file.name} has no column {column!r}" if column else "add :COLUMN"
        raise ValueError(f"{problem}; its columns are {', '.join(schema.names)}")
    return schema.field(column).type


def _numpy_type(arrow_type: pa.DataType) -> tuple[np.dtype, tuple[int, ...]]:
    """The dtype of a column, and the shape of one of its rows."""
    if pa.types.is_fixed_size_list(arrow_type):
        dtype, inner = _numpy_type(arrow_type.value_type)
        return dtype, (arrow_type.list_size, *inner)
    if pa.types.is_list(arrow_type) or pa.types.is_large_list(arrow_type):
        raise TypeError(
            f"the column is {arrow_type}, whose rows may differ in length; "
            "cast it to pyarrow.list_(type, length)"
        )
    dtype = pa.nulls(0, arrow_type).to_numpy(zero_copy_only=False).dtype
    if dtype.hasobject:
        raise TypeError(f"the column is {arrow_type}, not numbers or fixed-size lists of them")
    return dtype, ()


def _read_parquet(
    groups: list[tuple[Path, int]], column: str | None, dtype: np.dtype, row_shape: tuple[int, ...]
) -> np.ndarray:
    parts = [np.empty((0, *row_shape), dtype)]
    for file, of_file in itertools.groupby(groups, key=lambda group: group[0]):
        try:
            with pq.ParquetFile(file) as reader:
                table = reader.read_row_groups([n for _, n in of_file], [column], use_threads=False)
        except (OSError, pa.ArrowInvalid) as error:
            raise ValueError(f"{file.name} cannot be read ({error})") from error
        for values in table[column].chunks:
            rows = len(values)
            while pa.types.is_fixed_size_list(values.type) and not values.null_count:
                values = values.flatten()
            # pandas stores NaN as null, so a null among floats is read as NaN.
            if values.null_count and not pa.types.is_floating(values.type):
                raise ValueError(f"the column has nulls in {file.name}; fill or drop them first")
            parts.append(values.to_numpy(zero_copy_only=False).reshape(rows, *row_shape))
    return np.concatenate(parts)
