"""Read the columns of a Parquet file, or of a folder of them, in chunks of whole row groups."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dindex._dask.budget import chunk_size
from dindex._dask.plans.distinct import OBJECT_BYTES
from dindex._interop import arrow
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.folders import is_writers_own, parquet_files, without_repeats
from dindex._io.layout import Reader, ReadPlan, working_dtype
from dindex._io.locations import Location, map_requests, names_below
from dindex._io.partitions import keys_in, partition_keys, why_no_numbers
from dindex._io.row_groups import (
    LabelReader,
    Part,
    open_parquet,
    read_converted,
    read_labels,
    read_numbers,
    read_strings,
    scan,
)
from dindex._io.table_formats import refuse_table_files

logger = logging.getLogger("dindex")

_DELTA_STRINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}

#: The row groups of one chunk: the number of each one's file, and its number there.
Batch: TypeAlias = list[tuple[int, int]]
_Footers: TypeAlias = dict[Location, tuple[str, pq.FileMetaData, pa.Schema]]


@dataclass
class Column:
    """A column in every file."""

    name: str
    parts: list[Part]

    @cached_property
    def int96_unit(self) -> str:
        is_int96 = any(part.is_int96 for part in self.parts)
        return "us" if is_int96 and not all(map(_fits_nanoseconds, self.parts)) else "ns"

    @property
    def note(self) -> str | None:
        if self.int96_unit == "ns":
            return None
        return "read in microseconds, as nanoseconds cannot hold all its dates"

    @cached_property
    def zone(self) -> str | None:
        types = self._types(lambda x: columns.value_type(x) if pa.types.is_nested(x) else x)
        zones = {x.tz for x in map(columns.decoded, types.values()) if pa.types.is_timestamp(x)}
        if len(zones) <= 1:
            return next(iter(zones), None)
        logger.warning("Warning: the files of %s differ in time zone; all are read as UTC.", self)
        return "UTC"

    @cached_property
    def label_type(self) -> pa.DataType:
        """Return the type that holds the column's values as they are."""
        common = columns.common_type(self._types(columns.decoded))
        return pa.timestamp(common.unit, self.zone) if pa.types.is_timestamp(common) else common

    @cached_property
    def value_type(self) -> pa.DataType:
        """The type that the column's numbers or dates are read as."""
        return columns.common_type(self._types(columns.value_type))

    @property
    def has_own_order(self) -> bool:
        return any(pa.types.is_dictionary(x.type) and x.type.ordered for x in self.parts)

    @property
    def row_count(self) -> int:
        return sum(sum(part.group_rows) for part in self.parts)

    @property
    def encoded_bytes(self) -> int:
        """The bytes in the files, before compression."""
        return sum(sum(part.group_bytes) for part in self.parts)

    def __str__(self) -> str:
        return f"the column {self.name}"

    def rows(self, batch: Batch) -> int:
        return sum(self.parts[k].group_rows[n] for k, n in batch)

    def plan(
        self, batches: list[Batch] | None = None, if_null: pa.DataType | None = None
    ) -> ReadPlan:
        """Plan to read numbers or dates. ``if_null`` is the type of a column of only nulls."""
        if why := why_no_numbers({x.key: x.label for x in self.parts if isinstance(x.key, str)}):
            raise TypeError(f"the partition key holds strings, not numbers: {why}")
        return self._plan(self.value_type, batches, if_null)

    def require_apart(self, as_type: pa.DataType) -> None:
        is_mixed = any(pa.types.is_floating(columns.decoded(x.type)) for x in self.parts)
        hint = "give it one type in every file" if is_mixed else "aggregate takes them"
        for part in self.parts:
            columns.require_apart(part.type, as_type, hint)

    def plan_labels(self) -> ReadPlan:
        """Plan to read labels so that none become equal. Strings are read as Python objects."""
        if not any(columns.is_text(part.type) for part in self.parts):
            common = columns.common_type(self._types(partial(columns.value_type, exact=True)))
            self.require_apart(common)
            return self._plan(common)
        batches = batches_by_size([[n * OBJECT_BYTES for n in x.group_rows] for x in self.parts])
        readers: list[Reader] = [partial(read_strings, self.label_reader(x)) for x in batches]
        return ReadPlan(np.dtype(object), (tuple(map(self.rows, batches)),), readers)

    def _plan(
        self,
        value_type: pa.DataType,
        batches: list[Batch] | None = None,
        if_null: pa.DataType | None = None,
    ) -> ReadPlan:
        if pa.types.is_null(value_type) and (value_type := if_null) is None:
            raise TypeError("the column has no type, as it holds nothing but nulls")
        dtype, row_shape = columns.dtype_of(value_type), _row_shape(self.parts)
        nullable = dtype.kind in "biu" and any(part.has_nulls for part in self.parts)
        # A narrow column is cut as one of int64 ids is, so that neither has to be rechunked.
        row_bytes = max(working_dtype(dtype, nullable).itemsize * math.prod(row_shape), 8)
        batches = batches or batches_by_size(
            [[n * row_bytes for n in x.group_rows] for x in self.parts]
        )
        readers: list[Reader] = [
            partial(read_numbers, self.groups(batch), self.int96_unit, value_type, row_shape)
            for batch in batches
        ]
        chunks = (tuple(map(self.rows, batches)), *((size,) for size in row_shape))
        return ReadPlan(
            dtype, chunks, readers, nullable, zone=self.zone, note=self.note, column=self
        )

    def plan_converted(
        self, batches: list[Batch], convert: Callable[[pa.Array], np.ndarray]
    ) -> ReadPlan:
        """Plan to read the rows that ``convert`` makes of Arrow's values, masked or not."""
        empty = convert(pa.nulls(1, self.label_type))[:0]
        readers: list[Reader] = [
            partial(read_converted, self.groups(batch), self.int96_unit, convert, empty)
            for batch in batches
        ]
        chunks = (tuple(map(self.rows, batches)), *((size,) for size in empty.shape[1:]))
        return ReadPlan(empty.dtype, chunks, readers, np.ma.isMaskedArray(empty))

    def label_reader(self, batch: Batch) -> LabelReader:
        return partial(read_labels, self.groups(batch), self.int96_unit, self.label_type)

    def groups(self, batch: Batch) -> list[tuple[Part, int]]:
        return [(self.parts[k], n) for k, n in batch]

    def _types(self, read_as: Callable[[pa.DataType], pa.DataType]) -> dict[str, pa.DataType]:
        return {
            x.label: pa.timestamp(self.int96_unit) if x.is_int96 else read_as(x.type)
            for x in self.parts
        }


