"""The primitives that ops are written with: ``_eager`` has them for concrete arrays, and ``_dask``
for lazy ones. What only one op needs is in that op's own ``eager.py`` and ``lazy.py``.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dindex._core.arrays import Array, Shape
from dindex._core.dtypes import Constant, DType
from dindex._core.indexing import Lookup
from dindex._core.reducers import Reduction
from dindex._core.segments import IdBounds, RowSource, SegmentIndex


class Engine(Protocol):
    # Arrays as rows

    def to_rows(self, x: Array, axes: Sequence[int]) -> Array:
        """``x`` with ``axes`` merged, in that order, into a new first axis."""

    def from_rows(self, rows: Array, shape: Shape, axes: Sequence[int]) -> Array:
        """The first axis split into ``shape``, whose axes then move to ``axes``."""

    def rowwise(
        self, function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0
    ) -> Array:
        """``function(*args)``, which treats each row, and each column, by itself.

        The result is shaped as the argument with most axes. With ``ndim`` it has only that many
        of them, and ``function`` sees whole rows.
        """

    def to_device_of(self, x: Array, data: Array) -> Array:
        """``x``, ready to meet ``data`` in ``rowwise``."""

    def with_rows(self, x: Array, count: int, fault: str) -> Array:
        """``x``, once it is seen to have ``count`` rows. ``fault`` formats with the true count."""

    # Gathering and reducing rows

    def take(
        self, x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None
    ) -> Array:
        """A gather along one axis."""

    def reduce(
        self,
        source: RowSource,
        index: SegmentIndex,
        reduction: Reduction,
        fill: Constant | None = None,
        chunks: Shape | None = None,
    ) -> Array: ...

    def cumsum(self, x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
        """Running sums that start again with each segment; with no index, never."""

    # Segment indices

    def index_of_runs(self, given: Array, are_offsets: bool, rows: int | None) -> SegmentIndex:
        """From lengths, or from offsets into so many ``rows``."""

    def by_ids(self, index: SegmentIndex, rows: Array) -> SegmentIndex:
        """The same segments of ``rows``, given by ids."""

    def checked(self, index: SegmentIndex) -> SegmentIndex:
        """The same index, once its ids are seen to keep its rules."""

    def validate(self, index: SegmentIndex) -> None:
        """Check now, even what is lazy."""

    def ranges(self, index: SegmentIndex) -> tuple[Array, Array]: ...
