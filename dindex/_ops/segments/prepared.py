"""Segment ids in any of their forms, and how they label the rows of some data."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

from dindex._core.arrays import Array, Shape, is_lazy
from dindex._core.opdef import ArrayLike, ArrayMeta, Ids, Result, named
from dindex._core.segments import SegmentIndex
from dindex._eager.context import working_on
from dindex._eager.index import reusable
from dindex._eager.lengths import check_total
from dindex._eager.rows import greatest
from dindex._interop.axes import Dims, Indexes, dims_of, indexes_of
from dindex._ops import options
from dindex._ops.inputs import engine, integers, on_device_of, vector
from dindex._ops.segments import parts

SegmentMode: TypeAlias = Literal["raise", "drop"]
SEGMENT_MODES = get_args(SegmentMode)


class Segments:
    """Segment ids that are checked once, for use wherever ``ids`` is asked for.

    What a call works out about concrete ids, such as which rows each segment has, is kept for the
    next. Lazy ids are kept by ``persist``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_ids([2, 0, 2]))
    array([2, 0, 4])
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_lengths([2, 0, 1]))
    array([3, 0, 3])
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_offsets([0, 2, 2, 3]))
    array([3, 0, 3])
    """

    def __init__(self, index: SegmentIndex, dims: Dims = (), indexes: Indexes = ()) -> None:
        if not isinstance(index, SegmentIndex):
            raise TypeError("make Segments with from_ids, from_lengths or from_offsets")
        self._index, self._dims, self._indexes = index, dims, indexes

    @classmethod
    def from_ids(
        cls,
        ids: Ids,
        num_segments: int | None = None,
        *,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> Segments:
        """Build segments from each row's id. The arguments are those of ``segment_reduce``."""
        index = segment_index(ids, num_segments, sorted, mode)
        if index.given_ids is None:
            return cls(index)
        labels = dims_of_ids(ids), indexes_of_ids(ids)
        with working_on(index.ids):
            if is_lazy(index.ids):
                return cls(engine(index.ids).checked(index), *labels)
            return cls(reusable(index), *labels)

    @classmethod
    def from_lengths(cls, lengths: ArrayLike) -> Segments:
        """Build segments from the lengths of consecutive runs of rows."""
        return cls(_of_runs(vector(lengths, "lengths"), False, None))

    @classmethod
    def from_offsets(cls, offsets: ArrayLike, *, rows: int | None = None) -> Segments:
        """Build segments from where consecutive runs start, followed by where the last ends.

        With ``rows``, the data has that many, and the offsets may start past 0 and end before
        it, as those of a sliced Arrow list do. Rows outside them are dropped.
        """
        return cls(_of_runs(vector(offsets, "offsets"), True, rows))

    @property
    def num_segments(self) -> int:
        return self._index.size

    @property
    def lengths(self) -> Result:
        """Return the number of rows in each segment, as int64."""
        with working_on(self._index.source):
            return parts.lengths_of(self._recorded())

    @property
    def offsets(self) -> Result:
        """Return where each segment starts in ``order``, followed by its length, as int64."""
        with working_on(self._index.source):
            return parts.offsets_of(self._recorded())

    @property
    def order(self) -> Result:
        """Return the flat int64 positions of the rows by segment, stably, without dropped rows."""
        with working_on(self._index.source):
            return parts.order_of(self._recorded())

    def _recorded(self) -> SegmentIndex:
        return segment_index(self, None, False, "raise")

    def persist(self, **kwargs: Any) -> Segments:
        """Return the same segments, with lazy ids computed and kept as ``dask.persist`` does."""
        index: SegmentIndex = self._index
        source: Any = index.source
        if not is_lazy(source):
            return self
        if index.given_ids is None:
            return Segments(replace(index, offsets=source.persist(**kwargs)))
        return Segments(replace(index, given_ids=source.persist(**kwargs)))

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments}, sorted={self._index.sorted})"


