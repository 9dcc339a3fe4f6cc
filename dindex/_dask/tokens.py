"""Tokens for Dask keys. Two tasks under one key give one answer, so unlike values must differ."""

import dataclasses
from contextlib import suppress
from typing import Any

import dask.array as da
import numpy as np
from dask.tokenize import tokenize


def token(*values: Any) -> str:
    """Return a Dask token that also tells apart the values that ``tokenize`` confuses."""
    return tokenize(_identity(values))


def _identity(value: Any) -> Any:
    if isinstance(value, da.Array):
        # compute_chunk_sizes changes an array's chunks, but not its name.
        return value.name, str(value.shape)
    if isinstance(value, np.ndarray):
        # Dask hashes memory as it lies, so an array and its transpose can have one token.
        flat = value.ravel(order="C")
        return flat, value.shape, _identity(value.dtype), _lengths(flat)
    if isinstance(value, np.dtype):
        # To Dask, bfloat16 and every structured dtype of its size are the same.
        return str(value)
    if isinstance(value, list | tuple):
        return type(value).__name__, [*map(_identity, value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name) for field in dataclasses.fields(value)]
        return type(value).__name__, _identity(fields)
    return value


def _lengths(flat: Any) -> Any:
    """Return where strings end, as Dask hashes ``["a-b", "c"]`` and ``["a", "b-c"]`` alike."""
    if flat.dtype.hasobject:
        with suppress(TypeError):  # Dask pickles an array that holds anything but strings.
            return np.fromiter(map(len, flat), np.int64, flat.size)
    return None
