"""Checking segment ids, and finding their ranges."""

from __future__ import annotations

from typing import Any

from dindex._core.dtypes import INT64
from dindex._core.errors import UNBOUNDED
from dindex._core.opdef import ArrayMeta, Ids, Result, Size, op
from dindex._eager.context import working_on
from dindex._ops.inputs import engine, on_device_of
from dindex._ops.segments.prepared import SegmentMode, segment_axis, segment_index


def _ranges(ids: ArrayMeta, num_segments: Any) -> list[ArrayMeta]:
    return [ArrayMeta((segment_axis(ids, num_segments),), INT64)] * 2


@op(lambda ids: [], results=())
def validate_segment_ids(
    ids: Ids, num_segments: Size | None = None, *, sorted: bool = False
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


@op(_ranges, results=("starts", "lengths"))
def segment_ranges(
    ids: Ids, num_segments: Size | None = None, *, sorted: bool = False, mode: SegmentMode = "raise"
) -> tuple[Result, Result]:
    """Return where each segment starts, and how many rows it has.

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
    index = segment_index(ids, num_segments, sorted, mode)
    with on_device_of(index.source):
        return engine(index.source).ranges(index)
