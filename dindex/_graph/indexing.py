"""Gathers and scatters of any ``Layout``, as pulls and pushes of flat rows."""

import math
from contextlib import suppress

from dindex._blocks.checks import locate, resolve
from dindex._blocks.writing import cast_updates
from dindex._graph.maps import rowwise
from dindex._graph.pull import take
from dindex._graph.rows import broadcast, from_rows, to_rows
from dindex._graph.scatters import scatter
from dindex._spec.arrays import Array, is_lazy, require_known
from dindex._spec.dtypes import INT64
from dindex._spec.errors import IndexRangeError
from dindex._spec.indexing import BlockInfo, Layout, Lookup
from dindex._spec.reducers import Reduction
from dindex._spec.segments import SegmentIndex
from dindex._spec.steps import Step


def plan_gather(_: object, layout: Layout, lookup: Lookup) -> Step:
    def step(x: Array, indices: Array, out: None) -> Array:
        if layout.is_plain and indices.ndim == len(layout.spanned):
            return take(x, indices, layout.indexed[0], lookup)
        rows, located = _rows(indices, layout, lookup)
        result = take(to_rows(x, layout.keyed), rows, 0, located, layout.bounds)
        return from_rows(result, layout.spanned_shape, layout.spanned)

    return step


def plan_scatter(
    _: object, layout: Layout, lookup: Lookup, reduction: Reduction, in_place: bool
) -> Step:
    def step(x: Array, indices: Array, updates: Array, out: None) -> Array:
        rows, located = _rows(indices, layout, lookup)
        updates, dtype = _update_rows(updates, layout), x.dtype.newbyteorder("=")
        if not is_lazy(updates):
            updates = cast_updates(updates, dtype)
        elif updates.dtype != dtype:
            updates = rowwise(cast_updates, dtype, updates, dtype)
        result = scatter(reduction, to_rows(x, layout.keyed), rows, updates, located, layout.bounds)
        return from_rows(result, layout.keyed_shape, layout.keyed)

    return step


def rows_named(indices: Array, layout: Layout, lookup: Lookup, data: Array) -> SegmentIndex:
    (rows, located), size = _rows(indices, layout, lookup), layout.formula.size
    rows = rowwise(resolve, INT64, rows, size, located, BlockInfo.FIRST)
    return SegmentIndex(rows, size, drop=True, bounds=layout.bounds)


def _rows(indices: Array, layout: Layout, lookup: Lookup) -> tuple[Array, Lookup]:
    """Flat indices of the merged rows, and how they are to be looked up."""
    flat = to_rows(indices, range(indices.ndim - layout.points))
    if layout.is_plain:
        return flat, lookup
    require_known(*layout.keyed_shape, *(layout.spanned_shape if layout.batch else ()))
    located = Lookup("fill", lookup.fill) if lookup.mode == "fill" else Lookup()
    if not is_lazy(flat):
        # Concrete rows tell a graph which chunks it needs. Its errors wait for compute.
        with suppress(IndexRangeError):
            return locate(flat, layout.formula, lookup, 0), located
    return rowwise(locate, INT64, flat, layout.formula, lookup, BlockInfo.FIRST, ndim=1), located


def _update_rows(updates: Array, layout: Layout) -> Array:
    """A row for each point, or a single one that serves them all."""
    updates = updates[(None,) * (len(layout.shape) - updates.ndim) + (...,)]
    shape = [to if n == 1 else n for n, to in zip(updates.shape, layout.shape, strict=True)]
    if math.prod(updates.shape[k] for k in layout.spanned) == 1:
        shape = [1 if k in layout.spanned else n for k, n in enumerate(shape)]
    else:
        require_known(*(to for n, to in zip(updates.shape, shape, strict=True) if n == 1))
    return to_rows(broadcast(updates, tuple(shape)), layout.spanned)
