"""Reducing one variable, by ids and weights that are matched to it by dimension name."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dindex._core import dtypes
from dindex.xarray._arrays import broadcast
from dindex.xarray._codes import Grouping
from dindex.xarray._grouping import combined_ids
from dindex.xarray._missing import fill_empty_groups
from dindex.xarray._objects import holds_cftime
from dindex.xarray._reducing import reduce_each
from dindex.xarray._requests import (
    ACCUMULATING,
    COUNTING,
    INTERPOLATING,
    LOGICAL,
    PICKING,
    POSITIONAL,
    Request,
)

#: The axis of all combinations of groups, before it is split into a dimension for each ``by``.
_GROUPS = "<groups>"


@dataclass(frozen=True)
class GroupBy:
    """The groups, dimensions and weights that all the variables of one call have in common."""

    groupings: Sequence[Grouping]
    #: The results of ``combined_ids`` and ``occupied_ids``.
    ids: xr.Variable
    occupied: Any
    #: The dimensions that are reduced: those of the ids, then the further ones.
    dims: tuple[Hashable, ...]
    weights: xr.Variable | None

    def leaves_out(self, x: xr.Variable, reducer: str) -> bool:
        """Return whether a dataset's result lacks x, because the reducer does not suit it."""
        # Of pandas' own dtypes, such as categories and dates in a time zone, only numbers add up.
        if not isinstance(x.dtype, np.dtype) and x.dtype.kind not in "biuf":
            return reducer not in (*PICKING, *COUNTING) or not {*x.dims} & {*self.dims}
        if x.dtype.kind in "biufcmMV" or reducer in (*PICKING, *COUNTING, *LOGICAL):
            return False
        if self._leaves_unchanged(x, reducer):
            return False
        return not (reducer in INTERPOLATING and holds_cftime(x.data))

    def reduce(self, x: xr.Variable, requests: Mapping[int, Request]) -> dict[int, xr.Variable]:
        """Return each request's result, on the groups' dimensions, any quantiles, and the rest."""
        names, shape = [g.name for g in self.groupings], [g.size for g in self.groupings]
        size, has_groups = math.prod(shape), bool({*x.dims} & {*self.ids.dims})
        flat: dict[int, xr.Variable] = {}
        by_weighting: dict[bool, dict[int, Request]] = defaultdict(dict)
        for k, request in requests.items():
            if self._leaves_unchanged(x, request.name):
                flat[k] = x.set_dims([_GROUPS, *x.dims])
            else:
                by_weighting[request.is_weighted][k] = request
        for is_weighted, batch in by_weighting.items():
            ids, count = self.ids, size
            if not (has_groups or is_weighted):
                ids, count = xr.Variable(self.dims[:1], np.zeros(1, np.int64)), 1
            found = self._reduce(x, [*batch.values()], ids, count)
            flat |= zip(batch, found, strict=True)
        results = {}
        for k, variable in flat.items():
            data, rest = variable.data, variable.shape[1:]
            if variable.shape[0] != size or self._leaves_unchanged(x, requests[k].name):
                # As in xarray, each group has the whole of a variable that lacks their dimensions.
                data = np.broadcast_to(data, (size, *rest)).copy()
            if self.occupied is not None:
                data = fill_empty_groups(data, self.occupied, requests[k].options.get("fill_value"))
            data = data.reshape(*shape, *rest)
            results[k] = xr.Variable((*names, *variable.dims[1:]), data, x.attrs)
        return results

    def _leaves_unchanged(self, x: xr.Variable, reducer: str) -> bool:
        """Return whether xarray keeps the values of ``x``, as it has no dimension to reduce."""
        is_number = isinstance(x.dtype, np.dtype) and dtypes.is_number(x.dtype)
        # Of such variables, xarray reduces only a scalar, as a group of one value.
        if {*x.dims} & {*self.dims} or (is_number and not x.ndim):
            return False
        keeps_one_value = reducer in (*PICKING, *ACCUMULATING, *INTERPOLATING)
        return keeps_one_value or not (is_number or reducer == "count")

    def _reduce(
        self, x: xr.Variable, requests: list[Request], ids: xr.Variable, size: int
    ) -> list[xr.Variable]:
        """Reduce to one axis of groups, by requests that are all weighted or all unweighted."""
        weights = self.weights if requests[0].is_weighted else None
        weight_sizes = {} if weights is None else weights.sizes
        sizes = {**x.sizes, **ids.sizes, **weight_sizes}
        # A weight goes with an id, so a kept dimension along which weights vary is grouped by too.
        kept = [dim for dim in weight_sizes if dim not in self.dims]
        own = [Grouping(dim, sizes[dim], xr.Variable([dim], np.arange(sizes[dim]))) for dim in kept]
        grouped = (*self.dims, *kept)
        order = grouped if any(request.name in POSITIONAL for request in requests) else sizes
        labelled = {dim: sizes[dim] for dim in order if dim in sizes and dim in grouped}
        rest = {dim: n for dim, n in sizes.items() if dim not in labelled}
        chunks = x.chunksizes

        if weights is not None:
            option = {"weights": broadcast(weights, labelled, chunks)}
            requests = [request._replace(options=request.options | option) for request in requests]
        found = reduce_each(
            requests,
            broadcast(x, labelled | rest, chunks),
            broadcast(combined_ids([Grouping(None, size, ids), *own]), labelled, chunks),
            size * math.prod(grouping.size for grouping in own),
        )
        results = []
        for request, data in zip(requests, found, strict=True):
            quantiles = ["quantile"] if np.ndim(request.options.get("q", 0)) else []
            if quantiles:
                data = np.moveaxis(data, 0, 1)
            if kept:
                data = data.reshape(size, *(sizes[dim] for dim in kept), *data.shape[1:])
            result = xr.Variable([_GROUPS, *kept, *quantiles, *rest], data)
            remaining = (dim for dim in sizes if dim in kept or dim in rest)
            results.append(result.transpose(_GROUPS, *quantiles, *remaining))
        return results
