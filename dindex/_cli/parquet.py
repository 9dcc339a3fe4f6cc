"""Read a column of a Parquet file, or of a folder of them, in chunks of whole row groups."""

from __future__ import annotations

import itertools
import logging
import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from dask.utils import natural_sort_key

from dindex._cli import columns
from dindex._cli.layout import Plan, Reader, refuse_nulls, working_dtype
from dindex._graph.budget import chunk_size

logger = logging.getLogger("dindex")

#: The values that are decoded at a time: few enough to stay in the processor's cache.
BATCH = 1 << 18
#: The bytes that are read at a time. Arrow would load all of a chunk first, on threads of its own.
BUFFER = 1 << 20


class _Part(NamedTuple):
    """The column in one file."""

    file: Path
    #: The file's path within its folder.
    label: str
    #: A column, and the fields of its structs down to the one that is read; empty for a key.
    names: tuple[str, ...]
    type: pa.DataType
    group_rows: list[int]
    has_nulls: bool
    is_int96: bool = False
    #: The value of a partition key.
    key: int | None = None

    def __str__(self) -> str:
        return self.label


def plan_parquet(path: Path, column: str | None) -> Plan:
    parts, note = _find_column(path, column), None
    int96_unit = "ns"
    if any(part.is_int96 for part in parts) and not all(map(_fits_nanoseconds, parts)):
        int96_unit, note = "us", "read in microseconds, as nanoseconds cannot hold all its dates"
    types = {
        part.label: pa.timestamp(int96_unit) if part.is_int96 else columns.value_type(part.type)
        for part in parts
    }
    value_type = columns.common_type(types)
    dtype, row_shape = columns.dtype_of(value_type), _row_shape(parts)
    nullable = dtype.kind in "biu" and any(part.has_nulls for part in parts)
    # A narrow column is cut as one of int64 ids is, so that neither has to be rechunked.
    row_bytes = max(working_dtype(dtype, nullable).itemsize * math.prod(row_shape), 8)

    # Neighbouring row groups share a chunk until it is full.
    most_rows = chunk_size() // row_bytes
    batches: list[list[tuple[_Part, int]]] = [[]]
    rows = [0]
    for part in parts:
        for group, count in enumerate(part.group_rows):
            if rows[-1] and rows[-1] + count > most_rows:
                batches.append([])
                rows.append(0)
            batches[-1].append((part, group))
            rows[-1] += count
    readers: list[Reader] = [
        partial(_read, batch, int96_unit, value_type, row_shape) for batch in batches
    ]
    chunks = (tuple(rows), *((size,) for size in row_shape))
    return Plan(dtype, chunks, readers, nullable, zone=_zone(path, parts), note=note)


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


def _find_column(path: Path, column: str | None) -> list[_Part]:
    labels = {file: file.relative_to(path) for file in parquet_files(path)}
    labels = {file: label if label.name else Path(file.name) for file, label in labels.items()}
    footers = {file: _footer(file, str(label)) for file, label in labels.items()}
    # Writers guess at the types of a part with no rows.
    footers = {file: footer for file, footer in footers.items() if footer[0].num_rows} or footers
    keys = _partition_keys([labels[file] for file in footers], column)
    parts = []
    for file, (footer, schema) in footers.items():
        label = labels[file]
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        rows = [group.num_rows for group in groups]
        fields = columns.fields(schema)
        if column in fields:
            names, arrow_type = fields[column]
            leaves = [n for n, c in enumerate(footer.schema) if _is_within(c.path, column)]
            counts = [group.column(n).statistics for group in groups for n in leaves]
            has_nulls = not all(c and c.has_null_count and not c.null_count for c in counts)
            is_int96 = any(footer.schema.column(n).physical_type == "INT96" for n in leaves)
            parts.append(_Part(file, str(label), names, arrow_type, rows, has_nulls, is_int96))
        elif label in keys:
            key = _integer_key(keys[label], label)
            parts.append(_Part(file, str(label), (), pa.int64(), rows, key is None, key=key))
        else:
            known = [*fields, *(n.partition("=")[0] for n in label.parent.parts if "=" in n)]
            problem = f"{label} has no column {column!r}" if column else "add :COLUMN"
            raise ValueError(f"{problem}; its columns are {', '.join(known)}")
    return parts


def _is_within(leaf: str, column: str) -> bool:
    return f"{leaf}.".startswith(f"{column}.")


