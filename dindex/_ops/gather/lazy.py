"""Build gathers of any ``Layout`` as gathers of flat rows."""

from contextlib import suppress

from dindex._core.arrays import Array, is_lazy, require_known
from dindex._core.dtypes import INT64
from dindex._core.errors import IndexRangeError
from dindex._core.indexing import BlockInfo, Layout, Lookup
from dindex._core.segments import SegmentIndex
from dindex._dask import from_rows, rowwise, take, to_rows
from dindex._eager.checks import locate, resolve


def gather(x: Array, indices: Array, layout: Layout, lookup: Lookup) -> Array:
    if layout.is_plain and indices.ndim == len(layout.spanned):
        return take(x, indices, layout.indexed[0], lookup)
    rows, located = flat_rows(indices, layout, lookup)
    result = take(to_rows(x, layout.keyed), rows, 0, located, layout.bounds)
    return from_rows(result, layout.spanned_shape, layout.spanned)


def rows_named(indices: Array, layout: Layout, lookup: Lookup, data: Array) -> SegmentIndex:
    (rows, located), size = flat_rows(indices, layout, lookup), layout.formula.size
    rows = rowwise(resolve, INT64, rows, size, located, BlockInfo.FIRST)
    return SegmentIndex(rows, size, drop=True, bounds=layout.bounds)


def flat_rows(indices: Array, layout: Layout, lookup: Lookup) -> tuple[Array, Lookup]:
    """Return flat indices of the merged rows, and how they are to be looked up."""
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
