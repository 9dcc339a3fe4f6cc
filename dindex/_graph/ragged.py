"""Padded batches across chunks: each place learns which row it wants, and pulls it."""

import math

from dindex._blocks import ragged
from dindex._graph.hot import expanded
from dindex._graph.index import checked_lengths, covering, ends_of
from dindex._graph.maps import compress, widen
from dindex._graph.pull import take
from dindex._graph.rows import from_rows, to_rows
from dindex._spec import dtypes
from dindex._spec.arrays import Array, is_lazy, require_known
from dindex._spec.dtypes import BOOL, INT64, Constant
from dindex._spec.indexing import BlockInfo, Lookup, batch_bounds


def pad(values: Array, lengths: Array, places: int, last: bool, fill: Constant) -> Array:
    lengths = checked_lengths(lengths)
    ends = ends_of(lengths)

    def bounds(start: int, stop: int) -> tuple[int, int]:
        low, high = start // places, (stop - 1) // places
        return int(ends[low] - lengths[low]), int(ends[high]) - 1

    args = covering(ends, values), lengths, places, last, BlockInfo.COLUMNS
    rows = widen(ragged.padded_rows, INT64, places, *args)
    return take(values, rows, 0, Lookup("fill", fill), None if is_lazy(lengths) else bounds)


def unpad(padded: Array, lengths: Array) -> Array:
    require_known(places := padded.shape[1])
    lengths = checked_lengths(lengths, places)
    ends = ends_of(lengths)

    def kept_before(position: int) -> int:
        if position == 0:
            return 0
        sequence, place = divmod(position - 1, places)
        return int(ends[sequence]) - max(int(lengths[sequence]) - place - 1, 0)

    mask = expanded(lengths, places, *dtypes.one_and_zero(BOOL), "prefix")
    count = None if is_lazy(lengths) or math.isnan(padded.shape[0]) else kept_before
    return compress(to_rows(padded, (0, 1)), to_rows(mask, (0, 1)), count)


def reverse(x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
    _, places = shape = x.shape[axes[0]], x.shape[axes[1]]
    args = checked_lengths(lengths, places), places, BlockInfo.COLUMNS, BlockInfo.FIRST
    rows = to_rows(widen(ragged.reversed_rows, INT64, places, *args), (0, 1))
    result = take(to_rows(x, axes), rows, 0, Lookup(), batch_bounds(places, places))
    return from_rows(result, shape, axes)
