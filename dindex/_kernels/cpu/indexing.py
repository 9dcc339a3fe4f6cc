"""Gathers, scatters that set, and bounds checks. None of them knows a dtype."""

import numpy as np

from dindex._core.address import Address
from dindex._core.dtypes import INT64, DType
from dindex._kernels.cpu.jit import Memory, inlined
from dindex._kernels.cpu.memory import BYTE, copy, copy_long, repeat, view
from dindex._kernels.cpu.points import Point, Row, Visit, Walker, narrow_kind, plan_walk, row_of

#: The sizes that get a loop of their own. Any other is left to ``copy_long``.
_WORDS = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}


def plan_gather(address: Address) -> Walker:
    fill = address.lookup.fill
    bits = bytes(address.dtype.itemsize) if fill is None else fill.bits
    return _plan_move(address, _gather, np.int64(len(bits)).tobytes() + bits)


def plan_scatter(address: Address) -> Walker:
    return _plan_move(address, _scatter)


def plan_bounds_check(address: Address) -> Walker:
    """Plan a bounds check. Given an array to ``visit``, it writes each point's row there, or -1."""
    # In an ``x`` with one byte for each row, a row's offset is its number.
    axes, coordinates = (
        tuple(axis._replace(x=axis.row) for axis in own)
        for own in (address.axes, address.coordinates)
    )
    numbered = address._replace(axes=axes, coordinates=coordinates)
    return plan_walk(numbered, Row(1, 1, 0, 0), _record, BYTE)


def _plan_move(address: Address, visit: Visit, fill: bytes | None = None) -> Walker:
    """Plan a copy of rows. A CPU loads words from any address, so alignment plays no part."""
    row = row_of(address)
    if row.columns == 1 or row.x_step == row.other_step == row.size:
        row = Row(1, row.size * row.columns, 0, 0)
    narrow = row.size in _WORDS and narrow_kind(address, row)
    return plan_walk(address, row, visit, _WORDS[row.size] if narrow else BYTE, fill)


@inlined
def _copy_row(to: Memory, to_step: int, source: Memory, source_step: int, row: Row) -> None:
    for j in range(row.columns):
        # With a size that the compiler can see, a strided row needs no call for each value.
        if row.size == 4:
            copy(to + j * to_step, source + j * source_step, 4)
        elif row.size == 8:
            copy(to + j * to_step, source + j * source_step, 8)
        else:
            copy_long(to + j * to_step, source + j * source_step, row.size)


@inlined
def _gather(point: Point, row: Row, dtype: DType, fill: Memory, b: Memory, c: Memory) -> None:
    """Copy a point's row, or else fill it. ``fill`` holds the size of a value, and then one."""
    if point.found:
        _copy_row(point.other, row.other_step, point.x, row.x_step, row)
    else:
        for j in range(row.columns):
            repeat(point.other + j * row.other_step, row.size, fill + 8, view(fill, INT64)[0])


@inlined
def _scatter(point: Point, row: Row, dtype: DType, a: Memory, b: Memory, c: Memory) -> None:
    if point.found:
        _copy_row(point.x, row.x_step, point.other, row.other_step, row)


@inlined
def _record(point: Point, row: Row, dtype: DType, rows: Memory, b: Memory, c: Memory) -> None:
    if rows:
        view(rows, INT64)[point.number] = point.offset if point.found else -1
