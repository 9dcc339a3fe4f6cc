"""Moving rows between back-to-back sequences and a padded batch."""

from collections.abc import Callable

from dindex._backends import backend_of
from dindex._blocks.grouping import stable_groups
from dindex._blocks.lengths import check_total, runs_of
from dindex._blocks.reading import take_rows
from dindex._spec import dtypes
from dindex._spec.arrays import Array, contiguous, namespace, to_device_of
from dindex._spec.dtypes import Constant
from dindex._spec.errors import UNBOUNDED
from dindex._spec.indexing import Ragged
from dindex._spec.segments import SegmentIndex
from dindex._spec.steps import run


def pad(values: Array, lengths: Array, places: int, last: bool, fill: Constant) -> Array:
    runs = runs_of(to_device_of(lengths, values))
    check_total(values, runs.stop, len(values))
    return _padded(values, runs.offsets, None, places, last, fill)


def pad_segments(
    values: Array, index: SegmentIndex, places: int, last: bool, fill: Constant
) -> Array:
    offsets, order, _ = stable_groups(index, values)
    return _padded(values, offsets, order, places, last, fill)


def unpad(padded: Array, lengths: Array) -> Array:
    places = padded.shape[1]
    runs = runs_of(to_device_of(lengths, padded), most=places)
    return _moved(Ragged.UNPAD, padded, runs.offsets, places, (runs.stop, *padded.shape[2:]))


def reverse(x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
    batch = x if axes == (0, 1) else namespace(x).moveaxis(x, axes, (0, 1))
    places = batch.shape[1]
    runs = runs_of(to_device_of(lengths, x), most=places)
    out = _moved(Ragged.REVERSE, batch, runs.offsets, places, batch.shape)
    return out if axes == (0, 1) else namespace(x).moveaxis(out, (0, 1), axes)


def _padded(
    values: Array, offsets: Array, order: Array | None, places: int, last: bool, fill: Constant
) -> Array:
    if order is None and not last:
        shape = len(offsets) - 1, places, *values.shape[1:]
        return _moved(Ragged.PAD, values, offsets, places, shape, fill)
    rows = padded_rows(offsets[1:], offsets[1:] - offsets[:-1], places, last, range(places))
    if order is not None:
        rows = take_rows(order, rows, dtypes.scalar(len(values), order.dtype, "no row"))
    return take_rows(values, rows, fill)


def _moved(
    way: Ragged,
    x: Array,
    offsets: Array,
    places: int,
    shape: tuple[int, ...],
    fill: Constant | None = None,
) -> Array:
    out = namespace(x).ndarray(shape, x.dtype)
    if out.nbytes:
        run(_plan, (contiguous(x), offsets, out), way, places, fill)
    return out


def _plan(
    operands: tuple[Array, Array, Array], way: Ragged, places: int, fill: Constant | None
) -> Callable[[Array, Array, Array], None]:
    return backend_of(operands[0]).plan_ragged(way, operands[0], places, fill)


# Across chunks, each place first learns which row it wants.


def padded_rows(ends: Array, lengths: Array, places: int, last: bool, columns: range) -> Array:
    xp, lengths = namespace(ends), lengths.clip(0, places) if last else lengths
    place = xp.arange(columns.start, columns.stop)
    return xp.where(place < lengths[:, None], (ends - lengths)[:, None] + place, UNBOUNDED)


def reversed_rows(lengths: Array, width: int, columns: range, first: int) -> Array:
    xp, length = namespace(lengths), lengths[:, None]
    place = xp.arange(columns.start, columns.stop)
    starts = xp.arange(first, first + len(lengths))[:, None] * width
    return starts + xp.where(place < length, length - 1 - place, place)
