"""Dictionary encoding of strings, cftime dates and other objects, so that they reduce as numbers.

A dictionary has the distinct values in ascending order. For lazy data it is one task's result.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import dask
import numpy as np
import pandas as pd

from dindex._core.arrays import is_lazy
from dindex._core.dtypes import FLOAT64, INT64
from dindex._dask.tokens import token
from dindex._ops.keys.api import factorize

#: The resolution of cftime dates.
_MICROSECONDS = np.dtype("m8[us]")


def holds_cftime(data: Any) -> bool:
    """Return whether the first value that is not missing is a cftime date.

    Nothing else tells lazy dates from lazy strings, so this computes a chunk, as xarray does.
    """
    if data.dtype != object or "cftime" not in sys.modules:
        return False
    for block in data.blocks.ravel() if is_lazy(data) else [data]:
        values = np.asarray(block).ravel()
        for value in values[pd.notna(values)][:1]:
            return _is_cftime(value)
    return False


def encode_objects(data: Any) -> tuple[Any, Any]:
    """Return each value's position in the dictionary, or NaN if it is missing, and that."""
    if data.dtype != object:
        codes, dictionary = factorize(data)
        return np.where(codes < 0, np.nan, codes), dictionary
    if not is_lazy(data):
        dictionary = _dictionary([_distinct(data)])
        return _positions(data, dictionary), dictionary
    blocks = data.to_delayed(optimize_graph=False).ravel()
    parts = [dask.delayed(_distinct, pure=True)(block) for block in blocks]
    dictionary = dask.delayed(_dictionary, pure=True)(parts)
    return _map(_positions, data, dictionary, FLOAT64), dictionary


def decode_objects(codes: Any, dictionary: Any, dtype: Any) -> Any:
    """Return the dictionary's values at these positions, and a missing value for NaN."""
    return _map(_values_at, codes, dictionary, dtype)


def to_durations(codes: Any, dictionary: Any) -> Any:
    """Return encoded cftime dates as durations since the earliest, with NaT for a missing one."""
    return _map(_since_earliest, codes, dictionary, _MICROSECONDS)


def from_durations(durations: Any, dictionary: Any) -> Any:
    """Return the cftime dates that lie these durations after the dictionary's earliest."""
    return _map(_after_earliest, durations, dictionary, np.dtype(object))


def _map(function: Callable[[Any, Any], Any], x: Any, dictionary: Any, dtype: Any) -> Any:
    """Call ``function`` on ``x``, or on each of its chunks, with the whole dictionary."""
    if not is_lazy(x):
        return function(x, dictionary)
    if isinstance(dictionary, np.ndarray):
        dictionary = dask.delayed(dictionary, name=f"dictionary-{token(dictionary)}")
    return x.map_blocks(function, dask.delayed(dictionary), meta=np.empty((0,) * x.ndim, dtype))


def _is_cftime(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("cftime"), "datetime", ()))


def _distinct(values: Any) -> set[Any]:
    return set(values[pd.notna(values)].tolist())


def _dictionary(parts: Iterable[set[Any]]) -> Any:
    return np.fromiter(sorted(set().union(*parts)), object)


def _positions(values: Any, dictionary: Any) -> Any:
    positions = {value: k for k, value in enumerate(dictionary)}
    found = (positions.get(value, np.nan) for value in values.flat)
    return np.fromiter(found, FLOAT64, values.size).reshape(values.shape)


def _values_at(codes: Any, dictionary: Any) -> Any:
    dtype, is_known = dictionary.dtype, codes == codes
    missing = {"O": np.nan, "m": "NaT"}.get(dtype.kind, getattr(dtype, "na_object", ""))
    result = np.full(codes.shape, missing, dtype)
    result[is_known] = dictionary[codes[is_known].astype(INT64)]
    return result


def _since_earliest(codes: Any, dictionary: Any) -> Any:
    for value in dictionary[:1]:
        if not _is_cftime(value):
            raise TypeError(
                f"objects must be cftime dates to be averaged, not a {type(value).__name__}: "
                "if they are numbers, convert them with astype"
            )
    return _values_at(codes, (dictionary - dictionary[:1]).astype(_MICROSECONDS))


def _after_earliest(durations: Any, dictionary: Any) -> Any:
    result, is_known = np.full(durations.shape, np.nan, object), ~np.isnat(durations)
    result[is_known] = dictionary[:1] + durations[is_known].astype(object)
    return result
