"""What the direct calls that take segment ids share: describing the ids, and the forward."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.operands import Operands, describe_ids
from dindex._core.programs import (
    NULL,
    Context,
    RowsArg,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import REDUCERS
from dindex._ops.segments.prepared import SEGMENT_MODES
from dindex.torch._direct.call import Differentiable, SavedCall, pointer
from dindex.torch._prepared import Segments
from dindex.torch._tensors import FLOAT_DTYPES, INDEX_DTYPES, address_of, context_for


@dataclass(frozen=True)
class DifferentiableFold(Differentiable):
    """An op whose forward folds the rows of each segment."""

    forward: SegmentProgram

    @cached_property
    def keeps_counts(self) -> bool:
        """Whether the forward can spare the backward two launches by keeping its counts."""
        divides = "reduce" in self.options and REDUCERS[self.options["reduce"]].divides
        segments = self.segments
        return divides and self.device is not None and not (segments.reused or segments.has_runs)

    def run(self, call: SavedCall, ids: Any, result: Tensor) -> bool:
        """Run the forward into ``result``. Return false if the operator must take the call over."""
        if not (out := address_of(result)):
            return False
        segments, counts = call.segments, NULL
        if type(ids) is Segments:
            call.prepared = ids
            segments = call.segments_for(self.forward.uses_csr)
        elif self.keeps_counts:
            call.counts = result.new_empty(segments.size, dtype=torch.int64)
            counts = pointer(call.counts)
        try:
            self.forward(call.context, call.rows, segments, out, counts)
        except Rejected:
            return False
        return True


def options_of(segments: SegmentsMeta, **more: Any) -> dict[str, Any]:
    """Return the options that give the op's own backward these segments."""
    return {"sorted": segments.sorted, "mode": "drop" if segments.drop else "raise", **more}


def rows_by_segment(
    data: Any, ids: Any, size: Any, axis: Any, sorted: Any, mode: Any
) -> tuple[int | None, Context, torch.Size, RowsArg, int, SegmentsMeta, SegmentsArg] | None:
    """Describe float data, its shape and width, and the segments of its rows."""
    if type(axis) is not int or axis:
        return None
    place = context_for(data) if type(ids) is Segments else context_for(data, ids)
    if not (place and data.dtype in FLOAT_DTYPES and (shape := data.shape)):
        return None
    length = shape[0]
    if not (operands := segments_of(ids, length, size, sorted, mode, *place)):
        return None
    rows = RowsArg(data.data_ptr(), length, data.element_size())
    return *place, shape, rows, data.numel() // length, *operands


def segments_of(
    ids: Any, count: int, size: Any, sorted: Any, mode: Any, device: int | None, context: Context
) -> Operands | None:
    """Describe ``Segments``, or plain contiguous ids, that label ``count`` rows."""
    if type(sorted) is not bool or type(mode) is not str or mode not in SEGMENT_MODES:
        return None
    if type(ids) is Segments:
        if not (operands := ids._operands_on(device, context.stream)):
            return None
        meta, (rows, own, *_) = operands
        fits = own and rows == count and is_unset_or(size, own)
        return operands if fits and (meta.sorted or not sorted) else None
    dtype = INDEX_DTYPES.get(ids.dtype)
    if dtype is None or ids.shape != (count,):
        return None
    if size is None and mode == "raise" and dtype.kind == "i":
        size = int(ids.max()) + 1
    if type(size) is not int or not 0 < size <= UNBOUNDED:
        return None
    return describe_ids(dtype, ids.data_ptr(), count, size, sorted, mode == "drop")


def is_unset_or(num_segments: Any, size: int) -> bool:
    """Return whether a call's ``num_segments`` agrees with the ``size`` of its segments."""
    return num_segments is None or (type(num_segments) is int and num_segments == size)
