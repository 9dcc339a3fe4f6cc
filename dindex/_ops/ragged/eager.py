"""Moving rows between back-to-back sequences and a padded batch."""

import math

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, device_of, namespace, to_device_of
from dindex._core.dtypes import Constant
from dindex._core.errors import UNBOUNDED
from dindex._core.indexing import Ragged
from dindex._core.programs import program_for, size_class
from dindex._core.segments import SegmentIndex
from dindex._eager.grouping import stable_groups
from dindex._eager.lengths import check_total, runs_of
from dindex._eager.reading import take_rows
from dindex._kernels import backend_of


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
    if not out.nbytes:
        return out
    x, backend, flat = contiguous(x), backend_of(x), x if way is Ragged.PAD else out
    if fill is not None and fill.dtype != x.dtype:
        fill = Constant(fill.array(x.dtype).tobytes(), x.dtype)
    source, nbytes = backend.pointer(x), size_class(max(x.nbytes, out.nbytes))
    row_bytes = math.prod(x.shape[1 if way is Ragged.PAD else 2 :]) * x.itemsize
    program = program_for(
        device_of(x), backend.plan_ragged, way, row_bytes, source & 15, fill, nbytes
    )
    program(
        backend.context(), source, backend.pointer(offsets), backend.pointer(out), offsets.size - 1,
        places, flat.nbytes // row_bytes,
    )  # fmt: skip
    return out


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
