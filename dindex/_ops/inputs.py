"""Taking arrays in, and choosing the engine that works on them."""

from functools import cache
from typing import Any, TypeAlias

import numpy as np

from dindex import _blocks
from dindex._ops.foreign import adopt, has_null
from dindex._spec import dtypes
from dindex._spec.arrays import Array, is_lazy, meta_of, on_gpu
from dindex._spec.dates import is_date
from dindex._spec.engine import Engine

#: A NumPy, CuPy or Dask array, an array that speaks DLPack, a list or a scalar.
ArrayLike: TypeAlias = Any
#: A NumPy, CuPy or Dask array, as the inputs are. No one type offers all that those do.
Result: TypeAlias = Any


def engine(data: Array | None, *others: Array | None) -> Engine:
    """The graph builder if any array is lazy."""
    if not on_gpu(meta_of(data)) and any(on_gpu(meta_of(x)) for x in others):
        raise TypeError(
            "the data is in NumPy but another input is on the GPU: move the data "
            "with cupy.asarray, or the other input with cupy.asnumpy (for a Dask "
            "array, pass either to map_blocks)"
        )
    return _lazy_engine() if any(map(is_lazy, (data, *others))) else _blocks


@cache
def _lazy_engine() -> Engine:
    from dindex import _graph

    return _graph


def array(x: ArrayLike, name: str, min_ndim: int = 0) -> Array:
    if type(x) is not np.ndarray and not on_gpu(x):
        x = adopt(x, name)
    if x.dtype.hasobject:
        raise TypeError(
            f"{name} has dtype {x.dtype}, but only dtypes of a fixed size are supported: "
            "if it holds numbers, convert it with astype"
        )
    if x.ndim < min_ndim:
        raise ValueError(f"{name} needs at least {min_ndim} axes, but has shape {x.shape}")
    return x


def integers(x: ArrayLike, name: str) -> Array:
    converted = array(x, name)
    if converted.dtype.kind in "iu":
        return converted
    if isinstance(x, list | tuple | range) and not converted.size:
        return converted.astype(dtypes.INT64)
    if type(converted) is np.ndarray and converted.dtype.kind == "f" and np.isnan(converted).any():
        why = f"integers cannot hold (it is NaN at position {np.isnan(converted).argmax()})"
        skip = '. To skip their rows, fill with -1 and pass mode="drop"' if name == "ids" else ""
        raise has_null(name, why, f", and cast any floats to integers{skip}")
    raise TypeError(f"{name} must be integers, not {converted.dtype}")


def require_stacked(points: ArrayLike) -> None:
    """Refuse NumPy's ``(rows, columns)``, which would be read as two points."""
    if isinstance(points, tuple) and any(
        hasattr(part, "__len__") and not isinstance(part, tuple) and getattr(part, "ndim", 1)
        for part in points
    ):
        raise TypeError(
            "indices is a tuple of arrays, but its last axis must hold each point's coordinates: "
            "for one array of coordinates for each axis, pass stack(indices, -1)"
        )


def numbers(x: ArrayLike, name: str, min_ndim: int = 0) -> Array:
    x = array(x, name, min_ndim)
    if not dtypes.is_number(x.dtype):
        raise TypeError(f"{name} must be bool, integers, floats or complex numbers, not {x.dtype}")
    return x


def numbers_or_dates(x: ArrayLike, name: str, min_ndim: int = 0) -> Array:
    x = array(x, name, min_ndim)
    if not (dtypes.is_number(x.dtype) or is_date(x.dtype)):
        raise TypeError(
            f"{name} must be bool, integers, floats, complex numbers or dates, not {x.dtype}"
        )
    return x


def vector(x: ArrayLike, name: str) -> Array:
    x = integers(x, name)
    if x.ndim != 1:
        raise ValueError(f"{name} must have one axis, but has shape {x.shape}")
    return x
