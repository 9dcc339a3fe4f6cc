"""Taking arrays in, and choosing the engine that works on them."""

from contextlib import AbstractContextManager
from functools import cache

import numpy as np

from dindex import _eager
from dindex._core import dtypes
from dindex._core.arrays import Array, device_of, is_lazy, meta_of, on_gpu
from dindex._core.dates import is_date
from dindex._core.devices import on_device
from dindex._core.engine import Engine
from dindex._core.opdef import ArrayLike
from dindex._interop.foreign import adopt, has_null


def is_lazy_call(data: Array | None, *others: Array | None) -> bool:
    """Return whether any input is a Dask array. Refuse inputs on a GPU beside data on the host."""
    kind = type(data)
    for x in others:
        if x is not None and type(x) is not kind:
            break
    else:
        if not is_lazy(data):
            return False
    if not on_gpu(meta_of(data)) and any(on_gpu(meta_of(x)) for x in others):
        raise TypeError(
            "the data is in NumPy but another input is on the GPU: move the data "
            "with cupy.asarray, or the other input with cupy.asnumpy (for a Dask "
            "array, pass either to map_blocks)"
        )
    return any(map(is_lazy, (data, *others)))


def engine(data: Array | None, *others: Array | None) -> Engine:
    """Return the graph builder if any input is lazy, and else the eager engine."""
    return _lazy_engine() if is_lazy_call(data, *others) else _eager


def on_device_of(x: Array | None) -> AbstractContextManager[None]:
    """Make the GPU that holds ``x`` current, if one does."""
    return on_device(device_of(x))


@cache
def _lazy_engine() -> Engine:
    from dindex import _dask

    return _dask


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
