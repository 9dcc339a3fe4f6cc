"""The direct path of ``embedding_bag``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import Constant, DType
from dindex._core.operands import Operands, contiguous_rows
from dindex._core.programs import (
    NULL,
    RowsArg,
    SegmentsArg,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._core.reducers import LINEAR, REDUCERS
from dindex._ops.bag.programs import BagGrad, plan_bag_grad
from dindex._ops.direct import plan_fold
from dindex._ops.options import fill_for
from dindex._ops.segments.prepared import SEGMENT_MODES
from dindex.torch._direct.call import FILLS, SavedCall, pointer
from dindex.torch._direct.csr_bag import plan_prepared
from dindex.torch._direct.node import with_backward
from dindex.torch._direct.segments import DifferentiableFold, options_of, segments_of
from dindex.torch._prepared import Bags, Segments
from dindex.torch._tensors import FLOAT_DTYPES, INDEX_DTYPES, context_for


def embedding_bag(
    table: Any, indices: Any, ids: Any = None, num_segments: Any = None, *, reduce: Any = "sum",
    weights: Any = None, sorted: Any = False, mode: Any = "raise", fill_value: Any = None,
    **others: Any,
) -> Tensor | None:  # fmt: skip
    if others or not type(reduce) is type(mode) is str or type(fill_value) not in FILLS:
        return None
    if reduce not in LINEAR or mode not in SEGMENT_MODES or type(sorted) is not bool:
        return None
    inputs, bags = (table,) if weights is None else (table, weights), None
    if type(indices) is Bags:
        bags, indices = indices, indices._tensors[0]
    if not (place := context_for(indices, *inputs, *_tensors_of(ids))):
        return None
    (device, context), shape, entries = place, table.shape, indices.shape
    dtype, count = INDEX_DTYPES.get(indices.dtype), indices.numel()
    if not shape or dtype is None or table.dtype not in FLOAT_DTYPES:
        return None
    rows = RowsArg(
        pointer(table), shape[0], table.element_size(), pointer(indices),
        NULL if weights is None else pointer(weights),
    )  # fmt: skip
    shapes, saved, heads = {"table": shape}, {"indices": indices}, 0
    if weights is not None:
        shapes["weights"], saved["weights"] = (own := weights.shape), weights
        if own != entries + shape[1 : 1 + len(own) - len(entries)] or weights.dtype != table.dtype:
            return None
        if rows.column_stride < 4 or (rows.values | rows.weights) & 15:
            return None
        heads = weights.numel() // count
        if weights.requires_grad:
            saved["table"] = table
    key = (
        device, table.dtype, size_class(shape[0]), table.numel() // shape[0], rows.values & 15,
        heads, reduce, fill_for(fill_value, FLOAT_DTYPES[table.dtype]),
    )  # fmt: skip
    programs: DifferentiableFold
    if bags:
        fits = ids is num_segments is None and shape[0] == bags.num_rows
        if not (pattern := fits and bags._pattern_on(context.stream, "by_bag")):
            return None
        programs = program_for(device, plan_prepared, *key, pattern.meta)
        rows, segments = pattern.over(rows), pattern.segments
    else:
        operands = None
        if ids is not None and len(entries) == 1:
            operands, saved["ids"] = (
                segments_of(ids, count, num_segments, sorted, mode, *place),
                ids,
            )
        elif ids is num_segments is None and len(entries) == 2:
            operands = _by_rows(*entries)
        if not operands:
            return None
        meta, segments = operands
        programs = program_for(device, _plan, *key, dtype, mode == "drop", meta)
    call = SavedCall(programs, context, rows, segments, shapes, bags)
    if not programs.run(call, ids, result := table.new_empty(segments.size, *shape[1:])):
        return None
    return with_backward(result, call, saved, *inputs)


@dataclass(frozen=True)
class DifferentiableBag(DifferentiableFold):
    op = "embedding_bag"

    @cached_property
    def backwards(self) -> dict[tuple[bool, ...], BagGrad]:
        """One for each set of inputs whose gradients have been wanted."""
        return {}

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        if (program := self.backwards.get(wanted)) is None:
            name, (_, of_table, *of_weights) = self.options["reduce"], wanted
            if REDUCERS[name].divides and (self.rows.drop or dtypes.is_half(self.dtype)):
                return None
            program = self.backwards[wanted] = plan_bag_grad(
                self.device, name, of_table, any(of_weights), self.rows, self.checked
            )
        table = g.new_empty(*call.shapes["table"]) if program.of_table else None
        weights = g.new_empty(*call.shapes["weights"]) if program.of_weights else None
        program(
            call.context, call.rows, call.segments_for(program.uses_csr), pointer(g),
            NULL if table is None else pointer(table),
            NULL if weights is None else pointer(weights), call.counts_address,
        )  # fmt: skip
        return (None, table, weights)[: len(wanted)]


def _plan(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int, heads: int,
    reduce: str, fill: Constant | None, indices: DType, drop: bool, segments: SegmentsMeta,
) -> DifferentiableBag:  # fmt: skip
    """With no weights there are 0 ``heads``."""
    rows = contiguous_rows(FLOAT_DTYPES[dtype], length, width, misalignment, heads)
    rows = rows._replace(indices=indices, drop=drop)
    options = options_of(segments, reduce=reduce) | {"mode": "drop" if drop else "raise"}
    forward, _ = plan_fold(device, reduce, fill, rows, segments)
    return DifferentiableBag(device, rows, segments, options, forward)


def _tensors_of(ids: Any) -> tuple[Any, ...]:
    return () if ids is None or type(ids) is Segments else (ids,)


def _by_rows(bags: int, length: int) -> Operands:
    """Describe the segments that make each row of some indices a bag."""
    meta = SegmentsMeta(
        None, size_class(bags * length), size_class(bags), True, False, True, False, 0, True,
        length == 1,
    )  # fmt: skip
    return meta, SegmentsArg(bags * length, bags, NULL, NULL, NULL, length, length)
