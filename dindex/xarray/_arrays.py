"""Checking, moving and broadcasting the arrays inside xarray variables."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import xarray as xr

from dindex._core.arrays import is_lazy, meta_of, on_gpu, to_gpu, to_host
from dindex._dask.chunks import chunked
from dindex._interop.foreign import refuse_array_expressions

XarrayObject = TypeVar("XarrayObject", xr.DataArray, xr.Dataset)


def check_object(obj: object) -> None:
    """Raise unless ``obj`` is a ``DataArray`` or a ``Dataset`` of arrays that dindex supports."""
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise TypeError(f"obj must be a DataArray or a Dataset, not a {type(obj).__name__}")
    if isinstance(obj, xr.DataArray):
        refuse_array_expressions(obj, "obj")
    for name, x in (obj.variables if isinstance(obj, xr.Dataset) else obj.coords.variables).items():
        refuse_array_expressions(x, f"variable {name!r}")


def is_on_gpu(x: Any) -> bool:
    """Return whether an array, or each of its chunks, is on a GPU."""
    return on_gpu(meta_of(x))


def moved(x: Any, gpu: bool) -> Any:
    """Return an array, lazy or not, on the GPU or on the host."""
    if is_on_gpu(x) == gpu:
        return x
    move = to_gpu if gpu else to_host
    return x.map_blocks(move, meta=move(meta_of(x))) if is_lazy(x) else move(x)


def on_host(x: Any) -> Any:
    """Return a ``DataArray`` or a ``Variable`` with its data on the host, and any index intact."""
    return x.copy(deep=False, data=moved(x.data, gpu=False)) if is_on_gpu(x.data) else x


def broadcast(
    x: xr.Variable, sizes: Mapping[Hashable, int], chunks: Mapping[Any, tuple[int, ...]]
) -> Any:
    """Return the data of ``x`` on these dimensions. With ``chunks``, it is broadcast lazily."""
    data: Any = x.transpose(*(dim for dim in sizes if dim in x.dims)).data
    if x.ndim == len(sizes):
        return data
    data = data[(*(slice(None) if dim in x.dims else None for dim in sizes), ...)]
    if not chunks and not is_lazy(data):
        return np.broadcast_to(data, tuple(sizes.values()))
    cuts = [chunks.get(dim, (n,)) for dim, n in sizes.items()]
    own = tuple(cut if dim in x.dims else (1,) for dim, cut in zip(sizes, cuts, strict=True))
    data = data.rechunk(own, method="tasks") if is_lazy(data) else chunked(data, *own)
    return da.broadcast_to(data, tuple(sizes.values()), tuple(cuts))
