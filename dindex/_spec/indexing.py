"""How an index names a row."""

from enum import Enum
from typing import NamedTuple

from dindex._spec.arrays import Array


class Lookup(NamedTuple):
    #: "raise", "clip", "wrap", or "fill", where an index out of range names no row.
    mode: str = "raise"
    #: The value of such a row, as a 0-d NumPy array.
    fill: Array = None
    #: Whether a negative index counts from the end.
    signed: bool = True


class Address(NamedTuple):
    """Turns points into rows of an array whose axes were merged into ``size`` rows.

    A point's row is a sum of coordinates times strides. The point itself holds some coordinates.
    The others, those of batch axes, follow from where the point stands in the flat indices.
    """

    size: int
    #: The length and stride of the axis that each component of a point indexes.
    indexed: tuple[tuple[int, int], ...]
    #: For each batch axis: the points in one step along it, its length, and its stride.
    batch: tuple[tuple[int, int, int], ...]


class Here(Enum):
    """Stands for a fact about a block, among the arguments of ``rowwise`` and ``widen``."""

    #: The position of the block's first row in the whole array.
    FIRST = "first"
    #: The ``range`` of the result's columns that the block makes.
    COLUMNS = "columns"
