"""The direct path of ``gather_dot``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import DType
from dindex._core.errors import Rejected
from dindex._core.operands import NO_ROWS, contiguous_rows, table_with_heads
from dindex._core.programs import (
    DotProgram,
    RowsArg,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
    TableArg,
    program_for,
    size_class,
)
from dindex._kernels import backend_on
from dindex._ops.bag.programs import plan_transposed_sum
from dindex._ops.segments.prepared import SEGMENT_MODES
from dindex.torch._direct.call import Differentiable, SavedCall, pointer
from dindex.torch._direct.node import with_backward
from dindex.torch._tensors import FLOAT_DTYPES, INDEX_DTYPES, address_of, context_for


def gather_dot(a: Any, i: Any, b: Any, j: Any, *, mode: Any = "raise") -> Tensor | None:
    if type(mode) is not str or mode not in SEGMENT_MODES or not (place := context_for(a, i, b, j)):
        return None
    (device, context), shapes, pairs = place, {"a": a.shape, "b": b.shape}, i.numel()
    (a_shape, b_shape), dtype, indices = shapes.values(), a.dtype, INDEX_DTYPES.get(i.dtype)
    if dtype not in FLOAT_DTYPES or b.dtype != dtype or indices is None or j.dtype != i.dtype:
        return None
    if len(a_shape) < 2 or (row := a_shape[1:]) != b_shape[1:] or not i.ndim or i.shape != j.shape:
        return None
    left = TableArg(a.data_ptr(), a_shape[0], i.data_ptr())
    right = TableArg(b.data_ptr(), b_shape[0], j.data_ptr())
    if (left.values | right.values) & 15:
        return None
    programs = program_for(
        device, _plan, device, dtype, row, size_class(left.length), size_class(right.length),
        indices, size_class(pairs), mode,
    )  # fmt: skip
    if not (out := address_of(result := a.new_empty(*i.shape, *row[:-1]))):
        return None
    try:
        programs.forward(context, left, right, pairs, out)
    except Rejected:
        return None
    segments = SegmentsArg(pairs, left.length, left.indices)
    call = SavedCall(programs, context, NO_ROWS[1], segments, shapes)
    return with_backward(result, call, {"a": a, "i": i, "b": b, "j": j}, a, b)


@dataclass(frozen=True)
class DifferentiableDot(Differentiable):
    """The gradient of each table is a bag of the other's rows, with ``g`` as its weights.

    ``rows`` and ``segments`` are those of the gradient of ``a``.
    """

    op = "gather_dot"

    forward: DotProgram

    @cached_property
    def backward_programs(self) -> tuple[SegmentProgram, SegmentProgram] | None:
        if dtypes.is_half(self.dtype):
            return None
        b, (indices, pairs, length, *_) = self.rows, self.segments
        assert indices is not None
        a = b._replace(length=length)
        return (
            plan_transposed_sum(self.device, b, indices, pairs, a.length),
            plan_transposed_sum(self.device, a, indices, pairs, b.length),
        )

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        if not (programs := self.backward_programs):
            return None
        (a, i, b, j), (a_shape, b_shape) = call.addresses, call.shapes.values()
        pairs, itemsize, weights = call.segments.rows, self.rows.column_stride, pointer(g)
        of_a = g.new_empty(*a_shape) if wanted[1] else None
        of_b = g.new_empty(*b_shape) if wanted[2] else None
        if of_a is not None:
            rows = RowsArg(b, b_shape[0], itemsize, j, weights)
            programs[0](call.context, rows, call.segments, pointer(of_a))
        if of_b is not None:
            rows = RowsArg(a, a_shape[0], itemsize, i, weights)
            programs[1](call.context, rows, SegmentsArg(pairs, b_shape[0], j), pointer(of_b))
        return None, of_a, of_b


def _plan(
    device: int | None, dtype: torch.dtype, row: torch.Size, a_length: int, b_length: int,
    indices: DType, pairs: int, mode: str,
) -> DifferentiableDot:  # fmt: skip
    own, heads = FLOAT_DTYPES[dtype], row[:-1].numel()
    rows = contiguous_rows(own, b_length, row.numel(), 0, heads)._replace(indices=indices)
    table = table_with_heads(rows)
    forward = backend_on(device).plan_dot(table, table, pairs, mode == "drop", own)
    segments = SegmentsMeta(indices, pairs, a_length)
    return DifferentiableDot(device, rows, segments, {"mode": mode}, forward)
