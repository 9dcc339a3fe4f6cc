"""The softmax's gradient."""

from __future__ import annotations

from dindex._core.opdef import ArrayLike, ArrayMeta, Ids, Result, Size, op
from dindex._ops import dimensions, options
from dindex._ops.inputs import engine, is_lazy_call, numbers, on_device_of
from dindex._ops.reduce.broadcast import gradient_dtype
from dindex._ops.segments.prepared import SegmentMode, labelled_axes, segment_index
from dindex._ops.softmax import eager
from dindex._ops.softmax.api import softmax_dtype


def _result(g: ArrayMeta, result: ArrayMeta) -> list[ArrayMeta]:
    return [ArrayMeta(result.shape, gradient_dtype(g.dtype, result.dtype))]


@op(_result, name="grad.segment_softmax")
def segment_softmax(
    g: ArrayLike,
    result: ArrayLike,
    ids: Ids,
    num_segments: Size | None = None,
    *,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Result:
    """Return the gradient of ``dindex.segment_softmax`` with respect to ``data``.

    Parameters
    ----------
    g
        The gradient of the softmax's result.
    result
        That result.
    ids, num_segments, axis, sorted, mode
        As they were given to the softmax.

    Returns
    -------
    gradient
        Of the shape of ``result``. A dropped row gets 0.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.grad.segment_softmax([1.0, 0.0, 7.0], [0.5, 0.5, 1.0], [0, 0, 1])
    array([ 0.25, -0.25,  0.  ])
    """
    dimensions.along(result, ids, axis, ("result", "ids"))
    dimensions.along(g, ids, axis, ("g", "ids"))
    dimensions.paired(g, result, ("g", "result"))
    g, result = numbers(g, "g"), numbers(result, "result")
    index = segment_index(ids, num_segments, sorted, mode)
    dtype = softmax_dtype(gradient_dtype(g.dtype, result.dtype))
    options.require_shape(g.shape, result.shape, "g", "the gradient of the result")
    e = engine(result, index.source, g)
    axes = labelled_axes(index, result, axis)
    softmax_grad = eager.softmax_grad
    if is_lazy_call(result, index.source, g):
        from dindex._ops.softmax.lazy import softmax_grad
    with on_device_of(result):
        rows = softmax_grad(e.to_rows(result, axes), index, e.to_rows(g, axes), dtype)
        return e.from_rows(rows, result.shape[axes.start : axes.stop], axes)