def segment_index(
    ids: Ids, num_segments: int | None, sorted: bool, mode: str, default_size: int | None = None
) -> SegmentIndex:
    options.choice(mode, "mode", SEGMENT_MODES)
    size = None if num_segments is None else options.size(num_segments, "num_segments")
    if isinstance(ids, Segments):
        own = ids._index
        if size is not None and size != own.size:
            raise ValueError(f"num_segments={size}, but these Segments have {own.size}")
        if own.prepared:
            own.prepared.record_stream()
        return replace(own, sorted=True, checked=False) if sorted and not own.sorted else own
    ids = integers(ids, "ids")
    if size is None:
        size = _size_of(ids, mode) if default_size is None else default_size
    if ids.ndim == 1:
        return SegmentIndex(ids, size, bool(sorted), mode == "drop")
    with working_on(ids):
        flat = engine(ids).to_rows(ids, range(ids.ndim))
    return SegmentIndex(flat, size, bool(sorted), mode == "drop", shape=ids.shape)


def direct_ids(ids: Ids, num_segments: int | None, sorted: bool, mode: str) -> Any:
    """Return what the direct path takes: the index of a ``Segments``, or other ids as they are."""
    return segment_index(ids, num_segments, sorted, mode) if type(ids) is Segments else ids


def labels_only(ids: Ids) -> Segments:
    """Return a stand-in that has the names and the labels of the axes of ``ids``, and no values."""
    return Segments(SegmentIndex(None, 0), dims_of_ids(ids), indexes_of_ids(ids))


def dims_of_ids(ids: Ids) -> Dims:
    return ids._dims if isinstance(ids, Segments) else dims_of(ids)


def indexes_of_ids(ids: Ids) -> Indexes:
    return ids._indexes if isinstance(ids, Segments) else indexes_of(ids)


def labelled_axes(index: SegmentIndex, data: Array, axis: int) -> range:
    """Return the axes of ``data`` that ``index`` labels, from ``axis`` on."""
    axis, shape = options.axis_of(axis, data.ndim), index.labelled
    if data.shape[axis : axis + 1] == shape:
        return range(axis, axis + 1)
    axes = range(axis, axis + len(shape))
    if index.given_ids is None and not math.isnan(index.rows + data.shape[axis]):
        check_total(data, index.rows, data.shape[axis])
    if not axes or not options.agree(data.shape[axis : axes.stop], shape):
        raise ValueError(
            f"ids of shape {shape} do not match data of shape {data.shape} from axis {axis} on"
        )
    return axes


def by_segment(shape: Shape, axes: range, *new: Any) -> Shape:
    """Return ``shape`` with ``new`` lengths in place of the labelled ``axes``."""
    return *shape[: axes.start], *new, *shape[axes.stop :]


def labelled_by(data: ArrayMeta, ids: ArrayMeta, axis: int) -> range:
    """Return the axes of ``labelled_axes`` for a result rule, whose call compares the lengths."""
    axis = options.axis_of(axis, data.ndim)
    return range(axis, axis + ids.ndim)


def segment_axis(ids: ArrayMeta, num_segments: Any) -> Any:
    """Return the length of a result's axis of segments, for a result rule."""
    count = num_segments if ids.segments is None else ids.segments
    return named(options.size(count, "num_segments") if type(count) is int else count, "segment")


def _size_of(ids: Array, mode: str) -> int:
    if mode == "drop" or is_lazy(ids):
        why = "with Dask ids" if is_lazy(ids) else 'with mode="drop"'
        formula = f"int(ids.max(){'.compute()' * is_lazy(ids)}) + 1"
        raise options.needs_size("num_segments", why, formula)
    # With only negative ids, one segment makes for a plainer error than none.
    return options.size(greatest(ids) + 1 if ids.size else 0, "num_segments")


def _of_runs(given: Array, are_offsets: bool, rows: int | None) -> SegmentIndex:
    if are_offsets and not given.size:
        raise ValueError("offsets needs one entry more than there are segments, but is empty")
    count = None if rows is None else options.size(rows, "rows")
    with on_device_of(given):
        return engine(given).index_of_runs(given, are_offsets, count)
