"""``isel`` and ``sel``: xarray's indexing by ``DataArray`` indexers, as dindex gathers."""

import threading
from collections.abc import Hashable, Mapping
from typing import Any, cast

import dask
import numpy as np
import xarray as xr

from dindex._core.arrays import is_lazy, on_gpu
from dindex._core.dtypes import INT64
from dindex._interop.foreign import refuse_array_expressions
from dindex.xarray._arrays import XarrayObject, check_object, on_host
from dindex.xarray._gathering import gather_variable

#: A pandas index builds its hash table at the first lookup, which is not safe on two threads.
_LOOKUP_LOCK = threading.Lock()


def isel(
    obj: XarrayObject, indexers: Mapping[Any, Any] | None = None, drop: bool = False, **named: Any
) -> XarrayObject:
    """Return what ``obj.isel`` gives, with a dindex gather for each ``DataArray`` of positions.

    Parameters
    ----------
    obj
        A ``DataArray`` or a ``Dataset``, of NumPy, CuPy or Dask arrays.
    indexers, named
        An indexer for each dimension, in a mapping or as keywords. A ``DataArray`` may be lazy or
        on a GPU. Integers, slices and lists are left to xarray.
    drop
        Whether to drop the coordinates that become scalars.

    Returns
    -------
    result
        With the dimensions and coordinates of the indexers in place of the indexed ones. The
        coordinates that a lazy indexer picks are lazy, and have no index.

    Examples
    --------
    >>> import xarray as xr
    >>> from dindex.xarray import isel
    >>> grid = xr.DataArray([[1, 2], [3, 4]], dims=("y", "x"))
    >>> ys, xs = xr.DataArray([1, 0], dims="point"), xr.DataArray([0, 1], dims="point")
    >>> isel(grid, y=ys, x=xs).values
    array([3, 2])
    """
    check_object(obj)
    arrays, others = _split_indexers(obj, indexers, named)
    return _gather(obj.isel(others, drop=drop), arrays, drop)


def sel(
    obj: XarrayObject,
    indexers: Mapping[Any, Any] | None = None,
    method: str | None = None,
    tolerance: Any = None,
    drop: bool = False,
    **named: Any,
) -> XarrayObject:
    """Return what ``obj.sel`` gives, with a dindex gather for each ``DataArray`` of labels.

    Parameters
    ----------
    obj, indexers, named, drop
        As in ``isel``, with labels for positions. A label that is not found is a ``KeyError``,
        which lazy labels raise in ``compute``.
    method, tolerance
        For inexact matches, as in xarray.

    Returns
    -------
    result
        As from ``isel``.

    Examples
    --------
    >>> import xarray as xr
    >>> from dindex.xarray import sel
    >>> normal = xr.DataArray([2.0, 8.0], {"month": [1, 2]})
    >>> sel(normal, month=xr.DataArray([2, 1, 2], dims="time")).values
    array([8., 2., 8.])
    """
    check_object(obj)
    arrays, others = _split_indexers(obj, indexers, named)
    options = {"method": method, "tolerance": tolerance}
    options = {option: value for option, value in options.items() if value is not None}
    obj = obj.sel(others, drop=drop, **options) if others else obj
    return _gather(obj, _look_up(obj, arrays, options), drop)


def _split_indexers(
    obj: Any, indexers: Mapping[Any, Any] | None, named: dict[str, Any]
) -> tuple[dict[Hashable, xr.DataArray], dict[Hashable, Any]]:
    """Return the indexers that dindex gathers by, and those that are left to xarray."""
    if indexers is not None and (named or not isinstance(indexers, Mapping)):
        raise ValueError("pass the indexers either as one mapping or as keywords")
    arrays, others = {}, {}
    for name, x in (named if indexers is None else indexers).items():
        refuse_array_expressions(x, f"the indexer of {name!r}")
        if is_lazy(x) or on_gpu(x):
            if x.ndim > 1:
                raise IndexError(f"the indexer of {name!r} has {x.ndim} axes: pass a DataArray")
            x = xr.Variable(obj[name].dims[: x.ndim], x)
        if isinstance(x, xr.Variable):
            x = xr.DataArray(x.to_base_variable())
        if isinstance(x, xr.DataArray) and (x.ndim or is_lazy(x.data) or on_gpu(x.data)):
            arrays[name] = x
        else:
            others[name] = x
    return arrays, others


def _look_up(
    obj: Any, labels: dict[Hashable, xr.DataArray], options: dict[str, Any]
) -> dict[Hashable, xr.DataArray]:
    """Return the positions of labels along each dimension, as the indexes of ``obj`` find them."""
    coords, found = obj.coords.to_dataset(), {}
    for name, x in labels.items():
        if name in coords.coords:
            coords = coords if name in coords.xindexes else coords.set_xindex([name])
        elif name not in obj.dims:
            raise KeyError(f"{name!r} is not a dimension or a coordinate of obj")
        elif options:
            raise ValueError(f"{name!r} has no coordinate, so it takes no {min(options)}")
        else:
            found[name] = x
    for index, names in coords.xindexes.group_by_index():
        own = {name: on_host(x) for name, x in labels.items() if name in names}
        if any(is_lazy(x.data) for x in own.values()):
            positions = _look_up_lazily(coords, index, own, options)
        else:
            positions = index.sel(own, **options).dim_indexers if own else {}
        if twice := positions.keys() & found.keys():
            raise ValueError(f"two indexers select along {twice.pop()!r}: pass one")
        found |= positions
    # With an inexact match, the labels' own coordinate would contradict the one that is picked.
    return {dim: xr.DataArray(x).drop_vars([*found], errors="ignore") for dim, x in found.items()}


