"""Marking the results of groups that are empty or have too few values, in xarray's dtypes."""

from typing import Any

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import is_lazy
from dindex._core.dates import is_date
from dindex._dask.chunks import chunked
from dindex._eager.checks import first_true
from dindex._ops.gather.api import gather
from dindex._ops.inputs import engine
from dindex._ops.options import fill_for


def fill_empty_groups(result: Any, occupied: Any, fill: Any) -> Any:
    """Put ``fill``, or else NaN or NaT, in each row for which ``occupied`` has -1."""
    if result.dtype.kind in "OSTU":
        # Dask's own key for an array of strings could be that of other strings.
        result = chunked(result) if is_lazy(occupied) else result
        has_any = (occupied >= 0).reshape(-1, *[1] * (result.ndim - 1))
        return np.where(has_any, result.astype(object), np.nan if fill is None else fill)
    if fill is None and result.dtype.kind in "biu":
        # What stands in an empty group, such as the least integer, need not fit a float.
        result = _to_floats(
            gather(result, occupied, mode="fill", fill_value=0, wrap_negative=False)
        )
    if fill is None:
        fill = "NaT" if is_date(result.dtype) else np.nan
    return gather(result, occupied, mode="fill", fill_value=fill, wrap_negative=False)


def fill_where(is_short: Any, result: Any, fill: Any) -> Any:
    """Put ``fill``, or else NaN or NaT, in each element for which ``is_short`` is true."""
    if fill is None and result.dtype.kind in "biu":
        result = _to_floats(np.where(is_short, result.dtype.type(0), result))
    if fill is None:
        fill = "NaT" if is_date(result.dtype) else np.nan
    fill_for(fill, result.dtype)  # Refuses a value that the dtype does not hold.
    return np.where(is_short, np.array(fill, result.dtype)[()], result)


def _to_floats(integers: Any) -> Any:
    """Return integers or bools in the float dtype that xarray gives them to make room for NaN."""
    if integers.dtype.itemsize == 8:
        return engine(integers).rowwise(_exact_floats, dtypes.FLOAT64, integers)
    is_narrow = integers.dtype.kind != "b" and integers.dtype.itemsize <= 2
    return integers.astype(np.float32 if is_narrow else np.float64)


def _exact_floats(integers: Any) -> Any:
    """Return 64-bit integers as float64, or raise if that would round one."""
    floats = integers.astype(np.float64)
    # The largest integers round up to a float that their own dtype does not hold.
    too_large = floats >= np.iinfo(integers.dtype).max + 1.0
    with np.errstate(invalid="ignore"):
        at = first_true((too_large | (floats.astype(integers.dtype) != integers)).ravel())
    if at is not None:
        raise ValueError(
            f"the result {integers.ravel()[at]} would be rounded in float64, which it needs so "
            "that an empty group can be NaN: pass an integer fill_value to keep the integers"
        )
    return floats
