"""The gradients of a linear bag as one program, which both back ends' parts make up."""

from dataclasses import dataclass

from dindex._core.operands import contiguous_rows
from dindex._core.programs import (
    NULL,
    Context,
    DotProgram,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
    TableArg,
    TableMeta,
)
from dindex._kernels import backend_on
from dindex._ops.reduce.programs import GradientByIds, plan_gradient_by_ids
from dindex._ops.reduce.reductions import reduction_of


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
    backend, dtype, indices = backend_on(device), rows.dtype, rows.indices
    assert dtype is not None and indices is not None
    size, heads, width = dtype.itemsize, rows.heads, rows.width
    g = contiguous_rows(dtype, segments.size, width)
    by_ids, summer, dot = plan_gradient_by_ids(device, reduce, g, segments), None, None
    if of_table:
        transposed = g._replace(indices=by_ids.ids, weights=rows.weights, heads=heads, drop=True)
        by_row = SegmentsMeta(indices, segments.rows, rows.length, drop=True, checked=True)
        summer = backend.plan_reduce(reduction_of("sum", dtype), None, transposed, by_row)
    if of_weights:
        inner = width // heads * size, size
        table = TableMeta(
            dtype, heads, width // heads, (rows.row_stride, *inner), rows.misalignment, indices
        )
        sums = TableMeta(dtype, heads, width // heads, (g.row_stride, *inner), 0, by_ids.ids)
        dot = backend.plan_dot(table, sums, segments.rows, True, dtype)
    return BagGrad(by_ids, summer, dot, by_ids.uses_csr)
