"""An index in each of its forms: checked, as ids, and as groups of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import INT64, DType
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.programs import NULL, Context, Pointer, SegmentsArg, SegmentsMeta
from dindex._core.segments import Csr, SegmentIndex
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import entry, integer, kind_of, unlikely, view, within
from dindex._kernels.cpu.pointers import index_at, order_dtype


class Ids(NamedTuple):
    """Contiguous ids as a loop reads them."""

    memory: Memory
    kind: int
    rows: int
    size: int
    #: What is added to a negative id.
    wrap: int
    drop: bool


def as_ids(ids: Array, size: int, drop: bool, signed: bool = False) -> Ids:
    return Ids(ids, kind_of(ids.dtype), ids.size, size, size if signed else 0, drop)


@inlined
def segment_of(ids: Ids, i: int) -> int:
    """The segment of row ``i``, or -1 if its id is out of range."""
    segment = entry(ids.memory, ids.kind, i)
    if unlikely(not within(segment, ids.size)):
        return max(segment + ids.wrap, -1) if segment < 0 else -1
    return segment


class Grouped(NamedTuple):
    """``Csr`` as a loop reads them."""

    offsets: Memory
    size: int
    order: Memory
    kind: int
    #: A bound on the offsets.
    entries: int


def as_grouped(index: SegmentIndex) -> Grouped:
    groups = groups_of(index)
    if groups.order is None:
        return Grouped(groups.offsets, index.size, None, 0, index.rows)
    order = groups.order
    return Grouped(groups.offsets, index.size, order, kind_of(order.dtype), order.size)


def grouped_at(meta: SegmentsMeta, segments: SegmentsArg) -> Grouped:
    """Return the groups that a program was given, or else make them, which checks the ids."""
    if segments.offsets and not segments.order:
        return Grouped(segments.offsets, segments.size, None, 0, segments.rows)
    return as_grouped(index_at(meta, segments))


@inlined
def run_of(groups: Grouped, segment: int) -> tuple[int, int]:
    offsets = view(groups.offsets, INT64)
    return max(offsets[segment], 0), min(offsets[segment + 1], groups.entries)


@inlined
def row_at(groups: Grouped, k: int) -> int:
    return entry(groups.order, groups.kind, k) if groups.order else k


def check(index: SegmentIndex) -> None:
    ids = index.given_ids
    if ids is None or not index.needs_check:
        return
    if index.sorted:
        if not _order_checker(ids.dtype)(ids, ids.size):
            raise Rejected
        if ids.size > 2:
            ids = ids.reshape(-1)[:: ids.size - 1].copy()
    if not index.drop:
        check_range(as_ids(ids, index.size, False, index.signed))


def check_range(ids: Ids) -> None:
    if not _range_checker()(ids):
        raise Rejected


def ids_between(offsets: Array, start: int, stop: int) -> Array:
    """The ids of some rows: -1 before the first offset, and the size from the last one on."""
    ids = np.empty(stop - start, INT64)
    passed = int(concrete(offsets).searchsorted(start, "right"))
    _expander()(offsets, passed, offsets.size, start, stop, ids)
    return ids


def is_grouped(index: SegmentIndex) -> bool:
    """Whether each segment's rows stand together."""
    return index.given_ids is None or (index.sorted and not index.signed)


def groups_of(index: SegmentIndex) -> Csr:
    """The rows of each segment, by a counting sort if need be. This checks the ids."""
    if index.given_ids is None:
        offsets = index.offsets
        return Csr(np.arange(index.size + 1) * index.period if offsets is None else offsets)
    prepared = index.prepared
    if prepared is not None and prepared.groups is not None:
        return prepared.groups
    if index.sorted:
        check(index)
    ids = as_ids(index.ids, index.size, index.drop, index.signed)
    if is_grouped(index):
        groups = Csr(np.zeros(index.size + 1, INT64))
        _border_finder(ids.kind)(ids, groups.offsets)
    else:
        groups = _sort(ids)
    if prepared is not None:
        prepared.groups = groups
    return groups


@dataclass(frozen=True, slots=True)
class IdCheck:
    meta: SegmentsMeta

    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        check(index_at(self.meta, segments))


@dataclass(frozen=True, slots=True)
class RowIds:
    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        rows, size, _, offsets, _, period, _ = segments
        _expander()(offsets or np.arange(size + 1) * period, 0, size + 1, 0, rows, out)


