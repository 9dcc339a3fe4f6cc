"""The programs of bags and of their gradients, which both back ends' parts make up."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from dindex._core.dtypes import Constant, DType
from dindex._core.indexing import Lookup
from dindex._core.operands import contiguous_rows, table_with_heads
from dindex._core.programs import (
    NULL,
    Context,
    DotProgram,
    IndexProgram,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
    TableArg,
)
from dindex._eager.programs import row_address
from dindex._kernels import backend_on
from dindex._ops.direct import plan_fold
from dindex._ops.reduce.programs import GradientByIds, plan_gradient_by_ids


class PatternMeta(NamedTuple):
    """What a planner knows of a ``CsrPattern``."""

    segments: SegmentsMeta
    indices: DType
    order: DType | None
    #: The size class of the number of entries that were given, with any that were dropped.
    entries: int


class PatternOperands(NamedTuple):
    """All that a program needs of a ``CsrPattern``, whose order is ``segments.order``."""

    meta: PatternMeta
    segments: SegmentsArg
    indices: Pointer

    def over(self, table: RowsArg) -> RowsArg:
        """Return the rows that this pattern picks from a table, with the table's weights."""
        return RowsArg(*table[:3], self.indices, table.weights)


@dataclass(frozen=True, slots=True)
class CsrBag:
    """A bag whose indices are in CSR order already, so that only its weights need the order."""

    uses_csr: ClassVar[bool] = False

    fold: SegmentProgram
    #: The gather of the weights by ``segments.order``, if they need one.
    reorder: IndexProgram | None
    #: A bound on the number of entries that have weights, and the bytes of one entry's.
    entries: int
    weight_bytes: int

    def __call__(
        self, context: Context, rows: RowsArg, segments: SegmentsArg, out: Pointer,
        extra: Pointer = NULL,
    ) -> None:  # fmt: skip
        count, size, ids, offsets, order, period, longest = segments
        if self.reorder:
            _memory, weights = context.allocate(count * self.weight_bytes)
            self.reorder(context, rows.weights, order, weights, count, self.entries)
            rows = RowsArg(*rows[:4], weights)
        self.fold(context, rows, SegmentsArg(count, size, ids, offsets, NULL, period, longest), out)


@dataclass(frozen=True, slots=True)
class BagGrad:
    """The same entries, read the other way round, are a bag over the rows of ``g``.

    The gradient of an entry's weight is the dot product of its row and its bag's row of ``g``.
    """

    by_ids: GradientByIds
    of_table: SegmentProgram | None
    of_weights: DotProgram | None
    uses_csr: bool

    def __call__(
        self, context: Context, rows: RowsArg, segments: SegmentsArg, g: Pointer, of_table: Pointer,
        of_weights: Pointer, counts: Pointer = NULL,
    ) -> None:  # fmt: skip
        """Take the forward's rows and segments, and write each gradient that was planned."""
        (entries, bags, *_), stride = segments, self.by_ids.g.column_stride
        sums, ids, _memory = self.by_ids(context, RowsArg(g, bags, stride), segments, counts)
        if self.of_table:
            transposed = RowsArg(sums, bags, stride, ids, rows.weights)
            self.of_table(
                context, transposed, SegmentsArg(entries, rows.length, rows.indices), of_table
            )
        if self.of_weights:
            table = TableArg(rows.values, rows.length, rows.indices)
            self.of_weights(context, table, TableArg(sums, bags, ids), entries, of_weights)


def plan_bag_grad(
    device: int | None,
    reduce: str,
    of_table: bool,
    of_weights: bool,
    rows: RowsMeta,
    segments: SegmentsMeta,
) -> BagGrad:
    """Plan for checked entries, and for a table, weights and an aligned ``g`` of one float dtype.

    A reducer that divides needs float32 or float64, and must have dropped no entry by its index.
    """
    dtype, indices = rows.dtype, rows.indices
    assert dtype is not None and indices is not None
    g = contiguous_rows(dtype, segments.size, rows.width)
    by_ids, summer, dot = plan_gradient_by_ids(device, reduce, g, segments), None, None
    sums = g._replace(indices=by_ids.ids, weights=rows.weights, heads=rows.heads)
    if of_table:
        summer = plan_transposed_sum(device, sums, indices, segments.rows, rows.length)
    if of_weights:
        sides = table_with_heads(rows), table_with_heads(sums)
        dot = backend_on(device).plan_dot(*sides, segments.rows, True, dtype)
    return BagGrad(by_ids, summer, dot, by_ids.uses_csr)


def plan_transposed_sum(
    device: int | None, rows: RowsMeta, ids: DType, entries: int, size: int
) -> SegmentProgram:
    """Plan the bag that is a table's gradient. It skips what the forward has dropped."""
    # Only sorted ids are read as vectors, so the alignment of these does not matter.
    segments = SegmentsMeta(ids, entries, size, drop=True, checked=True)
    return plan_fold(device, "sum", None, rows._replace(drop=True), segments)[0]


def plan_csr_bag(
    device: int | None, reduce: str, fill: Constant | None, rows: RowsMeta, pattern: PatternMeta
) -> CsrBag:
    """Plan for a table whose weights, if it has any, are aligned."""
    # Nothing is left to drop, but rows that may be dropped are not checked or waited for.
    rows = rows._replace(indices=pattern.indices, drop=True)
    fold, _ = plan_fold(device, reduce, fill, rows, pattern.segments)
    if rows.weights is None or pattern.order is None:
        return CsrBag(fold, None, 0, 0)
    where = row_address(
        Lookup("clip"), rows.weights, (rows.heads,), None, pattern.entries, pattern.order,
        pattern.order.itemsize, pattern.segments.rows, None, 0,
    )  # fmt: skip
    reorder = backend_on(device).plan_gather(where)
    return CsrBag(fold, reorder, pattern.entries, rows.heads * rows.weights.itemsize)
