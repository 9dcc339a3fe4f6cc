"""The loops and kernels. Both back ends offer ``Backend``, and load on first use."""

from collections.abc import Sequence
from functools import cache
from typing import Protocol, TypeAlias

from dindex._core.address import Address
from dindex._core.arrays import Array, on_gpu
from dindex._core.dtypes import Constant, DType
from dindex._core.indexing import Ragged
from dindex._core.optimizers import Coefficients, Gradient, Position, Rule
from dindex._core.ordering import Cells, Coding, Positions
from dindex._core.programs import (
    Context,
    DotProgram,
    FeaturesProgram,
    IdsProgram,
    IndexProgram,
    OffsetsProgram,
    OneHotProgram,
    Pointer,
    RaggedProgram,
    RowsMeta,
    SegmentProgram,
    SegmentsMeta,
    TableMeta,
)
from dindex._core.reducers import Reduction
from dindex._core.segments import Csr, RowSource, SegmentIndex
from dindex._core.terms import FoldOp

Piece: TypeAlias = tuple[SegmentIndex, RowSource]


class Backend(Protocol):
    """A ``plan_`` method returns a program, as programs.py describes. The others take arrays.

    The caller puts all arrays on the current device, and numbers in native byte order. Indices are
    of any integer dtype. Ids, a source's indices and weights, and all that is called ``out`` are
    contiguous. A source's values have two axes, of any strides and of a dtype that casts safely to
    the one they are read as. Weights have the dtype in which they multiply, or its real part.
    ``out`` is never empty and is aligned to 16 bytes on a GPU, and no call is without rows.
    """

    def context(self) -> Context:
        """Return the current stream and allocator of NumPy or CuPy."""

    def pointer(self, x: Array, /) -> Pointer:
        """Return the address of an array's first element."""

    # Programs. An address is ``in_size_classes``.

    def plan_gather(self, address: Address) -> IndexProgram:
        """Read ``x`` into the other array, blind to dtype. No indexed axis is empty."""

    def plan_scatter(self, address: Address) -> IndexProgram:
        """Write the other array into ``x``, blind to dtype. The last point for a row wins."""

    def plan_scatter_reduce(self, address: Address, op: FoldOp) -> IndexProgram | None:
        """Fold the other array into ``x``; ``None`` if that cannot be done there, in its dtype.

        Like ``plan_scatter``, it takes time and memory that follow the points, not ``x``. Either
        may have written to ``x`` by the time it rejects an index.
        """

    def plan_bounds_check(self, address: Address) -> IndexProgram:
        """Check that the indices are in range, and touch no other array."""

    def plan_last_points(self, address: Address) -> IndexProgram:
        """Write, as the other array, the last point that names each point's row, or -1 if none."""

    def plan_reduce(
        self, reduction: Reduction, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta
    ) -> SegmentProgram:
        """Fold and finish into ``out``, which has a row for each segment.

        Unless the source drops them, every one of its indices is checked, in dropped rows too.
        On a GPU, a reducer that divides writes each segment's int64 count to any ``extra``.
        """

    def plan_softmax(self, dtype: DType, rows: RowsMeta, segments: SegmentsMeta) -> SegmentProgram:
        """Write the softmax over each segment's rows into ``out``, and 0 for a dropped row."""

    def plan_softmax_grad(
        self, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
    ) -> SegmentProgram:
        """Write ``y * (g - sum(y * g))`` for each row ``y`` of a softmax, and 0 for a dropped one.

        ``g`` comes as the rows' weights, one for each value, in ``dtype`` widened.
        """

    def plan_extreme_grad(
        self, op: FoldOp, split: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
    ) -> SegmentProgram:
        """Write its segment's gradient where a value is the least or the greatest, and else 0.

        The gradient is ``extra``. Two NaNs tie, and so do +0 and -0. With ``split``, ties share it.
        """

    def plan_divide_by_count(
        self, root: bool, dtype: DType, rows: RowsMeta, segments: SegmentsMeta
    ) -> SegmentProgram:
        """Divide a contiguous row for each segment by its count of rows, or by the root of that.

        The ids are checked already. The row of an empty segment is unspecified. On a GPU, ``extra``
        may have the counts that ``plan_reduce`` wrote.
        """

    def plan_id_check(self, segments: SegmentsMeta) -> IdsProgram:
        """Check that the ids keep their rules of order and range."""

    def plan_row_ids(self, dtype: DType) -> IdsProgram:
        """Write each row's id: -1 before the first offset, and the size from the last one on."""

    def plan_offsets(self, dtype: DType, are_offsets: bool) -> OffsetsProgram:
        """Reject a length outside 0 to ``most``, and an offset that is negative or past int64.

        Here alone there may be no runs.
        """

    def plan_features(self, values: DType, lengths: DType, drop: bool) -> FeaturesProgram:
        """Reject a bad length, and unless ``drop`` a value outside its feature. Any may be empty.

        Rows and ids are good only if the lengths add up to the values. Ids count sample by sample.
        A dropped value has the table's length as its row, and the id -1. ``runs`` has for each id
        its place among the offsets. All four are int64.
        """

    def plan_dot(
        self, a: TableMeta, b: TableMeta, pairs: int, drop: bool, dtype: DType
    ) -> DotProgram:
        """Write ``(a[i] * b[j]).sum(-1)`` in ``dtype``, for a size class of ``pairs``.

        Integers multiply in 64 bits. A negative index is out of range, and with ``drop`` such a
        pair gives 0.
        """

    def plan_ragged(
        self, way: Ragged, row_bytes: int, misalignment: int, fill: Constant | None, nbytes: int
    ) -> RaggedProgram:
        """Move contiguous rows, blind to dtype. ``nbytes`` is the size class of the larger array.

        ``x`` may be empty.
        """

    def plan_one_hot(self, ids: DType, on: Constant, off: Constant, mode: str) -> OneHotProgram:
        """Row ``i`` of ``out`` is on at ``ids[i]``, or before it in mode "prefix"; off elsewhere.

        Only mode "raise" rejects an id.
        """

    # Work on arrays, whose sizes follow from values or which calls a library's sort.

    def fold(self, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
        """The table of each state, for pieces that share their segments.

        Here alone a piece may have no rows, and there may be no segments or no columns: the
        caller checks the values of such pieces.
        """

    def finish(
        self, reduction: Reduction, tables: Sequence[Array], fill: Constant | None, out: Array
    ) -> None:
        """The answers from contiguous tables, with ``fill`` in empty segments if it is given."""

    def groups_of(self, index: SegmentIndex) -> Csr:
        """Return the CSR form of checked ids that are reused, and keep it with them."""

    def find_hot(self, x: Array, mode: str, fill: int, out: Array) -> None:
        """Each row's only non-zero or else ``fill``; in mode "argmax", its first largest value.

        Only mode "raise" rejects a row.
        """

    def scan(self, values: Array, ids: Array, out: Array, op: FoldOp = FoldOp.ADD) -> None:
        """Running folds of 2-d ``values``, starting again wherever the ids change."""

    def scan_unsorted(self, values: Array, index: SegmentIndex, out: Array, op: FoldOp) -> None:
        """The same within the segments of checked ids, which are not sorted and drop no row."""

    def stable_groups(self, index: SegmentIndex) -> Csr:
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

    def optimizer_step(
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
        """One step in place, on those of the gradient's rows that this shard has.

        All arrays are contiguous. The sums and the rule's states have the weights' dtype, widened.
        Half weights are rounded stochastically. The loop or kernel that changes the rows also sets
        ``counter``, one int64, to the step's number, so no interrupt can come between the two.
        """

    def locate_rows(
        self, rows: Array, size: int, starts: Array, step: int, out: Array, checked: bool
    ) -> None:
        """Write ``starts[row % n] + row // n * step`` for ``n`` starts, or -1 outside ``size``.

        All arrays are int64. If ``checked``, a row outside is rejected.
        """

    def cast(self, x: Array, dtype: DType) -> Array:
        """``x.astype(dtype)``, keeping subnormals."""


def backend_of(x: Array) -> Backend:
    return _cuda() if on_gpu(x) else _cpu()


def backend_on(device: int | None) -> Backend:
    """Return the back end of a GPU's number, or of the host for ``None``."""
    return _cpu() if device is None else _cuda()


@cache
def _cpu() -> Backend:
    from dindex._kernels import cpu

    return cpu


@cache
def _cuda() -> Backend:
    from dindex._kernels import cuda

    return cuda
