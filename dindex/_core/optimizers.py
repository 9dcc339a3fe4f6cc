"""An optimizer as data: what it keeps for each row, and the numbers of one step.

Every step is ``w -= rate * direction / (sqrt(squares) + eps)``. The direction is the gradient or
its running average, and a rule that keeps no squares does not divide.
"""

from enum import IntEnum
from typing import NamedTuple

from dindex._core.arrays import Array


class Squares(IntEnum):
    """What is kept of the squared gradients. optimizer_step.cu has the same numbers."""

    NONE = 0
    SUM = 1
    #: One number for a row: the sum over the steps of the mean over the columns.
    ROW_SUM = 2
    AVERAGE = 3


class Rule(NamedTuple):
    squares: Squares
    #: Whether the direction is a running average of the gradients.
    moment: bool = False

    def states(self, width: int) -> dict[str, int]:
        """Return the columns of each array that is kept beside the weights."""
        states = {"moment": width} if self.moment else {}
        if self.squares:
            states["squares"] = 1 if self.squares is Squares.ROW_SUM else width
        return states


class Coefficients(NamedTuple):
    rate: float
    eps: float = 0.0
    #: The weight that this step's gradient has in each running average.
    moment_weight: float = 0.0
    squares_weight: float = 0.0


class Position(NamedTuple):
    """Which step this is, and on which rows of the table. They seed stochastic rounding."""

    #: Counted from 1.
    step: int
    #: Row ``r`` of the arrays is the table's row ``first_row + r * row_stride``.
    first_row: int = 0
    row_stride: int = 1


class Gradient(NamedTuple):
    """For some int64 rows of a whole table, the sum of each one's gradients."""

    rows: Array
    sums: Array
    #: ``None`` if the rows are distinct. Otherwise entry ``i`` counts if ``leaders[i] == i``.
    leaders: Array | None = None