def _look_up_lazily(
    coords: xr.Dataset, index: Any, labels: dict[Hashable, xr.DataArray], options: dict[str, Any]
) -> dict[Hashable, xr.DataArray]:
    (name, x), *others = labels.items()
    if others or coords[name].ndim != 1:
        raise ValueError(f"the index of {name!r} has several coordinates: compute their labels")
    if x.dtype != bool:
        whole, meta = dask.delayed(index, pure=True), np.empty((0,) * x.ndim, INT64)
        data = x.data.map_blocks(_positions_of_block, whole, (name, options), meta=meta)
        x = x.copy(deep=False, data=data)
    return {coords[name].dims[0]: x}


def _positions_of_block(labels: Any, index: Any, query: tuple[Hashable, dict[str, Any]]) -> Any:
    (name, options), flat = query, xr.Variable(["label"], np.ravel(labels))
    with _LOOKUP_LOCK:
        (positions,) = index.sel({name: flat}, **options).dim_indexers.values()
    return np.asarray(positions, INT64).reshape(np.shape(labels))


def _gather(obj: XarrayObject, given: dict[Hashable, xr.DataArray], drop: bool) -> XarrayObject:
    """Index every variable of ``obj`` by these positions, and attach their coordinates."""
    if unknown := [dim for dim in given if dim not in obj.dims]:
        raise ValueError(f"an indexer names {unknown[0]!r}, but obj has {tuple(obj.dims)}")
    arrays = {dim: _integers(x, dim, obj.sizes[dim]) for dim, x in given.items()}
    indexers = {dim: x.variable.to_base_variable() for dim, x in arrays.items()}
    coords = _with_coords_of(_gather_coords(obj.coords, indexers, drop), arrays)
    result: Any
    if isinstance(obj, xr.DataArray):
        result = xr.DataArray(gather_variable(obj.variable, indexers), coords, name=obj.name)
    else:
        coords = coords.to_dataset().drop_vars([*obj.data_vars], errors="ignore").coords
        variables = {name: gather_variable(obj.variables[name], indexers) for name in obj.data_vars}
        result = xr.Dataset(variables, coords, obj.attrs)
    result.encoding = dict(obj.encoding)
    return cast(XarrayObject, result)


def _integers(x: xr.DataArray, dim: Hashable, size: int) -> xr.DataArray:
    """Return an indexer as integers: for a boolean mask, the positions where it is true."""
    if x.dtype.kind != "b":
        if x.dtype.kind not in "iu" and x.size:
            raise TypeError(f"the indexer of {dim!r} must be integers or bools, not {x.dtype}")
        return x if x.size else x.astype(INT64)
    if is_lazy(x.data):
        raise ValueError(
            f"the mask of {dim!r} is lazy, so the result has no known size: compute it"
        )
    if x.sizes != {dim: size}:
        raise IndexError(
            f"the mask of {dim!r} has the sizes {dict(x.sizes)}, not { ({dim: size}) }"
        )
    x = on_host(x)
    positions = np.flatnonzero(x.data)
    return x[positions].copy(data=positions)


def _gather_coords(coords: Any, indexers: dict[Hashable, xr.Variable], drop: bool) -> xr.Dataset:
    """Index the coordinates. xarray rebuilds each index, unless that would compute an indexer."""
    lazy = {dim for dim, x in indexers.items() if is_lazy(x.data)}
    plain = {
        name: x
        for name, x in coords.variables.items()
        if name not in coords.xindexes or lazy & {*x.dims}
    }
    indexed = coords.to_dataset().drop_vars([*plain])
    positions = {dim: on_host(x) for dim, x in indexers.items() if dim in indexed.dims}
    gathered = {name: gather_variable(x.to_base_variable(), indexers) for name, x in plain.items()}
    result = indexed.isel(positions).assign_coords(xr.Coordinates(gathered, indexes={}))
    scalars = [name for name, x in result.variables.items() if not x.ndim and coords[name].ndim]
    return result.drop_vars(scalars) if drop else result


def _with_coords_of(own: xr.Dataset, indexers: dict[Hashable, xr.DataArray]) -> xr.Coordinates:
    """Add the coordinates of the indexers, except those whose names are taken."""
    parts = [x.coords.to_dataset() for x in indexers.values() if x.coords]
    try:
        theirs = xr.merge(parts, compat="minimal", join="exact", combine_attrs="override")
    except ValueError as error:
        raise IndexError(f"the indexers have different coordinates: {error}") from None
    for dim in theirs.xindexes.keys() & own.xindexes.keys() & {*own.dims} & {*theirs.dims}:
        if not own.variables[dim].equals(theirs.variables[dim]):
            raise IndexError(f"an indexer's coordinate {dim!r} conflicts with that of the result")
    theirs = theirs.drop_vars([*own.coords], errors="ignore")
    return own.assign_coords(theirs.coords).coords
