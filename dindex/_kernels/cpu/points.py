"""The loop that visits each point of an ``Address``, and finds the row that it names."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from dindex._core.address import Address, Axis
from dindex._core.dtypes import INT64, UINT64, DType
from dindex._core.errors import Rejected
from dindex._core.programs import Context, Pointer
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import (
    integer,
    kind_of,
    opaque,
    prefetch,
    prefetch_row,
    unlikely,
    view,
    within,
)
from dindex._kernels.cpu.policy import (
    AHEAD,
    L2_BYTES,
    L3_BYTES,
    LINE_BYTES,
    fixed_kind,
    prefetches_line,
)

_MODES = ("raise", "fill", "clip", "wrap")
_RAISE, _FILL, _CLIP, _WRAP = range(4)
_FIELDS = len(Axis._fields)


class Row(NamedTuple):
    """A point has ``columns`` values of ``size`` bytes, some steps apart in each array."""

    columns: int
    size: int
    x_step: int
    other_step: int


class Walk(NamedTuple):
    """An ``Address`` as the loop reads it."""

    #: The coordinates, then the axes from the innermost out.
    table: Memory
    coordinates: int
    axes: int
    #: A line is the points along the innermost axis. These are for each step along the outermost.
    lines: int
    kind: int
    mode: int
    signed: bool
    row: Row
    #: How many bytes of a row are worth prefetching: none if all rows stay in the cache.
    prefetched: int


class Point(NamedTuple):
    #: The addresses of its first value in ``x`` and in the other array.
    x: Memory
    other: Memory
    #: Whether it names a row, and the offset of that row in ``x``.
    found: bool
    offset: int
    #: How many points come before it.
    number: int


#: Given a point, its row, a dtype that is fixed at compile time, and three addresses of its own.
Visit: TypeAlias = Callable[[Point, Row, DType, Memory, Memory, Memory], None]


def row_of(address: Address) -> Row:
    columns = address.columns
    return Row(columns.length, address.dtype.itemsize, columns.x, columns.other)


def narrow_kind(address: Address, row: Row) -> int:
    """Return the kind of the indices if single values deserve a loop of their own, and else 0."""
    is_narrow = len(address.coordinates) == row.columns == 1
    return fixed_kind(kind_of(address.index_dtype), address.points) if is_narrow else 0


@dataclass(frozen=True, slots=True)
class Walker:
    """The program that visits each point."""

    walk: Walk
    #: The points for each step along the outermost axis.
    inner: int
    #: What stands in for the indices, if points have no coordinates.
    zero: Memory
    #: The first of the three arrays that a visit may take.
    a: Memory
    loop: Callable[..., bool] = field(repr=False)

    def __call__(
        self,
        context: Context,
        x: Pointer,
        indices: Pointer,
        other: Pointer,
        outer: int,
        length: int,
    ) -> None:
        if not self.loop(
            self.walk, x, self.zero or indices, other, outer, length, self.a, None, None
        ):
            raise Rejected

    def visit(
        self, x: Pointer, indices: Pointer, other: Pointer, outer: int, length: int, a: Memory,
        b: Memory = None, c: Memory = None,
    ) -> None:  # fmt: skip
        if not self.loop(self.walk, x, self.zero or indices, other, outer, length, a, b, c):
            raise Rejected


def plan_walk(address: Address, row: Row, visit: Visit, dtype: DType, a: Memory = None) -> Walker:
    zero = None
    if not address.coordinates:
        # The loop always reads one coordinate, so all points get the same 0 on an axis of 1.
        still, zero = tuple(axis._replace(indices=0) for axis in address.axes), bytes(8)
        address = address._replace(axes=still, coordinates=(Axis(1),), index_dtype=INT64)
    axes, lookup, coordinates = address.axes[::-1], address.lookup, address.coordinates
    # The loop does not read the lengths that it is given, whose size classes may pass int64.
    table = [coordinates[0]._replace(length=0), *coordinates[1:], *axes]
    is_cached = address.rows * row.columns * row.size <= L2_BYTES
    walk = Walk(
        np.array(table, INT64).tobytes(), len(coordinates), len(axes),
        math.prod(axis.length for axis in axes[1:-1]), kind_of(address.index_dtype),
        _MODES.index(lookup.mode), lookup.signed, row,
        0 if is_cached else row.size * (row.columns if row.x_step == row.size else 1),
    )  # fmt: skip
    kind = narrow_kind(address, row) if row.size == dtype.itemsize else 0
    is_far = bool(kind) and coordinates[0].length * abs(coordinates[0].x) > L3_BYTES
    steps = coordinates[0].x, axes[0].x, axes[0].indices, axes[0].other
    is_packed = bool(kind) and steps == (row.size, 0, kind, row.size)
    by_line = is_packed and len(axes) > 1 and axes[1].x != 0 and not is_cached
    by_line = by_line and prefetches_line(coordinates[0].length * row.size, axes[0].length)
    compiled = _walker(visit, dtype, kind, is_far, is_packed, by_line)
    return Walker(walk, address.points // axes[-1].length, zero, a, compiled)


@cache
def _walker(
    visit: Visit, dtype: DType, kind: int, is_far: bool, is_packed: bool, by_line: bool
) -> Callable[..., bool]:
    """Compile the loop. With a ``kind`` of index, a point has one coordinate and one value.

    Such values are prefetched only if the indexed axis ``is_far``: larger than the L3 cache.
    If a line ``is_packed``, all three arrays are contiguous along it. Its steps are then constants,
    and the shorter loop keeps more loads on their way at once. With ``by_line``, all the values
    that the next line picks from are prefetched.
    """
    itemsize = dtype.itemsize

    def walker(
        walk: Walk, x: Memory, indices: Memory, other: Memory, outer: int, length: int, a: Memory,
        b: Memory, c: Memory,
    ) -> bool:  # fmt: skip
        row = Row(1, itemsize, 0, 0) if kind else walk.row
        leading, inner = _resized(_axis(walk, 0), length), _axis(walk, walk.coordinates)
        inner = _resized(inner, outer if walk.axes == 1 else inner.length)
        if is_packed:
            leading = Axis(length, itemsize, 0, 0, 0)
            inner = Axis(inner.length, 0, kind, itemsize, 0)
        for line in range(1 if walk.axes == 1 else outer * walk.lines):
            start, before, i = _line_start(walk, line), line * inner.length, 0
            points, values = indices + start.indices, other + start.other
            if by_line:
                at = start.x + _axis(walk, walk.coordinates + 1).x
                stop = at + length * itemsize
                while at < stop:
                    prefetch(x + at)
                    at = opaque(at + LINE_BYTES)
            while i < inner.length:
                if kind:
                    # Plain indices take a loop that is small enough to stay in registers.
                    while i < inner.length:
                        index = integer(points + i * inner.indices, kind)
                        if unlikely(not within(index, leading.length)):
                            break
                        at = start.x + i * inner.x + index * leading.x
                        if is_far:
                            later = points + min(i + 2 * AHEAD, inner.length - 1) * inner.indices
                            prefetch(x + (at + (integer(later, kind) - index) * leading.x))
                        point = Point(x + at, values + i * inner.other, True, at, before + i)
                        visit(point, row, dtype, a, b, c)
                        i += 1
                    if i == inner.length:
                        break
                elif walk.prefetched and i + AHEAD < inner.length:
                    at = _locate(walk, leading, points + (i + AHEAD) * inner.indices)[1]
                    prefetch_row(x + (start.x + (i + AHEAD) * inner.x + at), walk.prefetched)
                found, at = _locate(walk, leading, points + i * inner.indices)
                if not found and walk.mode != _FILL:
                    return False
                at += start.x + i * inner.x
                point = Point(x + at, values + i * inner.other, found, at, before + i)
                visit(point, row, dtype, a, b, c)
                i += 1
        return True

    return loop(walker)


@inlined
def _axis(walk: Walk, k: int) -> Axis:
    fields = view(walk.table + k * _FIELDS * 8, INT64)
    return Axis(fields[0], fields[1], fields[2], fields[3], fields[4])


@inlined
def _resized(axis: Axis, length: int) -> Axis:
    return Axis(length, axis.x, axis.indices, axis.other, axis.row)


@inlined
def _line_start(walk: Walk, line: int) -> Axis:
    """Return the offsets of a line's first point. The outermost axis needs no division."""
    x = indices = other = 0
    last = walk.coordinates + walk.axes - 1
    for k in range(walk.coordinates + 1, last + 1):
        axis = _axis(walk, k)
        rest = line // axis.length if k < last else 0
        steps, line = line - rest * axis.length, rest
        x, other = x + steps * axis.x, other + steps * axis.other
        indices += steps * axis.indices
    return Axis(0, x, indices, other, 0)


@inlined
def _locate(walk: Walk, leading: Axis, point: Memory) -> tuple[bool, int]:
    """Return whether a point's indices name a row, and what they add to the offset in ``x``."""
    offset, axis, k = 0, leading, 0
    while True:
        index = integer(point + axis.indices, walk.kind)
        if unlikely(not within(index, axis.length)):
            index = _resolve(walk, index, axis.length, point + axis.indices)
            if not within(index, axis.length):
                return False, 0
        offset, k = offset + index * axis.x, k + 1
        if k >= walk.coordinates:
            return True, offset
        axis = _axis(walk, k)


@inlined
def _resolve(walk: Walk, index: int, length: int, address: Memory) -> int:
    """Return what the mode makes of an index that is not a row's number as it stands."""
    if walk.mode == _CLIP:
        return 0 if index < 0 else length - 1
    if walk.mode == _WRAP and length:
        if walk.kind == -8:
            return int(np.int64(view(address, UINT64)[0] % np.uint64(length)))
        return index % length
    return index + length if walk.signed and index < 0 else -1
