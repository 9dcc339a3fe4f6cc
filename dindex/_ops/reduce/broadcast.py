"""Broadcasting each segment's value to its rows, for gradients and the softmax."""

from __future__ import annotations

import math

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape, is_lazy, require_known
from dindex._core.dtypes import BOOL, INT64, DType
from dindex._core.engine import Engine
from dindex._core.indexing import own_row
from dindex._core.reducers import REDUCERS, Finish, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.formulas import divide, zero_dropped
from dindex._eager.lengths import run_lengths
from dindex._eager.rows import rounded
from dindex._ops import options
from dindex._ops.reduce import formulas
from dindex._ops.reduce.reductions import reduction_of


def check_g(g: Array, shape: Shape, axis: int) -> None:
    if g.shape == shape and not is_lazy(g):
        return
    options.require_shape(g.shape, shape, "g", "the gradient of the result")
    require_known(*(n for k, n in enumerate(g.shape) if k != axis and not math.isnan(shape[k])))


def segment_rows(e: Engine, g: Array, index: SegmentIndex, axis: int) -> Array:
    """Return ``g`` with its segments first.

    Its length is checked, or missing rows would read as 0.
    """
    fault = f"g has {{}} rows, but there are {index.size} segments"
    return e.with_rows(e.to_rows(g, [axis]), index.size, fault)


def gradient_dtype(g: DType, data: DType) -> DType:
    own = dtypes.averaged(dtypes.in_native_order(g))
    if own == data:
        return own
    return own if data.kind in "biu" else dtypes.promoted(own, data)


def as_dtype(e: Engine, x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else e.rowwise(rounded, dtype, x, dtype)


def broadcast_to_rows(e: Engine, table: Array, index: SegmentIndex) -> Array:
    """Give each row its segment's row of ``table``, or zeros if it is dropped.

    The ids are not checked here.
    """
    return e.take(table, index.ids, 0, own_row(table.dtype), index.bounds)


def per_row_gradient(
    e: Engine,
    g: Array,
    index: SegmentIndex,
    dtype: DType,
    reduce: str,
    skipping: Array | None = None,
) -> Array:
    """Return the gradient that each row gets from its segment's sum, mean or sqrt_n."""
    reducer = REDUCERS[reduce]
    if not reducer.divides:
        return as_dtype(e, g, dtype)
    return e.rowwise(
        divide, dtype, g, counts_of(e, index, skipping), reducer.finish is Finish.SQRT_N, dtype
    )


def counts_of(e: Engine, index: SegmentIndex, skipping: Array | None) -> Array:
    """Count each segment's rows, or for each column those that are not NaN in ``skipping``."""
    if skipping is not None:
        present = e.rowwise(formulas.present, BOOL, skipping)
        return e.reduce(RowSource(present), index, reduction_of("sum", BOOL))
    groups = index.prepared and index.prepared.groups
    if (offsets := groups.offsets if groups else index.offsets) is None:
        return e.ranges(index)[1]
    return e.rowwise(run_lengths, INT64, offsets[:-1], offsets[1:])


def of_own_segment(e: Engine, reducer: str, rows: Array, index: SegmentIndex) -> Array:
    """Give each row the reduction of its whole segment."""
    reduction = Reduction(reducer, rows.dtype.newbyteorder("="))
    return broadcast_to_rows(e, e.reduce(RowSource(rows), index, reduction), index)


def without_dropped(e: Engine, rows: Array, index: SegmentIndex) -> Array:
    return e.rowwise(zero_dropped, rows.dtype, rows, index.ids, index.size) if index.drop else rows
