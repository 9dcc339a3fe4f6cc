"""The direct path of ``gather``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core.dtypes import DType
from dindex._core.errors import Rejected
from dindex._core.operands import NO_ROWS, contiguous_rows
from dindex._core.programs import (
    IndexProgram,
    RowsArg,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._ops.direct import plan_fold, plan_gather
from dindex.torch._direct.call import Differentiable, SavedCall, pointer
from dindex.torch._direct.node import with_backward
from dindex.torch._tensors import FLOAT_DTYPES, INDEX_DTYPES, address_of, context_for


def gather(
    x: Any, indices: Any, axis: Any = 0, *, mode: Any = "raise", wrap_negative: Any = True,
    **others: Any,
) -> Tensor | None:  # fmt: skip
    if type(mode) is not str or mode != "raise":
        return None
    if others or type(axis) is not int or axis or type(wrap_negative) is not bool:
        return None
    if not (place := context_for(x, indices)) or x.dtype not in FLOAT_DTYPES:
        return None
    (device, context), shape, dtype = place, x.shape, INDEX_DTYPES.get(indices.dtype)
    if not (shape and indices.ndim) or dtype is None:
        return None
    length, count, source, points = shape[0], indices.numel(), x.data_ptr(), indices.data_ptr()
    programs = program_for(
        device, _plan, device, x.dtype, size_class(length), x.numel() // length, source & 15,
        dtype, size_class(count), points & 15, wrap_negative,
    )  # fmt: skip
    if not (out := address_of(result := x.new_empty(*indices.shape, *shape[1:]))):
        return None
    try:
        programs.forward(context, source, points, out, count, length)
    except Rejected:
        return None
    segments = SegmentsArg(count, length, points)
    call = SavedCall(programs, context, NO_ROWS[1], segments, {"x": shape})
    return with_backward(result, call, {"indices": indices}, x)


@dataclass(frozen=True)
class DifferentiableGather(Differentiable):
    """The backward is a sum. Its rows are those of ``g``, and its ids are the indices."""

    op = "gather"

    forward: IndexProgram

    @cached_property
    def backward_program(self) -> SegmentProgram:
        return plan_fold(self.device, "sum", None, self.rows, self.segments)[0]

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        result, segments = g.new_empty(*call.shapes["x"]), call.segments
        rows = RowsArg(pointer(g), segments.rows, self.rows.column_stride)
        self.backward_program(call.context, rows, segments, pointer(result))
        return None, result


def _plan(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    indices: DType, count: int, index_misalignment: int, signed: bool,
) -> DifferentiableGather:  # fmt: skip
    own = FLOAT_DTYPES[dtype]
    forward = plan_gather(device, own, length, width, misalignment, indices, count, signed)
    assert forward is not None
    segments = SegmentsMeta(indices, count, length, False, True, True, signed, index_misalignment)
    rows = contiguous_rows(own, count, width)
    return DifferentiableGather(device, rows, segments, {"wrap_negative": signed}, forward)
