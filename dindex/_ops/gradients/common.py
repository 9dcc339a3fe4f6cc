"""Steps that several gradients share."""

from __future__ import annotations

import math

from dindex._blocks import slopes
from dindex._blocks.lengths import run_lengths
from dindex._blocks.rows import rounded
from dindex._blocks.spreading import divide
from dindex._ops import options
from dindex._ops.reductions import reduction_of
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Shape, require_known
from dindex._spec.dtypes import BOOL, INT64, DType
from dindex._spec.engine import Engine
from dindex._spec.indexing import own_row
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.terms import Op

EXTREMES = {"min": Op.MIN, "max": Op.MAX}


def check_g(g: Array, shape: Shape, axis: int) -> None:
    options.require_shape(g.shape, shape, "g", "the gradient of the result")
    require_known(*(n for k, n in enumerate(g.shape) if k != axis and not math.isnan(shape[k])))


def segment_rows(e: Engine, g: Array, index: SegmentIndex, axis: int) -> Array:
    """``g`` with its segments first. Its length is checked, or missing rows would read as 0."""
    fault = f"g has {{}} rows, but there are {index.size} segments"
    return e.with_rows(e.to_rows(g, [axis]), index.size, fault)


def gradient_dtype(g: Array, data: DType) -> DType:
    own = dtypes.averaged(g.dtype.newbyteorder("="))
    return own if data.kind in "biu" else dtypes.promoted(own, data)


def as_dtype(e: Engine, x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else e.rowwise(rounded, dtype, x, dtype)


def spread(e: Engine, table: Array, index: SegmentIndex) -> Array:
    """Each row's own row of ``table``, or zeros if it is dropped. The ids are not checked here."""
    return e.take(table, index.ids, 0, own_row(table.dtype), index.bounds)


def per_row_share(
    e: Engine,
    g: Array,
    index: SegmentIndex,
    dtype: DType,
    reduce: str,
    skipping: Array | None = None,
) -> Array:
    """What each row of a segment gets of the gradient of its sum, mean or sqrt_n."""
    if reduce == "sum":
        return as_dtype(e, g, dtype)
    return e.rowwise(divide, dtype, g, counts_of(e, index, skipping), reduce == "sqrt_n", dtype)


def counts_of(e: Engine, index: SegmentIndex, skipping: Array | None) -> Array:
    """Each segment's rows, or for each column those that are not NaN in ``skipping``."""
    if skipping is not None:
        present = e.rowwise(slopes.present, BOOL, skipping)
        return e.reduce(RowSource(present), index, reduction_of("sum", BOOL))
    if index.prepared and index.prepared.lengths is not None:
        return index.prepared.lengths
    groups = index.prepared and index.prepared.groups
    if (offsets := groups.offsets if groups else index.offsets) is None:
        return e.ranges(index)[1]
    return e.rowwise(run_lengths, INT64, offsets[:-1], offsets[1:])


def of_own_segment(e: Engine, reducer: str, rows: Array, index: SegmentIndex) -> Array:
    """For each row, the reduction of its whole segment."""
    return spread(e, e.reduce(RowSource(rows), index, reduction_of(reducer, rows.dtype)), index)
