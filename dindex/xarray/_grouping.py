"""Parsing what to group by, and combining several groupings into one id for each element."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
import xarray as xr
from xarray.groupers import BinGrouper, Grouper, UniqueGrouper

from dindex._core.arrays import is_lazy, meta_of, namespace
from dindex._dask.chunks import chunked
from dindex._interop.foreign import refuse_array_expressions
from dindex._ops.segments.api import segment_ranges
from dindex.xarray._arrays import is_on_gpu, moved
from dindex.xarray._codes import Grouping, encode


def parse_groupings(obj: Any, by: Sequence[Any], groups: Any, bins: Any) -> list[Grouping]:
    """Return a grouping for each name or array in ``by``."""
    pairs = list(_with_groupers(by))
    if not pairs:
        raise TypeError("pass at least one name or DataArray to group by")
    arrays = [_labels(obj, key) for key, _ in pairs]
    keys = [key if isinstance(key, Hashable) else None for key, _ in pairs]
    # "time.month" may also be called "month".
    names = [
        [x.name] if key is None else [key, x.name] for key, x in zip(keys, arrays, strict=True)
    ]
    wanted, edges = _by_name(groups, "groups", names), _by_name(bins, "bins", names)
    groupings = []
    for k, labels in enumerate(arrays):
        grouper = _grouper(labels.name, pairs[k][1], wanted[k], edges[k])
        grouping = encode(labels, grouper)
        # A dimension that has no coordinate gets none.
        is_bare = keys[k] == grouping.name and keys[k] in obj.dims and keys[k] not in obj.coords
        groupings.append(
            grouping._replace(coords=None) if is_bare and grouping.is_full else grouping
        )
    return groupings


def require_aligned(obj: Any, other: xr.DataArray, name: str) -> None:
    """Raise unless ``other`` lies on dimensions of ``obj``, with the same coordinates."""
    refuse_array_expressions(other, name)
    if unknown := [dim for dim in other.dims if dim not in obj.dims]:
        raise ValueError(f"{name} has the dimension {unknown[0]!r}, but obj has {tuple(obj.dims)}")
    try:
        xr.align(obj, other, join="exact", copy=False)
    except ValueError as error:
        raise ValueError(f"{name} must have the lengths and coordinates of obj: {error}") from None


def combined_ids(groupings: Sequence[Grouping]) -> xr.Variable:
    """Return ids that number every combination of groups, in C order."""
    if (size := math.prod(grouping.size for grouping in groupings)) >= 2**63:
        raise ValueError(f"there are {size:,} combinations of groups, which is too many")
    parts = [grouping.codes for grouping in groupings]
    if any(is_on_gpu(part.data) for part in parts):
        parts = [part.copy(data=moved(part.data, gpu=True)) for part in parts]
    if any(is_lazy(part.data) for part in parts):
        # Dask's own key for a NumPy operand could be that of its transpose.
        parts = [xr.Variable(part.dims, chunked(part.data)) for part in parts]
    ids = parts[0]
    for part, grouping in zip(parts[1:], groupings[1:], strict=True):
        ids = (ids * grouping.size + part + 1) * ((ids >= 0) & (part >= 0)) - 1
    return ids


def occupied_ids(groupings: Sequence[Grouping], ids: xr.Variable) -> Any:
    """Return each combination's id, or -1 if it is empty. Return ``None`` if none is empty."""
    if len(groupings) == 1 and groupings[0].is_full:
        return None
    size = math.prod(grouping.size for grouping in groupings)
    has_any = segment_ranges(ids.data, size, mode="drop")[1] > 0
    if not is_lazy(has_any) and has_any.all():
        return None
    return has_any * namespace(meta_of(has_any)).arange(1, size + 1) - 1


def _with_groupers(by: Sequence[Any]) -> Iterator[tuple[Any, Grouper | None]]:
    """Yield each name or array to group by, with its ``Grouper`` if it has one."""
    for item in by:
        if not isinstance(item, Mapping):
            yield item, None
            continue
        for name, grouper in item.items():
            if not isinstance(grouper, Grouper):
                raise TypeError(
                    f"by maps {name!r} to a {type(grouper).__name__}, but needs a Grouper from "
                    'xarray.groupers, such as TimeResampler("MS")'
                )
            yield name, grouper


def _labels(obj: Any, by: Any) -> xr.DataArray:
    """Return the named array of labels that one ``by`` stands for."""
    if isinstance(by, pd.MultiIndex):
        dims = [dim for dim in obj.dims if dim in obj.indexes and obj.indexes[dim].equals(by)]
        if not dims:
            raise ValueError("by is a MultiIndex, but not the index of a dimension of obj")
        return obj[dims[0]]
    if isinstance(by, xr.DataArray | xr.Variable):
        labels = by if isinstance(by, xr.DataArray) else xr.DataArray(by)
        # An IndexVariable is named after its dimension, but is not that dimension's coordinate.
        placed = labels if labels is by else labels.drop_vars([*labels.coords])
        require_aligned(obj, placed, f"by {labels.name!r}" if labels.name else "by")
        return labels if labels.name else labels.rename("group")
    if isinstance(by, Grouper):
        raise TypeError(
            f"a {type(by).__name__} needs the name of its labels: pass {{name: grouper}}"
        )
    if not isinstance(by, Hashable):
        raise TypeError(
            "each by must be a name or a DataArray, or a mapping from names to Grouper objects, "
            f"not a {type(by).__name__}"
        )
    return obj[by]


def _by_name(given: Any, option: str, names: list[list[Hashable]]) -> list[Any]:
    """Return the value of ``groups`` or ``bins`` for each ``by``."""
    if not isinstance(given, Mapping):
        if given is not None and len(names) > 1:
            raise TypeError(f"with several by, {option} must be a dict by name")
        return [given] * len(names)
    if unknown := [key for key in given if not any(key in own for own in names)]:
        raise ValueError(f"{option} names {unknown[0]!r}, but by is {[own[0] for own in names]}")
    return [next((given[name] for name in own if name in given), None) for own in names]


def _grouper(name: Hashable, grouper: Grouper | None, groups: Any, bins: Any) -> Grouper:
    """Return the grouper that was given, or the one that ``groups`` or ``bins`` is short for."""
    options = {"a Grouper": grouper, "groups": groups, "bins": bins}
    if len(given := [option for option, value in options.items() if value is not None]) > 1:
        raise ValueError(f"{name!r} has both {given[0]} and {given[1]}: pass one")
    if grouper is not None:
        return grouper
    return UniqueGrouper(labels=groups) if bins is None else BinGrouper(moved(bins, gpu=False))
