"""The direct path of ``segment_softmax``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.operands import contiguous_rows
from dindex._core.programs import NULL, RowsArg, SegmentProgram, SegmentsMeta, program_for
from dindex._kernels import backend_on
from dindex.torch._direct.call import SavedCall, pointer
from dindex.torch._direct.node import with_backward
from dindex.torch._direct.segments import DifferentiableFold, options_of, rows_by_segment
from dindex.torch._tensors import FLOAT_DTYPES


def segment_softmax(
    data: Any, ids: Any, num_segments: Any = None, *, axis: Any = 0, sorted: Any = False,
    mode: Any = "raise",
) -> Tensor | None:  # fmt: skip
    if not (found := rows_by_segment(data, ids, num_segments, axis, sorted, mode)):
        return None
    device, context, shape, rows, width, meta, segments = found
    programs = program_for(device, _plan, device, data.dtype, width, rows.values & 15, meta)
    call = SavedCall(programs, context, rows, segments, {"data": shape})
    if not programs.run(call, ids, result := torch.empty_like(data)):
        return None
    return with_backward(result, call, {"result": result, "ids": ids}, data)


@dataclass(frozen=True)
class DifferentiableSoftmax(DifferentiableFold):
    op = "segment_softmax"

    @cached_property
    def backward_program(self) -> SegmentProgram:
        wide = dtypes.widened(self.dtype)
        rows = self.rows._replace(misalignment=0, weights=wide, heads=self.rows.width)
        return backend_on(self.device).plan_softmax_grad(self.dtype, rows, self.checked)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        program, result = self.backward_program, torch.empty_like(g)
        softmax, itemsize = call.addresses[0], call.rows.column_stride
        g = g if itemsize > 2 else g.float()
        rows = RowsArg(softmax, call.rows.length, itemsize, NULL, pointer(g))
        program(call.context, rows, call.segments_for(program.uses_csr), pointer(result))
        return None, result


def _plan(
    device: int | None, dtype: torch.dtype, width: int, misalignment: int, segments: SegmentsMeta
) -> DifferentiableSoftmax:
    rows = contiguous_rows(own := FLOAT_DTYPES[dtype], segments.rows, width, misalignment)
    forward = backend_on(device).plan_softmax(own, rows, segments)
    return DifferentiableSoftmax(device, rows, segments, options_of(segments), forward)
