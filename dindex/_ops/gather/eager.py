"""What the gradient of an eager gather needs. The gather itself is a primitive of ``_eager``."""

import math

from dindex._core.arrays import Array, to_device_of
from dindex._core.indexing import Layout, Lookup
from dindex._core.segments import SegmentIndex
from dindex._eager.checks import flat, located


def rows_named(indices: Array, layout: Layout, lookup: Lookup, data: Array) -> SegmentIndex:
    """Return an index whose segments are the rows of ``x`` that a gather reads."""
    size = math.prod(layout.keyed_shape)
    if layout.is_plain and lookup.mode in ("raise", "fill"):
        return SegmentIndex(flat(indices), size, drop=lookup.mode == "fill", signed=lookup.signed)
    return SegmentIndex(located(to_device_of(indices, data), layout, lookup), size, drop=True)
