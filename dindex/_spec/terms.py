"""What a back end is asked to do: fold one term per row into a table, with one operation."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

from dindex._spec.arrays import Array
from dindex._spec.dtypes import DType, doubled, extremes, real


class Op(IntEnum):
    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3

    def identity(self, dtype: DType) -> Any:
        if self <= Op.MUL:
            return int(self is Op.MUL)
        return extremes(dtype)[self is Op.MIN]

    def precise(self, dtype: DType) -> DType:
        """The dtype in which a long chain of this operation does not drift."""
        return doubled(dtype) if self <= Op.MUL and dtype.kind in "fc" else dtype


class Term(IntEnum):
    """What a kernel makes of a row, without an array in between."""

    VALUE = 0
    ONE = 1
    POSITION = 2
    BIN = 3
    DIGITS = 4


# Reproducible sums cut every float into digits of DIGIT_BITS, on one grid that starts at 2^-1074.
# A value's BIN is the grid place of its leading digit. A segment keeps the sums of its highest
# few digits as integers, which add exactly in any order. An int64 holds 2^36 such digits.
DIGIT_BITS = 27
#: The bin of infinities and NaN. Its first digit counts +inf, its second -inf, and both count NaN.
NONFINITE_BIN = 1000


def digits_kept(dtype: DType) -> int:
    """A power of two, so that a value's digits never straddle two vector loads."""
    return 4 if real(dtype).itemsize == 8 else 2


#: The least and the greatest id that can stand at the flat positions ``start`` up to ``stop``.
Reach: TypeAlias = Callable[[int, int], tuple[int, int]]


@dataclass(slots=True)
class Labels:
    """Flat segment ids, the rules that they must meet, and what is known of them."""

    ids: Array
    size: int
    sorted: bool = False
    #: Skip the rows whose id or index is out of range, instead of reporting them.
    drop: bool = False
    #: What a back end has worked out about the ids, kept for the next pass over them.
    memo: dict[Any, Any] = field(default_factory=dict)
    reach: Reach | None = None
    #: Whether the ids are known by now to keep these rules.
    checked: bool = False


class Feed(NamedTuple):
    """Row ``i`` is ``values[index[i]] * weights[i]`` and stands at position ``first + i``."""

    values: Array
    first: int = 0
    index: Array = None
    weights: Array = None
    #: For ``Term.DIGITS``: each segment's highest bin.
    bins: Array = None
