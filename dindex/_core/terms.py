"""The operations that fold, and the terms that they fold."""

from enum import IntEnum
from typing import Any

from dindex._core.dtypes import DType, doubled, extremes, real

#: The most float32 additions that one cell should take in a row. Each can lose 2^-24 of the sum,
#: and equal values lose it all one way, which comes to 1e-4 at worst and 1e-6 as a rule.
LONG_CHAIN = 3072


class FoldOp(IntEnum):
    ADD = 0
    MUL = 1
    MIN = 2
    MAX = 3

    def identity(self, dtype: DType) -> Any:
        if self <= FoldOp.MUL:
            return int(self is FoldOp.MUL)
        return extremes(dtype)[self is FoldOp.MIN]

    def precise(self, dtype: DType) -> DType:
        """Return the dtype in which a long chain of this operation keeps its accuracy."""
        return doubled(dtype) if self <= FoldOp.MUL and dtype.kind in "fc" else dtype


class Term(IntEnum):
    """What a state takes from each value of a row."""

    VALUE = 0
    ONE = 1
    POSITION = 2
    BIN = 3
    DIGITS = 4
    NONZERO = 5
    #: Something that the reducer's fold works out.
    DERIVED = 6


# Reproducible sums cut every float into digits of DIGIT_BITS, on one grid that starts at 2^-1074.
# A value's BIN is the grid place of its leading digit. A segment keeps the sums of its highest
# few digits as integers, which add exactly in any order. An int64 holds 2^36 such digits.
DIGIT_BITS = 27
#: The bin of infinities and NaN. Its first digit counts +inf, its second -inf, and both count NaN.
NONFINITE_BIN = 1000


def digits_kept(dtype: DType) -> int:
    """Return how many digits a reproducible sum keeps.

    It is a power of two, so that a value's digits never straddle two vector loads.
    """
    return 4 if real(dtype).itemsize == 8 else 2
