"""The loop that visits each point of an ``Address``, and finds the row that it names."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import (
    AHEAD,
    integer,
    kind_of,
    prefetch_row,
    unlikely,
    view,
    within,
)
from dindex._spec.address import Address, Axis
from dindex._spec.arrays import Array
from dindex._spec.dtypes import INT64, UINT64, DType
from dindex._spec.errors import Rejected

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

    #: The coordinates, then the axes from the innermost out, of which there are at least two.
    table: Memory
    coordinates: int
    axes: int
    #: The steps of all axes but the innermost two.
    planes: int
    kind: int
    mode: int
    signed: bool
    row: Row
    #: How many bytes of a row are worth asking for ahead of time.
    prefetched: int


class Point(NamedTuple):
    #: The addresses of its first value in ``x`` and in the other array.
    x: Memory
    other: Memory
    #: -1 if it names none.
    row: int
    number: int


#: Given a point, its row, a dtype that is fixed at compile time, and three addresses of its own.
Visit: TypeAlias = Callable[[Point, Row, DType, Memory, Memory, Memory], None]


def row_of(address: Address) -> Row:
    columns = address.columns
    return Row(columns.length, address.dtype.itemsize, columns.x, columns.other)


def plan_walk(address: Address, row: Row, visit: Visit, dtype: DType) -> Callable[..., None]:
    """A step that takes x, indices, the other array, and up to three more for ``visit``."""
    axes = [*reversed(address.axes), *[Axis(1)] * (len(address.axes) == 1)]
    lookup, coordinates = address.lookup, address.coordinates
    walk = Walk(
        np.array([*coordinates, *axes], INT64), len(coordinates), len(axes),
        math.prod(axis.length for axis in axes[2:]), kind_of(address.index_dtype),
        _MODES.index(lookup.mode), lookup.signed, row,
        row.size * (row.columns if row.x_step == row.size else 1),
    )  # fmt: skip
    lean = len(coordinates) == row.columns == 1 and row.size == dtype.itemsize
    run = _walker(visit, dtype, lean)

    def launch(
        x: Any, indices: Array, other: Any, a: Any = None, b: Any = None, c: Any = None
    ) -> None:
        if not run(walk, x, indices, other, a, b, c):
            raise Rejected

    return launch


@cache
def _walker(visit: Visit, dtype: DType, lean: bool) -> Callable[..., bool]:
    """A ``lean`` walk has one coordinate and one value for a point, so few instructions."""
    itemsize = dtype.itemsize

    def walker(
        walk: Walk, x: Memory, indices: Memory, other: Memory, a: Memory, b: Memory, c: Memory
    ) -> bool:
        coordinates = 1 if lean else walk.coordinates
        row = Row(1, itemsize, 0, 0) if lean else walk.row
        leading = _axis(walk, 0)
        inner, outer = _axis(walk, coordinates), _axis(walk, coordinates + 1)
        number = 0
        for plane in range(walk.planes):
            line = _plane_start(walk, plane)
            for _ in range(outer.length):
                here = line
                for i in range(inner.length):
                    if not lean and i + AHEAD < inner.length:
                        ahead = indices + (here.indices + AHEAD * inner.indices)
                        offset = _locate(walk, leading, coordinates, ahead)[0] + AHEAD * inner.x
                        prefetch_row(x + (here.x + offset), walk.prefetched)
                    offset, named = _locate(walk, leading, coordinates, indices + here.indices)
                    if named < 0 and walk.mode != _FILL:
                        return False
                    named += here.row if named >= 0 else 0
                    point = Point(x + (here.x + offset), other + here.other, named, number)
                    visit(point, row, dtype, a, b, c)
                    here, number = _moved(here, inner, 1), number + 1
                line = _moved(line, outer, 1)
        return True

    return loop(walker)


@step
def _axis(walk: Walk, k: int) -> Axis:
    fields = view(walk.table + k * _FIELDS * 8, INT64)
    return Axis(fields[0], fields[1], fields[2], fields[3], fields[4])


@step
def _moved(at: Axis, axis: Axis, by: int) -> Axis:
    """A place in the three arrays is held as the step that leads there from their starts."""
    return Axis(
        0, at.x + by * axis.x, at.indices + by * axis.indices, at.other + by * axis.other,
        at.row + by * axis.row,
    )  # fmt: skip


@step
def _plane_start(walk: Walk, plane: int) -> Axis:
    at = Axis(0, 0, 0, 0, 0)
    for k in range(walk.coordinates + 2, walk.coordinates + walk.axes):
        axis = _axis(walk, k)
        at, plane = _moved(at, axis, plane % axis.length), plane // axis.length
    return at


@step
def _locate(walk: Walk, leading: Axis, coordinates: int, point: Memory) -> tuple[int, int]:
    """What a point's indices add to the offset in x and to the row; -1 if they name no row."""
    offset, row, axis, k = 0, 0, leading, 0
    while True:
        index = integer(point + axis.indices, walk.kind)
        if unlikely(not within(index, axis.length)):
            index = _resolve(walk, index, axis.length, point + axis.indices)
            if not within(index, axis.length):
                return 0, -1
        offset, row, k = offset + index * axis.x, row + index * axis.row, k + 1
        if k >= coordinates:
            return offset, row
        axis = _axis(walk, k)


@step
def _resolve(walk: Walk, index: int, length: int, address: Memory) -> int:
    """What the mode makes of an index that is not a row's number as it stands."""
    if walk.mode == _CLIP:
        return 0 if index < 0 else length - 1
    if walk.mode == _WRAP and length:
        if walk.kind == -8:
            return int(np.int64(view(address, UINT64)[0] % np.uint64(length)))
        return index % length
    return index + length if walk.signed and index < 0 else -1
