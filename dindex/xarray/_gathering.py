"""Indexing one variable by arrays of positions, whose dimensions are matched to it by name."""

from collections.abc import Hashable, Mapping
from typing import Any

import dask
import numpy as np
import xarray as xr

from dindex._core.arrays import is_lazy
from dindex._core.dtypes import INT64
from dindex._dask.chunks import chunked
from dindex._dask.tokens import token
from dindex._ops.gather.api import gather, gather_nd
from dindex.xarray._arrays import broadcast, is_on_gpu, moved


def gather_variable(x: xr.Variable, indexers: Mapping[Hashable, xr.Variable]) -> xr.Variable:
    """Return ``x.isel(indexers)``, ignoring the indexers of dimensions that ``x`` lacks."""
    own = {dim: indexers[dim] for dim in x.dims if dim in indexers}
    if not own:
        return x.copy(deep=False)
    sizes = _result_sizes(x, own)
    data, gpu = x.data, is_on_gpu(x.data)
    own = {dim: xr.Variable(y.dims, moved(y.data, gpu)) for dim, y in own.items()}
    if not isinstance(data.dtype, np.dtype) or data.dtype.hasobject:
        return _gather_objects(x, own)
    # An indexer may bring back a dimension that is indexed, so those go by other names.
    result = xr.Variable([("indexed", dim) if dim in own else dim for dim in x.dims], data)
    renamed: dict[Hashable, xr.Variable] = {("indexed", dim): y for dim, y in own.items()}
    dims = [dim for y in own.values() for dim in y.dims]
    # Indexers with no dimension in common are applied in turn, which spares broadcasting them.
    is_outer = len(dims) == len({*dims})
    for group in [{dim: y} for dim, y in renamed.items()] if is_outer else [renamed]:
        result = _gather_points(result, group, sizes)
    return xr.Variable([*sizes], result.transpose(*sizes).data, x.attrs, x.encoding)


def _result_sizes(x: xr.Variable, indexers: dict[Hashable, xr.Variable]) -> dict[Hashable, int]:
    """Return the result's dimensions in xarray's order, with their lengths."""
    sizes: dict[Hashable, int] = {}
    for dim, length in x.sizes.items():
        for name, n in (indexers[dim].sizes if dim in indexers else {dim: length}).items():
            if sizes.setdefault(name, n) != n:
                raise IndexError(f"the indexers give {name!r} the lengths {sizes[name]} and {n}")
    return sizes


def _gather_points(
    x: xr.Variable, indexers: dict[Hashable, xr.Variable], sizes: dict[Hashable, int]
) -> xr.Variable:
    """Gather by indexers that broadcast. Dimensions that they share with ``x`` are batch axes."""
    dims = [*dict.fromkeys(dim for y in indexers.values() for dim in y.dims)]
    batch = [dim for dim in x.dims if dim in dims]
    if len(indexers) == 1 and not batch:
        ((dim, y),) = indexers.items()
        axis = x.dims.index(dim)
        return xr.Variable(
            [*x.dims[:axis], *y.dims, *x.dims[axis + 1 :]], gather(x.data, y.data, axis)
        )
    points = {dim: sizes[dim] for dim in (*batch, *dims)}
    rest = [dim for dim in x.dims if dim not in batch and dim not in indexers]
    chunks = {dim: cuts for y in indexers.values() for dim, cuts in y.chunksizes.items()}
    parts = [broadcast(y, points, chunks).astype(INT64, copy=False) for y in indexers.values()]
    if any(map(is_lazy, parts)):
        # Dask's own key for a NumPy operand could be that of its transpose.
        parts = [chunked(part) for part in parts]
    table = x.transpose(*batch, *indexers, *rest).data
    data = gather_nd(table, np.stack(parts, -1), batch_dims=len(batch))
    return xr.Variable([*points, *rest], data)


def _gather_objects(x: xr.Variable, indexers: dict[Hashable, xr.Variable]) -> xr.Variable:
    """Index values that have no fixed size, such as Python strings, which no kernel can copy."""
    if not any(is_lazy(y.data) for y in indexers.values()):
        return x.isel(indexers)
    positions = gather_variable(xr.Variable(x.dims, np.arange(x.size).reshape(x.shape)), indexers)
    values: Any = x.data if is_lazy(x.data) else np.asarray(x.data)
    whole = dask.delayed(values, name=None if is_lazy(values) else f"objects-{token(values)}")
    meta = np.empty((0,) * positions.ndim, values.dtype)
    data = chunked(positions.data).map_blocks(_take_flat, whole, meta=meta)
    return xr.Variable(positions.dims, data, x.attrs, x.encoding)


def _take_flat(positions: Any, values: Any) -> Any:
    return values.ravel()[positions.ravel()].reshape(positions.shape)
