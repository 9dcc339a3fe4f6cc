"""The programs of a direct ``embedding_bag`` by ``Bags``, whose backward reads their transpose."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import Constant
from dindex._core.operands import contiguous_rows
from dindex._core.programs import NULL, RowsArg, RowsMeta, SegmentProgram, program_for
from dindex._core.reducers import REDUCERS, Finish
from dindex._kernels import backend_on
from dindex._ops.bag.programs import BagGrad, PatternMeta, plan_bag_grad, plan_csr_bag
from dindex.torch._direct.call import SavedCall, pointer
from dindex.torch._direct.segments import DifferentiableFold
from dindex.torch._tensors import FLOAT_DTYPES


@dataclass(frozen=True)
class DifferentiableCsrBag(DifferentiableFold):
    op = "embedding_bag"

    @cached_property
    def divide(self) -> SegmentProgram | None:
        """What turns ``g`` into the gradient of each bag's sum."""
        reducer, planner = (
            REDUCERS[self.options["reduce"]],
            backend_on(self.device).plan_divide_by_count,
        )
        root = reducer.finish is Finish.SQRT_N
        return planner(root, self.dtype, self.g, self.segments) if reducer.divides else None

    @cached_property
    def sums(self) -> RowsMeta:
        """That gradient, as the table of a bag that has the forward's weights."""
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


def plan_prepared(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int, heads: int,
    reduce: str, fill: Constant | None, pattern: PatternMeta,
) -> DifferentiableCsrBag:  # fmt: skip
    """With no weights there are 0 ``heads``."""
    rows = contiguous_rows(FLOAT_DTYPES[dtype], length, width, misalignment, heads)
    forward = plan_csr_bag(device, reduce, fill, rows, pattern)
    return DifferentiableCsrBag(device, rows, pattern.segments, {"reduce": reduce}, forward)


def _plan_weights_grad(device: int | None, rows: RowsMeta, pattern: PatternMeta) -> BagGrad:
    rows = rows._replace(indices=pattern.indices)
    return plan_bag_grad(device, "sum", False, True, rows, pattern.segments)
