"""Read a column of a Parquet file, or of a folder of them, in chunks of whole row groups."""

from __future__ import annotations

import itertools
import math
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from dindex._cli.layout import Plan
from dindex._graph.budget import chunk_size


def plan_parquet(path: Path, column: str | None) -> Plan:
    footers = {file: _footer(file) for file in parquet_files(path)}
    # Writers guess at the types of a part with no rows.
    footers = {file: footer for file, footer in footers.items() if footer.num_rows} or footers
    types = {file: _column_type(file, footer, column) for file, footer in footers.items()}
    first, arrow_type = next(iter(types.items()))
    dtype, row_shape = _numpy_type(arrow_type)
    for file, other in types.items():
        if pa.types.is_null(other) or _numpy_type(other) != (dtype, row_shape):
            raise TypeError(f"the column is {arrow_type} in {first.name}, {other} in {file.name}")

    # Neighbouring row groups share a chunk until it is full.
    most_rows = chunk_size() // max(dtype.itemsize * math.prod(row_shape), 1)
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


def parquet_files(path: Path) -> list[Path]:
    """The file, or a folder's files with part.2 before part.10 and no _metadata or _SUCCESS.

    A glob would pass over linked folders, and over those that cannot be read.
    """
    files, seen, pending = [], set(), deque([path])
    while pending:
        if (entry := pending.pop()).is_file():
            files.append(entry)
            continue
        try:
            inside = [inner for inner in entry.iterdir() if not inner.name.startswith(("_", "."))]
        except OSError as error:
            raise ValueError(f"{entry.name} cannot be read ({error.strerror})") from error
        # A folder counts once, and under its own name rather than that of a link.
        if entry.resolve() not in seen:
            seen.add(entry.resolve())
            for inner in sorted(inside):
                (pending.appendleft if inner.is_symlink() else pending.append)(inner)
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