def _footer(file: Path, label: str) -> tuple[pq.FileMetaData, pa.Schema]:
    try:
        footer = pq.read_metadata(file)
        return footer, footer.schema.to_arrow_schema()
    except (OSError, ValueError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise ValueError(f"{label} cannot be read ({error})") from error
        if "magic bytes" in str(error) or "file size is" in str(error):
            raise ValueError(f"{label} is cut short, or is not Parquet") from error
        raise ValueError(f"{label} has a damaged schema or footer ({error})") from error


def _partition_keys(labels: Sequence[Path], column: str | None) -> dict[Path, str | None]:
    """For each file below a folder ``column=value``, that value."""
    if not column:
        return {}
    hive = ds.HivePartitioning(pa.schema({column: pa.string()}))
    found = {label: ds.get_partition_keys(hive.parse(label.as_posix())) for label in labels}
    return {label: keys[column] for label, keys in found.items() if keys}


def _integer_key(text: str | None, label: Path) -> int | None:
    try:
        return pa.scalar(text, pa.string()).cast(pa.int64()).as_py()
    except pa.ArrowInvalid:
        raise TypeError(
            f"the partition key holds strings, not numbers: {text!r} in {label} is no int64"
        ) from None


def _fits_nanoseconds(part: _Part) -> bool:
    """INT96 has no statistics, and in nanoseconds a date beyond 1677 to 2262 wraps around."""
    if not pa.types.is_timestamp(columns.value_type(part.type)):
        return True
    for values in _scan(part, int96_unit="ms"):
        ticks = columns.flat(values).cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        if (pc.max(pc.abs(ticks)).as_py() or 0) >= 2**63 // 10**6:
            return False
    return True


def _row_shape(parts: Sequence[_Part]) -> tuple[int, ...]:
    """From the types or, for lists that do not state their length, from the first of them."""
    typed = [part for part in parts if not pa.types.is_null(part.type)]
    first, shape = typed[0], columns.row_shape(typed[0].type)
    for part in typed:
        if len(columns.row_shape(part.type)) != len(shape):
            raise TypeError(f"the column is {first.type} in {first}, {part.type} in {part}")
    batches = (values for part in typed for values in _scan(part, batch_size=256))
    while None in shape and (values := next(batches, None)) is not None:
        shape = columns.row_shape(values.type, values)
    return tuple(size or 0 for size in shape)


def _zone(path: Path, parts: Sequence[_Part]) -> str | None:
    types = [columns.value_type(part.type) for part in parts]
    zones = {arrow_type.tz for arrow_type in types if pa.types.is_timestamp(arrow_type)}
    if len(zones) <= 1:
        return next(iter(zones), None)
    logger.warning("Warning: the files of %s differ in time zone; all are read as UTC.", path)
    return "UTC"


def _scan(
    part: _Part, int96_unit: str = "ns", batch_size: int = BATCH, groups: list[int] | None = None
) -> Iterator[pa.Array]:
    try:
        with pq.ParquetFile(
            part.file,
            buffer_size=BUFFER,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        ) as reader:
            names = [".".join(part.names)]
            for batch in reader.iter_batches(batch_size, groups, names, use_threads=False):
                yield columns.select(batch, part.names)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{part} cannot be read ({error})") from error


def _read(
    groups: list[tuple[_Part, int]],
    int96_unit: str,
    value_type: pa.DataType,
    row_shape: tuple[int, ...],
    masked: bool,
) -> np.ndarray:
    shape = sum(part.group_rows[n] for part, n in groups), *row_shape
    chunk = np.empty(shape, columns.dtype_of(value_type))
    rest = chunk = np.ma.masked_array(chunk, False) if masked else chunk
    batch_size = max(BATCH // max(math.prod(row_shape), 1), 1)
    for part, of_part in itertools.groupby(groups, key=lambda group: group[0]):
        for values in _read_groups(part, [n for _, n in of_part], int96_unit, batch_size):
            try:
                piece = columns.to_numpy(values, value_type, row_shape)
            except ValueError as error:
                raise ValueError(f"in {part}, {error}") from error
            if not masked and np.ma.is_masked(piece):
                raise refuse_nulls(f"in {part}")
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]
    return chunk


def _read_groups(
    part: _Part, groups: list[int], int96_unit: str, batch_size: int
) -> Iterator[pa.Array]:
    missing = sum(part.group_rows[n] for n in groups)
    if not part.names:
        yield pa.repeat(pa.scalar(part.key, part.type), missing)
        return
    for values in _scan(part, int96_unit, batch_size, groups):
        if (missing := missing - len(values)) < 0:
            break
        yield values
    if missing:
        raise ValueError(f"{part} is damaged, or has changed: its footer gave another row count")
