"""Dense ids for Parquet columns of any type.

Each chunk is numbered as it is read, while it is still in Arrow. Only its distinct keys then become
NumPy arrays, to be numbered among all chunks.
"""

from __future__ import annotations

import math
import operator
import uuid
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.task_spec import Task, TaskRef

import dindex
from dindex._cli.scheduling import persisted
from dindex._eager.distinct import narrow
from dindex._io import columns
from dindex._io.errors import naming
from dindex._io.overlap import file_task
from dindex._io.parquet import Batch, Column
from dindex._io.row_groups import LabelReader

if TYPE_CHECKING:
    from distributed import Client


class Numbering(NamedTuple):
    #: For each row its key's position in ``uniques``, or -1 if a part of that is null.
    ids: da.Array
    #: For each column, its part of the ascending keys.
    uniques: list[da.Array]
    nulls: int


def number(client: Client | None, keys: Sequence[Column], batches: Sequence[Batch]) -> Numbering:
    """Read the key columns and give each row a dense id. The workers hold the result."""
    local_ids, counts, *local_keys = persisted(client, _by_chunk(keys, batches))
    nulls, distinct = counts.compute().reshape(-1, 2).T.tolist()
    sizes = (tuple(distinct),)
    global_ids, found = dindex.factorize(*(_with_chunks(x, sizes) for x in local_keys))
    global_ids = narrow(global_ids.rechunk(sizes), sum(distinct))
    global_ids, *uniques = persisted(client, [global_ids, *(found if keys[1:] else [found])])
    name = f"ids-{uuid.uuid4().hex}"
    ids = da.blockwise(
        _renumber, "i", local_ids, "i", global_ids, "i", name=name, align_arrays=False,
        adjust_chunks={"i": local_ids.chunks[0]}, meta=np.empty(0, global_ids.dtype),
    )  # fmt: skip
    sizes = uniques[0].compute_chunk_sizes().chunks
    return Numbering(ids, [_with_chunks(x, sizes) for x in uniques], sum(nulls))


def labels_at(uniques: da.Array, ids: da.Array) -> da.Array:
    """Return ``uniques[ids]`` for any dtype, a chunk at a time. An id of -1 gives anything."""
    firsts, pieces = list(accumulate(uniques.chunks[0], initial=0)), []
    tables = uniques.to_delayed(optimize_graph=False)
    for block, size in zip(ids.to_delayed(optimize_graph=False), ids.chunks[0], strict=True):
        labels = dask.delayed(np.empty)(size, uniques.dtype)
        for table, first in zip(tables, firsts, strict=False):
            labels = dask.delayed(_fill_in)(labels, block, table, first)
        pieces.append(da.from_delayed(labels, (size,), meta=np.empty(0, uniques.dtype)))
    return da.concatenate(pieces)


def _by_chunk(keys: Sequence[Column], batches: Sequence[Batch]) -> list[da.Array]:
    """Return each chunk's local ids, its counts of nulls and of keys, and those keys' columns."""
    token, count = uuid.uuid4().hex, len(batches)
    graph: dict[Any, Task] = {}
    for k, batch in enumerate(batches):
        readers = {key.name: key.label_reader(batch) for key in keys}
        graph[f"number-{token}", k] = file_task((f"number-{token}", k), _number_chunk, readers)
    rows = tuple(map(keys[0].rows, batches))
    layouts: list[tuple[Any, Any]] = [
        (rows, np.int32 if max(rows) < 2**31 else np.int64),
        ((2,) * count, np.int64),
        *(((math.nan,) * count, columns.label_dtype(key.label_type)) for key in keys),
    ]
    arrays = []
    for part, (sizes, dtype) in enumerate(layouts):
        name = f"numbered-{part}-{token}"
        own = {
            (name, k): Task((name, k), operator.getitem, TaskRef((f"number-{token}", k)), part)
            for k in range(count)
        }
        arrays.append(da.Array(graph | own, name, (sizes,), meta=np.empty(0, dtype)))
    return arrays


def _number_chunk(readers: dict[str, LabelReader]) -> tuple[Any, ...]:
    labels = []
    for name, read in readers.items():
        with naming(f"column {name}"):
            labels.append(read())
    ids, uniques = dindex.factorize(*labels)
    ids, uniques = narrow(ids, len(ids)), uniques if labels[1:] else (uniques,)
    return ids, np.array([np.count_nonzero(ids < 0), len(uniques[0])]), *uniques


def _renumber(ids: np.ndarray, global_ids: np.ndarray) -> np.ndarray:
    if np.array_equal(global_ids, np.arange(len(global_ids))):  # As where a chunk has every key.
        return ids.astype(global_ids.dtype, copy=False)
    return dindex.gather(global_ids, ids, mode="fill", fill_value=-1, wrap_negative=False)


def _fill_in(labels: np.ndarray, ids: np.ndarray, table: np.ndarray, first: int) -> np.ndarray:
    labels, own = labels.copy(), (ids >= first) & (ids < first + len(table))
    labels[own] = table[ids[own] - first]
    return labels


def _with_chunks(x: da.Array, chunks: Any) -> da.Array:
    return da.Array(x.dask, x.name, chunks, meta=np.empty(0, x.dtype))
