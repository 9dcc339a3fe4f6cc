"""Write lazy columns as Parquet: parts by the workers, or one file by the command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa

from dindex._cli.scheduling import fetch, persisted
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.job_output import JobOutput
from dindex._io.layout import Result
from dindex._io.parquet_output import LazyTable, table_of, write_file, write_parts

if TYPE_CHECKING:
    from distributed import Client


class Field(NamedTuple):
    """A column. All of a table have the same chunks."""

    #: NaN and NaT are written as null.
    values: da.Array
    type: pa.DataType
    #: So is a value whose count is 0.
    counts: da.Array | None = None


def write_table(client: Client | None, fields: Mapping[str, Field], output: JobOutput) -> None:
    """Write the columns of ``aggregate``."""
    lazy = {x.name: x for f in fields.values() for x in (f.values, f.counts) if x is not None}
    schema = pa.schema({name: field.type for name, field in fields.items()})
    sources = [(x.values.name, getattr(x.counts, "name", None), x.type) for x in fields.values()]
    to_columns = partial(_to_columns, list(lazy), sources)
    _write(client, LazyTable(schema, list(lazy.values()), to_columns), output)


def write_results(client: Client | None, results: Mapping[str, Result], output: JobOutput) -> None:
    """Write the results of an operation, each as a column."""
    with naming(output):
        table = table_of(results)
    _write(client, table, output)


def _write(client: Client | None, table: LazyTable, output: JobOutput) -> None:
    if output.as_parts:
        write_parts(table, output)
        return
    # A file has one writer. The workers hold the whole, and the command fetches a chunk at a time.
    held = persisted(client, list(table.arrays))
    blocks = zip(*(x.to_delayed(optimize_graph=False).ravel() for x in held), strict=True)
    with naming(output):
        chunks = (table.to_columns(*fetch(client, x)) for x in blocks)
        write_file(table.schema, chunks, output.draft)


def _to_columns(
    names: Sequence[str],
    sources: Sequence[tuple[str, str | None, pa.DataType]],
    *chunks: np.ndarray,
) -> list[pa.Array]:
    chunk_of = dict(zip(names, chunks, strict=True))
    return [
        columns.from_numpy(chunk_of[values], chunk_of[counts] == 0 if counts else None, as_type)
        for values, counts, as_type in sources
    ]
