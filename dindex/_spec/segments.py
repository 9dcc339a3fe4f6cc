"""The two sides of a reduction: which rows belong to each segment, and where rows come from."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from dindex._spec.arrays import Array, Shape
from dindex._spec.errors import UNBOUNDED

#: The least and the greatest id that can stand at the flat positions ``start`` up to ``stop``.
IdBounds: TypeAlias = Callable[[int, int], tuple[int, int]]


class Groups(NamedTuple):
    """Segment ``s`` has the rows ``order[offsets[s]:offsets[s + 1]]``. Dropped ones are in none."""

    offsets: Array
    #: ``None`` if the rows already stand in that order.
    order: Array | None = None
    #: No segment has more rows than this.
    longest: int = UNBOUNDED


class Ordered(NamedTuple):
    """The entries of some bags, segment by segment: their positions and their indices."""

    order: Array
    indices: Array
    runs: SegmentIndex


@dataclass(slots=True, eq=False)
class Edges:
    """The indices that some bags keep coming with."""

    #: A copy of them, as the ids of the table's rows.
    reverse: SegmentIndex
    by_bag: Ordered | None = None
    by_row: Ordered | None = None


@dataclass(slots=True, eq=False)
class Prepared:
    """What has been worked out about an index that is used again, each part when first needed."""

    ids: Array | None = None
    groups: Groups | None = None
    lengths: Array | None = None
    edges: Edges | None = None
    #: The bags that have come with other indices than those.
    misses: int = 0
    #: The same index on another device, or once it is known to be sorted.
    variants: dict[tuple[int | None, bool], SegmentIndex] = field(default_factory=dict)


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
    prepared: Prepared | None = None

    @property
    def ids(self) -> Array:
        """Those of an index that was made from ids. An engine's ``by_ids`` serves any index."""
        assert self.given_ids is not None
        return self.given_ids

    @property
    def source(self) -> Array | None:
        """The array that it was made from, which says where it lives."""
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
        """The values of a source that has some."""
        assert self.values is not None
        return self.values


class Runs(NamedTuple):
    """Checked offsets, and what the check saw."""

    offsets: Array
    start: int
    stop: int
    longest: int
