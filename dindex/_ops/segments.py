"""Checking ids, finding their ranges, and the ops that give a value for each row of a segment."""

from __future__ import annotations

import numpy as np

from dindex._blocks.checks import as_int64
from dindex._blocks.finishing import rounded
from dindex._blocks.rows import per_row
from dindex._ops.inputs import ArrayLike, Engine, engine, numbers
from dindex._ops.labelling import Ids, SegmentMode, labelling
from dindex._ops.reductions import reduction
from dindex._spec import dtypes
from dindex._spec.arrays import Array, is_lazy, namespace
from dindex._spec.bits import choose
from dindex._spec.dtypes import INT64, DType
from dindex._spec.errors import UNBOUNDED
from dindex._spec.indexing import Lookup
from dindex._spec.terms import Feed, Labels


def validate_segment_ids(
    ids: Ids, num_segments: int | None = None, *, sorted: bool = False
) -> None:
    """Check segment ids now, even lazy ones.

    Parameters
    ----------
    ids
        Integers of any shape, or ``Segments``.
    num_segments
        Ids must be less than this. By default they need only be 0 or more.
    sorted
        Also check that no id is less than the one before it.

    Raises
    ------
    IndexRangeError, UnsortedIdsError
        With the offending value and its flat position.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.validate_segment_ids([0, 2, 5], 3)
    Traceback (most recent call last):
    dindex.IndexRangeError: segment id 5 at position 2 is out of range: allowed are 0 to 2
    """
    segments = labelling(ids, num_segments, sorted, "raise", default_size=UNBOUNDED)
    if not segments.runs:
        with engine(segments.ids) as e:
            e.validate(Labels(segments.ids, segments.size, segments.sorted, segments.drop))
    elif is_lazy(segments.runs.total):
        segments.runs.total.compute()


def segment_ranges(
    ids: Ids, num_segments: int | None = None, *, sorted: bool = False, mode: SegmentMode = "raise"
) -> tuple[Array, Array]:
    """Where each segment starts, and how many rows it has.

    Parameters
    ----------
    ids
        Each row's segment, of any shape, or ``Segments``.
    num_segments, sorted, mode
        As in ``segment_reduce``.

    Returns
    -------
    starts
        int64: each segment's first flat position, or ``ids.size`` if it is absent.
    lengths
        int64: how often each segment occurs.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_ranges([0, 0, 2, 2, 2], sorted=True)
    (array([0, 5, 2]), array([2, 0, 3]))
    """
    segments = labelling(ids, num_segments, sorted, mode)
    with engine(segments.source) as e:
        if segments.runs:
            return e.rowwise(_starts, INT64, *segments.runs), segments.runs.lengths.copy()
        return e.ranges(segments.labels(e, None, segments.ids))


def segment_softmax(
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Array:
    """The softmax over the rows of each segment.

    Parameters
    ----------
    data
        Real scores.
    ids
        Each row's segment, or ``Segments``.
    num_segments, axis, sorted, mode
        As in ``segment_reduce``. A dropped row gives 0.

    Returns
    -------
    result
        Of the shape of ``data``, with the dtype of its mean.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_softmax([1.0, 1.0, 7.0], [0, 0, 1])
    array([0.5, 0.5, 1. ])
    """
    data, segments = numbers(data, "data"), labelling(ids, num_segments, sorted, mode)
    if data.dtype.kind == "c":
        raise TypeError("a softmax is not defined for complex numbers")
    dtype = reduction("mean", data.dtype).dtype
    work = dtypes.widened(dtype)
    with engine(data, segments.source) as e:
        rows, axes = segments.rows_of(e, data, axis)
        labels = segments.labels(e, rows, data)
        exps = e.rowwise(_exp_less, work, rows, of_own_segment(e, "max", rows, labels), work)
        shares = e.rowwise(_share, dtype, exps, of_own_segment(e, "sum", exps, labels), dtype)
        return restored(e, shares, labels, data, axes)


def segment_cumsum(data: ArrayLike, ids: Ids, *, axis: int = 0) -> Array:
    """Running sums that start again with each segment.

    Parameters
    ----------
    data
        Bool, integers, floats or complex numbers.
    ids
        Each row's segment, sorted, or ``Segments``. A row that those have dropped gives 0.
    axis
        The first axis of ``data`` that ``ids`` labels.

    Returns
    -------
    result
        Of the shape of ``data``, with the dtype of its sum. Each row counts itself.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_cumsum([1, 2, 3, 4], [0, 0, 5, 5])
    array([1, 3, 3, 7])
    """
    data, segments = numbers(data, "data"), labelling(ids, None, True, "raise", UNBOUNDED)
    with engine(data, segments.source) as e:
        rows, axes = segments.rows_of(e, data, axis)
        labels = segments.labels(e, rows, data)
        return restored(
            e, e.scan(rows, labels, reduction("sum", data.dtype).dtype), labels, data, axes
        )


def spread(e: Engine, table: Array, labels: Labels) -> Array:
    """Each row's own row of ``table``, or zeros if it is dropped. The ids are not checked here."""
    lookup = Lookup("fill", np.zeros((), table.dtype), signed=False)
    return e.take(table, labels.ids, 0, lookup, labels.reach)


def of_own_segment(e: Engine, reducer: str, rows: Array, labels: Labels) -> Array:
    """For each row, the reduction of its whole segment."""
    return spread(e, e.reduce(reduction(reducer, rows.dtype), Feed(rows), labels), labels)


def restored(e: Engine, rows: Array, labels: Labels, data: Array, axes: range) -> Array:
    """A result for each row in the shape of ``data``, with zeros for the dropped rows."""
    return e.from_rows(without_dropped(e, rows, labels), data.shape[axes.start : axes.stop], axes)


def without_dropped(e: Engine, rows: Array, labels: Labels) -> Array:
    return (
        e.rowwise(_zero_dropped, rows.dtype, rows, labels.ids, labels.size) if labels.drop else rows
    )


def _zero_dropped(rows: Array, ids: Array, size: int) -> Array:
    ids = as_int64(ids)
    return choose(per_row((ids < 0) | (ids >= size), rows), np.zeros((), rows.dtype), rows)


def _starts(lengths: Array, ends: Array, total: int) -> Array:
    return namespace(ends).where(lengths > 0, ends - lengths, int(total))


def _exp_less(x: Array, top: Array, dtype: DType) -> Array:
    return namespace(x).exp(x.astype(dtype, copy=False) - top.astype(dtype, copy=False))


def _share(part: Array, total: Array, dtype: DType) -> Array:
    return rounded(part / total, dtype)
