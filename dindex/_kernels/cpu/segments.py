"""An index in each of its forms: checked, as ids, and as groups of rows."""

import ctypes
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
from dindex._kernels.cpu.pointers import order_dtype
from dindex._kernels.cpu.policy import rows_are_grouped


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


def ids_at(meta: SegmentsMeta, segments: SegmentsArg) -> Ids:
    """Return the ids of a program that was given some."""
    assert meta.ids is not None
    size = segments.size
    return Ids(segments.ids, kind_of(meta.ids), segments.rows, size, size * meta.signed, meta.drop)


@inlined
def segment_of(ids: Ids, i: int) -> int:
    """Return the segment of row ``i``, or -1 if its id is out of range."""
    segment = entry(ids.memory, ids.kind, i)
    if unlikely(not within(segment, ids.size)):
        return max(segment + ids.wrap, -1) if segment < 0 else -1
    return segment


class CsrView(NamedTuple):
    """``Csr`` as a loop reads them."""

    offsets: Memory
    size: int
    order: Memory
    kind: int
    #: A bound on the offsets.
    entries: int


def view_of_csr(csr: Csr, rows: int) -> CsrView:
    offsets, order, _ = csr
    if order is None:
        return CsrView(offsets, offsets.size - 1, None, 0, rows)
    return CsrView(offsets, offsets.size - 1, order, kind_of(order.dtype), order.size)


def csr_at(meta: SegmentsMeta, segments: SegmentsArg) -> CsrView:
    """Return the groups that a program was given, or else make them, which checks the ids."""
    rows, size, _, offsets, order, period, _ = segments
    if order:
        kept = ctypes.c_int64.from_address(offsets + 8 * size).value
        return CsrView(offsets, size, order, order_dtype(rows).itemsize, kept)
    if offsets or meta.ids is None:
        return CsrView(offsets or np.arange(size + 1) * period, size, None, 0, rows)
    ids = ids_at(meta, segments)
    if meta.sorted and not meta.checked:
        check_ids(ids, meta.ids, True)
    return view_of_csr(_csr_of(ids, rows_are_grouped(meta)), rows)


def count_rows(meta: SegmentsMeta, segments: SegmentsArg) -> Array:
    """Return the number of rows in each segment. An id out of range counts for none."""
    counts = np.zeros(segments.size, INT64)
    if meta.ids is None:
        _run_counter()(csr_at(meta, segments), counts)
    else:
        _id_counter()(ids_at(meta, segments), counts)
    return counts


@inlined
def run_of(groups: CsrView, segment: int) -> tuple[int, int]:
    offsets = view(groups.offsets, INT64)
    return max(offsets[segment], 0), min(offsets[segment + 1], groups.entries)


@inlined
def row_at(groups: CsrView, k: int) -> int:
    return entry(groups.order, groups.kind, k) if groups.order else k


def check(index: SegmentIndex) -> None:
    """Check an index's ids, unless they are known to keep its rules."""
    ids = index.given_ids
    if ids is not None and index.needs_check:
        check_ids(as_ids(ids, index.size, index.drop, index.signed), ids.dtype, index.sorted)


def check_ids(ids: Ids, dtype: DType, sorted: bool) -> None:
    """Check the order of ids that must be sorted, and the range of those that are not dropped."""
    if sorted:
        if not _order_checker(dtype)(ids):
            raise Rejected
    elif not ids.drop:
        check_range(ids)


def check_range(ids: Ids) -> None:
    if not _range_checker()(ids):
        raise Rejected


def ids_between(offsets: Array, start: int, stop: int) -> Array:
    """Return some rows' ids: -1 before the first offset, and the size from the last one on."""
    ids = np.empty(stop - start, INT64)
    passed = int(concrete(offsets).searchsorted(start, "right"))
    _expander()(offsets, passed, offsets.size, start, stop, ids)
    return ids


def write_row_ids(segments: SegmentsArg, out: Memory) -> None:
    """Write the int64 id of each row, given offsets or a period."""
    rows, size, _, offsets, _, period, _ = segments
    _expander()(offsets or np.arange(size + 1) * period, 0, size + 1, 0, rows, out)


def is_grouped(index: SegmentIndex) -> bool:
    """Return whether each segment's rows stand together."""
    return index.given_ids is None or (index.sorted and not index.signed)


def groups_of(index: SegmentIndex) -> Csr:
    """Return the CSR form of an index, by a counting sort if need be. This checks the ids."""
    if index.given_ids is None:
        offsets = index.offsets
        return Csr(np.arange(index.size + 1) * index.period if offsets is None else offsets)
    prepared = index.prepared
    if prepared is not None and prepared.groups is not None:
        return prepared.groups
    if index.sorted:
        check(index)
    groups = _csr_of(as_ids(index.ids, index.size, index.drop, index.signed), is_grouped(index))
    if prepared is not None:
        groups = prepared.groups = prepared.groups or groups
    return groups


@dataclass(frozen=True, slots=True)
class IdCheck:
    meta: SegmentsMeta

    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        meta = self.meta
        if meta.ids is not None and meta.needs_check:
            check_ids(ids_at(meta, segments), meta.ids, meta.sorted)


@dataclass(frozen=True, slots=True)
class RowIds:
    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        write_row_ids(segments, out)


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


def _csr_of(ids: Ids, grouped: bool) -> Csr:
    """Return the CSR form of ids. If they are ``grouped``, they must have been checked."""
    if grouped:
        offsets = np.zeros(ids.size + 1, INT64)
        _border_finder(ids.kind)(ids, offsets)
        return Csr(offsets)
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
    def in_order(ids: Ids) -> bool:
        values, ascending = view(ids.memory, dtype), True
        for i in range(1, ids.rows):
            ascending &= values[i - 1] <= values[i]
        if ids.drop or not ids.rows:
            return ascending
        return ascending and min(segment_of(ids, 0), segment_of(ids, ids.rows - 1)) >= 0

    return loop(in_order)


@cache
def _id_counter() -> Callable[..., None]:
    def count_ids(ids: Ids, counts: Memory) -> None:
        for i in range(ids.rows):
            segment = segment_of(ids, i)
            if segment >= 0:
                view(counts, INT64)[segment] += 1

    return loop(count_ids)


@cache
def _run_counter() -> Callable[..., None]:
    def count_runs(groups: CsrView, counts: Memory) -> None:
        for segment in range(groups.size):
            low, high = run_of(groups, segment)
            view(counts, INT64)[segment] = max(high - low, 0)

    return loop(count_runs)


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
