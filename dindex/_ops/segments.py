"""Checking ids, finding their ranges, and the ops that give a value for each row of a segment."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, TypeAlias, get_args

from dindex._blocks.context import working_on
from dindex._blocks.spreading import zero_dropped
from dindex._ops import dimensions, options
from dindex._ops.index import Ids, SegmentMode, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, numbers, numbers_or_dates
from dindex._ops.reductions import reduction_of
from dindex._spec.arrays import Array
from dindex._spec.dtypes import DType
from dindex._spec.engine import Engine
from dindex._spec.errors import UNBOUNDED
from dindex._spec.segments import SegmentIndex
from dindex._spec.steps import Step, run

ScanReducer: TypeAlias = Literal["sum", "prod", "min", "max", "count", "last"]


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
    index = segment_index(ids, num_segments, sorted, "raise", default_size=UNBOUNDED)
    with working_on(index.source):
        engine(index.source).validate(index)


def segment_ranges(
    ids: Ids, num_segments: int | None = None, *, sorted: bool = False, mode: SegmentMode = "raise"
) -> tuple[Result, Result]:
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
    return run(_plan_ranges, (segment_index(ids, num_segments, sorted, mode),))


def segment_softmax(
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Result:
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
    dimensions.along(data, ids, axis)
    operands = numbers(data, "data"), segment_index(ids, num_segments, sorted, mode)
    return run(_plan_softmax, operands, axis)


def segment_cumsum(data: ArrayLike, ids: Ids, *, axis: int = 0) -> Result:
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
    dimensions.along(data, ids, axis)
    data, index = numbers(data, "data"), segment_index(ids, None, True, "raise", UNBOUNDED)
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    with working_on(data):
        rows = e.to_rows(data, axes)
        index = e.by_ids(index, rows)
        sums = without_dropped(e, e.scan(rows, index, reduction_of("sum", data.dtype).dtype), index)
        return e.from_rows(sums, data.shape[axes.start : axes.stop], axes)


def segment_scan(
    data: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: ScanReducer = "sum",
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    skipna: bool = False,
    reverse: bool = False,
) -> Result:
    """For each row, the reduction of its segment's rows up to and including itself.

    Parameters
    ----------
    data
        Numbers; or dates, except for a sum or a product.
    ids
        Each row's segment, in any order, or ``Segments``.
    num_segments, axis, sorted, mode
        As in ``segment_reduce``. A dropped row gives 0, or NaT.
    reduce
        The reducer.
    skipna
        Leave out NaN. A row with nothing yet gets the answer for an empty segment, except that
        ``"last"`` gives NaN: that is a forward fill.
    reverse
        Start from the end of each segment.

    Returns
    -------
    result
        Of the shape of ``data``, with the dtype of its reduction.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_scan([1, 2, 3, 4], [0, 1, 0, 1])
    array([1, 2, 4, 6])
    >>> dx.segment_scan([1.0, 2.0, float("nan")], [0, 1, 0], reduce="last", skipna=True)
    array([1., 2., 1.])
    """
    dimensions.along(data, ids, axis)
    options.choice(reduce, "reduce", get_args(ScanReducer))
    data, index = numbers_or_dates(data, "data"), segment_index(ids, num_segments, sorted, mode)
    reduction = reduction_of(reduce, data.dtype, skipna=bool(skipna))
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    with working_on(data):
        rows = e.running(e.to_rows(data, axes), index, reduction, bool(reverse))
        return e.from_rows(rows, data.shape[axes.start : axes.stop], axes)


def without_dropped(e: Engine, rows: Array, index: SegmentIndex) -> Array:
    return e.rowwise(zero_dropped, rows.dtype, rows, index.ids, index.size) if index.drop else rows


def require_real(dtype: DType) -> None:
    if dtype.kind == "c":
        raise TypeError("a softmax is not defined for complex numbers")


def _plan_ranges(operands: tuple[SegmentIndex]) -> Callable[[SegmentIndex], tuple[Array, Array]]:
    return engine(operands[0].source).ranges


def _plan_softmax(operands: tuple[Array, SegmentIndex], axis: int) -> Step:
    data, index = operands
    require_real(data.dtype)
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    step = e.plan_softmax((e.to_rows(data, axes), index), reduction_of("mean", data.dtype).dtype)
    if axes == range(1):
        return step
    shape = data.shape[axes.start : axes.stop]
    return lambda data, index: e.from_rows(step(e.to_rows(data, axes), index), shape, axes)
