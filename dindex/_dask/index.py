"""Check the lengths or offsets of segments that are given as runs, and give their rows ids."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, is_lazy, namespace, require_known
from dindex._core.dtypes import INT64
from dindex._core.errors import UNBOUNDED
from dindex._core.indexing import BlockInfo
from dindex._core.segments import RowSource, SegmentIndex
from dindex._dask.chunks import chunked, on_one_device
from dindex._dask.maps import greatest, rowwise
from dindex._dask.runs import run_ids, running_sums
from dindex._dask.sorted_runs import known_offsets
from dindex._eager import lengths, runs
from dindex._eager import rows as block_rows
from dindex._eager.distinct import between


def index_of_runs(given: Array, are_offsets: bool, rows: int | None) -> SegmentIndex:
    require_known(given.size)
    if are_offsets:
        first = rowwise(lengths.check_start, INT64, given[:1], rows is not None)
        args = given[:-1], given[1:], greatest(first), BlockInfo.FIRST
        ends = rowwise(lengths.check_offsets, INT64, *args)
    else:
        first, ends = chunked(np.zeros(1, INT64)), chunked(ends_of(checked_lengths(given)))
    offsets = da.concatenate(on_one_device(first, ends))
    if rows is not None:
        offsets = rowwise(lengths.check_stop, INT64, offsets, greatest(offsets), rows)
    shape: tuple[Any, ...] = (math.nan if rows is None else rows,)
    drop = rows is not None
    return SegmentIndex(None, len(offsets) - 1, True, drop, shape=shape, offsets=offsets)


def checked_lengths(given: Array, most: int = UNBOUNDED) -> Array:
    if not is_lazy(given):
        return lengths.check_lengths(given, most, 0)
    return rowwise(lengths.check_lengths, INT64, given, most, BlockInfo.FIRST)


def ends_of(checked: Array) -> Array:
    if not is_lazy(checked):
        return lengths.check_ends(checked.cumsum())
    return rowwise(lengths.check_ends, INT64, running_sums(checked, None, INT64))


def covering(ends: Array, x: Array, total: int | Array | None = None) -> Array:
    """Return ``ends`` with a check that ``x`` has ``total`` rows, by default the last end."""
    if total is None:
        total = greatest(ends) if is_lazy(ends) else block_rows.greatest(ends)
    rows = row_count(x)
    if is_lazy(rows) or is_lazy(total):
        return rowwise(lengths.check_total, INT64, ends, total, rows)
    return lengths.check_total(ends, int(total), int(rows))


def by_ids(index: SegmentIndex, rows: Array) -> SegmentIndex:
    if index.given_ids is not None:
        return replace(index, prepared=None)
    offsets, bounds = index.offsets, None
    ids: Array
    if offsets is None:
        ids = rowwise(runs.periodic_ids, INT64, rows, index.period, BlockInfo.FIRST, ndim=1)
        bounds = partial(_periods_between, max(index.period, 1))
    elif math.isnan(index.rows):
        ids = run_ids(covering(offsets, rows), rows.shape[0])
    else:
        ids = run_ids(offsets, index.rows)
        ids = covering(ids, rows, index.rows)
        bounds = None if is_lazy(offsets) else partial(_runs_between, offsets)
    return SegmentIndex(ids, index.size, True, index.drop, bounds=bounds)


def by_ids_or_runs(index: SegmentIndex, source: RowSource) -> SegmentIndex:
    """Return the index by offsets on the host if they are known and worth it, and else by ids."""
    if source.indices is not None:
        return by_ids(index, source.indices)
    if (offsets := known_offsets(index, source.rows, source.weights)) is None:
        return by_ids(index, source.rows)
    return SegmentIndex(None, index.size, True, True, True, (index.rows,), offsets)


def row_count(x: Array) -> int | Array:
    """Return the length of ``x``, as a lazy scalar if Dask does not know it."""
    if math.isnan(x.shape[0]):
        return greatest(rowwise(_counts, INT64, x, BlockInfo.FIRST, ndim=1))
    return x.shape[0]


def with_rows(x: Array, count: int, fault: str) -> Array:
    if not math.isnan(x.shape[0]):
        return block_rows.with_rows(x, count, fault)
    return rowwise(block_rows.with_rows, x.dtype, x, count, fault, row_count(x))


def _counts(x: Array, first: int) -> Array:
    return namespace(x).arange(first + 1, first + len(x) + 1)


def _runs_between(offsets: Array, start: int, stop: int) -> tuple[int, int]:
    found = between(offsets, start + 1, stop)
    return found.start - 1, found.stop - 1


def _periods_between(period: int, start: int, stop: int) -> tuple[int, int]:
    return start // period, (stop - 1) // period
