"""The direct path: the calls of a training step, as programs on the tensors' pointers.

Each function here has the signature of its op, and takes its most common calls: those on contiguous
tensors, along the first axis. It returns ``None`` for any other call and for any bad argument, and
the op's operator then runs it or names the fault. So a call gives the same result on either path.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.operands import Operands, describe_ids
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    SegmentsArg,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._ops.options import fill_for
from dindex.torch._differentiable import (
    DIRECT_REDUCERS,
    SavedCall,
    plan_bags,
    plan_gather,
    plan_reduce,
    plan_softmax,
)
from dindex.torch._node import with_backward
from dindex.torch._prepared import Segments
from dindex.torch._tensors import FLOAT_DTYPES, INDEX_DTYPES, address_of, context_for

_FILLS = frozenset([type(None), int, float])


def segment_reduce(
    data: Any, ids: Any, num_segments: Any = None, *, reduce: Any, axis: Any = 0,
    sorted: Any = False, mode: Any = "raise", fill_value: Any = None, **others: Any,
) -> Tensor | None:  # fmt: skip
    if others or type(reduce) is not str or type(fill_value) not in _FILLS:
        return None
    if reduce not in DIRECT_REDUCERS:
        return None
    if not (found := _by_segment(data, ids, num_segments, axis, sorted, mode)):
        return None
    device, context, shape, rows, width, meta, segments = found
    programs = program_for(
        device, plan_reduce, device, data.dtype, meta.rows, width, rows.values & 15, meta,
        reduce, None if fill_value is None else fill_for(fill_value, FLOAT_DTYPES[data.dtype]),
    )  # fmt: skip
    call = SavedCall(programs, context, rows, segments, {"data": shape})
    if not _run(call, ids, result := data.new_empty(segments.size, *shape[1:])):
        return None
    return with_backward(
        result, call, {"ids": ids, "data": data} if programs.saves_data else {"ids": ids}, data
    )


def segment_softmax(
    data: Any, ids: Any, num_segments: Any = None, *, axis: Any = 0, sorted: Any = False,
    mode: Any = "raise",
) -> Tensor | None:  # fmt: skip
    if not (found := _by_segment(data, ids, num_segments, axis, sorted, mode)):
        return None
    device, context, shape, rows, width, meta, segments = found
    programs = program_for(
        device,
        plan_softmax,
        device,
        data.dtype,
        meta.rows,
        width,
        rows.values & 15,
        meta,
    )
    call = SavedCall(programs, context, rows, segments, {"data": shape})
    if not _run(call, ids, result := torch.empty_like(data)):
        return None
    return with_backward(result, call, {"ids": ids, "result": result}, data)


def gather(
    x: Any, indices: Any, axis: Any = 0, *, wrap_negative: Any = True, **others: Any
) -> Tensor | None:
    if others or type(axis) is not int or axis or type(wrap_negative) is not bool:
        return None
    if not (place := context_for(x, indices)) or x.dtype not in FLOAT_DTYPES:
        return None
    (device, context), shape, dtype = place, x.shape, INDEX_DTYPES.get(indices.dtype)
    if not (shape and indices.ndim) or dtype is None:
        return None
    length, count, source, points = shape[0], indices.numel(), x.data_ptr(), indices.data_ptr()
    programs = program_for(
        device, plan_gather, device, x.dtype, size_class(length), x.numel() // length,
        source & 15, dtype, size_class(count), points & 15, wrap_negative,
    )  # fmt: skip
    if not (out := address_of(result := x.new_empty(*indices.shape, *shape[1:]))):
        return None
    try:
        programs.gather(context, source, points, Pointer(out), count, length)
    except Rejected:
        return None
    call = SavedCall(programs, context, _NO_ROWS, SegmentsArg(count, length, points), {"x": shape})
    return with_backward(result, call, {"indices": indices}, x)


def embedding_bag(
    table: Any, indices: Any, ids: Any = None, num_segments: Any = None, *, reduce: Any = "sum",
    weights: Any = None, sorted: Any = False, mode: Any = "raise", fill_value: Any = None,
    **others: Any,
) -> Tensor | None:  # fmt: skip
    if others or type(reduce) is not str or type(fill_value) not in _FILLS:
        return None
    inputs = (table,) if weights is None else (table, weights)
    if not (place := context_for(indices, *inputs, *_tensors_of(ids))):
        return None
    (device, context), shape, entries = place, table.shape, indices.shape
    dtype, count = INDEX_DTYPES.get(indices.dtype), indices.numel()
    if not shape or dtype is None or table.dtype not in FLOAT_DTYPES:
        return None
    if ids is not None:
        operands = len(entries) == 1 and _segments(ids, count, num_segments, sorted, mode, *place)
    else:
        operands = len(entries) == 2 and num_segments is None and _by_rows(entries, mode)
    if not operands:
        return None
    (meta, segments), shapes, saved, heads = operands, {"table": shape}, {"indices": indices}, 0
    if weights is not None:
        shapes["weights"], saved["weights"] = (own := weights.shape), weights
        if own != entries + shape[1 : 1 + len(own) - len(entries)] or weights.dtype != table.dtype:
            return None
        heads = weights.numel() // count
        if weights.requires_grad:
            saved["table"] = table
    rows = RowsArg(
        table.data_ptr(), shape[0], table.element_size(), indices.data_ptr(),
        weights.data_ptr() if heads else NULL,
    )  # fmt: skip
    programs = program_for(
        device, plan_bags, device, table.dtype, size_class(shape[0]),
        table.numel() // shape[0], rows.values & 15, dtype, heads, rows.weights & 15,
        mode == "drop", meta, reduce, fill_for(fill_value, FLOAT_DTYPES[table.dtype]),
    )  # fmt: skip
    call = SavedCall(programs, context, rows, segments, shapes)
    if not (programs and _run(call, ids, result := table.new_empty(segments.size, *shape[1:]))):
        return None
    if ids is not None:
        saved["ids"] = ids
    return with_backward(result, call, saved, *inputs)


DIRECT: dict[str, Callable[..., Tensor | None]] = {
    function.__name__: function
    for function in (segment_reduce, segment_softmax, gather, embedding_bag)
}
_NO_ROWS = RowsArg(NULL, 0, 0)


def _tensors_of(ids: Any) -> tuple[Any, ...]:
    return () if ids is None or type(ids) is Segments else (ids,)


def _by_segment(
    data: Any, ids: Any, size: Any, axis: Any, sorted: Any, mode: Any
) -> tuple[int | None, Context, torch.Size, RowsArg, int, SegmentsMeta, SegmentsArg] | None:
    """Describe float data, its shape and width, and the segments of its rows."""
    if type(axis) is not int or axis:
        return None
    place = context_for(data) if type(ids) is Segments else context_for(data, ids)
    if not (place and data.dtype in FLOAT_DTYPES and (shape := data.shape)):
        return None
    length = shape[0]
    if not (operands := _segments(ids, length, size, sorted, mode, *place)):
        return None
    rows = RowsArg(data.data_ptr(), length, data.element_size())
    return *place, shape, rows, data.numel() // length, *operands


def _segments(
    ids: Any, count: int, size: Any, sorted: Any, mode: Any, device: int | None, context: Context
) -> Operands | None:
    """Describe ``Segments``, or plain contiguous ids, that label ``count`` rows."""
    if type(sorted) is not bool or type(mode) is not str or mode not in ("raise", "drop"):
        return None
    if type(ids) is Segments:
        if not (operands := ids._operands_on(device, context.stream)):
            return None
        meta, (rows, own, *_) = operands
        fits = size is None or (type(size) is int and size == own)
        return operands if fits and own and rows == count and (meta.sorted or not sorted) else None
    dtype = INDEX_DTYPES.get(ids.dtype)
    if dtype is None or ids.shape != (count,):
        return None
    if size is None and mode == "raise" and dtype.kind == "i":
        size = int(ids.max()) + 1
    if type(size) is not int or not 0 < size <= UNBOUNDED:
        return None
    return describe_ids(dtype, ids.data_ptr(), count, size, sorted, mode == "drop")


def _by_rows(shape: tuple[int, ...], mode: Any) -> Operands | None:
    """Describe the segments that make each row of some indices a bag."""
    if type(mode) is not str or mode not in ("raise", "drop"):
        return None
    bags, length = shape
    meta = SegmentsMeta(
        None, size_class(bags * length), size_class(bags), True, False, True, False, 0, True,
        length == 1,
    )  # fmt: skip
    return meta, SegmentsArg(bags * length, bags, NULL, NULL, NULL, length, length)


def _run(call: SavedCall, ids: Any, result: Tensor) -> bool:
    """Run the forward into ``result``. Return false if the operator must take the call over."""
    if not (out := address_of(result)):
        return False
    programs, segments, counts = call.programs, call.segments, NULL
    if type(ids) is Segments:
        call.prepared = ids
        segments = call.segments_for(programs.forward)
    elif programs.keeps_counts:
        call.counts = result.new_empty(segments.size, dtype=torch.int64)
        counts = call.counts_address
    try:
        programs.forward(call.context, call.rows, segments, out, counts)
    except Rejected:
        return False
    return True
