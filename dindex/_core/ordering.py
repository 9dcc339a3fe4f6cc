"""The order of values, as unsigned integers that compare as they do: their *keys*.

Every loop that sorts or selects works on keys alone, so two versions of it serve all dtypes.
"""

from enum import Enum
from functools import cache
from typing import NamedTuple

import numpy as np

from dindex._core.arrays import Array
from dindex._core.dates import is_date
from dindex._core.dtypes import UINT32, UINT64, DType, kind
from dindex._core.segments import Csr


class Coding(NamedTuple):
    """From a value's bits to its key.

    A float's key is ``sign`` plus or minus its magnitude, so -0 is +0; if that is past
    ``infinity``, it is all ones. Any other key is the bits with ``sign`` flipped, less ``is_date``,
    which takes NaT from the least int64 round to all ones.
    """

    #: The number of the sign bit plus one, or 0 if there is none.
    sign_place: int
    #: The bits of infinity, or 0 if there is none.
    infinity: int
    is_date: int
    #: Whether all bits are then flipped; and whether 1 is then taken, so that NaN is last again.
    descending: int
    nan_last: int


class Positions(Enum):
    """What a caller needs to know of the rows that keys come from."""

    NONE = 0
    #: Each key's row, by the order of the groups.
    ANY = 1
    #: The same, where each segment's rows ascend.
    ASCENDING = 2


class Cells(NamedTuple):
    """Keys with those of each *cell* together: of one segment in one column."""

    #: With the axes (columns, rows). Those outside the groups' offsets are unspecified.
    keys: Array
    groups: Csr
    #: Each cell's count of NaN, with the axes (columns, segments).
    nans: Array


def key_dtype(dtype: DType) -> DType:
    return UINT64 if dtype.itemsize == 8 else UINT32


def has_nan(dtype: DType) -> bool:
    """Return whether ``dtype`` can hold NaN or NaT."""
    return kind(dtype) in "fcmM"


@cache
def coding_of(dtype: DType, descending: bool = False, nan_last: bool = False) -> Coding:
    dtype = dtype.newbyteorder("=")
    if dtype.kind == "c":
        raise TypeError("this call sorts its values, and complex numbers have no order")
    infinity = np.array(np.inf, dtype).view(f"u{dtype.itemsize}") if kind(dtype) == "f" else 0
    return Coding(
        0 if dtype.kind in "bu" else 8 * dtype.itemsize,
        int(infinity),
        int(is_date(dtype)),
        int(descending),
        int(descending and nan_last and has_nan(dtype)),
    )
