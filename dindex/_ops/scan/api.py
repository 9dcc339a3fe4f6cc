"""Running reductions within segments."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from dindex._core.errors import UNBOUNDED
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Ids, Result, Run, Size, op
from dindex._core.reducers import reducers_with
from dindex._eager.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.inputs import engine, is_lazy_call, numbers, numbers_or_dates
from dindex._ops.reduce.broadcast import without_dropped
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.scan import eager
from dindex._ops.segments.prepared import SegmentMode, labelled_axes, segment_index

SCAN_REDUCERS = reducers_with(lambda reducer: reducer.in_scans)
ScanReducer: TypeAlias = Annotated[str, SCAN_REDUCERS]


def _result(data: ArrayMeta, reduce: str = "sum") -> list[ArrayMeta]:
    options.choice(reduce, "reduce", SCAN_REDUCERS)
    return [ArrayMeta(data.shape, reduction_of(reduce, data.dtype).dtype)]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    return {"data": run("grad.segment_cumsum", g=g, ids=c.ids, axis=c.axis)}


@op(_result, gradient=Backward(_backward), pairing_rule=dimensions.along)
def segment_cumsum(data: ArrayLike, ids: Ids, *, axis: int = 0) -> Result:
    """Return running sums that start again with each segment.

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
        sums = without_dropped(
            e, e.cumsum(rows, index, reduction_of("sum", data.dtype).dtype), index
        )
        return e.from_rows(sums, data.shape[axes.start : axes.stop], axes)


@op(_result, pairing_rule=dimensions.along)
def segment_scan(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    reduce: ScanReducer = "sum",
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    skipna: bool = False,
    reverse: bool = False,
) -> Result:
    """Give each row the reduction of its segment's rows up to and including itself.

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
    options.choice(reduce, "reduce", SCAN_REDUCERS)
    data, index = numbers_or_dates(data, "data"), segment_index(ids, num_segments, sorted, mode)
    reduction = reduction_of(reduce, data.dtype, skipna=bool(skipna))
    e, axes = engine(data, index.source), labelled_axes(index, data, axis)
    scan = eager.scan
    if is_lazy_call(data, index.source):
        from dindex._ops.scan.lazy import scan
    with working_on(data):
        rows = scan(e.to_rows(data, axes), index, reduction, bool(reverse))
        return e.from_rows(rows, data.shape[axes.start : axes.stop], axes)
