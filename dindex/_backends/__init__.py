"""The loops and kernels. Both back ends offer ``Backend``, and load on first use."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Protocol, TypeAlias

from dindex._spec.address import Address
from dindex._spec.arrays import Array, on_gpu
from dindex._spec.dtypes import Constant, DType
from dindex._spec.indexing import Ragged
from dindex._spec.optimizers import Coefficients, Gradient, Position, Rule
from dindex._spec.ordering import Cells, Coding, Positions
from dindex._spec.reducers import Reduction
from dindex._spec.segments import Groups, RowSource, Runs, SegmentIndex
from dindex._spec.terms import Op

#: Moves bytes between ``x`` and the other array of an ``Address``, given x, indices and that.
Move: TypeAlias = Callable[[Array, Array, Array], None]
Piece: TypeAlias = tuple[SegmentIndex, RowSource]


class Backend(Protocol):
    """A ``plan_`` method decides once, and returns a step that only launches.

    Arrays given to it are examples: the step must keep none, and serves any others of the same
    dtypes, shapes, strides and alignment. Of an index, it may rely on all but what is
    ``prepared``, and of ``longest`` on whether it is 1. Nothing waits for a GPU unless a value
    could be bad; if one is, the step raises ``Rejected``.

    The caller puts all arrays on the current device, and numbers in native byte order. Indices are
    of any integer dtype. Ids, a source's indices and weights, and all that is called ``out`` are
    contiguous. A source's values have two axes, of any strides and of a dtype that casts safely to
    the one they are read as. Weights have the dtype in which they multiply, or its real part.
    ``out`` is never empty and is aligned to 16 bytes on a GPU, and no call is without rows.
    """

    def plan_pull(self, address: Address) -> Move:
        """Read ``x`` into the other array, blind to dtype. No indexed axis is empty."""

    def plan_put(self, address: Address) -> Move:
        """Write the other array into ``x``, blind to dtype. The last point for a row wins."""

    def plan_update(self, address: Address, op: Op) -> Move | None:
        """Fold the other array into ``x``; ``None`` if that cannot be done there, in its dtype.

        Like ``plan_put``, it takes time and memory that follow the points, not ``x``. Either may
        have written to ``x`` by the time it rejects an index.
        """

    def plan_check(self, address: Address) -> Callable[[Array], None]:
        """Only see that the indices are in range."""

    def plan_last_points(self, address: Address) -> Callable[[Array], Array]:
        """For each point, the last one that names the same row, or -1 if it names none."""

    def plan_reduce(
        self, reduction: Reduction, index: SegmentIndex, source: RowSource, fill: Constant | None
    ) -> Callable[[SegmentIndex, RowSource, Array], None]:
        """Fold and finish into an ``out`` of any shape, with a row for each segment.

        Unless the source drops them, every one of its indices is checked, in dropped rows too.
        """

    def fold(self, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
        """The table of each state, for pieces that share their segments.

        Here alone a piece may have no rows, and there may be no segments or no columns: the
        caller checks the values of such pieces.
        """

    def finish(
        self, reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
    ) -> None:
        """The answers from contiguous tables, with ``fill`` in empty segments if it is given."""

    def plan_softmax(
        self, index: SegmentIndex, values: Array, dtype: DType
    ) -> Callable[[SegmentIndex, Array, Array], None]:
        """Each row's share of its segment's exponentials into ``out``; 0 for a dropped row."""

    def plan_softmax_gradient(
        self, index: SegmentIndex, shares: Array, g: Array, dtype: DType
    ) -> Callable[[SegmentIndex, Array, Array, Array], None]:
        """Into ``out``, each share times its ``g`` less the segment's sum of ``shares * g``.

        ``g`` is contiguous, and has ``dtype`` widened. A dropped row gives 0.
        """

    def plan_extreme_gradient(
        self, index: SegmentIndex, values: Array, g: Array, op: Op, split: bool
    ) -> Callable[[SegmentIndex, Array, Array, Array], None]:
        """Into ``out``, contiguous ``g`` where a value is its segment's best, and else 0.

        Two NaNs tie, and so do +0 and -0. With ``split``, ties share ``g``.
        """

    def plan_dot(
        self, a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType
    ) -> Callable[[Array, Array, Array, Array, Array], None]:
        """``out = (a[i] * b[j]).sum(-1)`` in ``dtype``, for 3-d arrays of any strides.

        Integers multiply in their promoted dtype, as in NumPy. A negative index is out of range.
        With ``drop``, such a pair gives 0.
        """

    def check(self, index: SegmentIndex) -> None:
        """See that the ids keep the index's rules."""

    def equal(self, a: Array, b: Array) -> bool:
        """Whether contiguous integers of one dtype and shape are equal. This waits for a GPU."""

    def ids_of(self, index: SegmentIndex) -> Array:
        """Each row's id: -1 before the first offset, and ``size`` from the last one on."""

    def runs(self, given: Array, are_offsets: bool, most: int) -> Runs:
        """New int64 offsets from 1-d lengths, or from offsets, of any stride.

        Rejected are a length outside 0 to ``most``, and an offset that is negative or past int64.
        There may be no lengths.
        """

    def plan_ragged(
        self, way: Ragged, x: Array, places: int, fill: Constant | None
    ) -> Callable[[Array, Array, Array], None]:
        """Move rows of contiguous ``x`` into ``out``, blind to dtype, given x, offsets and out.

        A padded batch has the shape ``(sequences, places, ...)``. ``x`` may be empty.
        """

    def plan_expand(
        self, ids: Array, depth: int, on: Constant, off: Constant, mode: str
    ) -> Callable[[Array, Array], None]:
        """Row ``i`` of ``out`` is on at ``ids[i]``, or before it in mode "prefix"; off elsewhere.

        ``ids`` and ``out`` have any shape. Only mode "raise" rejects an id.
        """

    def find_hot(self, x: Array, mode: str, fill: int, out: Array) -> None:
        """Each row's only non-zero or else ``fill``; in mode "argmax", its first largest value.

        Only mode "raise" rejects a row.
        """

    def scan(self, values: Array, ids: Array, out: Array, op: Op = Op.ADD) -> None:
        """Running folds of 2-d ``values``, starting again wherever the ids change."""

    def scan_unsorted(self, values: Array, index: SegmentIndex, out: Array, op: Op) -> None:
        """The same within the segments of checked ids, which are not sorted and drop no row."""

    def stable_groups(self, index: SegmentIndex) -> Groups:
        """The rows of each segment, ascending. This checks the ids."""

    def cells_of(
        self, values: Array, index: SegmentIndex, coding: Coding, positions: Positions
    ) -> Cells:
        """The keys of 2-d ``values``, where dates are their ticks. This checks the ids.

        Here and in the next four, arrays may be empty, and the keys of a cell may change places.
        Those with a number for each cell are contiguous, with the axes (columns, segments).
        """

    def select(self, cells: Cells, ranks: Array) -> tuple[Array, Array]:
        """Each cell's key of a rank, and of the next; unspecified where the cell has none."""

    def least(self, cells: Cells, ranks: Array, k: int) -> Array:
        """The positions of each cell's keys up to a rank, by key and then position; then -1.

        A rank is -1 for none, and below ``k``. The result has the axes (segments, k, columns).
        """

    def argsort(self, cells: Cells) -> Array:
        """The int64 places in their column that sort each cell's keys. Ties keep their order."""

    def count_distinct(self, cells: Cells) -> Array:
        """How many different keys each cell has."""

    def unique(self, labels: Array) -> tuple[Array, Array]:
        """The distinct ones of 1-d integers, ascending, and each label's int64 place among them."""

    def descend(
        self,
        rule: Rule,
        by: Coefficients,
        position: Position,
        gradient: Gradient,
        counter: Array,
        weights: Array,
        moment: Array | None = None,
        squares: Array | None = None,
    ) -> None:
        """One step in place, on rows that are in range.

        All arrays are contiguous. The sums and the rule's states have the weights' dtype, widened.
        Half weights are rounded stochastically. The loop or kernel that changes the rows also sets
        ``counter``, one int64, to the step's number, so no interrupt can come between the two.
        """

    def cast(self, x: Array, dtype: DType) -> Array:
        """``x.astype(dtype)``, keeping subnormals."""


def backend_of(x: Array) -> Backend:
    return _cuda() if on_gpu(x) else _cpu()


@cache
def _cpu() -> Backend:
    from dindex._backends import cpu

    return cpu


@cache
def _cuda() -> Backend:
    from dindex._backends import cuda

    return cuda
