"""The two sides of a reduction: which rows belong to each segment, and where rows come from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from dindex._core.arrays import Array, Shape, device_of, namespace
from dindex._core.devices import join_streams
from dindex._core.errors import UNBOUNDED

#: The least and the greatest id that can stand at the flat positions ``start`` up to ``stop``.
IdBounds: TypeAlias = Callable[[int, int], tuple[int, int]]


class Csr(NamedTuple):
    """Segment ``s`` has the rows ``order[offsets[s]:offsets[s + 1]]``. Dropped ones are in none."""

    offsets: Array
    #: ``None`` if the rows already stand in that order.
    order: Array | None = None
    #: No segment has more rows than this.
    longest: int = UNBOUNDED


@dataclass(slots=True, eq=False)
class IndexCache:
    """What has been worked out about an index that is used again, each part when first needed.

    Programs hold the parts' addresses, so none is ever replaced. If two threads make one at
    once, the first to finish stores it.
    """

    #: The index's own ids or offsets.
    source: Array
    ids: Array | None = None
    groups: Csr | None = None
    #: The same index on another device, or once it is known to be sorted.
    variants: dict[tuple[int | None, bool], SegmentIndex] = field(default_factory=dict)
    #: Further arrays that are read only together with the index.
    companions: tuple[Array | None, ...] = ()
    #: The CUDA streams that have made or read these arrays, by their handles.
    streams: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.record_stream()

    def record_stream(self) -> None:
        """Record that the current stream uses these arrays, if they are on a GPU."""
        if (device := device_of(self.source)) is not None:
            stream = namespace(self.source).cuda.get_current_stream(device)
            self.streams[stream.ptr] = stream

    def __del__(self) -> None:
        """Make the allocating stream wait for the other streams that used these arrays.

        An allocator reuses freed memory at once on the stream that it was allocated on.
        """
        if len(self.streams) > 1 and (device := device_of(self.source)) is not None:
            join_streams(device, self.streams.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexCache, (self.source,)


@dataclass(slots=True, eq=False)
class SegmentIndex:
    """Which of ``size`` segments each row is in: by ``ids``, by ``offsets``, or by ``period``."""

    #: Each row's segment.
    given_ids: Array | None
    size: int
    sorted: bool = False
    #: Whether a row whose id is out of range is skipped, and not an error.
    drop: bool = False
    #: Whether the ids are known to keep those two rules.
    checked: bool = False
    #: The shape of the axes that are labelled. ``None`` is one axis: see ``labelled``.
    shape: Shape | None = None
    #: Checked int64 borders of back-to-back runs. Rows outside them are dropped.
    offsets: Array | None = None
    #: With neither ids nor offsets, each segment is a run of this many rows.
    period: int = 0
    #: No segment has more rows than this.
    longest: int = UNBOUNDED
    #: Whether a negative id counts from the end, as a gather's index does.
    signed: bool = False
    bounds: IdBounds | None = None
    #: ``None`` for an index that serves one call.
    prepared: IndexCache | None = None

    @property
    def ids(self) -> Array:
        """Return the ids of an index that was made from ids.

        For any other, use an engine's ``by_ids``.
        """
        assert self.given_ids is not None
        return self.given_ids

    @property
    def source(self) -> Array | None:
        """Return the array that the index was made from, which tells where it lives."""
        return self.offsets if self.given_ids is None else self.given_ids

    @property
    def labelled(self) -> Shape:
        return self.ids.shape if self.shape is None else self.shape

    @property
    def rows(self) -> int:
        return math.prod(self.labelled)

    @property
    def needs_check(self) -> bool:
        return not self.checked and (self.sorted or not self.drop)


class RowSource(NamedTuple):
    """Row ``i`` is ``values[indices[i]] * weights[i]``, and stands at position ``first + i``."""

    #: ``None`` where only positions and counts are asked for.
    values: Array | None
    first: int = 0
    indices: Array | None = None
    #: With more than one value for a row, each serves an equal run of the row's columns.
    weights: Array | None = None
    #: Whether a row whose index is out of range is skipped, and not an error.
    drop: bool = False

    @property
    def rows(self) -> Array:
        """Return the values, which must not be ``None``."""
        assert self.values is not None
        return self.values
