"""A ``Layout`` in bytes, so that a kernel finds each row by itself, in arrays of any strides.

The elements of a gather's result, in C order, are ``points`` times ``columns``. The columns of a
point share its indices. Three arrays are walked in step: ``x``, the indices, and the *other* one,
which is a gather's result or a scatter's updates.
"""

import math
from typing import NamedTuple

from dindex._core.arrays import Shape
from dindex._core.dtypes import DType
from dindex._core.indexing import Layout, Lookup
from dindex._core.programs import size_class


class Axis(NamedTuple):
    """A length, and what one step adds to each array's offset and to the number of x's row."""

    length: int
    x: int = 0
    indices: int = 0
    other: int = 0
    row: int = 0


class Address(NamedTuple):
    #: The axes that the points span, outermost first. There is at least one.
    axes: tuple[Axis, ...]
    #: The axes of ``x`` that a point names. Here ``indices`` is where it holds that coordinate.
    coordinates: tuple[Axis, ...]
    columns: Axis
    #: The rows of ``x``. Two points meet in one place only if they name the same row.
    rows: int
    lookup: Lookup
    dtype: DType
    index_dtype: DType
    #: A power of two, up to 16, that divides the pointers of ``x`` and of the other array.
    alignment: int

    @property
    def points(self) -> int:
        return math.prod(axis.length for axis in self.axes)

    @property
    def longest(self) -> int:
        """Return the greatest number of points that can name one row."""
        return math.prod(axis.length for axis in self.axes if not axis.row)

    @property
    def lengths(self) -> tuple[int, int]:
        """Return the run-time lengths of the outermost axis and the first coordinate."""
        return self.axes[0].length, self.coordinates[0].length if self.coordinates else 1

    def in_size_classes(self) -> "Address":
        """Round the two ``lengths`` up, which gives the key of a program."""
        return self.with_lengths(*map(size_class, self.lengths))

    def with_lengths(self, outer: int, length: int) -> "Address":
        """Return this address with other ``lengths``, and its rows numbered to match."""
        axes, coordinates = (
            [axis._replace(length=n) for axis in own[:1]] + [*own[1:]]
            for own, n in ((self.axes, outer), (self.coordinates, length))
        )
        rows = _number_rows(axes, coordinates, [bool(axis.row) for axis in axes])
        return self._replace(axes=tuple(axes), coordinates=tuple(coordinates), rows=rows)

    def in_words(self, widest: int) -> tuple["Address", int]:
        """Return the same bytes with the widest words as columns, and the size of a word."""
        axes, columns, size = self.axes, self.columns, self.dtype.itemsize
        if columns.length == 1 or columns.x == columns.other == size:
            size, columns = size * columns.length, Axis(1)
        bits = widest | self.alignment | size
        for axis in (*axes, *self.coordinates, columns):
            bits |= axis.x | axis.other
        word, rows = bits & -bits, self.rows
        if word == size:
            return self._replace(columns=columns), word
        if columns.length > 1:
            # Values of several words that lie apart each become a point of their own.
            axes, rows = (*axes, columns._replace(row=rows)), rows * columns.length
        words = Axis(size // word, word, 0, word)
        return self._replace(axes=axes, columns=words, rows=rows), word


class Strided(NamedTuple):
    """An array without its memory."""

    dtype: DType
    shape: Shape
    strides: Shape


def address(
    layout: Layout,
    lookup: Lookup,
    x: Strided,
    indices: Strided,
    other_strides: Shape,
    alignment: int,
) -> Address:
    """Return the address of a layout. The other array has the shape of the layout's result."""
    shape, x_strides, (index_dtype, index_shape, index_strides) = layout.shape, x.strides, indices
    own = zip(index_shape[: len(index_shape) - layout.points], index_strides, strict=False)
    steps = iter([stride for length, stride in own if length != 1])
    passed = iter([axis for axis in range(len(x.shape)) if axis not in layout.keyed])

    axes: list[Axis] = []
    # For each of those, whether it walks along x.
    walks: list[bool] = []
    for k, length in enumerate(shape):
        spanned = k in layout.spanned
        source = (k if k in layout.batch else None) if spanned else next(passed)
        if length == 1:
            continue
        along_x = 0 if source is None else x_strides[source]
        axis = Axis(length, along_x, next(steps) if spanned else 0, other_strides[k])
        if axes and walks[-1] == (source is not None) and _continues(axes[-1], axis):
            axes[-1] = axis._replace(length=axes[-1].length * length)
        else:
            axes.append(axis)
            walks.append(source is not None)
    columns = axes.pop() if axes and walks[-1] and not axes[-1].indices else Axis(1)

    coordinates = [
        Axis(x.shape[along], x_strides[along], k * index_strides[-1] if layout.points else 0)
        for k, along in enumerate(layout.indexed)
    ]
    rows = _number_rows(axes, coordinates, walks)
    return Address(
        tuple(axes) or (Axis(1),), tuple(coordinates), columns, rows, lookup,
        x.dtype, index_dtype, alignment,
    )  # fmt: skip


def of_ids(ids: DType, count: int, size: int, signed: bool = False) -> Address:
    """Return the address of ``count`` contiguous ids that each name one of ``size`` rows."""
    axes, coordinates = (Axis(count, 0, ids.itemsize),), (Axis(size, row=1),)
    return Address(axes, coordinates, Axis(1), size, Lookup(signed=signed), ids, ids, 16)


def _number_rows(axes: list[Axis], coordinates: list[Axis], walks: list[bool]) -> int:
    """Give each row of ``x`` its own number, in place, and return how many there are."""
    rows = 1
    for k, axis in enumerate(coordinates):
        coordinates[k], rows = axis._replace(row=rows), rows * axis.length
    for k in reversed(range(len(axes))):
        if walks[k]:
            axes[k], rows = axes[k]._replace(row=rows), rows * axes[k].length
    return rows


def _continues(outer: Axis, inner: Axis) -> bool:
    strides: Shape = inner[1:4]
    return outer[1:4] == tuple(stride * inner.length for stride in strides)
