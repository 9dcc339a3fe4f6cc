"""Folding points into the rows that they name, in time and memory that follow the points."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from dindex._backends import Move
from dindex._backends.cpu import cells
from dindex._backends.cpu.blocks import WIDE
from dindex._backends.cpu.cells import Cell
from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import BYTE, view
from dindex._backends.cpu.moves import rows_named
from dindex._backends.cpu.points import Point, Row, Visit, plan_walk, row_of
from dindex._spec.address import Address
from dindex._spec.arrays import Array
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._spec.terms import LONG_CHAIN, Op

#: Up to this many rows for a point, a table with a place for every row is cheaper than hashing.
_ROWS_PER_POINT = 4
#: 2^64 over the golden ratio, whose multiples spread any run of keys evenly.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def plan_update(address: Address, op: Op) -> Move | None:
    dtype = address.dtype
    if dtype.kind not in "iuf" or dtype.itemsize not in (4, 8) or not dtype.isnative:
        return None
    if dtype == FLOAT32 and op is Op.MUL:
        return None
    computed = cells.computed_as(cells.BY_OP[op], dtype)
    plain = plan_walk(address, row_of(address), _VISITS[op], computed)
    if dtype == FLOAT32 and op is Op.ADD and address.longest > LONG_CHAIN:
        return _plan_long_sum(address, plain)
    return plain


def plan_last_points(address: Address) -> Callable[[Array], Array]:
    return partial(_last_points, address)


def _last_points(address: Address, indices: Array) -> Array:
    places, size = _places(address, indices)
    last = np.full(size + 1, -1)
    np.maximum.at(last, np.asarray(places), np.arange(places.size))
    last[-1] = -1
    return last[np.asarray(places)]


def _plan_long_sum(address: Address, plain: Move) -> Move:
    """Rows that many points name are added up in float64 beside ``x``."""
    columns = address.columns.length

    def precise(x: Array, indices: Array, updates: Array, slots: Array, size: int) -> None:
        walk = plan_walk(address, row_of(address), _add_precisely, FLOAT32)
        walk(x, indices, updates, slots, np.empty((size, columns)), np.zeros(size, BYTE))

    def update(x: Array, indices: Array, updates: Array) -> None:
        if columns < WIDE and address.rows <= address.points:
            return precise(x, indices, updates, rows_named(address, indices), address.rows)
        places, size = _places(address, indices)
        long = np.flatnonzero(np.bincount(places + 1)[1:] > LONG_CHAIN)
        if not long.size:
            return plain(x, indices, updates)
        slots = np.full(size + 1, -1)
        slots[long] = np.arange(long.size)
        return precise(x, indices, updates, slots[np.asarray(places)], long.size)

    return update


def _places(address: Address, indices: Array) -> tuple[Array, int]:
    """For each point, -1 or a number that only its row has; and a bound on those numbers."""
    rows = rows_named(address, indices)
    if address.rows <= _ROWS_PER_POINT * rows.size:
        return rows, address.rows
    bits = (2 * rows.size).bit_length()
    _hasher()(rows, rows.size, np.full(1 << bits, -1, INT64), bits)
    return rows, 1 << bits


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


@step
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


@step
def _add(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.add, point, row, dtype)


@step
def _multiply(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.multiply, point, row, dtype)


@step
def _least(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.least, point, row, dtype)


@step
def _most(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    _fold_row(cells.most, point, row, dtype)


_VISITS: dict[Op, Visit] = {Op.ADD: _add, Op.MUL: _multiply, Op.MIN: _least, Op.MAX: _most}


@step
def _add_precisely(
    point: Point, row: Row, dtype: DType, slots: Memory, sums: Memory, seen: Memory
) -> None:
    """A point's slot in ``sums`` is -1 if it needs none."""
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
