"""The programs of a direct ``embedding_bag`` by ``Bags``, whose backward reads their transpose."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import Constant
from dindex._core.programs import NULL, RowsArg, RowsMeta, SegmentProgram, program_for
from dindex._core.reducers import REDUCERS, Finish
from dindex._kernels import backend_on
from dindex._ops.bag.programs import BagGrad, PatternMeta, plan_bag_grad, plan_csr_bag
from dindex.torch._direct.call import SavedCall, pointer
from dindex.torch._direct.segments import DifferentiableFold


@dataclass(frozen=True)
class DifferentiableCsrBag(DifferentiableFold):
    """A bag by ``Bags``.

    The table's gradient is a bag by their transpose. The weights' is a dot product for each entry.
    """

    op = "embedding_bag"

    @cached_property
    def divide(self) -> SegmentProgram | None:
        """The program that divides ``g`` by the bags' counts, unless the reducer is a sum."""
        reducer, planner = (
            REDUCERS[self.options["reduce"]],
            backend_on(self.device).plan_divide_by_count,
        )
        root = reducer.finish is Finish.SQRT_N
        return planner(root, self.dtype, self.g, self.segments) if reducer.divides else None

    @cached_property
    def sums(self) -> RowsMeta:
        """The gradient of each bag's sum, as the table of a bag with the forward's weights."""
        return self.g._replace(weights=self.rows.weights, heads=self.rows.heads)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        device, context, (_, of_table, *of_weights) = self.device, call.context, wanted
        sums = RowsArg(pointer(g), call.segments.size, call.rows.column_stride)
        values, table, weights = sums.values, None, None
        if self.divide:
            if dtypes.is_half(self.dtype):
                return None
            _memory, values = context.allocate(g.nbytes)
            self.divide(context, sums, call.segments, values)
        if of_table:
            pattern = call.prepared._pattern_on(context.stream, "by_row")
            table = g.new_empty(*call.shapes["table"])
            rows = RowsArg(values, *sums[1:3], pattern.indices, call.rows.weights)
            summer = program_for(device, plan_csr_bag, device, "sum", None, self.sums, pattern.meta)
            summer(context, rows, pattern.segments, pointer(table))
        if any(of_weights):
            pattern = call.prepared._pattern_on(context.stream, "as_given")
            weights = g.new_empty(*call.shapes["weights"])
            dot = program_for(device, _plan_weights_grad, device, self.rows, pattern.meta)
            dot(context, pattern.over(call.rows), pattern.segments, values, NULL, pointer(weights))
        return (None, table, weights)[: len(wanted)]


def plan_csr(
    device: int | None, reduce: str, fill: Constant | None, table: RowsMeta, pattern: PatternMeta
) -> DifferentiableFold:
    """Plan a bag by the CSR form of some ``Bags``."""
    forward = plan_csr_bag(device, reduce, fill, table, pattern)
    return DifferentiableCsrBag(device, table, pattern.segments, {"reduce": reduce}, forward)


def _plan_weights_grad(device: int | None, rows: RowsMeta, pattern: PatternMeta) -> BagGrad:
    rows = rows._replace(indices=pattern.indices)
    return plan_bag_grad(device, "sum", False, True, rows, pattern.segments)
