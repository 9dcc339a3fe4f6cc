"""The gradients of the ops that give a value for each row of a segment."""

from __future__ import annotations

from dindex._blocks.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.gradients.common import gradient_dtype
from dindex._ops.index import Ids, SegmentMode, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, engine, numbers
from dindex._ops.segments import require_real, without_dropped
from dindex._spec.arrays import Array
from dindex._spec.errors import UNBOUNDED
from dindex._spec.segments import SegmentIndex
from dindex._spec.steps import Step, run


def segment_softmax(
    g: ArrayLike,
    result: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    axis: int = 0,
    sorted: bool = False,
    mode: SegmentMode = "raise",
) -> Result:
    """The gradient of ``dindex.segment_softmax`` with respect to ``data``.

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
    return run(_plan_softmax, (result, segment_index(ids, num_segments, sorted, mode), g), axis)


def _plan_softmax(operands: tuple[Array, SegmentIndex, Array], axis: int) -> Step:
    result, index, g = operands
    options.require_shape(g.shape, result.shape, "g", "the gradient of the result")
    e, dtype = engine(result, index.source, g), gradient_dtype(g, result.dtype)
    require_real(dtype)
    axes = labelled_axes(index, result, axis)
    step = e.plan_softmax_gradient((e.to_rows(result, axes), index, e.to_rows(g, axes)), dtype)
    if axes == range(1):
        return step
    shape = result.shape[axes.start : axes.stop]
    return lambda result, index, g: e.from_rows(
        step(e.to_rows(result, axes), index, e.to_rows(g, axes)), shape, axes
    )


def segment_cumsum(g: Array, ids: Ids, axis: int) -> Array:
    """The same running sums, from each segment's end. For concrete arrays and checked ids."""
    index = segment_index(ids, None, False, "raise", UNBOUNDED)
    e, axes = engine(g, index.source), labelled_axes(index, g, axis)
    with working_on(g):
        rows = e.to_rows(g, axes)
        index = e.by_ids(index, rows)
        # A scan only asks whether an id is the one before it.
        backwards = SegmentIndex(index.ids[::-1], index.size, checked=True)
        sums = without_dropped(e, e.scan(rows[::-1].copy(), backwards, g.dtype)[::-1], index)
        return e.from_rows(sums, g.shape[axes.start : axes.stop], axes)
