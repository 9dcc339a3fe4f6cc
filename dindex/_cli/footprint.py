"""Estimate the most memory that an operation takes on threads, before its graph is built."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import dask.array as da
from dask.system import CPU_COUNT

from dindex._cli.memory import HEADROOM
from dindex._core.opdef import ArrayMeta
from dindex._core.reducers import reducers_with
from dindex._dask.budget import chunk_size, max_task_bytes
from dindex._dask.snapshot import DEFAULT_TASK_BYTES
from dindex._io.layout import working_dtype

#: These fold each batch of rows into a partial result, and keep no row.
_FOLDING = reducers_with(lambda reducer: reducer.by_order is None)


def peak_bytes(
    operation: str,
    call: Mapping[str, Any],
    inputs: Mapping[str, da.Array],
    results: Sequence[ArrayMeta],
    segments: int,
) -> int:
    """Return an upper estimate of the bytes that a job holds at once.

    Any operation may hold all its arrays several times. A streaming reduction needs less.
    """
    most = HEADROOM * (_widened_bytes([*inputs.values(), *results]) + 8 * segments)
    if not _folds_in_one_pass(operation, call, inputs):
        return most
    chunk = max(chunk_size(), *(int(math.prod(x.chunksize)) * x.itemsize for x in inputs.values()))
    partials = max(x.npartitions for x in inputs.values()) * _widened_bytes(results)
    running = CPU_COUNT * max(max_task_bytes(DEFAULT_TASK_BYTES), chunk)
    return min(most, HEADROOM * (partials + running))


def _folds_in_one_pass(
    operation: str, call: Mapping[str, Any], inputs: Mapping[str, da.Array]
) -> bool:
    """Return whether the job is a reduction that frees each chunk once it has reduced it."""
    name = call["reduce"] if operation == "segment_reduce" else operation.removeprefix("segment_")
    if name not in _FOLDING:
        return False
    # Ids are kept for each column of chunks, and sorted ones until any nulls are counted.
    has_columns = any(math.prod(x.numblocks[1:]) > 1 for x in inputs.values())
    return not has_columns and not (call["sorted"] and call["mode"] == "drop")


def _widened_bytes(arrays: Iterable[da.Array | ArrayMeta]) -> int:
    """Count 8 bytes or more for each value, as its sort key, its position or its sum would take."""
    return sum(math.prod(x.shape) * max(working_dtype(x.dtype, False).itemsize, 8) for x in arrays)
