"""``groupby_reduce``: its arguments, and the dimensions and coordinates of its result."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import Grouper

from dindex.xarray._arrays import XarrayObject, check_object
from dindex.xarray._codes import Grouping
from dindex.xarray._grouping import combined_ids, occupied_ids, parse_groupings, require_aligned
from dindex.xarray._requests import Request, parse_requests
from dindex.xarray._variables import GroupBy

By: TypeAlias = Hashable | xr.DataArray | xr.Variable | pd.MultiIndex | Mapping[Any, Grouper]


@overload
def groupby_reduce(obj: XarrayObject, *by: By, reduce: str, **options: Any) -> XarrayObject: ...
@overload
def groupby_reduce(
    obj: XarrayObject, *by: By, reduce: tuple[str, ...], **options: Any
) -> tuple[XarrayObject, ...]: ...
def groupby_reduce(
    obj: XarrayObject,
    *by: By,
    reduce: str | tuple[str, ...],
    groups: Any = None,
    bins: Any = None,
    dim: Hashable | Iterable[Hashable] | None = None,
    skipna: bool | None = None,
    min_count: int | None = None,
    **options: Any,
) -> XarrayObject | tuple[XarrayObject, ...]:
    """Return what ``obj.groupby(by).<reduce>()`` gives, with its coordinates and attributes.

    Parameters
    ----------
    obj
        A ``DataArray`` or a ``Dataset``, of NumPy, CuPy or Dask arrays.
    by
        Names of coordinates, such as ``"time.month"``; ``DataArray`` labels of any rank; or
        mappings from names to xarray's ``Grouper`` objects, which resample, bin and find seasons.
    reduce
        A reducer of ``segment_reduce``, or ``"quantile"``.

        A tuple of names gives a tuple of results, from one reading of the data. Each option then
        applies to the reducers that take it, and ``fill_value`` and ``dtype`` may be tuples.
    groups
        The labels that are wanted, in order. A lazy ``by`` needs these or ``bins``. With several
        ``by``, a dict by name.
    bins
        Edges, as for ``groupby_bins``: a bin holds its right edge. With several ``by``, a dict.
    dim
        Further dimensions to reduce along with those of ``by``, or ``...`` for all.
    skipna
        Whether to leave out NaN and NaT, which is the default.
    min_count
        For ``"sum"`` and ``"prod"``: a group with fewer values that are not missing gives NaN.
        As in xarray, it applies to integers only with ``skipna=True``, and never with ``False``.
    options
        For the dindex call, such as ``ddof``, ``q``, and ``weights`` as a ``DataArray``.

    Returns
    -------
    result
        With a dimension for each ``by``. An empty bin or an absent label gives NaN.

    Examples
    --------
    >>> import xarray as xr
    >>> from dindex.xarray import groupby_reduce
    >>> rain = xr.DataArray([1.0, 2.0, 6.0], {"city": ("day", ["Oslo", "Lima", "Oslo"])}, "day")
    >>> groupby_reduce(rain, "city", reduce="mean").to_series().to_dict()
    {'Lima': 2.0, 'Oslo': 3.5}
    """
    check_object(obj)
    names = reduce if isinstance(reduce, tuple) else (reduce,)
    requests = parse_requests(names, skipna, min_count, options)
    groupings = parse_groupings(obj, by, groups, bins)
    ids: xr.Variable = combined_ids(groupings)
    dims = tuple(dict.fromkeys([*ids.dims, *_further_dims(obj, dim)]))
    new = [grouping.name for grouping in groupings] + ["quantile"] * ("quantile" in names)
    for name in new:
        if new.count(name) > 1 or (name in obj.dims and name not in dims):
            raise ValueError(f"the result would have two dimensions {name!r}: rename one")
    weights = _weights(obj, options.get("weights"))
    groupby = GroupBy(groupings, ids, occupied_ids(groupings, ids), dims, weights)
    if isinstance(obj, xr.DataArray):
        results = _reduce_array(obj, groupby, requests)
    else:
        results = _reduce_dataset(obj, groupby, requests)
    return tuple(results) if isinstance(reduce, tuple) else results[0]


def _reduce_array(obj: xr.DataArray, groupby: GroupBy, requests: list[Request]) -> list[Any]:
    found = groupby.reduce(obj.variable, dict(enumerate(requests)))
    return [
        xr.DataArray(
            _transposed(found[k], groupby.groupings, obj.dims),
            _coordinates(obj, groupby, request),
            name=obj.name,
            attrs=obj.attrs,
        )
        for k, request in enumerate(requests)
    ]


def _reduce_dataset(obj: xr.Dataset, groupby: GroupBy, requests: list[Request]) -> list[Any]:
    coords = [_coordinates(obj, groupby, request) for request in requests]
    variables: list[dict[Hashable, xr.Variable]] = [{} for _ in requests]
    for name in obj.data_vars:
        x = obj.variables[name]
        # A variable that is grouped by becomes the coordinate.
        wanted = {
            k: request
            for k, request in enumerate(requests)
            if name not in coords[k] and not groupby.leaves_out(x, request.name)
        }
        try:
            found = groupby.reduce(x, wanted)
        except TypeError as error:
            raise TypeError(f"variable {name!r}: {error}") from error
        for k, result in found.items():
            variables[k][name] = _transposed(result, groupby.groupings)
    return [xr.Dataset(*parts, obj.attrs) for parts in zip(variables, coords, strict=True)]


def _further_dims(obj: Any, dim: Any) -> list[Hashable]:
    if dim is None or dim is ...:
        return [] if dim is None else list(obj.dims)
    dims = [dim] if isinstance(dim, str) or not isinstance(dim, Iterable) else list(dim)
    if unknown := [name for name in dims if name not in obj.dims]:
        raise ValueError(f"dim names {unknown[0]!r}, but obj has {tuple(obj.dims)}")
    return dims


def _weights(obj: Any, weights: Any) -> xr.Variable | None:
    if weights is None:
        return None
    if not isinstance(weights, xr.DataArray):
        raise TypeError(f"weights must be a DataArray, not a {type(weights).__name__}")
    require_aligned(obj, weights, "weights")
    return weights.variable


def _transposed(
    result: xr.Variable, groupings: Sequence[Grouping], array: tuple[Hashable, ...] | None = None
) -> xr.Variable:
    """Order dimensions as xarray does for a dataset, or for an ``array`` with those dimensions."""
    names, dims = [grouping.name for grouping in groupings], result.dims
    if array is not None:
        places = {dim: k for k, dim in enumerate(array) if dim not in names}
        if groupings[0].codes.ndim == 1:
            places[names[0]] = array.index(groupings[0].codes.dims[0])
        dims = tuple(sorted(dims, key=lambda dim: places.get(dim, len(array))))
    if len(names) > 1:
        dims = *(dim for dim in dims if dim not in names), *names
    return result.transpose(*dims)


def _coordinates(obj: Any, groupby: GroupBy, request: Request) -> xr.Coordinates:
    """Return the coordinates of the groups, and those of ``obj`` on no reduced dimension."""
    added = [grouping.coords for grouping in groupby.groupings if grouping.coords is not None]
    dropped = [name for name, x in obj.coords.variables.items() if {*x.dims} & {*groupby.dims}]
    if request.name == "quantile":
        added.append(xr.Coordinates({"quantile": np.asarray(request.options["q"], np.float64)}))
        # xarray's own quantile keeps no scalar coordinate.
        dropped += [name for name, x in obj.coords.variables.items() if not x.dims]
    result = obj.coords.to_dataset().drop_vars(dropped)
    for coords in added:
        result = result.assign_coords(coords)
    return result.coords
