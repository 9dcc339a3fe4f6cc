"""Taking arrays in, and choosing the engine that works on them."""

from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from dindex import _blocks
from dindex._blocks.context import working_on
from dindex._ops.foreign import adopt
from dindex._spec import dtypes
from dindex._spec.arrays import Array, is_lazy, meta_of, on_gpu

#: A NumPy, CuPy or Dask array, an array that speaks DLPack, a list or a scalar.
ArrayLike: TypeAlias = Any
#: ``dindex._blocks`` or ``dindex._graph``.
Engine: TypeAlias = Any


class engine(working_on):
    """``with engine(data, *others) as e``: the graph builder if any array is lazy."""

    __slots__ = ("_module",)

    def __init__(self, data: Array, *others: Array) -> None:
        super().__init__(data)
        self._module: Engine = _blocks
        for x in (data, *others):
            if x is not None and type(x) is not np.ndarray:
                if is_lazy(x):
                    self._module = import_module("dindex._graph")
                if x is not data and on_gpu(meta_of(x)) and not on_gpu(meta_of(data)):
                    raise TypeError(
                        "the data is in NumPy but another input is on the GPU: move the data "
                        "with cupy.asarray, or the other input with cupy.asnumpy (for a Dask "
                        "array, pass either to map_blocks)"
                    )

    def __enter__(self) -> Engine:
        super().__enter__()
        return self._module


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
    raise TypeError(f"{name} must be integers, not {converted.dtype}")


def numbers(x: ArrayLike, name: str, min_ndim: int = 0) -> Array:
    x = array(x, name, min_ndim)
    if not dtypes.is_number(x.dtype):
        raise TypeError(f"{name} must be bool, integers, floats or complex numbers, not {x.dtype}")
    return x
