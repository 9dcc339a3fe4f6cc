"""What an op asks of an engine: ``dindex._blocks`` for concrete arrays, ``_graph`` for lazy ones.

A ``plan_`` method takes example operands and returns a step, as steps.py describes.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import Constant, DType
from dindex._spec.indexing import Layout, Lookup
from dindex._spec.reducers import Reduction
from dindex._spec.segments import IdBounds, RowSource, SegmentIndex
from dindex._spec.steps import Step
from dindex._spec.terms import Op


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

    # Pulling rows

    def plan_gather(
        self, operands: tuple[Array, Array, Array | None], layout: Layout, lookup: Lookup, /
    ) -> Step:
        """For x, indices and out."""

    def take(
        self, x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None
    ) -> Array:
        """A gather along one axis."""

    def plan_dot(
        self, operands: tuple[Array, Array, Array, Array], drop: bool, dtype: DType, /
    ) -> Step:
        """For a, i, b and j, where the tables' rows have one shape."""

    # Pushing rows

    def plan_scatter(
        self,
        operands: tuple[Array, Array, Array, Array | None],
        layout: Layout,
        lookup: Lookup,
        reduction: Reduction,
        in_place: bool,
        /,
    ) -> Step:
        """For x, indices, updates and out."""

    def plan_reduce(
        self,
        operands: tuple[RowSource, SegmentIndex, Array | None],
        reduction: Reduction,
        fill: Constant | None,
        chunks: Shape | None,
        /,
    ) -> Step:
        """For the rows, their index and out."""

    def reduce(
        self,
        source: RowSource,
        index: SegmentIndex,
        reduction: Reduction,
        fill: Constant | None = None,
        chunks: Shape | None = None,
    ) -> Array: ...

    def reduce_together(
        self,
        source: RowSource,
        index: SegmentIndex,
        reductions: Sequence[Reduction],
        fills: Sequence[Constant | None],
        chunks: Shape | None = None,
    ) -> tuple[Array, ...]:
        """As ``reduce`` for each, from one reading of the rows."""

    def reduce_present(
        self, source: RowSource, ids: Array, size: int, reduction: Reduction
    ) -> tuple[Array, Array]:
        """The int64 ``ids`` that occur, ascending, and the reduction of each.

        A row whose id is -1 or ``size`` is dropped.
        """

    def rows_named(
        self, indices: Array, layout: Layout, lookup: Lookup, data: Array
    ) -> SegmentIndex:
        """An index whose segments are the rows of ``x`` that a gather reads."""

    def plan_softmax(self, operands: tuple[Array, SegmentIndex], dtype: DType, /) -> Step:
        """For the rows and their index."""

    def plan_softmax_gradient(
        self, operands: tuple[Array, SegmentIndex, Array], dtype: DType, /
    ) -> Step:
        """For a softmax's result, its index, and ``g``."""

    def plan_extreme_gradient(
        self, operands: tuple[Array, SegmentIndex, Array], op: Op, split: bool, dtype: DType, /
    ) -> Step:
        """For the rows, their index, and a row of ``g`` for each segment."""

    def scan(self, x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
        """Running sums that start again with each segment; with no index, never."""

    # Order within segments

    def quantiles(
        self,
        rows: Array,
        index: SegmentIndex,
        q: tuple[float, ...],
        skipna: bool,
        fill: Constant | None,
        chunks: Shape | None = None,
        midpoint: bool = False,
    ) -> Array:
        """With the axes ``(len(q), segments, ...)``, and the dtype of a mean.

        With ``midpoint``, one between two values is their mean, as for ``np.median``.
        """

    def count_distinct(
        self,
        rows: Array,
        index: SegmentIndex,
        skipna: bool,
        fill: Constant | None,
        chunks: Shape | None = None,
    ) -> Array: ...

    def topk(
        self,
        rows: Array,
        index: SegmentIndex,
        k: int,
        largest: bool,
        skipna: bool,
        fill: Constant,
        chunks: Shape | None = None,
    ) -> tuple[Array, Array]:
        """Values and positions, with the axes ``(segments, k, ...)``."""

    def argsort(self, values: Array, index: SegmentIndex, descending: bool) -> Array: ...

    def running(
        self, rows: Array, index: SegmentIndex, reduction: Reduction, reverse: bool
    ) -> Array:
        """Each row's reduction of its segment so far, for ids in any order; 0 if it is dropped."""

    def pad_segments(
        self, values: Array, index: SegmentIndex, places: int, last: bool, fill: Constant
    ) -> Array:
        """With ``last``, a segment that is too long loses its first rows."""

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

    # Keys: flat integers or strings. ``missing`` is an integer below all others that is no key

    def factorize(self, labels: Array, missing: int | None = None) -> tuple[Array, Array]: ...

    def factorize_together(
        self, columns: Sequence[Array], missing: Sequence[int | None], /
    ) -> tuple[Array, tuple[Array, ...]]: ...

    def index_of(self, labels: Array, vocabulary: Array, missing: int | None, /) -> Array:
        """Each label's position in a vocabulary of its dtype, or -1."""

    # Masks and ragged rows

    def plan_expand(
        self, operands: tuple[Array], depth: int, on: Constant, off: Constant, mode: str, /
    ) -> Step:
        """One-hot rows along a new last axis, or in mode "prefix" the rows of a mask."""

    def find_hot(self, x: Array, mode: str, fill: int) -> Array: ...

    def pad(self, values: Array, lengths: Array, places: int, last: bool, fill: Constant) -> Array:
        """As ``pad_segments``."""

    def unpad(self, padded: Array, lengths: Array) -> Array: ...

    def reverse(self, x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
        """``axes`` are those of the batch and of its sequences."""