def plan_parquet(path: Location, column: str | None, as_labels: bool = False) -> ReadPlan:
    footers = _footers(path)
    keys = partition_keys(footers, column)
    parts = _find_column(footers, column, keys)
    if as_labels:
        return Column(str(column), parts).plan_labels()
    return Column(str(column), parts).plan()


def find_columns(
    inputs: Sequence[tuple[str, Location]], names: Collection[str]
) -> dict[str, Column]:
    """Find columns in the files of several inputs, each given as typed and as a location."""
    opened, paths = [], [path for _, path in inputs]
    for spec, path in inputs:
        if not is_writers_own(path, paths):
            with naming(spec):
                opened.append((spec, path, _footers(path)))
    refuse_table_files(path for _, path, footers in opened if path in footers)
    if len(opened) > 1:
        owners = without_repeats([list(footers) for _, _, footers in opened])
        opened = [
            (spec, path, {file: footers[file] for file in own})
            for (spec, path, footers), own in zip(opened, owners, strict=True)
            if own
        ]
    # As in one folder, files with no rows have no say, and a partition key has one type.
    opened = [x for x in opened if any(footer.num_rows for _, footer, _ in x[2].values())] or opened
    files = [file for _, _, footers in opened for file in footers]
    found = {name: Column(name, []) for name in sorted(names)}
    for name, column in found.items():
        keys = partition_keys(files, name)
        for spec, _, footers in opened:
            with naming(spec):
                # Among several inputs, only a file's whole path tells which it is.
                named = {file: (str(file), *footer[1:]) for file, footer in footers.items()}
                column.parts += _find_column(named, name, keys)
    return found


def shared_batches(found: Sequence[Column], most: int) -> list[Batch]:
    """Choose chunks of up to ``most`` bytes, with all of these columns together."""
    sizes = [
        [np.maximum(np.multiply(x.group_rows, 8), x.group_bytes) for x in column.parts]
        for column in found
    ]
    return batches_by_size(
        [np.sum(of_file, axis=0).tolist() for of_file in zip(*sizes, strict=True)], most
    )


def batches_by_size(group_bytes: Sequence[Sequence[int]], most: int | None = None) -> list[Batch]:
    """Put neighbouring row groups into one chunk until it is full."""
    batches: list[Batch] = [[]]
    held, most = 0, most or chunk_size()
    for file, sizes in enumerate(group_bytes):
        for group, size in enumerate(sizes):
            if held and held + size > most:
                batches.append([])
                held = 0
            batches[-1].append((file, group))
            held += size
    return batches


