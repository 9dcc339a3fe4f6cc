"""Write lazy columns as one Parquet file, or as a folder of parts."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dindex._dask.budget import chunk_size
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.job_output import JobOutput
from dindex._io.layout import ChunkWrites, Result, working_dtype
from dindex._io.locations import Location, flush
from dindex._io.outputs import run_writes

#: The nearest unit that Parquet has and that keeps every value, for the others of NumPy.
_DATE_UNITS = {"Y": "D", "M": "D", "W": "D", "h": "ms", "m": "ms", "s": "ms"}
_DURATION_UNITS = dict.fromkeys("WDhm", "s")


class LazyTable(NamedTuple):
    schema: pa.Schema
    #: All have the same chunks of rows, and one chunk along any further axis.
    arrays: Sequence[da.Array]
    #: Makes the columns from a chunk of each array.
    to_columns: Callable[..., Sequence[pa.Array]]


def table_of(results: Mapping[str, Result]) -> LazyTable:
    """Make a column of each result, with fixed-size lists for its further axes."""
    arrays = [x.array if x.array.ndim else x.array[None] for x in results.values()]
    require_columns(arrays)
    types = [_value_type(x.array.dtype, x.zone) for x in results.values()]
    rows: Any = tuple(filter(None, arrays[0].chunks[0])) or (0,)
    if any(count > 1 for x in arrays for count in x.numblocks[1:]):
        sizes = (working_dtype(x.dtype, False).itemsize * math.prod(x.shape[1:]) for x in arrays)
        rows = max(chunk_size() // max(int(sum(sizes)), 1), 1)
    arrays = [x.rechunk((rows, *[-1] * (x.ndim - 1)), method="tasks") for x in arrays]
    empty = _to_columns(types, *(np.empty((0, *map(int, x.shape[1:])), x.dtype) for x in arrays))
    schema = pa.schema(zip(results, (column.type for column in empty), strict=True))
    return LazyTable(schema, arrays, partial(_to_columns, types))


def require_columns(results: Sequence[Any]) -> None:
    """Refuse results, given by shape and dtype, that cannot be the columns of one table."""
    for x in results:
        _value_type(x.dtype)
        if 0 in x.shape[1:]:
            raise ValueError("Parquet cannot hold rows of no values; write .zarr")
    if len({x.shape[:1] for x in results}) > 1:
        raise ValueError("the results differ in length, so they make no table; write .zarr")


def write_parts(table: LazyTable, output: JobOutput) -> None:
    """Have the workers write a part for each chunk of rows, named so that text order is theirs."""
    if isinstance(output.draft, Path):
        with naming(output):
            output.draft.mkdir()
    count = table.arrays[0].numblocks[0]
    digits = max(len(str(count - 1)), 5)
    files: dict[Any, Location] = {
        (n,): output.draft / f"part-{n:0{digits}}.parquet" for n in range(count)
    }
    write = partial(_write_part, table.schema, table.to_columns)
    run_writes([ChunkWrites(table.arrays, files, write)], output)


def write_file(schema: pa.Schema, chunks: Iterable[Sequence[pa.Array]], path: Location) -> None:
    """Write one file, from the columns of one chunk of rows at a time."""
    # Numbers seldom repeat here, and Arrow takes as long to find that out as to write them.
    strings = [
        x.name for x in schema if not pa.types.is_nested(x.type) and columns.needs_ids(x.type)
    ]
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=strings) as writer:
        for chunk in chunks:
            writer.write_table(pa.table(chunk, schema=schema))
    flush(path)


def _write_part(
    schema: pa.Schema, to_columns: Callable[..., Any], path: Location, *chunks: np.ndarray
) -> None:
    write_file(schema, [to_columns(*chunks)], path)


def _stored_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind in "mM":
        unit, _ = np.datetime_data(dtype)
        units = _DATE_UNITS if dtype.kind == "M" else _DURATION_UNITS
        return np.dtype(f"{dtype.kind}8[{units.get(unit, unit)}]")
    return np.dtype(np.float32) if dtype.name == "bfloat16" else dtype


def _stored_values(values: np.ndarray) -> np.ndarray:
    """Convert values to the dtype that is stored, and refuse a time that would wrap around."""
    stored = values.astype(_stored_dtype(values.dtype), copy=False)
    in_days = stored.dtype == "M8[D]"
    if values.dtype.kind in "mM" and (in_days or stored.dtype != values.dtype):
        # Parquet counts days in 32 bits.
        kept = stored.astype(np.int32).astype(stored.dtype) if in_days else stored
        if (is_lost := (kept.astype(values.dtype) != values) & ~np.isnat(values)).any():
            raise ValueError(f"{values[is_lost][0]} is beyond the range of Parquet; write .zarr")
    return stored


def _value_type(dtype: np.dtype, zone: str | None = None) -> pa.DataType:
    if dtype.hasobject:
        return pa.large_string()
    try:
        found = pa.from_numpy_dtype(_stored_dtype(dtype))
    except pa.ArrowException:
        raise TypeError(f"Parquet has no type for {dtype}; write .zarr") from None
    return pa.timestamp(found.unit, zone) if pa.types.is_timestamp(found) else found


def _to_columns(types: Sequence[pa.DataType], *chunks: np.ndarray) -> list[pa.Array]:
    found = []
    for as_type, chunk in zip(types, chunks, strict=True):
        values = _stored_values(np.asarray(chunk).reshape(-1))
        # Arrow would end NumPy's strings at their first zero byte.
        column = pa.array(values.astype(object) if values.dtype.kind in "SUT" else values, as_type)
        for length in reversed(chunk.shape[1:]):
            column = pa.FixedSizeListArray.from_arrays(column, length)
        found.append(column)
    return found
