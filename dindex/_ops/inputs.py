"""Taking arrays in, and choosing the engine that works on them."""

import sys
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np

from dindex import _blocks
from dindex._blocks.context import working_on
from dindex._spec import dtypes
from dindex._spec.arrays import Array, is_lazy, meta_of, on_gpu

#: A NumPy, CuPy or Dask array, an array that speaks DLPack, a list or a scalar.
ArrayLike: TypeAlias = Any
#: ``dindex._blocks`` or ``dindex._graph``.
Engine: TypeAlias = Any

_DLPACK_CUDA = (2, 13)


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
        x = _adopt(x, name)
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


def _adopt(x: ArrayLike, name: str) -> Array:
    holder, masked = meta_of(x), sys.modules.get("numpy.ma")
    if masked and isinstance(holder, masked.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost: fill it first")
    if is_lazy(x):
        if not (isinstance(holder, np.ndarray | np.generic) or on_gpu(holder)):
            raise TypeError(f"{name} has chunks of {type(holder)}, not of NumPy or CuPy")
        return x
    if hasattr(x, "__dask_graph__") and x.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a lazy {type(x).__name__}, not a Dask array: "
            "pass its .to_dask_array() or its .data"
        )
    for item in {type(item): item for item in x}.values() if isinstance(x, list | tuple) else ():
        if is_lazy(item):
            raise TypeError(f"{name} is a list of Dask arrays: join them with dask.array.stack")
        _adopt(item, name)
    if hasattr(x, "__dlpack_device__") and not isinstance(x, np.ndarray):
        return _from_dlpack(x)
    if hasattr(x, "__cuda_array_interface__"):
        return import_module("cupy").asarray(x)
    return np.asarray(x)


def _from_dlpack(x: ArrayLike) -> Array:
    """A view of ``x``. CuPy makes the current stream wait for the one that wrote it."""
    if hasattr(x, "resolve_neg"):
        # PyTorch negates and conjugates lazily, by flags that DLPack does not carry.
        x = x.resolve_conj().resolve_neg()
    kind, device = x.__dlpack_device__()
    if kind in _DLPACK_CUDA:
        cupy = import_module("cupy")
        with cupy.cuda.Device(device):
            return cupy.from_dlpack(x)
    # NumPy's side of DLPack has no bfloat16.
    dtype = str(getattr(x, "dtype", ""))
    if dtype == "torch.bfloat16":
        bits = np.from_dlpack(x.view(sys.modules["torch"].int16))
        return bits.view(import_module("ml_dtypes").bfloat16)
    return np.asarray(x) if dtype == "bfloat16" else np.from_dlpack(x)
