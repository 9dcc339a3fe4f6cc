"""Decode one column from the row groups of Parquet files, as a worker's task does."""

from __future__ import annotations

import io
import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dindex._eager.strings import is_opaque
from dindex._io import columns
from dindex._io.layout import refuse_nulls
from dindex._io.locations import Location

#: The values that are decoded at a time: few enough to stay in the processor's cache.
BATCH = 1 << 18
#: The bytes that are read at a time. Arrow would load all of a chunk first, on threads of its own.
BUFFER = 1 << 20
#: The same in a bucket, where each read is a request.
BUCKET_BUFFER = 1 << 24

LabelReader: TypeAlias = Callable[[], pa.ChunkedArray]


class Part(NamedTuple):
    """The column in one file."""

    file: Location
    #: The file's path within its folder.
    label: str
    #: A column, and the fields of its structs down to the one that is read; empty for a key.
    names: tuple[str, ...]
    type: pa.DataType
    group_rows: list[int]
    #: Of each row group, before compression.
    group_bytes: list[int]
    #: The values of each row group. A list counts as its items, or as one if it has none.
    group_values: list[int]
    has_nulls: bool
    is_int96: bool = False
    #: Whether any page is in one of the two DELTA encodings of strings.
    has_delta_strings: bool = False
    #: The value of a partition key.
    key: int | str | None = None

    def __str__(self) -> str:
        return self.label


@contextmanager
def open_parquet(file: Location, **options: Any) -> Iterator[pq.ParquetFile]:
    # Arrow reads a local file itself, without the GIL.
    opening: Any = nullcontext(file) if isinstance(file, Path) else file.open("rb")
    with opening as source, pq.ParquetFile(source, **options) as reader:
        yield reader


def scan(
    part: Part, int96_unit: str = "ns", batch_size: int = BATCH, groups: list[int] | None = None
) -> Iterator[pa.Array]:
    # Strings that the file keeps once are not written out for each row. Arrow cannot decode the
    # DELTA encodings into a dictionary, however.
    is_coded = len(part.names) == 1 and is_opaque(part.type) and not part.has_delta_strings
    is_categorical = part.has_delta_strings and pa.types.is_dictionary(part.type)
    try:
        with open_parquet(
            part.file,
            metadata=_without_arrow_schema(part.file) if is_categorical else None,
            buffer_size=BUFFER if isinstance(part.file, Path) else BUCKET_BUFFER,
            pre_buffer=False,
            read_dictionary=part.names if is_coded else None,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        ) as reader:
            names = [".".join(part.names)]
            for batch in reader.iter_batches(batch_size, groups, names, use_threads=False):
                yield columns.select(batch, part.names)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(f"{part} cannot be read ({error})") from error


def _without_arrow_schema(file: Location) -> pq.FileMetaData:
    """Read a footer in which Arrow finds no dictionary types. It has no option to ignore them."""
    footer = io.BytesIO()
    with open_parquet(file) as reader:
        reader.metadata.write_metadata_file(footer)
    return pq.read_metadata(io.BytesIO(footer.getvalue().replace(b"ARROW:schema", b"ARROW:unused")))


def read_numbers(
    groups: list[tuple[Part, int]],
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
        for values in read_groups(part, [n for _, n in of_part], int96_unit, batch_size):
            with in_file(part):
                piece = columns.to_numpy(values, value_type, row_shape)
            if not masked and np.ma.is_masked(piece):
                raise refuse_nulls(f"in {part}")
            rest[: len(piece)] = piece
            rest = rest[len(piece) :]
    return chunk


def read_converted(
    groups: list[tuple[Part, int]],
    int96_unit: str,
    convert: Callable[[pa.Array], np.ndarray],
    empty: np.ndarray,
    masked: bool,
) -> np.ndarray:
    pieces = [empty]
    for part, of_part in itertools.groupby(groups, key=lambda group: group[0]):
        for values in read_groups(part, [n for _, n in of_part], int96_unit, BATCH):
            with in_file(part):
                pieces.append(convert(values))
    return np.ma.concatenate(pieces) if masked else np.concatenate(pieces)


def read_labels(
    groups: list[tuple[Part, int]], int96_unit: str, label_type: pa.DataType
) -> pa.ChunkedArray:
    pieces = [columns.to_labels(pa.nulls(0, label_type), label_type)]
    for part, n in groups:
        # Each batch of a row group would have a copy of its dictionary.
        for values in read_groups(part, [n], int96_unit, max(part.group_rows[n], 1)):
            with in_file(part):
                pieces.append(columns.to_labels(values, label_type))
    return pa.chunked_array(pieces)


def read_strings(read: LabelReader, masked: bool) -> np.ndarray:
    labels = read()
    return labels.cast(labels.type.value_type).to_numpy()


@contextmanager
def in_file(part: Part) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"in {part}, {error}") from error


def read_groups(
    part: Part, groups: list[int], int96_unit: str, batch_size: int
) -> Iterator[pa.Array]:
    missing = sum(part.group_rows[n] for n in groups)
    if not part.names:
        yield pa.repeat(pa.scalar(part.key, part.type), missing)
        return
    for values in scan(part, int96_unit, batch_size, groups):
        if (missing := missing - len(values)) < 0:
            break
        yield values
    if missing:
        raise ValueError(f"{part} is damaged, or has changed: its footer gave another row count")