def _footers(path: Location) -> _Footers:
    """Return the metadata of each file, with its name for messages: its path within a folder."""

    def read(file: Location) -> tuple[str, pq.FileMetaData, pa.Schema]:
        is_within = path in file.parents
        label = "/".join(names_below(path, file)) if is_within else str(file)
        label = file.name if file == path else label
        return label, *_footer(file, label)

    files = parquet_files(path)
    footers = dict(zip(files, map_requests(path, read, files), strict=True))
    # Writers guess at the types of a part with no rows.
    return {file: footer for file, footer in footers.items() if footer[1].num_rows} or footers


def _find_column(
    footers: _Footers, column: str | None, keys: dict[Location, pa.Scalar]
) -> list[Part]:
    parts = []
    for file, (label, footer, schema) in footers.items():
        groups = [footer.row_group(n) for n in range(footer.num_row_groups)]
        rows = [group.num_rows for group in groups]
        fields = columns.fields(schema)
        if column in fields:
            names, arrow_type = fields[column]
            leaves = [n for n, c in enumerate(footer.schema) if _is_within(c.path, column)]
            counts = [group.column(n).statistics for group in groups for n in leaves]
            has_nulls = not all(c and c.has_null_count and not c.null_count for c in counts)
            if any(footer.schema.column(n).converted_type == "INTERVAL" for n in leaves):
                raise TypeError(
                    f"the column {column} is an INTERVAL of months, days and milliseconds, "
                    "which Arrow does not decode: store it as a number"
                )
            is_int96 = any(footer.schema.column(n).physical_type == "INT96" for n in leaves)
            sizes = [sum(x.column(n).total_uncompressed_size for n in leaves) for x in groups]
            encodings = {e for x in groups for n in leaves for e in x.column(n).encodings}
            has_delta = bool(encodings & _DELTA_STRINGS)
            values = [sum(x.column(n).num_values for n in leaves) for x in groups]
            found = names, arrow_type, rows, sizes, values, has_nulls, is_int96, has_delta
            parts.append(Part(file.absolute(), label, *found))
        elif file in keys:
            key, none = keys[file], [0] * len(rows)
            parts.append(
                Part(
                    file.absolute(),
                    label,
                    (),
                    key.type,
                    rows,
                    none,
                    rows,
                    not key.is_valid,
                    key=key.as_py(),
                )
            )
        else:
            known = [*fields, *keys_in(file)]
            problem = f"{label} has no column {column!r}" if column else "add :COLUMN"
            raise ValueError(f"{problem}; its columns are {', '.join(known)}")
    return parts


def _is_within(leaf: str, column: str) -> bool:
    return f"{leaf}.".startswith(f"{column}.")


def _footer(file: Location, label: str) -> tuple[pq.FileMetaData, pa.Schema]:
    try:
        with open_parquet(file) as reader:
            return reader.metadata, reader.schema_arrow
    except (OSError, ValueError, pa.ArrowException) as error:
        if isinstance(error, OSError) and error.errno:
            raise ValueError(f"{label} cannot be read ({error})") from error
        if "magic bytes" in str(error) or "file size is" in str(error):
            raise ValueError(f"{label} is cut short, or is not Parquet") from error
        raise ValueError(f"{label} has a damaged schema or footer ({error})") from error


def _fits_nanoseconds(part: Part) -> bool:
    """Scan an INT96 column, which has no statistics, for dates beyond 1677 to 2262."""
    if not pa.types.is_timestamp(columns.value_type(part.type)):
        return True
    for values in scan(part, int96_unit="ms"):
        ticks = columns.flat(values).cast(pa.timestamp("ms"), safe=False).cast(pa.int64())
        if (pc.max(pc.abs(ticks)).as_py() or 0) >= 2**63 // 10**6:
            return False
    return True


def _row_shape(parts: Sequence[Part]) -> tuple[int, ...]:
    """Find a row's shape from the types or, for lists of no stated length, from the first rows."""
    typed = [part for part in parts if not pa.types.is_null(part.type)] or parts
    first, shape = typed[0], arrow.row_shape(typed[0].type)
    for part in typed:
        if len(arrow.row_shape(part.type)) != len(shape):
            raise TypeError(f"the column is {first.type} in {first}, {part.type} in {part}")
    batches = (values for part in typed for values in scan(part, batch_size=256))
    while None in shape and (values := next(batches, None)) is not None:
        shape = arrow.row_shape(values.type, values)
    return tuple(size or 0 for size in shape)
