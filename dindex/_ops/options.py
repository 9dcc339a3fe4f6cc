"""Checking the arguments that are not arrays, and shapes against each other."""

import math
import operator
from collections.abc import Collection, Sequence
from functools import lru_cache
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dindex._core import dtypes
from dindex._core.arrays import is_lazy, require_concrete
from dindex._core.dtypes import Constant, DType
from dindex._core.errors import UNBOUNDED

_IMMUTABLE = int, float, str, np.generic, Number


def choice(value: Any, name: str, allowed: Collection[str]) -> None:
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")


def integer(value: Any, name: str) -> int:
    require_concrete(value, name)
    try:
        if not isinstance(value, bool):
            # A CuPy scalar has no __index__.
            return operator.index(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError):
        pass
    raise TypeError(f"{name} must be an integer, not {value!r}")


def size(value: Any, name: str) -> int:
    value = value if type(value) is int else integer(value, name)
    if not 0 <= value <= UNBOUNDED:
        raise ValueError(f"{name} must be 0 or more, and fit in int64; got {value}")
    return int(value)


def axis_of(axis: Any, ndim: int, name: str = "axis") -> int:
    axis = axis if type(axis) is int else integer(axis, name)
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError(axis, ndim, None if name == "axis" else name)
    return int(axis % ndim)


def chunks_of(chunks: Any, length: int) -> tuple[int, ...] | None:
    """Parse an axis's chunk sizes, or one size that repeats. ``None`` leaves them to dindex."""
    if chunks is None or (isinstance(chunks, str) and chunks == "auto"):
        return None
    if isinstance(chunks, tuple | list):
        sizes = tuple(size(n, "chunks") for n in chunks)
        if not sizes or sum(sizes) != length:
            raise ValueError(f"chunks={chunks} must add up to the {length} segments")
        return sizes
    step = integer(chunks, "chunks")
    if step < 1 and step != -1 and length:
        raise ValueError(f"chunks must be 1 or more, or -1 for a single chunk; got {step}")
    return (length if step == -1 else step,)


def plain(option: Any) -> Any:
    """Return the value that an option has now, if it is a mutable holder of one number.

    A tensor hashes by its identity, so as a key it would find the program of an earlier value.
    """
    if isinstance(option, _IMMUTABLE):
        return option
    if hasattr(option, "shape"):
        if is_lazy(option) or math.prod(option.shape) != 1 or np.ma.is_masked(option):
            return option
        if isinstance(option, np.ndarray):
            return option.flat[0]  # Unlike item, this keeps the unit of a date.
        if hasattr(option, "item"):
            return option.item()
    for method, convert in ("__index__", operator.index), ("__float__", float):
        if hasattr(type(option), method):
            return convert(option)
    return option


def fill_for(value: Any, dtype: DType, name: str = "fill_value") -> Constant | None:
    """Return a scalar option as ``dtype``, or ``None`` if it is not given."""
    if value is None:
        return None
    if type(value) in (bool, int, float):
        # The sign tells 0.0 from -0.0, which are equal as keys.
        return _number(value, type(value) is float and math.copysign(1, value), dtype, name)
    # An array with axes is left as it is, to be refused as no scalar.
    return dtypes.scalar(value if getattr(value, "ndim", 0) else plain(value), dtype, name)


@lru_cache(256, typed=True)
def _number(value: float, sign: float, dtype: DType, name: str) -> Constant:
    return dtypes.scalar(value, dtype, name)


def number_dtype(dtype: DTypeLike) -> DType:
    dtype = np.dtype(dtype)
    if not dtypes.is_number(dtype):
        raise TypeError(f"dtype must be bool, an integer, a float or complex, not {dtype}")
    return dtype


def agree(a: Sequence[float], b: Sequence[float]) -> bool:
    """Return whether two shapes can be equal.

    A task compares the lengths that are not yet known.
    """
    if a == b:
        return True
    return len(a) == len(b) and all(n == m or math.isnan(n + m) for n, m in zip(a, b, strict=True))


def require_shape(actual: Sequence[float], expected: Sequence[float], name: str, why: str) -> None:
    if not agree(actual, expected):
        raise ValueError(f"{name} has shape {tuple(actual)}, but {why} needs {tuple(expected)}")


def needs_size(name: str, why: str, formula: str) -> ValueError:
    return ValueError(f"{name} is required {why}. To fit every value, pass {name}={formula}")
