"""Reducing one variable, by ids and weights that are matched to it by name."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from dindex._core import dtypes
from dindex._core.arrays import is_lazy
from dindex._core.dates import is_date
from dindex._dask.chunks import chunked
from dindex._eager.checks import first_true
from dindex._ops.gather.api import gather
from dindex._ops.inputs import engine
from dindex.xarray._groups import Grouper, combined
from dindex.xarray._reducing import PICKING, reduced

#: The answers of these depend on the order in which the elements are numbered.
_ORDERED = ("first", "last", "argmin", "argmax")
#: With no dimension to reduce, xarray leaves a variable as it is.
_UNCHANGING = (*PICKING, "sum", "prod", "mean", "median", "quantile")


@dataclass(frozen=True)
class GroupBy:
    """All that the variables of one call share."""

    groupers: Sequence[Grouper]
    #: The groupers' ids, ``combined``, and which of those are ``occupied``.
    ids: xr.Variable
    occupied: Any
    #: The dimensions that are reduced: those of the ids, then the further ones.
    dims: tuple[Hashable, ...]
    reduce: str
    weights: xr.Variable | None
    options: dict[str, Any]

    def leaves_alone(self, x: xr.Variable) -> bool:
        is_number = isinstance(x.dtype, np.dtype) and dtypes.is_number(x.dtype)
        if self.reduce == "quantile" and is_number and not x.ndim:
            # xarray gives a scalar, alone of such variables, the dimension of quantiles.
            return False
        stays = self.reduce in _UNCHANGING or not (is_number or self.reduce == "count")
        return stays and not {*x.dims} & {*self.dims}

    def apply(self, x: xr.Variable) -> xr.Variable:
        """The result has the groupers' dimensions first, then any of quantiles, then the rest."""
        names, shape = [g.name for g in self.groupers], [g.size for g in self.groupers]
        is_weighted = self.weights is not None and not self.leaves_alone(x)
        if is_weighted or {*x.dims} & {*self.ids.dims}:
            result, dims = self._reduced(x, self.ids, math.prod(shape))
        else:
            # As in xarray, each group has the whole of such a variable.
            if self.leaves_alone(x):
                result, dims = x.set_dims([names[0], *x.dims]).data, x.dims
            else:
                one = xr.Variable(self.dims[:1], np.zeros(1, np.int64))
                result, dims = self._reduced(x, one, 1)
            result = np.broadcast_to(result, (math.prod(shape), *result.shape[1:])).copy()
        if self.occupied is not None:
            result = _with_gaps(result, self.occupied, self.options.get("fill_value"))
        return xr.Variable((*names, *dims), result.reshape(*shape, *result.shape[1:]), x.attrs)

    def _reduced(self, x: xr.Variable, ids: xr.Variable, size: int) -> tuple[Any, tuple[Any, ...]]:
        """With one axis of groups, and the names of the axes after it."""
        weights = {} if self.weights is None else self.weights.sizes
        sizes = {**x.sizes, **ids.sizes, **weights}
        # A weight goes with an id, so a kept dimension along which weights vary is grouped by too.
        kept = [dim for dim in weights if dim not in self.dims]
        own = [Grouper(dim, sizes[dim], xr.Variable([dim], np.arange(sizes[dim]))) for dim in kept]
        order = (*self.dims, *kept) if self.reduce in _ORDERED else sizes
        labelled = [dim for dim in order if dim in sizes and dim in (*self.dims, *kept)]
        rest = [dim for dim in sizes if dim not in labelled]
        chunks = x.chunksizes

        def spread(y: xr.Variable, dims: list[Hashable]) -> Any:
            return _broadcast(y, {dim: sizes[dim] for dim in dims}, chunks)

        ids = combined([Grouper(None, size, ids), *own])
        options = self.options
        if self.weights is not None:
            options = options | {"weights": spread(self.weights, labelled)}
        count = size * math.prod(grouper.size for grouper in own)
        data = spread(x, [*labelled, *rest])
        result = reduced(self.reduce, data, spread(ids, labelled), count, options)
        if np.ndim(options.get("q", 0)):
            result, rest = np.moveaxis(result, 0, 1), ["quantile", *rest]
        if kept:
            result = result.reshape(size, *(sizes[dim] for dim in kept), *result.shape[1:])
        dims = [*kept, *rest]
        ordered = sorted(dims, key=["quantile", *sizes].index)
        return result.transpose(0, *(1 + dims.index(dim) for dim in ordered)), tuple(ordered)


def _broadcast(x: xr.Variable, sizes: dict[Hashable, int], chunks: Any) -> Any:
    """The data of ``x`` on these dimensions. Beside lazy data, it is never made whole."""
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


def _with_gaps(result: Any, occupied: Any, fill: Any) -> Any:
    """NaN, or NaT, for a group with no element, in the dtype that xarray would take."""
    if result.dtype.kind in "OSTU":
        # Dask's own key for an array of strings could be that of other strings.
        result = chunked(result) if is_lazy(occupied) else result
        has_any = (occupied >= 0).reshape(-1, *[1] * (result.ndim - 1))
        return np.where(has_any, result.astype(object), np.nan if fill is None else fill)
    if fill is None and result.dtype.kind in "iu" and result.dtype.itemsize == 8:
        # What stands in an empty group, such as the least integer, need not fit a float.
        result = gather(result, occupied, mode="fill", fill_value=0, wrap_negative=False)
        result = engine(result).rowwise(_exact_floats, dtypes.FLOAT64, result)
    elif fill is None and result.dtype.kind in "biu":
        is_short = result.dtype.kind != "b" and result.dtype.itemsize <= 2
        result = result.astype(np.float32 if is_short else np.float64)
    if fill is None:
        fill = "NaT" if is_date(result.dtype) else np.nan
    return gather(result, occupied, mode="fill", fill_value=fill, wrap_negative=False)


def _exact_floats(integers: Any) -> Any:
    """Return 64-bit integers as float64, or raise if that would round one."""
    floats = integers.astype(np.float64)
    # The largest integers round up to a float that their own dtype does not hold.
    too_large = floats >= np.iinfo(integers.dtype).max + 1.0
    with np.errstate(invalid="ignore"):
        at = first_true((too_large | (floats.astype(integers.dtype) != integers)).ravel())
    if at is not None:
        raise ValueError(
            f"the result {integers.ravel()[at]} would be rounded in float64, which it needs so "
            "that an empty group can be NaN: pass an integer fill_value to keep the integers"
        )
    return floats
