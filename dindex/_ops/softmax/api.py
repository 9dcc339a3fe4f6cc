"""The softmax over the rows of each segment."""

from __future__ import annotations

from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dtypes import DType
from dindex._core.opdef import ArrayLike, ArrayMeta, Backward, Call, Ids, Result, Run, Size, op
from dindex._core.segments import SegmentIndex
from dindex._ops import dimensions
from dindex._ops.inputs import engine, is_lazy_call, numbers, on_device_of
from dindex._ops.segments.prepared import SegmentMode, labelled_axes, segment_index
from dindex._ops.softmax import eager


def _result(data: ArrayMeta) -> list[ArrayMeta]:
    return [ArrayMeta(data.shape, softmax_dtype(data.dtype))]


def _backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    same = {
        "ids": c.ids,
        "num_segments": c.num_segments,
        "axis": c.axis,
        "sorted": c.sorted,
        "mode": c.mode,
    }
    return {"data": run("grad.segment_softmax", g=g, result=c.result, **same)}


@op(_result, gradient=Backward(_backward, lambda c: ["result"]), pairing_rule=dimensions.along)
def segment_softmax(
    data: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Result:
    """Return the softmax over the rows of each segment.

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
    data, index = numbers(data, "data"), segment_index(ids, num_segments, sorted, mode)
    dtype = softmax_dtype(data.dtype)
    e = engine(data, index.source)
    axes = labelled_axes(index, data, axis)
    with on_device_of(data):
        rows = softmax_of_rows(e.to_rows(data, axes), index, dtype)
        return e.from_rows(rows, data.shape[axes.start : axes.stop], axes)


def softmax_of_rows(rows: Array, index: SegmentIndex, dtype: DType) -> Array:
    if is_lazy_call(rows, index.source):
        from dindex._ops.softmax import lazy

        return lazy.softmax(rows, index, dtype)
    return eager.softmax(rows, index, dtype)


def softmax_dtype(dtype: DType) -> DType:
    if dtype.kind == "c":
        raise TypeError("a softmax is not defined for complex numbers")
    return dtypes.averaged(dtypes.in_native_order(dtype))
