"""The gradient of a sum, a mean or a sqrt_n as one program, which both back ends' parts make up."""

from dataclasses import dataclass

from dindex._core import dtypes
from dindex._core.dtypes import DType
from dindex._core.indexing import own_row
from dindex._core.programs import (
    NULL,
    Context,
    IdsProgram,
    IndexProgram,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import REDUCERS, Finish
from dindex._eager.index import row_id_dtype
from dindex._eager.programs import row_address
from dindex._kernels import backend_on


@dataclass(frozen=True, slots=True)
class GradientByIds:
    """Turn ``g`` into the gradient of each segment's sum, and find the id of each row."""

    #: What is known of the first result, and the dtype of the second.
    g: RowsMeta
    ids: DType
    divide: SegmentProgram | None
    row_ids: IdsProgram | None

    @property
    def uses_csr(self) -> bool:
        return self.divide is not None and self.divide.uses_csr

    def __call__(
        self, context: Context, g: RowsArg, segments: SegmentsArg, counts: Pointer
    ) -> tuple[Pointer, Pointer, object]:
        """Return both addresses, and what keeps their memory alive. ``counts`` may be null."""
        values, ids, divided, made = g.values, segments.ids, None, None
        if self.divide:
            divided, values = context.allocate(segments.size * self.g.row_stride)
            self.divide(context, g, segments, values, counts)
        if self.row_ids:
            made, ids = context.allocate(segments.rows * self.ids.itemsize)
            self.row_ids(context, segments, ids)
        return values, ids, (divided, made)


@dataclass(frozen=True, slots=True)
class LinearGrad:
    """Give each row the gradient of its segment's sum, or 0 if it is dropped."""

    by_ids: GradientByIds
    gather: IndexProgram
    uses_csr: bool

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        out: Pointer,
        counts: Pointer = NULL,
    ) -> None:
        sums, ids, _memory = self.by_ids(context, rows, segments, counts)
        self.gather(context, sums, ids, out, segments.rows, segments.size)


def plan_gradient_by_ids(
    device: int | None, reduce: str, g: RowsMeta, segments: SegmentsMeta
) -> GradientByIds:
    """Plan a ``GradientByIds`` for a contiguous ``g`` and ids that have been checked."""
    backend, reducer, divide, ids = backend_on(device), REDUCERS[reduce], None, segments.ids
    dtype = g.dtype
    assert dtype is not None
    if reducer.divides:
        # Should the ids have changed since their check, they still cannot lead out of bounds.
        counted = segments._replace(
            checked=True, drop=True, sorted=segments.sorted and segments.reused
        )
        divide = backend.plan_divide_by_count(reducer.finish is Finish.SQRT_N, dtype, g, counted)
        g = g._replace(misalignment=0)
    g = g._replace(row_stride=g.width * dtype.itemsize)
    if ids is not None:
        return GradientByIds(g, ids, divide, None)
    ids = row_id_dtype(device, segments.size)
    return GradientByIds(g, ids, divide, backend.plan_row_ids(ids))


def plan_linear_grad(
    device: int | None, reduce: str, g: RowsMeta, segments: SegmentsMeta
) -> LinearGrad:
    """Plan a ``LinearGrad``, which takes ``g`` as its rows."""
    by_ids, dtype = plan_gradient_by_ids(device, reduce, g, segments), g.dtype
    assert dtype is not None and dtypes.kind(dtype) in "fc"
    where = row_address(
        own_row(dtype), dtype, (g.width,), None, segments.size, by_ids.ids, by_ids.ids.itemsize,
        segments.rows, None, by_ids.g.misalignment,
    )  # fmt: skip
    return LinearGrad(by_ids, backend_on(device).plan_gather(where), by_ids.uses_csr)
