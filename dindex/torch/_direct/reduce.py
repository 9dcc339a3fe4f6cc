"""The direct path of ``segment_reduce``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core.dtypes import Constant
from dindex._core.operands import contiguous_rows
from dindex._core.programs import RowsArg, SegmentProgram, SegmentsMeta, program_for
from dindex._core.reducers import LINEAR, Grad, reducers_with
from dindex._kernels import backend_on
from dindex._ops.direct import plan_fold
from dindex._ops.options import fill_for
from dindex._ops.reduce.programs import plan_linear_grad
from dindex._ops.reduce.reductions import reduction_of
from dindex.torch._direct.call import FILLS, SavedCall, pointer
from dindex.torch._direct.node import with_backward
from dindex.torch._direct.segments import DifferentiableFold, options_of, rows_by_segment
from dindex.torch._tensors import FLOAT_DTYPES

#: The reducers whose backward is a program. Their result has the dtype of float data.
_REDUCERS = frozenset(reducers_with(lambda reducer: reducer.grad in (Grad.LINEAR, Grad.EXTREME)))


def segment_reduce(
    data: Any, ids: Any, num_segments: Any = None, *, reduce: Any, axis: Any = 0,
    sorted: Any = False, mode: Any = "raise", fill_value: Any = None, **others: Any,
) -> Tensor | None:  # fmt: skip
    if others or type(reduce) is not str or type(fill_value) not in FILLS:
        return None
    if reduce not in _REDUCERS:
        return None
    if not (found := rows_by_segment(data, ids, num_segments, axis, sorted, mode)):
        return None
    device, context, shape, rows, width, meta, segments = found
    programs = program_for(
        device, _plan, device, data.dtype, width, rows.values & 15, meta, reduce,
        None if fill_value is None else fill_for(fill_value, FLOAT_DTYPES[data.dtype]),
    )  # fmt: skip
    call = SavedCall(programs, context, rows, segments, {"data": shape})
    if not programs.run(call, ids, result := data.new_empty(segments.size, *shape[1:])):
        return None
    saved = {"ids": ids, "data": data} if programs.saves_data else {"ids": ids}
    return with_backward(result, call, saved, data)


@dataclass(frozen=True)
class DifferentiableReduce(DifferentiableFold):
    op = "segment_reduce"

    saves_data: bool

    @cached_property
    def backward_program(self) -> SegmentProgram:
        name = self.options["reduce"]
        if not self.saves_data:
            return plan_linear_grad(self.device, name, self.g, self.checked)
        op = reduction_of(name, self.dtype).lead.op
        assert op is not None
        planner = backend_on(self.device).plan_extreme_grad
        return planner(op, True, self.dtype, self.rows, self.checked)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        program, result = self.backward_program, g.new_empty(*call.shapes["data"])
        segments = call.segments_for(program.uses_csr)
        if self.saves_data:
            program(call.context, call.rows, segments, pointer(result), pointer(g))
        else:
            rows = RowsArg(pointer(g), segments.size, call.rows.column_stride)
            program(call.context, rows, segments, pointer(result), call.counts_address)
        return None, result


def _plan(
    device: int | None, dtype: torch.dtype, width: int, misalignment: int, segments: SegmentsMeta,
    reduce: str, fill: Constant | None,
) -> DifferentiableReduce:  # fmt: skip
    rows = contiguous_rows(FLOAT_DTYPES[dtype], segments.rows, width, misalignment)
    forward, _ = plan_fold(device, reduce, fill, rows, segments)
    options = options_of(segments, reduce=reduce)
    return DifferentiableReduce(device, rows, segments, options, forward, reduce not in LINEAR)
