"""Telling NumPy, CuPy and Dask arrays apart without importing CuPy or Dask."""

import math
import sys
from typing import Any, TypeAlias

import numpy as np

#: A NumPy or CuPy array and, in the graph and op layers, a Dask array of either.
Array: TypeAlias = Any
Scalar: TypeAlias = bool | int | float | complex | np.generic


def on_gpu(x: object) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(x, cupy.ndarray)


def namespace(x: Array) -> Any:
    """The module, ``numpy`` or ``cupy``, whose functions work on ``x``."""
    return sys.modules["cupy"] if on_gpu(x) else np


def beside(x: Array, data: Array) -> Array:
    """``x`` on the device that holds ``data``."""
    if x is None or type(data) is np.ndarray or not on_gpu(data):
        return x
    if type(x) is type(data) and x.data.device_id == data.data.device_id:
        return x
    with data.device:
        return x.copy() if on_gpu(x) else to_gpu(x)


def contiguous(x: Array) -> Array:
    """``x`` in C order. ``ascontiguousarray`` would add an axis to a scalar."""
    return x if x.flags.c_contiguous else x.copy(order="C")


def native(x: Array) -> Array:
    """``x`` in this machine's byte order."""
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def join(pieces: Any) -> Array:
    """The pieces end to end, with no copy if there is only one."""
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concatenate(pieces)


def to_gpu(x: Array) -> Array:
    import cupy

    return cupy.asarray(native(x))


def require_known(*sizes: float) -> None:
    if math.isnan(sum(sizes)):
        raise ValueError(
            "this call needs chunk sizes that Dask does not know: "
            "call compute_chunk_sizes() on the array first"
        )


def is_lazy(x: object) -> bool:
    dask_array = sys.modules.get("dask.array")
    return dask_array is not None and isinstance(x, dask_array.Array)


def meta_of(x: Array) -> Array:
    """An array of the type that holds ``x``, or its chunks."""
    return sys.modules["dask.array.utils"].meta_from_array(x) if is_lazy(x) else x


def require_concrete(value: object, name: str) -> None:
    if is_lazy(value):
        raise TypeError(f"{name} is needed to build the graph, so it cannot be lazy: compute it")


def split(length: int, step: int) -> tuple[int, ...]:
    """Chunks of ``step``, and a shorter last one."""
    whole, rest = divmod(length, max(step, 1))
    return (max(step, 1),) * whole + ((rest,) if rest or not whole else ())
