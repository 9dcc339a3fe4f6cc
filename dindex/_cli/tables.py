"""Write lazy columns as one Parquet file. It can have one writer, so the command is that."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

import dask.array as da
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from dindex._cli.scheduling import fetch, persisted
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.job_output import Destination


class Field(NamedTuple):
    """A column. All of a table have the same chunks."""

    #: NaN and NaT are written as null.
    values: da.Array
    type: pa.DataType
    #: So is a value whose count is 0.
    counts: da.Array | None = None


def write_table(
    client: Client | None, fields: Mapping[str, Field], destination: Destination
) -> None:
    """Compute the columns on the workers, then fetch and write one chunk of rows at a time."""
    lazy = {x.name: x for f in fields.values() for x in (f.values, f.counts) if x is not None}
    held = persisted(client, list(lazy.values()))
    schema = pa.schema({name: field.type for name, field in fields.items()})
    # Statistics seldom repeat, and Arrow takes as long to find that out as to write them.
    strings = [x.name for x in schema if columns.needs_ids(x.type)]
    label = destination.label
    with naming(label), pq.ParquetWriter(destination.draft, schema, use_dictionary=strings) as file:
        for blocks in zip(*(x.to_delayed(optimize_graph=False) for x in held), strict=True):
            chunks = dict(zip(lazy, fetch(client, blocks), strict=True))
            file.write_table(
                pa.table([_to_arrow(x, chunks) for x in fields.values()], schema=schema)
            )
    with naming(label), destination.draft.open("rb") as written:
        os.fsync(written.fileno())


def _to_arrow(field: Field, chunks: Mapping[str, np.ndarray]) -> pa.Array:
    nulls = None if field.counts is None else chunks[field.counts.name] == 0
    return columns.from_numpy(chunks[field.values.name], nulls, field.type)
