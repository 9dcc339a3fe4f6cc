"""Arrays of other libraries, as NumPy, CuPy or Dask arrays."""

import sys
from importlib import import_module
from typing import Any

import numpy as np

from dindex._spec.arrays import Array, is_lazy, meta_of, on_gpu

_DLPACK_CUDA = (2, 13)


def adopt(x: Any, name: str) -> Array:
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
        adopt(item, name)
    if hasattr(x, "__dlpack_device__") and not isinstance(x, np.ndarray):
        return _from_dlpack(x)
    if hasattr(x, "__cuda_array_interface__"):
        return import_module("cupy").asarray(x)
    return np.asarray(x)


def _from_dlpack(x: Any) -> Array:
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
