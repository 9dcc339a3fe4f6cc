"""The direct path of ``embedding_bag``."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import Constant, DType
from dindex._core.operands import Operands, contiguous_rows
from dindex._core.programs import (
    NULL,
    Context,
    RowsArg,
    RowsMeta,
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
from dindex.torch._direct.csr_bag import plan_csr
from dindex.torch._direct.node import with_backward
from dindex.torch._direct.segments import DifferentiableFold, is_unset_or, options_of, segments_of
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
    inputs, prepared = (table,) if weights is None else (table, weights), None
    if type(indices) is Bags:
        prepared, indices = indices, indices._tensors[0]
    plain_ids = () if ids is None or type(ids) is Segments else (ids,)
    if not (place := context_for(indices, *inputs, *plain_ids)):
        return None
    if not (described := _describe_table(table, indices, weights)):
        return None
    (device, context), (table_meta, rows), programs = place, described, None
    fill = fill_for(fill_value, FLOAT_DTYPES[table.dtype])
    if prepared:
        fits = ids is None and rows.length == prepared.num_rows
        if fits and (pattern := prepared._pattern_on(context.stream, "by_bag")):
            programs = program_for(device, plan_csr, device, reduce, fill, table_meta, pattern.meta)
            rows, segments = pattern.over(rows), pattern.segments
    elif operands := _bags_of(indices, ids, num_segments, sorted, mode, *place):
        (meta, segments), dtype = operands, INDEX_DTYPES[indices.dtype]
        programs = program_for(device, _plan, device, reduce, fill, table_meta, dtype, mode, meta)
    if not programs or not is_unset_or(num_segments, segments.size):
        return None
    shapes, saved = {"table": (shape := table.shape)}, {"indices": indices}
    if ids is not None:
        saved["ids"] = ids
    if weights is not None:
        shapes["weights"], saved["weights"] = weights.shape, weights
        if weights.requires_grad:
            saved["table"] = table
    call = SavedCall(programs, context, rows, segments, shapes, prepared)
    if not programs.run(call, ids, result := table.new_empty(segments.size, *shape[1:])):
        return None
    return with_backward(result, call, saved, *inputs)


@dataclass(frozen=True)
class DifferentiableBag(DifferentiableFold):
    """A bag by plain indices. Its backward is a ``BagGrad``."""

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
    device: int | None, reduce: str, fill: Constant | None, table: RowsMeta, indices: DType,
    mode: str, segments: SegmentsMeta,
) -> DifferentiableFold:  # fmt: skip
    rows = table._replace(indices=indices, drop=mode == "drop")
    forward, _ = plan_fold(device, reduce, fill, rows, segments)
    options = options_of(segments, reduce=reduce, mode=mode)
    return DifferentiableBag(device, rows, segments, options, forward)


def _describe_table(table: Any, indices: Any, weights: Any) -> tuple[RowsMeta, RowsArg] | None:
    """Describe a table of floats with its weights. The metadata leaves the indices out."""
    dtype, shape, entries = FLOAT_DTYPES.get(table.dtype), table.shape, indices.shape
    if dtype is None or not (shape and entries) or indices.dtype not in INDEX_DTYPES:
        return None
    length, values, factors, heads = shape[0], pointer(table), NULL, 0
    if weights is not None:
        own, factors, heads = weights.shape, pointer(weights), weights.numel() // indices.numel()
        if own != entries + shape[1 : 1 + len(own) - len(entries)] or weights.dtype != table.dtype:
            return None
        if dtype.itemsize < 4 or (values | factors) & 15:
            return None
    meta = contiguous_rows(dtype, size_class(length), table.numel() // length, values & 15, heads)
    return meta, RowsArg(values, length, dtype.itemsize, pointer(indices), factors)


def _bags_of(
    indices: Any, ids: Any, size: Any, sorted: bool, mode: str, device: int | None, context: Context
) -> Operands | None:
    """Describe the ids of flat indices, or with no ids the segments that make each row a bag."""
    if indices.ndim != (2 if ids is None else 1):
        return None
    if ids is not None:
        return segments_of(ids, indices.numel(), size, sorted, mode, device, context)
    bags, length = indices.shape
    meta = SegmentsMeta(
        None, size_class(bags * length), size_class(bags), True, False, True, False, 0, True,
        length == 1,
    )  # fmt: skip
    return meta, SegmentsArg(bags * length, bags, NULL, NULL, NULL, length, length)
