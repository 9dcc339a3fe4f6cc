"""Means, variances and summaries of narrow rows, in one pass.

A cell's states lie side by side in a record, so that a value costs one cache line, and not one
for each table. The records are copied out to the tables at the end.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import NamedTuple

import numpy as np

from dindex._core.arrays import Array, concrete, pointer
from dindex._core.dtypes import FLOAT64, INT64, DType
from dindex._core.errors import Rejected
from dindex._kernels.cpu import cells, policy
from dindex._kernels.cpu.blocks import Block
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import BYTE, TypedPointer, entry, prefetch_row, unlikely, view
from dindex._kernels.cpu.policy import AHEAD, LINE_BYTES
from dindex._kernels.cpu.segments import segment_of

#: The words of a record. It ends after the total or the extremes, if no more is wanted.
_COUNT, _TOTAL, _LEAST, _MOST, _CENTRE, _DRIFT, _M2 = range(7)
#: Deviations are taken from the first value, and after every so many from the mean so far.
#: So a first value that lies far out costs at most a few digits of float64.
_RECENTRE = 128
#: The bytes of a count and a total.
SHORT_RECORD = 16


class SummaryTables(NamedTuple):
    counts: Memory
    total: Memory
    least: Memory = None
    most: Memory = None
    drift: Memory = None
    m2: Memory = None

    @property
    def record_bytes(self) -> int:
        return SHORT_RECORD * (4 if self.drift is not None else 2 if self.least is not None else 1)


def use_records(tables: SummaryTables, rows: int, ids: Array) -> bool:
    """Return whether records beat a sweep for each table, judging by the first rows' ids."""
    size, width = tables.total.shape
    if not policy.may_use_records(size, width, rows, tables.record_bytes):
        return False
    # Ids that mostly stay near the one before, as those of sorted files do, miss no cache.
    flat, stride = concrete(ids).flat, ids.size // 64 + 1
    jumps = abs(flat[1::stride].astype(FLOAT64) - flat[:-1:stride]) > 1
    return bool(2 * jumps.sum() > jumps.size)


def summarize(blocks: Iterable[Block], dtype: DType, tables: SummaryTables, skipna: bool) -> None:
    """Fold blocks into contiguous tables, and leave the empty cells as they are."""
    (size, width), record_bytes = tables.total.shape, tables.record_bytes
    memory = np.zeros(size * width * record_bytes + LINE_BYTES, BYTE)
    records = memory[-pointer(memory) % LINE_BYTES :]
    for block in blocks:
        if not _recorder(dtype, record_bytes, width == 1)(block, skipna, records):
            raise Rejected
    shared_by = width // tables.counts.shape[1]
    _copier(dtype, tables.total.dtype)(records, record_bytes, size * width, shared_by, tables)


@cache
def _recorder(dtype: DType, record_bytes: int, single: bool) -> Callable[..., bool]:
    has_extremes, deviates = record_bytes > 8 * _LEAST, record_bytes > 8 * _CENTRE

    def record(block: Block, skipna: bool, records: Memory) -> bool:
        ids, width = block.ids, 1 if single else block.width
        row_bytes = width * record_bytes
        for i in range(ids.rows):
            ahead = entry(ids.memory, ids.kind, min(i + 2 * AHEAD, ids.rows - 1))
            prefetch_row(records + ahead * row_bytes, 1 if single else row_bytes)
            segment = segment_of(ids, i)
            if unlikely(segment < 0):
                if not ids.drop:
                    return False
                continue
            for j in range(width):
                value = view(block.values + i * block.stride, dtype)[j]
                if skipna and not cells.is_present(value):
                    continue
                at = records + (segment * width + j) * record_bytes
                count, words = view(at, INT64)[_COUNT], view(at, FLOAT64)
                view(at, INT64)[_COUNT] = count + 1
                words[_TOTAL] += value
                if not has_extremes:
                    continue
                least, most = view(at + 8 * _LEAST, dtype), view(at + 8 * _MOST, dtype)
                if count == 0:
                    least[0] = most[0] = value
                    if deviates:
                        words[_CENTRE] = value
                cells.least(value, 0, 0, least, least, least)
                cells.most(value, 0, 0, most, most, most)
                if deviates:
                    deviation = value - words[_CENTRE]
                    words[_DRIFT] += deviation
                    words[_M2] += deviation * deviation
                    if unlikely((count + 1) % _RECENTRE == 0):
                        _move(words, count + 1, words[_CENTRE] + words[_DRIFT] / (count + 1))
        return True

    return loop(record)


@inlined
def _move(words: TypedPointer, count: int, centre: float) -> None:
    """Take a record's deviations from another centre. An m2 that has overflowed stays so."""
    shift = words[_CENTRE] - centre
    moved = words[_DRIFT] + shift * count
    if words[_M2] != np.inf:
        words[_M2] += shift * (words[_DRIFT] + moved)
    words[_CENTRE], words[_DRIFT] = centre, moved


@cache
def _copier(dtype: DType, total: DType) -> Callable[..., None]:
    def copy_out(
        records: Memory, record_bytes: int, cells: int, shared_by: int, to: SummaryTables
    ) -> None:
        """Copy the records out to the tables. A count is ``shared_by`` so many cells."""
        for k in range(cells):
            at = records + k * record_bytes
            count, words = view(at, INT64)[_COUNT], view(at, FLOAT64)
            if count:
                view(to.counts, INT64)[k if shared_by == 1 else k // shared_by] = count
                view(to.total, total)[k] = words[_TOTAL]
                if to.least:
                    view(to.least, dtype)[k] = view(at + 8 * _LEAST, dtype)[0]
                    view(to.most, dtype)[k] = view(at + 8 * _MOST, dtype)[0]
                if to.drift:
                    _move(words, count, words[_TOTAL] / count)
                    view(to.drift, FLOAT64)[k] = words[_DRIFT]
                    view(to.m2, FLOAT64)[k] = words[_M2]

    return loop(copy_out)
