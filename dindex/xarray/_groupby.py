"""``obj.groupby(by).reduce()``: its arguments, and the names that its answer keeps."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from dindex._core.reducers import REDUCERS
from dindex._ops.options import choice
from dindex.xarray._groups import Grouper, combined, groupers_of, occupied, require_aligned
from dindex.xarray._reducing import PICKING
from dindex.xarray._variables import GroupBy

Labelled = TypeVar("Labelled", xr.DataArray, xr.Dataset)

#: For any other reducer, xarray leaves a dataset's strings out.
_NOT_ARITHMETIC = (*PICKING, "count", "nunique", "any", "all")


def groupby_reduce(
    obj: Labelled,
    *by: Hashable | xr.DataArray,
    reduce: str,
    groups: Any = None,
    bins: Any = None,
    dim: Hashable | Iterable[Hashable] | None = None,
    skipna: bool | None = True,
    **options: Any,
) -> Labelled:
    """The answer of ``obj.groupby(by).<reduce>()``, with its names, coordinates and attributes.

    Parameters
    ----------
    obj
        A ``DataArray`` or a ``Dataset``, of NumPy, CuPy or Dask arrays.
    by
        The names of coordinates, such as ``"time.month"``, or ``DataArray`` labels of any rank.
    reduce
        A reducer of ``segment_reduce``, or ``"quantile"``.
    groups
        The labels that are wanted, in order. A lazy ``by`` needs these or ``bins``. With several
        ``by``, a dict by name.
    bins
        Edges, as for ``groupby_bins``: a bin holds its right edge. With several ``by``, a dict.
    dim
        Further dimensions to reduce along with those of ``by``, or ``...`` for all.
    skipna
        Leave out NaN and NaT. As in xarray, ``None`` does so too.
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
    if not isinstance(obj, xr.DataArray | xr.Dataset):
        raise TypeError(f"obj must be a DataArray or a Dataset, not a {type(obj).__name__}")
    choice(reduce, "reduce", [*REDUCERS, "quantile"])
    if fixed := options.keys() & {"axis", "mode", "num_segments", "out", "sorted"}:
        raise TypeError(f"groupby_reduce takes no {min(fixed)}, which follows from obj and by")
    groupers = groupers_of(obj, by, groups, bins)
    ids: xr.Variable = combined(groupers)
    dims = tuple(dict.fromkeys([*ids.dims, *_further(obj, dim)]))
    new = [grouper.name for grouper in groupers] + ["quantile"] * (reduce == "quantile")
    for name in new:
        if new.count(name) > 1 or (name in obj.dims and name not in dims):
            raise ValueError(f"the result would have two dimensions {name!r}: rename one")
    weights = _weights(obj, options.pop("weights", None))
    options["skipna"] = skipna is None or skipna
    job = GroupBy(groupers, ids, occupied(groupers, ids), dims, reduce, weights, options)

    if isinstance(obj, xr.DataArray):
        variable = _in_order(job.apply(obj.variable), groupers, obj.dims)
        return xr.DataArray(variable, _coordinates(obj, job, new), name=obj.name, attrs=obj.attrs)
    results = {}
    for name, x in obj.data_vars.items():
        is_dropped = x.dtype.kind not in "biufcmMV" and reduce not in _NOT_ARITHMETIC
        if name in new or (is_dropped and not job.leaves_alone(x.variable)):
            continue
        try:
            results[name] = _in_order(job.apply(x.variable), groupers)
        except TypeError as error:
            raise TypeError(f"variable {name!r}: {error}") from error
    return xr.Dataset(results, _coordinates(obj, job, new), obj.attrs)


def _further(obj: Any, dim: Any) -> list[Hashable]:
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


def _in_order(
    result: xr.Variable, groupers: Sequence[Grouper], array: tuple[Hashable, ...] | None = None
) -> xr.Variable:
    """As xarray has it for a dataset's variable, or for an ``array`` with those dimensions."""
    names, dims = [grouper.name for grouper in groupers], result.dims
    if array is not None:
        places = {dim: k for k, dim in enumerate(array) if dim not in names}
        if groupers[0].ids.ndim == 1:
            places[names[0]] = array.index(groupers[0].ids.dims[0])
        dims = tuple(sorted(dims, key=lambda dim: places.get(dim, len(array))))
    if len(names) > 1:
        dims = *(dim for dim in dims if dim not in names), *names
    return result.transpose(*dims)


def _coordinates(obj: Any, job: GroupBy, new: list[Hashable]) -> xr.Coordinates:
    gone = [name for name, x in obj.coords.items() if name in new or {*x.dims} & {*job.dims}]
    added: dict[Hashable, Any] = {
        grouper.name: grouper.coordinate
        for grouper in job.groupers
        if grouper.coordinate is not None
    }
    if job.reduce == "quantile":
        added["quantile"] = np.asarray(job.options["q"], np.float64)
        # xarray's own quantile keeps no scalar coordinate.
        gone += [name for name, x in obj.coords.items() if not x.dims]
    return obj.coords.to_dataset().drop_vars(gone).assign_coords(added).coords
