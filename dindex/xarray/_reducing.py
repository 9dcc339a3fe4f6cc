"""Running xarray's reducers as dindex calls, also on the dates and objects that those refuse.

In each function, ``ids`` labels the first axes of ``data``, and -1 is in no group.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from dindex._core import dtypes
from dindex._core.arrays import is_lazy
from dindex._core.dates import is_date
from dindex._core.dtypes import INT64
from dindex._dask.chunks import chunked
from dindex._eager.strings import are_strings
from dindex._ops.gather.api import gather
from dindex._ops.inputs import array
from dindex._ops.order.api import segment_quantile
from dindex._ops.reduce.api import segment_reduce
from dindex.xarray import _objects
from dindex.xarray._missing import fill_where
from dindex.xarray._periods import keep_ascending
from dindex.xarray._requests import COUNTING, INTERPOLATING, PICKING, Request

_PER_REDUCER = ("fill_value", "dtype")


def reduce_each(requests: Sequence[Request], data: Any, ids: Any, size: int) -> list[Any]:
    """Return the result of each request. Numbers are read once for all that can share a call."""
    least = [
        r.min_count if r.counts_integers or data.dtype.kind not in "biu" else None for r in requests
    ]
    calls, ids = [(r.name, r.options) for r in requests], keep_ascending(ids, size)
    if any(count is not None for count in least):
        calls.append(("count", {"skipna": True}))
    results: dict[int, Any] = {}
    if isinstance(data.dtype, np.dtype) and dtypes.is_number(data.dtype):
        for skipna in True, False:
            shared = {
                k: call
                for k, call in enumerate(calls)
                if call[0] != "quantile" and call[1]["skipna"] == skipna
            }
            if len(shared) > 1:
                results |= zip(shared, _together([*shared.values()], data, ids, size), strict=True)
    for k, (name, options) in enumerate(calls):
        if k not in results:
            results[k] = _reduce(name, data, ids, size, options)
    for k, count in enumerate(least):
        if count is not None:
            is_short = results[len(requests)] < count
            results[k] = fill_where(is_short, results[k], calls[k][1].get("fill_value"))
    return [results[k] for k in range(len(requests))]


def _together(calls: list[tuple[str, dict[str, Any]]], data: Any, ids: Any, size: int) -> Any:
    """Reduce numbers by several reducers in one call."""
    each = [_with_default_fill(name, data, options) for name, options in calls]
    merged = {option: value for options in each for option, value in options.items()}
    merged |= {option: tuple(options.get(option) for options in each) for option in _PER_REDUCER}
    names = tuple(name for name, _ in calls)
    return segment_reduce(data, ids, size, reduce=names, mode="drop", **merged)


def _reduce(name: str, data: Any, ids: Any, size: int, options: dict[str, Any]) -> Any:
    """Reduce data of any type by one reducer."""
    if is_date(data.dtype) and name in INTERPOLATING:
        data = array(data, "data")  # pandas holds the dates that have a time zone.
        # Dask's own key for a NumPy operand could be that of its transpose.
        data = chunked(data) if is_lazy(ids) else data
        return _interpolate_dates(name, data, ids, size, _without_fill(options))
    if data.dtype.kind == "m" and name == "sum":
        return _sum_durations(data, ids, size, _without_fill(options))
    if are_strings(data.dtype) and name in (*PICKING, *COUNTING):
        return _pick_or_count_objects(name, data, ids, size, options)
    if data.dtype == object and name in INTERPOLATING:
        codes, dictionary = _objects.encode_objects(data)
        durations = _reduce(name, _objects.to_durations(codes, dictionary), ids, size, options)
        return _objects.from_durations(durations, dictionary)
    if name == "quantile":
        return segment_quantile(data, ids, size, mode="drop", **options)
    options = _with_default_fill(name, data, options)
    return segment_reduce(data, ids, size, reduce=name, mode="drop", **options)


def _interpolate_dates(name: str, data: Any, ids: Any, size: int, options: dict[str, Any]) -> Any:
    """Reduce each date's distance from its group's earliest, so that float64 keeps the digits."""
    start = segment_reduce(data, ids, size, reduce="min", mode="drop", skipna=True)
    own = gather(start.astype(INT64), ids, mode="fill", fill_value=0, wrap_negative=False)
    # In nanoseconds, dates can be further apart than a timedelta64 holds. Half of that fits.
    ticks = (data.astype(INT64) - own).astype(np.uint64)
    half = _reduce(name, np.where(np.isnat(data), np.nan, ticks / 2), ids, size, options)
    tick = np.ones((), data.dtype.str.replace("M8", "m8"))
    whole = np.floor(half)
    return start + whole * tick + (2 * half - whole) * tick


def _sum_durations(data: Any, ids: Any, size: int, options: dict[str, Any]) -> Any:
    is_nat = np.isnat(data)
    ticks = _reduce("sum", np.where(is_nat, 0, data.astype(INT64)), ids, size, options)
    total = ticks.astype(data.dtype)
    if options["skipna"]:
        return total
    return np.where(_reduce("any", is_nat, ids, size, {}), np.timedelta64("NaT"), total)


def _pick_or_count_objects(
    name: str, data: Any, ids: Any, size: int, options: dict[str, Any]
) -> Any:
    """Reduce strings or other objects by their positions in a sorted dictionary."""
    if name == "count":
        is_null = xr.Variable(range(data.ndim), data).isnull().data
        return _reduce(name, np.where(is_null, np.nan, 0.0), ids, size, options)
    if not isinstance(data.dtype, np.dtype):
        data = np.asarray(data, object)
    codes, dictionary = _objects.encode_objects(data)
    found = _reduce(name, codes, ids, size, _without_fill(options))
    return found if name in COUNTING else _objects.decode_objects(found, dictionary, data.dtype)


def _with_default_fill(name: str, data: Any, options: dict[str, Any]) -> dict[str, Any]:
    """Ask for NaN where there is no value to pick, as xarray gives."""
    picks_floats = name in PICKING and dtypes.kind(data.dtype) in "fc"
    return {"fill_value": np.nan} | options if picks_floats else options


def _without_fill(options: dict[str, Any]) -> dict[str, Any]:
    """Drop ``fill_value``, which does not suit the numbers that stand in for the data."""
    return {option: value for option, value in options.items() if option != "fill_value"}
