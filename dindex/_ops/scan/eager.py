"""Running reductions for ids in any order: each is the scan of some values by one operation."""

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, namespace
from dindex._core.bits import choose
from dindex._core.dates import NAT, from_ticks, is_date, ticks
from dindex._core.dtypes import INT64
from dindex._core.ordering import has_nan
from dindex._core.reducers import BY_OP, Reduction
from dindex._core.segments import SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.checks import checked, flat
from dindex._eager.formulas import zero_dropped
from dindex._eager.grouping import as_numbers, covering
from dindex._eager.index import by_ids
from dindex._eager.reading import take_rows
from dindex._eager.rows import matrix, rounded
from dindex._eager.runs import scanned

_OPS = {name: op for op, name in BY_OP.items()}


def scan(rows: Array, index: SegmentIndex, reduction: Reduction, reverse: bool) -> Array:
    """Return each row's reduction of its segment so far, or 0 for a dropped row."""
    index, values = checked(by_ids(index, rows)), matrix(as_numbers(rows))
    name, dates, way = reduction.name, is_date(rows.dtype), slice(None, None, -1 if reverse else 1)
    own = index if index.sorted else covering(index)
    if reverse:
        own = SegmentIndex(flat(own.ids[way]), own.size, own.sorted, checked=True)
    out = _forwards(values[way], own, name, reduction.skipna and has_nan(rows.dtype), dates)
    out = contiguous(out[way]).reshape(rows.shape)
    out = from_ticks(out, rows.dtype) if dates and name != "count" else out
    return blank_dropped(out, index.ids, index.size) if index.drop else out


def blank_dropped(rows: Array, ids: Array, size: int) -> Array:
    """Return ``rows`` with 0, or NaT, in those whose id is out of range."""
    if is_date(rows.dtype):
        # Counted from NaT, with wrapping, NaT is 0.
        return from_ticks(zero_dropped(ticks(rows) - NAT, ids, size) + NAT, rows.dtype)
    return zero_dropped(rows, ids, size)


def _forwards(values: Array, index: SegmentIndex, name: str, skipna: bool, dates: bool) -> Array:
    xp, dtype = namespace(values), values.dtype
    skipped = (values == NAT if dates else values != values) if skipna else None
    if name == "count":
        ones = xp.ones(values.shape, bool) if skipped is None else ~skipped
        return scanned(ones, index, INT64, FoldOp.ADD)
    if name == "last":
        return values.copy() if skipped is None else _filled_forward(values, index, skipped)
    op = _OPS[name]
    if dates:
        # As the greatest, NaT wins a max and loses a min.
        nat_last = skipna == (op is FoldOp.MIN)
        return from_ticks(scanned(ticks(values, nat_last), index, INT64, op), INT64, nat_last)
    if skipped is not None:
        values = choose(skipped, np.array(op.identity(dtype), dtype), values)
    dtype = dtypes.summed(dtype) if op <= FoldOp.MUL else dtype
    return rounded(scanned(values, index, dtype, op), dtype)


def _filled_forward(values: Array, index: SegmentIndex, skipped: Array) -> Array:
    xp = namespace(values)
    own = xp.arange(values.size).reshape(values.shape)
    latest = scanned(xp.where(skipped, -1, own), index, INT64, FoldOp.MAX)
    return take_rows(values.reshape(-1), xp.where(latest < 0, own, latest))