@dataclass(frozen=True, slots=True)
class Offsets:
    kind: int
    are_offsets: bool

    def __call__(
        self, context: Context, given: Pointer, stride: int, count: int, most: int, out: Pointer
    ) -> tuple[int, int, int]:
        runs = _run_maker()(
            given, stride, self.kind, count + self.are_offsets, self.are_offsets, most, out
        )
        if runs[2] < 0:
            raise Rejected
        return runs


def plan_id_check(segments: SegmentsMeta) -> IdCheck:
    return IdCheck(segments)


def plan_row_ids(dtype: DType) -> RowIds:
    assert dtype == INT64
    return RowIds()


def plan_offsets(dtype: DType, are_offsets: bool) -> Offsets:
    return Offsets(kind_of(dtype), are_offsets)


def _sort(ids: Ids) -> Csr:
    # Each segment's cursor starts one place up, and so ends as the next segment's offset.
    cursors = np.zeros(ids.size + 2, INT64)
    order: Any = np.empty(ids.rows, order_dtype(ids.rows))
    if not _sorter(order.dtype)(ids, cursors, order):
        raise Rejected
    return Csr(cursors[:-1], order[: cursors[-1]])


@cache
def _range_checker() -> Callable[..., bool]:
    def in_range(ids: Ids) -> bool:
        least = 0
        for i in range(ids.rows):
            least = min(least, segment_of(ids, i))
        return least == 0

    return loop(in_range)


@cache
def _order_checker(dtype: np.dtype) -> Callable[..., bool]:
    def in_order(memory: Memory, rows: int) -> bool:
        ids, ascending = view(memory, dtype), True
        for i in range(1, rows):
            ascending &= ids[i - 1] <= ids[i]
        return ascending

    return loop(in_order)


@cache
def _expander() -> Callable[..., None]:
    def expand(
        offsets: Memory, passed: int, count: int, start: int, stop: int, out: Memory
    ) -> None:
        row, ids = start, view(out, INT64)
        while row < stop:
            end = min(view(offsets, INT64)[passed], stop) if passed < count else stop
            for i in range(row - start, end - start):
                ids[i] = passed - 1
            row, passed = max(row, end), passed + 1

    return loop(expand)


@cache
def _border_finder(kind: int) -> Callable[..., None]:
    def find_borders(ids: Ids, out: Memory) -> None:
        offsets = view(out, INT64)
        for i in range(ids.rows):
            segment = entry(ids.memory, kind, i)
            if segment < ids.size:
                offsets[max(segment, -1) + 1] = i + 1
        for segment in range(ids.size):
            offsets[segment + 1] = max(offsets[segment + 1], offsets[segment])

    return loop(find_borders)


@cache
def _sorter(dtype: np.dtype) -> Callable[..., bool]:
    def counting_sort(ids: Ids, places: Memory, order: Memory) -> bool:
        cursors = view(places, INT64)
        for i in range(ids.rows):
            segment = segment_of(ids, i)
            if segment >= 0:
                cursors[segment + 2] += 1
            elif not ids.drop:
                return False
        for segment in range(ids.size):
            cursors[segment + 2] += cursors[segment + 1]
        for i in range(ids.rows):
            segment = segment_of(ids, i)
            if segment >= 0 and cursors[segment + 1] < ids.rows:
                view(order, dtype)[cursors[segment + 1]] = i
                cursors[segment + 1] += 1
        return True

    return loop(counting_sort)


@cache
def _run_maker() -> Callable[..., tuple[int, int, int]]:
    def make_runs(
        given: Memory, stride: int, kind: int, count: int, are_offsets: bool, most: int, out: Memory
    ) -> tuple[int, int, int]:
        """Return the first and the last offset, and the longest run or -1 for a bad one."""
        offsets, longest = view(out, INT64), 0
        offsets[0] = 0
        for i in range(count):
            value = integer(given + i * stride, kind)
            if value < 0 or (kind == -8 and integer(given + i * stride, 8) < 0):
                return 0, 0, -1
            if are_offsets:
                offsets[i] = value
                length = value - offsets[max(i - 1, 0)]
            elif value > UNBOUNDED - offsets[i]:
                return 0, 0, -1
            else:
                offsets[i + 1], length = offsets[i] + value, value
            if length < 0 or length > most:
                return 0, 0, -1
            longest = max(longest, length)
        return offsets[0], offsets[count - are_offsets], longest

    return loop(make_runs)
