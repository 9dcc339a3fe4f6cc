"""The rules for ``out``."""

from collections.abc import Sequence
from itertools import combinations, starmap
from typing import Any

import numpy as np

from dindex._core.arrays import (
    Array,
    Shape,
    concrete,
    device_of,
    is_lazy,
    on_gpu,
    pointer,
    require_plain,
)
from dindex._core.dtypes import DType
from dindex._core.opdef import ArrayLike
from dindex._ops.inputs import array
from dindex._ops.segments.prepared import Segments


def destination(out: Any, *inputs: ArrayLike | Segments | None) -> Array:
    """Return ``out`` as a plain array, after checking that it overlaps no concrete input."""
    if not (isinstance(out, np.ndarray) or on_gpu(out)):
        raise TypeError(f"out must be a NumPy or CuPy array, not a {type(out)}")
    require_plain(out, "out")
    target = out if on_gpu(out) else np.asarray(out)
    extent = _extent(target)
    for given in inputs:
        x = given._index.source if isinstance(given, Segments) else given
        if x is None:
            continue
        if is_lazy(x := array(x, "an input")):
            raise TypeError("out cannot be used with Dask inputs, whose result is lazy")
        if _may_share(x, target, extent):
            raise ValueError("out may share memory with an input, which it would overwrite")
    return target


def destinations(outs: Sequence[Any], *inputs: ArrayLike | Segments | None) -> list[Array | None]:
    """Apply ``destination`` to each given array, and check that no two of them overlap."""
    targets = [None if out is None else destination(out, *inputs) for out in outs]
    if any(starmap(_may_share, combinations([x for x in targets if x is not None], 2))):
        raise ValueError("two arrays of out may share memory, so one would overwrite the other")
    return targets


def is_same(out: Any, x: Array) -> bool:
    """Return whether both arrays are the same view of the same memory."""
    if is_lazy(x) or not (isinstance(out, np.ndarray) or on_gpu(out)):
        return False
    return out is x or all(
        fact(out) == fact(x)
        for fact in (device_of, pointer, lambda a: (a.shape, a.strides, a.dtype))
    )


def require_out(out: Array | None, shape: Shape, dtype: DType, data: Array) -> None:
    if out is None:
        return
    if device_of(out) != device_of(data):
        places = ["the host" if n is None else f"GPU {n}" for n in map(device_of, (out, data))]
        raise TypeError(f"out is on {places[0]}, but the result is on {places[1]}")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}, but the result has {shape}")
    if out.dtype != dtype:
        raise TypeError(f"out has dtype {out.dtype}, but the result has {dtype}")
    if not on_gpu(out) and not concrete(out).flags.writeable:
        raise ValueError("out is read-only")
    if out.size and any(
        n > 1 and not stride for n, stride in zip(shape, concrete(out).strides, strict=True)
    ):
        raise ValueError("out is broadcast, so some of its elements share their memory")


def _may_share(x: Array, other: Array, extent: tuple[int, int] | None = None) -> bool:
    """Return whether two arrays may overlap. ``extent`` is that of ``other``, if it is known."""
    (low, high), (start, stop) = _extent(x), extent or _extent(other)
    return max(start, low) < min(stop, high) and device_of(x) == device_of(other)


def _extent(x: Array) -> tuple[int, int]:
    """Return the address range that ``may_share_memory`` compares.

    CuPy's own function takes longer than a small call.
    """
    low = high = pointer(x)
    if not x.size:
        return low, high
    for length, stride in zip(x.shape, concrete(x).strides, strict=True):
        low, high = low + min(stride, 0) * (length - 1), high + max(stride, 0) * (length - 1)
    return low, high + x.itemsize
