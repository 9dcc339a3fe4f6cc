"""How an index names a row, and how the indexed axes of an array are laid out as rows."""

import math
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from dindex._core.arrays import Shape
from dindex._core.dtypes import Constant, DType, zero
from dindex._core.segments import IdBounds


class Lookup(NamedTuple):
    #: "raise", "clip", "wrap", or "fill", where an index out of range names no row.
    mode: str = "raise"
    #: The value of such a row.
    fill: Constant | None = None
    #: Whether a negative index counts from the end. "clip" and "wrap" pay this no heed.
    signed: bool = True


def own_row(dtype: DType) -> Lookup:
    """Return the lookup that gives a row its segment's row, or zeros if it is dropped."""
    return Lookup("fill", zero(dtype), signed=False)


class RowFormula(NamedTuple):
    """Turns points into rows of an array whose axes were merged into ``size`` rows.

    A point's row is a sum of coordinates times strides. The point itself holds some coordinates.
    The others, those of batch axes, follow from where the point stands in the flat indices.
    """

    size: int
    #: The length and stride of the axis that each component of a point indexes.
    indexed: tuple[tuple[int, int], ...]
    #: For each batch axis: the points in one step along it, its length, and its stride.
    batch: tuple[tuple[int, int, int], ...]


class Layout(NamedTuple):
    """A way to index ``x``. A gather reads its rows; a scatter or a gradient writes to them."""

    x_shape: Shape
    #: The axes of ``x`` that merge into rows. Its other axes pass into the result, in order.
    keyed: Sequence[int]
    #: Those of them that the indices name.
    indexed: Sequence[int]
    #: The rest of them, each of which follows the result's axis of the same number.
    batch: Sequence[int]
    #: The result's shape, and those of its axes that come from the indices.
    shape: Shape
    spanned: Sequence[int]
    #: Whether the last axis of the indices holds the components of points.
    points: bool = False

    @property
    def spanned_shape(self) -> Shape:
        return tuple(self.shape[axis] for axis in self.spanned)

    @property
    def keyed_shape(self) -> Shape:
        return tuple(self.x_shape[axis] for axis in self.keyed)

    @property
    def is_plain(self) -> bool:
        """Return whether each index is already a row number."""
        return len(self.keyed) == len(self.indexed) == 1 and not self.points

    @property
    def formula(self) -> RowFormula:
        indexed = tuple((self.x_shape[axis], self._stride(axis)) for axis in self.indexed)
        batch = tuple((self._period(a), self.x_shape[a], self._stride(a)) for a in self.batch)
        return RowFormula(math.prod(self.keyed_shape), indexed, batch)

    @property
    def bounds(self) -> IdBounds | None:
        """Return the range of rows that each batch of indices can name, given batch axes."""
        leading = None
        for axis, source in zip(self.keyed, self.spanned, strict=False):
            if axis != source or axis not in self.batch:
                break
            leading = axis
        if leading is None:
            return None
        return batch_bounds(self._period(leading), self._stride(leading))

    def _stride(self, axis: int) -> int:
        return math.prod(self.x_shape[k] for k in self.keyed if k > axis)

    def _period(self, axis: int) -> int:
        return math.prod(self.shape[k] for k in self.spanned if k > axis)


def along(shape: Shape, own: Shape, axis: int, batch: int = 0) -> Layout:
    """Return the layout of indices whose ``own`` axes replace ``axis``, after ``batch`` axes."""
    if not axis:
        return Layout(shape, (0,), (0,), (), own + shape[1:], range(len(own)))
    result = shape[:axis] + own + shape[axis + 1 :]
    spanned = (*range(batch), *range(axis, axis + len(own)))
    return Layout(shape, (*range(batch), axis), (axis,), range(batch), result, spanned)


def batch_bounds(period: int, stride: int) -> IdBounds:
    """Return the bounds of batches of ``period`` indices, each into its own ``stride`` rows."""
    return lambda start, stop: (start // period * stride, -(-stop // period) * stride - 1)


class Ragged(Enum):
    """The ways to move rows between back-to-back sequences and a padded batch."""

    PAD = 0
    UNPAD = 1
    REVERSE = 2


class BlockInfo(Enum):
    """Stands for a fact about a block, among the arguments of ``rowwise`` and ``widen``."""

    #: The position of the block's first row in the whole array.
    FIRST = "first"
    #: The ``range`` of the result's columns that the block makes.
    COLUMNS = "columns"
