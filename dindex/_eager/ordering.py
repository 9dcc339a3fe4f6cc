"""Values as keys and back, and a quantile from the two keys beside it."""

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, namespace
from dindex._core.bits import choose
from dindex._core.dates import NAT, is_date, ticks
from dindex._core.dtypes import FLOAT64, INT64, Constant, DType
from dindex._core.ordering import Positions, coding_of
from dindex._core.segments import SegmentIndex
from dindex._eager.grouping import as_numbers, cells_of
from dindex._eager.rows import rounded


def to_keys(x: Array, descending: bool = False, nan_last: bool = False) -> Array:
    """Convert ``x`` to unsigned integers in the same order. NaN is the largest, or else last."""
    whole = SegmentIndex(None, 1, True, checked=True, shape=(x.size,), period=x.size)
    coding = coding_of(x.dtype, descending, nan_last)
    return cells_of(as_numbers(x).reshape(-1), whole, coding, Positions.NONE).keys.reshape(x.shape)


def from_keys(keys: Array, dtype: DType) -> Array:
    """Convert keys in ascending order back to values."""
    coding, keys = coding_of(dtype), keys.astype(f"u{dtype.itemsize}", copy=False)
    sign = keys.dtype.type(1 << coding.sign_place >> 1)
    bits = keys + 1 ^ sign if coding.is_date else keys ^ sign
    if coding.infinity:
        bits = abs(bits.view(f"i{dtype.itemsize}")).view(keys.dtype) | bits & sign
    return bits.view(dtype.newbyteorder("="))


def is_nan(x: Array) -> Array:
    """Return a mask of the values that are NaN or NaT."""
    return ticks(x) == NAT if is_date(x.dtype) else x != x


def nan_if_missing(ids: Array) -> Array:
    """Convert the ids of ``factorize`` to floats, which are exact, with NaN for -1."""
    return namespace(ids).where(ids < 0, np.nan, ids)


def rank_of(counts: Array, q: float) -> Array:
    """Return the rank, from 0, of the last of ``counts`` values that is not past quantile ``q``."""
    return _place_of(counts, q).astype(INT64)


@np.errstate(all="ignore")
def interpolated(
    low: Array,
    high: Array,
    counts: Array,
    nans: Array,
    q: float,
    dtype: DType,
    skipna: bool,
    fill: Constant | None,
    midpoint: bool,
) -> Array:
    """Interpolate quantile ``q`` of ``counts`` values of ``dtype`` and ``nans`` NaN.

    ``low`` is the key at ``rank_of``, and ``high`` the one after it if there is one.
    """
    xp, place = namespace(low), _place_of(counts, q)
    rank = xp.floor(place)
    fraction = place - rank
    high = xp.where(fraction > 0 if midpoint else rank + 1 < counts, high, low)
    a, b = (_doubles(keys, dtype) for keys in (low, high))
    if midpoint:
        total = a + b
        answers = xp.where(xp.isinf(total), a / 2 + b / 2, total / 2)
    else:
        # As np.quantile works it out. The keys of integers are as far apart as they are.
        gap = b - a if dtypes.kind(dtype) == "f" else (high - low).astype(FLOAT64)
        answers = xp.where(fraction < 0.5, a + gap * fraction, b - gap * (1 - fraction))
    undefined = counts == 0 if skipna else (counts == 0) | (nans > 0)
    out = rounded(xp.where(undefined, np.nan, answers), dtypes.averaged(dtype.newbyteorder("=")))
    if fill is None:
        return out
    return choose((counts if skipna else counts + nans) == 0, fill.array(), out)


def _place_of(counts: Array, q: float) -> Array:
    return namespace(counts).maximum(counts - 1, 0) * float(q)


def _doubles(keys: Array, dtype: DType) -> Array:
    values = from_keys(keys, dtype)
    return rounded(rounded(values, dtypes.widened(values.dtype)), FLOAT64)
