"""The gradient of running sums."""

from dindex._core.errors import UNBOUNDED
from dindex._core.opdef import ArrayLike, ArrayMeta, Ids, Result, op
from dindex._core.segments import SegmentIndex
from dindex._eager.context import working_on
from dindex._ops.inputs import engine
from dindex._ops.reduce.broadcast import without_dropped
from dindex._ops.segments.prepared import labelled_axes, segment_index


@op(lambda g: [ArrayMeta(g.shape, g.dtype)], name="grad.segment_cumsum", public=False)
def segment_cumsum(g: ArrayLike, ids: Ids, axis: int) -> Result:
    """Return the running sums from each segment's end, for concrete arrays and checked ids."""
    index = segment_index(ids, None, False, "raise", UNBOUNDED)
    e, axes = engine(g, index.source), labelled_axes(index, g, axis)
    with working_on(g):
        rows = e.to_rows(g, axes)
        index = e.by_ids(index, rows)
        # A scan only asks whether an id is the one before it.
        backwards = SegmentIndex(index.ids[::-1], index.size, checked=True)
        sums = without_dropped(e, e.cumsum(rows[::-1].copy(), backwards, g.dtype)[::-1], index)
        return e.from_rows(sums, g.shape[axes.start : axes.stop], axes)
