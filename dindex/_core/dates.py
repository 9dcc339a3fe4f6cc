"""Dates and durations, which every loop and kernel sees as int64.

NaT is the least int64, and that is what ``skipna`` leaves out of int64 values.
"""

import numpy as np

from dindex._core.arrays import Array, native
from dindex._core.dtypes import INT64, Constant, DType

NAT = int(np.iinfo(INT64).min)


def is_date(dtype: DType) -> bool:
    return dtype.kind in "mM"


def not_a_time(dtype: DType) -> Constant:
    return Constant(np.int64(NAT).tobytes(), dtype.newbyteorder("="))


def ticks(dates: Array, nat_last: bool = False) -> Array:
    """Return integers ordered as ``dates`` are, as a view if possible. NaT is first by default.

    For NaT to come last, one is taken off them all, which wraps it round.
    """
    integers = native(dates).view(INT64)
    return integers - 1 if nat_last else integers


def from_ticks(integers: Array, dtype: DType, nat_last: bool = False) -> Array:
    return (integers + 1 if nat_last else integers).view(dtype.newbyteorder("="))
