"""Build padded batches across chunks: each place learns which row it wants, and gathers it."""

import math

from dindex._core import dtypes
from dindex._core.arrays import Array, is_lazy, require_known
from dindex._core.dtypes import BOOL, INT64, Constant
from dindex._core.indexing import BlockInfo, Lookup, batch_bounds
from dindex._core.segments import SegmentIndex
from dindex._dask.checks import id_rules
from dindex._dask.chunks import unknown
from dindex._dask.gather import take
from dindex._dask.index import by_ids, checked_lengths, covering, ends_of
from dindex._dask.maps import compress, rowwise, widen
from dindex._dask.rows import from_rows, to_rows
from dindex._ops.masks.lazy import one_hot
from dindex._ops.order.lazy import leading_rows
from dindex._ops.ragged import eager


def pad(values: Array, lengths: Array, places: int, last: bool, fill: Constant) -> Array:
    lengths = checked_lengths(lengths)
    ends = ends_of(lengths)

    def bounds(start: int, stop: int) -> tuple[int, int]:
        low, high = start // places, (stop - 1) // places
        return int(ends[low] - lengths[low]), int(ends[high]) - 1

    args = covering(ends, values), lengths, places, last, BlockInfo.COLUMNS
    rows = widen(eager.padded_rows, INT64, places, *args)
    return take(values, rows, 0, Lookup("fill", fill), None if is_lazy(lengths) else bounds)


def pad_segments(
    values: Array, index: SegmentIndex, places: int, last: bool, fill: Constant
) -> Array:
    """Sort only the ids. Each place then knows which row it wants, and gathers it."""
    index = by_ids(index, values)
    if unknown(values) or unknown(index.ids):
        ids = rowwise(_ids_beside, index.ids.dtype, values, index.ids, ndim=1)
        index = SegmentIndex(ids, *id_rules(index))
    return take(values, leading_rows(index, places, last), 0, Lookup("fill", fill, False))


def unpad(padded: Array, lengths: Array) -> Array:
    require_known(places := padded.shape[1])
    lengths = checked_lengths(lengths, places)
    ends = ends_of(lengths)

    def kept_before(position: int) -> int:
        if position == 0:
            return 0
        sequence, place = divmod(position - 1, places)
        return int(ends[sequence]) - max(int(lengths[sequence]) - place - 1, 0)

    mask = one_hot(lengths, places, *dtypes.one_and_zero(BOOL), "prefix")
    count = None if is_lazy(lengths) or math.isnan(padded.shape[0]) else kept_before
    return compress(to_rows(padded, (0, 1)), to_rows(mask, (0, 1)), count)


def reverse(x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
    _, places = shape = x.shape[axes[0]], x.shape[axes[1]]
    args = checked_lengths(lengths, places), places, BlockInfo.COLUMNS, BlockInfo.FIRST
    rows = to_rows(widen(eager.reversed_rows, INT64, places, *args), (0, 1))
    result = take(to_rows(x, axes), rows, 0, Lookup(), batch_bounds(places, places))
    return from_rows(result, shape, axes)


def _ids_beside(values: Array, ids: Array) -> Array:
    """Return ``ids``. Pairing their chunks with the values' checks that they have as many rows."""
    return ids
