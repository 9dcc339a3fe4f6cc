"""Folding points into the rows that they name, in time and memory that follow the points."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from dindex._core.address import Address
from dindex._core.arrays import Array, array_at
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.programs import NULL, Context, IndexProgram, Pointer
from dindex._core.terms import LONG_CHAIN, FoldOp
from dindex._kernels.cpu import cells, policy
from dindex._kernels.cpu.cells import Cell
from dindex._kernels.cpu.indexing import plan_bounds_check
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import BYTE, view
from dindex._kernels.cpu.points import Point, Row, Visit, Walker, plan_walk, row_of
from dindex._kernels.cpu.policy import WIDE

#: 2^64 over the golden ratio, whose multiples spread any run of keys evenly.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True)
class _RowFinder:
    #: An upper bound on the number of rows.
    rows: int
    walker: Walker

    def rows_of(self, indices: Pointer, outer: int, length: int) -> Array:
        """Return each point's row, or -1 if it names none."""
        rows = np.empty(outer * self.walker.inner, INT64)
        self.walker.visit(NULL, indices, NULL, outer, length, rows)
        return rows

    def slots_of(self, rows: Array) -> tuple[Array, int]:
        """Renumber the points' rows in place, and return them with a bound on their numbers."""
        if not policy.use_hashed_slots(self.rows, rows.size):
            return rows, self.rows
        bits = (2 * rows.size).bit_length()
        _hasher()(rows, rows.size, np.full(1 << bits, -1, INT64), bits)
        return rows, 1 << bits


@dataclass(frozen=True, slots=True)
class LastPoints:
    finder: _RowFinder

    def __call__(
        self, context: Context, x: Pointer, indices: Pointer, out: Pointer, outer: int, length: int
    ) -> None:
        places, size = self.finder.slots_of(self.finder.rows_of(indices, outer, length))
        last = np.full(size + 1, -1)
        np.maximum.at(last, np.asarray(places), np.arange(places.size))
        last[-1] = -1
        array_at(out, places.shape, INT64)[:] = last[np.asarray(places)]


@dataclass(frozen=True, slots=True)
class LongSum:
    """A float32 scatter that adds in float64, on the side, for rows that many points name."""

    address: Address
    finder: _RowFinder
    plain: Walker

    def __call__(
        self,
        context: Context,
        x: Pointer,
        indices: Pointer,
        updates: Pointer,
        outer: int,
        length: int,
    ) -> None:
        slots, size = self.finder.rows_of(indices, outer, length), self.finder.rows
        columns = self.address.columns.length
        if columns >= WIDE or size > self.address.points:
            places, size = self.finder.slots_of(slots)
            long = np.flatnonzero(np.bincount(places + 1)[1:] > LONG_CHAIN)
            if not long.size:
                return self.plain(context, x, indices, updates, outer, length)
            numbers = np.full(size + 1, -1)
            numbers[long] = np.arange(long.size)
            slots, size = numbers[np.asarray(places)], long.size
        # It is planned only now, as few calls need its loop, and compiling that takes a second.
        precise = plan_walk(self.address, row_of(self.address), _add_precisely, FLOAT32)
        sums, seen = np.empty((size, columns)), np.zeros(size, BYTE)
        precise.visit(x, indices, updates, outer, length, slots, sums, seen)


def plan_scatter_reduce(address: Address, op: FoldOp) -> IndexProgram | None:
    dtype = address.dtype
    if dtype.kind not in "iuf" or dtype.itemsize not in (4, 8) or not dtype.isnative:
        return None
    if dtype == FLOAT32 and op is FoldOp.MUL:
        return None
    computed = cells.computed_as(cells.BY_OP[op], dtype)
    plain = plan_walk(address, row_of(address), _VISITS[op], computed)
    if dtype == FLOAT32 and op is FoldOp.ADD and address.longest > LONG_CHAIN:
        return LongSum(address, _RowFinder(address.rows, plan_bounds_check(address)), plain)
    return plain


def plan_last_points(address: Address) -> LastPoints:
    return LastPoints(_RowFinder(address.rows, plan_bounds_check(address)))


@cache
def _hasher() -> Callable[..., None]:
    def hash_rows(rows: Memory, count: int, table: Memory, bits: int) -> None:
        keys = view(table, INT64)
        for i in range(count):
            row = view(rows, INT64)[i]
            if row >= 0:
                place = np.int64(np.uint64(row) * _SCRAMBLE >> np.uint64(64 - bits))
                while keys[place] >= 0 and keys[place] != row:
                    place = place + 1 & (1 << bits) - 1
                keys[place], view(rows, INT64)[i] = row, place

    return loop(hash_rows)


@inlined
def _fold_row(cell: Cell, point: Point, row: Row, dtype: DType) -> None:
    if not point.found:
        return
    x, updates = view(point.x, dtype), view(point.other, dtype)
    if row.x_step == row.size and row.other_step == row.size:
        for j in range(row.columns):
            cell(updates[j], 0, j, x, x, x)
    else:
        for j in range(row.columns):
            x = view(point.x + j * row.x_step, dtype)
            cell(view(point.other + j * row.other_step, dtype)[0], 0, 0, x, x, x)


@inlined
def _add(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.add, point, row, dtype)


@inlined
def _multiply(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.multiply, point, row, dtype)


@inlined
def _least(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.least, point, row, dtype)


@inlined
def _most(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.most, point, row, dtype)


_VISITS: dict[FoldOp, Visit] = {
    FoldOp.ADD: _add,
    FoldOp.MUL: _multiply,
    FoldOp.MIN: _least,
    FoldOp.MAX: _most,
}


@inlined
def _add_precisely(
    point: Point, row: Row, dtype: DType, slots: Memory, sums: Memory, seen: Memory
) -> None:
    """Add a point's row in float64, unless its slot in ``sums`` is -1."""
    slot = view(slots, INT64)[point.number]
    if slot < 0 or not point.found:
        _fold_row(cells.add, point, row, dtype)
        return
    totals, started = view(sums + slot * row.columns * 8, FLOAT64), view(seen + slot, BYTE)
    for j in range(row.columns):
        x = view(point.x + j * row.x_step, dtype)
        total = totals[j] if started[0] else np.float64(x[0])
        x[0] = totals[j] = total + view(point.other + j * row.other_step, dtype)[0]
    started[0] = 1
