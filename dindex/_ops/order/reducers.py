"""The reducers of ``segment_reduce`` that need each segment's values in order."""

from typing import assert_never

from dindex._core import dtypes
from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import Constant
from dindex._core.engine import Engine
from dindex._core.reducers import ByOrder, Reduction
from dindex._core.segments import SegmentIndex
from dindex._eager.ordering import nan_if_missing
from dindex._eager.rows import rounded
from dindex._ops.keys.api import factorize
from dindex._ops.order.engines import order_engine


def reduce_by_order(
    e: Engine,
    rows: Array,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None,
    sizes: Shape | None,
) -> Array:
    how, order = reduction.reducer.by_order, order_engine(e)
    assert how is not None
    if how is ByOrder.DISTINCT:
        if rows.dtype.kind == "c":
            rows = e.rowwise(nan_if_missing, dtypes.FLOAT64, factorize(rows.real, rows.imag)[0])
        return order.count_distinct(rows, index, reduction.skipna, fill, sizes)
    if how is ByOrder.MEDIAN:
        if reduction.reads != dtypes.averaged(rows.dtype.newbyteorder("=")):
            rows = e.rowwise(rounded, reduction.reads, rows, reduction.reads)
        return order.quantiles(rows, index, (0.5,), reduction.skipna, fill, sizes, midpoint=True)[0]
    assert_never(how)
