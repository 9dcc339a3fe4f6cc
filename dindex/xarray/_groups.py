"""What to group by: from labels or bins to one id for each element, and the new coordinates."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from dindex._core.arrays import is_lazy, meta_of, namespace, on_gpu, to_gpu, to_host
from dindex._core.dtypes import INT64
from dindex._dask.chunks import chunked
from dindex._ops.keys.api import factorize, index_of
from dindex._ops.segments.api import segment_ranges


class Grouper(NamedTuple):
    """One ``by``."""

    #: The dimension that it adds to the result.
    name: Hashable
    size: int
    #: -1 for an element that is in no group.
    ids: xr.Variable
    coordinate: xr.Variable | None = None
    #: Whether each group is known to have an element.
    is_full: bool = False


def groupers_of(obj: Any, by: Sequence[Any], groups: Any, bins: Any) -> list[Grouper]:
    if not by:
        raise TypeError("pass at least one name or DataArray to group by")
    arrays = [_labels(obj, one) for one in by]
    # "time.month" may also be called "month".
    names = [
        [x.name] if isinstance(one, xr.DataArray) else [one, x.name]
        for one, x in zip(by, arrays, strict=True)
    ]
    wanted, edges = _by_name(groups, "groups", names), _by_name(bins, "bins", names)
    return [_grouper(*given) for given in zip(arrays, wanted, edges, strict=True)]


def require_aligned(obj: Any, other: xr.DataArray, name: str) -> None:
    if unknown := [dim for dim in other.dims if dim not in obj.dims]:
        raise ValueError(f"{name} has the dimension {unknown[0]!r}, but obj has {tuple(obj.dims)}")
    try:
        xr.align(obj, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must have the lengths and coordinates of obj: {error}") from None


def combined(groupers: Sequence[Grouper]) -> xr.Variable:
    """Ids that number every combination of groups, in C order."""
    if (size := math.prod(grouper.size for grouper in groupers)) >= 2**63:
        raise ValueError(f"there are {size:,} combinations of groups, which is too many")
    parts = [grouper.ids for grouper in groupers]
    if any(on_gpu(meta_of(part.data)) for part in parts):
        parts = [part.copy(data=_on_the_gpu(part.data)) for part in parts]
    if any(is_lazy(part.data) for part in parts):
        # Dask's own key for a NumPy operand could be that of its transpose.
        parts = [xr.Variable(part.dims, chunked(part.data)) for part in parts]
    ids = parts[0]
    for part, grouper in zip(parts[1:], groupers[1:], strict=True):
        ids = (ids * grouper.size + part + 1) * ((ids >= 0) & (part >= 0)) - 1
    return ids


def occupied(groupers: Sequence[Grouper], ids: xr.Variable) -> Any:
    """Each combination's own number, or -1 if it has no element. ``None`` if all have one."""
    if len(groupers) == 1 and groupers[0].is_full:
        return None
    size = math.prod(grouper.size for grouper in groupers)
    has_any = segment_ranges(ids.data, size, mode="drop")[1] > 0
    if not is_lazy(has_any) and has_any.all():
        return None
    return has_any * namespace(meta_of(has_any)).arange(1, size + 1) - 1


def _labels(obj: Any, by: Any) -> xr.DataArray:
    if isinstance(by, xr.DataArray):
        require_aligned(obj, by, f"by {by.name!r}" if by.name else "by")
        return by if by.name else by.rename("group")
    if not isinstance(by, Hashable):
        raise TypeError(f"each by must be a name or a DataArray, not a {type(by).__name__}")
    return obj[by]


def _by_name(given: Any, option: str, names: list[list[Hashable]]) -> list[Any]:
    if not isinstance(given, Mapping):
        if given is not None and len(names) > 1:
            raise TypeError(f"with several by, {option} must be a dict by name")
        return [given] * len(names)
    if unknown := [key for key in given if not any(key in own for own in names)]:
        raise ValueError(f"{option} names {unknown[0]!r}, but by is {[own[0] for own in names]}")
    return [next((given[name] for name in own if name in given), None) for own in names]


def _grouper(by: xr.DataArray, groups: Any, bins: Any) -> Grouper:
    name, labels, is_full = by.name, by.data, False
    if groups is not None and bins is not None:
        raise ValueError(f"{name!r} has both groups and bins: pass one")
    if bins is not None:
        name, (ids, values) = f"{name}_bins", _binned(labels, bins)
    elif groups is not None:
        values = to_host(groups.data if isinstance(groups, xr.DataArray) else groups)
        ids = index_of(labels, values, mode="fill")
    elif is_lazy(labels):
        raise ValueError(f"{name!r} is lazy, so its labels are not known: pass groups or bins")
    else:
        (ids, values), is_full = _distinct(by), True
    is_bare = is_full and by.dims == (name,) and name not in by.coords
    coordinate = None if is_bare else xr.Variable((name,), pd.Index(values), by.attrs)
    return Grouper(name, len(values), xr.Variable(by.dims, ids), coordinate, is_full)


def _distinct(by: xr.DataArray) -> tuple[Any, Any]:
    labels = by.data
    index = by.indexes.get(by.name) if by.dims == (by.name,) else None
    if isinstance(index, pd.MultiIndex):
        raise TypeError(f"{by.name!r} is a MultiIndex: group by its levels, {list(index.names)}")
    if index is not None and index.is_unique and index.is_monotonic_decreasing:
        # xarray leaves such a dimension, as of latitudes from north to south, in its order.
        return np.arange(by.size), index
    if isinstance(by.dtype, np.dtype) and not by.dtype.hasobject:
        ids, values = factorize(labels)
        return ids, to_host(values)
    # Categories, time zones and cftime dates have an order, and a type, that only pandas knows.
    ids, values = pd.factorize(labels.ravel(), sort=True)
    return ids.reshape(by.shape), values


def _binned(labels: Any, bins: Any) -> tuple[Any, pd.Index]:
    if isinstance(bins, pd.IntervalIndex):
        raise TypeError("bins must be edges or their number, not an IntervalIndex")
    # pandas checks the edges and names the intervals, for which it needs only the extremes.
    extremes = np.zeros(1, labels.dtype)
    if not np.ndim(bins):
        if is_lazy(labels):
            raise ValueError("the range of a lazy by is not known: pass the edges of its bins")
        present = labels[labels == labels]
        extremes = np.array([to_host(present.min()), to_host(present.max())])
    cut, edges = pd.cut(extremes, to_host(bins), retbins=True)
    if is_lazy(labels):
        meta = meta_of(labels).astype(INT64)
        return labels.map_blocks(_bin_of, edges=np.asarray(edges), meta=meta), cut.categories
    return _bin_of(labels, np.asarray(edges)), cut.categories


def _bin_of(labels: Any, edges: Any) -> Any:
    """A bin holds its right edge. NaN and NaT sort after the last."""
    xp, common = namespace(labels), np.result_type(labels.dtype, edges.dtype)
    after = xp.searchsorted(xp.asarray(edges, common), labels.astype(common, copy=False))
    return xp.where(after == len(edges), -1, after - 1).astype(INT64, copy=False)


def _on_the_gpu(x: Any) -> Any:
    if on_gpu(meta_of(x)):
        return x
    return x.map_blocks(to_gpu, meta=to_gpu(meta_of(x))) if is_lazy(x) else to_gpu(x)
