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
        """Return ``x`` with ``axes`` merged, in that order, into a new first axis."""

    def from_rows(self, rows: Array, shape: Shape, axes: Sequence[int]) -> Array:
        """Split the first axis into ``shape``, and move those axes to ``axes``."""

    def rowwise(
        self, function: Callable[..., Array], dtype: DType, *args: Any, ndim: int = 0
    ) -> Array:
        """Call ``function(*args)``, which treats each row and each column independently.

        The result is shaped as the argument with most axes. With ``ndim`` it has only that many
        of them, and ``function`` sees whole rows.
        """

    def to_device_of(self, x: Array, data: Array) -> Array:
        """Move ``x`` to where ``rowwise`` can combine it with ``data``."""

    def with_rows(self, x: Array, count: int, fault: str) -> Array:
        """Return ``x`` after checking that it has ``count`` rows.

        ``fault`` is the error message, which is formatted with the true count.
        """

    # Gathering and reducing rows

    def take(
        self, x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None
    ) -> Array:
        """Gather along one axis."""

    def reduce(
        self,
        source: RowSource,
        index: SegmentIndex,
        reduction: Reduction,
        fill: Constant | None = None,
        chunks: Shape | None = None,
    ) -> Array: ...

    def cumsum(self, x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
        """Return running sums that restart with each segment, or never if there is no index."""

    # Segment indices

    def index_of_runs(self, given: Array, are_offsets: bool, rows: int | None) -> SegmentIndex:
        """Build an index from lengths, or from offsets into so many ``rows``."""

    def by_ids(self, index: SegmentIndex, rows: Array) -> SegmentIndex:
        """Return the same segments of ``rows`` as an index with one id for each row."""

    def checked(self, index: SegmentIndex) -> SegmentIndex:
        """Return the same index after checking the range and the order of its ids."""

    def validate(self, index: SegmentIndex) -> None:
        """Check now, even what is lazy."""

    def ranges(self, index: SegmentIndex) -> tuple[Array, Array]: ...
