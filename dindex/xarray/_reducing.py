"""xarray's reducers as dindex calls, also for the dates and strings that those do not take."""

from typing import Any

import dask
import numpy as np
import xarray as xr

from dindex._core import dtypes
from dindex._core.arrays import is_lazy
from dindex._core.dates import is_date
from dindex._core.dtypes import INT64
from dindex._dask.chunks import chunked
from dindex._dask.tokens import token
from dindex._eager.strings import are_strings
from dindex._ops.gather.api import gather
from dindex._ops.keys.api import factorize
from dindex._ops.order.api import segment_quantile
from dindex._ops.reduce.api import segment_reduce

#: These give one of the data's values, and xarray gives NaN where there is none.
PICKING = ("min", "max", "first", "last")


def reduced(reduce: Any, data: Any, ids: Any, count: int, options: dict[str, Any]) -> Any:
    """By ids for the first axes of ``data``, of which -1 is in no group."""
    if is_date(data.dtype) and reduce in ("mean", "median", "quantile"):
        # Dask's own key for a NumPy operand could be that of its transpose.
        data = chunked(data) if is_lazy(ids) else data
        return _between_dates(reduce, data, ids, count, options)
    if data.dtype.kind == "m" and reduce == "sum":
        return _total_duration(data, ids, count, options)
    if are_strings(data.dtype) and reduce in (*PICKING, "count", "nunique"):
        return _of_strings(reduce, data, ids, count, options)
    if reduce == "quantile":
        return segment_quantile(data, ids, count, mode="drop", **options)
    if reduce in PICKING and dtypes.kind(data.dtype) in "fc":
        options = {"fill_value": np.nan} | options
    if reduce in ("any", "all"):
        options = options | {"skipna": False}
    return segment_reduce(data, ids, count, reduce=reduce, mode="drop", **options)


def _between_dates(reduce: str, data: Any, ids: Any, count: int, options: dict[str, Any]) -> Any:
    """From each group's earliest, so that float64 keeps the last digits."""
    start = segment_reduce(data, ids, count, reduce="min", mode="drop", skipna=True)
    own = gather(start.astype(INT64), ids, mode="fill", fill_value=0, wrap_negative=False)
    # In nanoseconds, dates can be further apart than a timedelta64 holds. Half of that fits.
    ticks = (data.astype(INT64) - own).astype(np.uint64)
    half = reduced(reduce, np.where(np.isnat(data), np.nan, ticks / 2), ids, count, _bare(options))
    tick = np.ones((), data.dtype.str.replace("M8", "m8"))
    whole = np.floor(half)
    return start + whole * tick + (2 * half - whole) * tick


def _total_duration(data: Any, ids: Any, count: int, options: dict[str, Any]) -> Any:
    is_nat = np.isnat(data)
    ticks = reduced("sum", np.where(is_nat, 0, data.astype(INT64)), ids, count, _bare(options))
    total = ticks.astype(data.dtype)
    if options["skipna"]:
        return total
    return np.where(reduced("any", is_nat, ids, count, {}), np.timedelta64("NaT"), total)


def _of_strings(reduce: str, data: Any, ids: Any, count: int, options: dict[str, Any]) -> Any:
    """Their places among the distinct ones stand in for them."""
    if reduce == "count":
        is_null = xr.Variable(range(data.ndim), data).isnull().data
        return reduced(reduce, np.where(is_null, np.nan, 0.0), ids, count, options)
    if not isinstance(data.dtype, np.dtype):
        data = np.asarray(data)
    places, strings = factorize(data)
    found = reduced(reduce, np.where(places < 0, np.nan, places), ids, count, _bare(options))
    if reduce == "nunique":
        return found
    if not is_lazy(found):
        return _strings_at(found, strings, data.dtype)
    meta = np.empty((0,) * found.ndim, data.dtype)
    whole = dask.delayed(strings, name=None if is_lazy(strings) else f"strings-{token(strings)}")
    return found.map_blocks(_strings_at, whole, data.dtype, meta=meta)


def _strings_at(places: Any, strings: Any, dtype: Any) -> Any:
    is_known = places == places
    missing = np.nan if dtype.kind == "O" else getattr(dtype, "na_object", "")
    result = np.full(places.shape, missing, dtype)
    result[is_known] = strings[places[is_known].astype(INT64)]
    return result


def _bare(options: dict[str, Any]) -> dict[str, Any]:
    """For numbers that stand in for the data, whose ``fill_value`` does not suit them."""
    return {name: x for name, x in options.items() if name != "fill_value"}
