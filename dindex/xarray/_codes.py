"""Turning labels into integer codes and a coordinate, as an xarray ``Grouper`` defines them.

The grouper does that itself, except for distinct values and for bins between edges. Their labels
can be as many as the data's values, as in a map of regions, and xarray's groupers do not suit that:

- They take no labels on a GPU.
- For labels in memory they build a Python list of every position, which makes a whole reduction
  several times as slow.
- ``UniqueGrouper`` searches each chunk twice for its ``labels``, and fails on a missing string.
"""

import copy
import dataclasses
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from xarray.groupers import BinGrouper, Grouper, UniqueGrouper

from dindex._core.arrays import is_lazy, meta_of, namespace, to_host
from dindex._core.dtypes import INT64
from dindex._ops.keys.api import factorize, index_of
from dindex.xarray._arrays import on_host
from dindex.xarray._objects import holds_cftime


class Grouping(NamedTuple):
    """The groups of one ``by``."""

    #: The dimension that it adds to the result.
    name: Hashable
    size: int
    #: Each element's group, or -1 if it is in none.
    codes: xr.Variable
    #: The coordinates of that dimension.
    coords: xr.Coordinates | None = None
    #: Whether each group is known to have an element.
    is_full: bool = False


def encode(labels: xr.DataArray, grouper: Grouper) -> Grouping:
    """Return the groups that ``grouper`` makes of ``labels``."""
    name, is_plain = labels.name, isinstance(labels.dtype, np.dtype) and labels.dtype.kind != "O"
    if type(grouper) is BinGrouper and is_plain and not isinstance(grouper.bins, pd.IntervalIndex):
        return _between_edges(labels, grouper)
    if type(grouper) is UniqueGrouper:
        wanted: Any = grouper.labels
        wanted = to_host(wanted.data if isinstance(wanted, xr.DataArray) else wanted)
        if wanted is None and is_lazy(labels.data):
            raise ValueError(
                f"{name!r} is lazy, so its labels are not known: pass groups or bins, "
                "or a UniqueGrouper with labels"
            )
        if wanted is not None and not holds_cftime(np.asarray(wanted)):
            return _grouping(name, labels, index_of(labels.data, wanted, mode="fill"), wanted)
        # xarray leaves a dimension, such as latitudes from north to south, in its own order.
        if wanted is None and is_plain and name not in labels.xindexes.keys() & {*labels.dims}:
            codes, distinct = factorize(labels.data)
            distinct = pd.Index(to_host(distinct))
            return _grouping(name, labels, codes, distinct)._replace(is_full=True)
    return _by_grouper(labels, grouper)


def _by_grouper(labels: xr.DataArray, grouper: Grouper) -> Grouping:
    """Let the grouper make both the codes and the coordinates, on the host."""
    # A grouper keeps what it has seen, and the caller may use it again.
    encoded = copy.deepcopy(grouper).factorize(on_host(labels))
    if {*encoded.codes.dims} - {*labels.dims} or not encoded.full_index.is_unique:
        kind = "seasons" if hasattr(grouper, "seasons") else "groups"
        raise ValueError(
            f"the {kind} {list(encoded.full_index)} of {labels.name!r} overlap, but an element "
            f"can be in only one: make a call for each set of {kind} that do not overlap"
        )
    labels, codes = encoded.codes, encoded.codes.data
    # The chunks of lazy codes can be narrower than their declared dtype.
    codes = codes.map_blocks(_int64, dtype=INT64) if is_lazy(codes) else _int64(codes)
    (name,), size = encoded.unique_coord.dims, len(encoded.full_index)
    if encoded.unique_coord.size < size:
        return _grouping(name, labels, codes, encoded.full_index, encoded.unique_coord.attrs)
    is_full = type(grouper) is UniqueGrouper and grouper.labels is None
    return Grouping(name, size, xr.Variable(labels.dims, codes), encoded.coords, is_full)


def _between_edges(labels: xr.DataArray, grouper: BinGrouper) -> Grouping:
    """Find each label's bin by a binary search, and let the grouper name the bins."""
    data, bins = labels.data, grouper.bins
    # pandas checks the edges, or spaces them evenly, for which it needs only the extremes.
    extremes = np.zeros(1, data.dtype)
    if not np.ndim(bins):
        if is_lazy(data):
            raise ValueError(f"{labels.name!r} is lazy, so its range is not known: pass bin edges")
        present = data[data == data]
        extremes = np.array([to_host(present.min()), to_host(present.max())])
    _, edges = pd.cut(extremes, bins, grouper.right, retbins=True, duplicates=grouper.duplicates)
    edges = np.asarray(edges)
    sample = xr.DataArray(edges, name=labels.name)
    named = dataclasses.replace(grouper, bins=bins if np.ndim(bins) else edges).factorize(sample)
    options = {"edges": edges, "right": grouper.right, "include_lowest": grouper.include_lowest}
    if is_lazy(data):
        codes = data.map_blocks(_bin_codes, meta=meta_of(data).astype(INT64), **options)
    else:
        codes = _bin_codes(data, **options)
    return _grouping(named.codes.name, labels, codes, named.full_index)


def _bin_codes(labels: Any, edges: Any, right: Any, include_lowest: Any) -> Any:
    """Return each label's bin, or -1. NaN and NaT sort after the last edge."""
    xp, common = namespace(labels), np.result_type(labels.dtype, edges.dtype)
    labels, edges = labels.astype(common, copy=False), xp.asarray(edges, common)
    after = xp.searchsorted(edges, labels, side="left" if right else "right")
    if include_lowest:
        after = xp.where(labels == edges[0], 1, after)
    return xp.where(after == len(edges), -1, after - 1).astype(INT64, copy=False)


def _grouping(
    name: Hashable, labels: xr.DataArray, codes: Any, values: Any, attrs: Any = None
) -> Grouping:
    """Return the grouping whose coordinate has ``values``, and by default the labels' attrs."""
    # As in xarray, strings that the caller lists keep NumPy's dtype, which an index would drop.
    # Of other lists NumPy would change some values, such as NaN to "nan".
    if not (isinstance(values, list | np.ndarray) and all(isinstance(x, str) for x in values)):
        values = pd.Index(values)
    coordinate = xr.Variable((name,), values, labels.attrs if attrs is None else attrs)
    coords = xr.Coordinates({name: coordinate})
    return Grouping(name, len(values), xr.Variable(labels.dims, codes), coords)


def _int64(codes: Any) -> Any:
    return np.asarray(codes, INT64)
