"""The shapes and dtypes of a call's results, before it runs. Sizes may be symbolic."""

from typing import Any, TypeAlias

import torch

from dindex._ops import layout, options
from dindex._ops.reductions import reduction_of
from dindex._spec import dtypes
from dindex._spec.dtypes import DType
from dindex._spec.reducers import REDUCERS, WEIGHTED
from dindex.torch._segments import IDS
from dindex.torch._tensors import numpy_dtype, torch_dtype

#: An operator's arguments, as attributes.
Call: TypeAlias = Any
#: ``None`` is a length that depends on values.
Form: TypeAlias = tuple[tuple[Any, ...], torch.dtype]

WAYS: dict[str, layout.Way] = {
    "gather": layout.by_axis,
    "gather_nd": layout.by_points,
    "take_along_axis": layout.along_axis,
}


def result_forms(name: str, c: Call) -> list[Form]:
    match name:
        case "gather" | "gather_nd" | "take_along_axis":
            axis, batch = getattr(c, "axis", 0), getattr(c, "batch_dims", 0)
            return [(WAYS[name](tuple(c.x.shape), c.indices, axis, batch).shape, c.x.dtype)]
        case "scatter" | "scatter_nd" | "scatter_along_axis" | "reverse_sequence":
            return [(c.x.shape, c.x.dtype)]
        case "sequence_mask":
            return [((*c.lengths.shape, c.maxlen), c.dtype)]
        case "one_hot":
            shape = _replaced((*c.indices.shape, 1), c.axis, 0, c.depth)
            return [(shape[:-1], c.dtype)]
        case "one_hot_to_index":
            return [(_replaced(c.x.shape, c.axis, 1), torch.int64)]
        case "validate_segment_ids":
            return []
        case "segment_ranges":
            return [((_count(c),), torch.int64)] * 2
        case "segment_reduce":
            weights = c.weights if c.reduce in WEIGHTED else None  # The call refuses the others.
            dtype = _reduced(c.reduce, _common(c.data), c.dtype, weights)
            return [(_by_segment(c), dtype)]
        case "segment_quantile":
            return [((len(c.q), *_by_segment(c)), _reduced("mean", _common(c.data)))]
        case "segment_topk":
            return [(_by_segment(c, c.k), dtype) for dtype in (c.data.dtype, torch.int64)]
        case "segment_argsort":
            return [(c.data.shape, torch.int64)]
        case "segment_scan":
            return [(c.data.shape, _reduced(c.reduce, _common(c.data)))]
        case "segment_softmax":
            return [(c.data.shape, _reduced("mean", _common(c.data)))]
        case "segment_cumsum":
            return [(c.data.shape, _reduced("sum", _common(c.data)))]
        case "embedding_bag":
            bags = c.indices.shape[:1] if c.ids is None else (_count(c),)
            row = _common(c.table)
            row = row if c.weights is None else dtypes.weighted(row, _common(c.weights))
            return [((*bags, *c.table.shape[1:]), _reduced(c.reduce, row))]
        case "gather_dot":
            heads = torch.broadcast_shapes(c.a.shape[1:-1], c.b.shape[1:-1])
            return [((*c.i.shape, *heads), _reduced("sum", _common(c.a, c.b)))]
        case "factorize":
            return [(c.labels.shape, torch.int64), ((None,), c.labels.dtype)]
        case "index_of":
            return [(c.labels.shape, torch.int64)]
        case "pad":
            count, axes = (
                (c.form[1], labelled(c.lengths, c.form)) if c.form else (c.lengths.numel(), 1)
            )
            return [((count, c.maxlen, *c.values.shape[axes:]), c.values.dtype)]
        case "unpad":
            return [((None, *c.padded.shape[2:]), c.padded.dtype)]
        case "grad.segment_reduce":
            return [(c.data.shape, torch_dtype(_common(c.g, c.data)))]
        case "grad.segment_softmax":
            return [(c.result.shape, c.result.dtype)]
        case "grad.embedding_bag":
            return [(getattr(c, c.wrt).shape, c.g.dtype)]
    raise KeyError(name)


def labelled(ids: torch.Tensor, form: list[int]) -> int:
    """The number of axes that are labelled."""
    return ids.ndim if not form or form[0] == IDS else 1


def _by_segment(c: Call, *more: Any) -> tuple[Any, ...]:
    return _replaced(c.data.shape, c.axis, labelled(c.ids, c.form), _count(c), *more)


def _count(c: Call) -> Any:
    count = c.form[1] if c.form else c.num_segments
    return options.size(count, "num_segments") if type(count) is int else count


def _replaced(shape: tuple[Any, ...], axis: int, count: int, *new: Any) -> tuple[Any, ...]:
    axis = options.axis_of(axis, len(shape))
    return *shape[:axis], *new, *shape[axis + count :]


def _common(a: torch.Tensor, b: torch.Tensor | None = None) -> DType:
    own = numpy_dtype(a.dtype)
    return own if b is None else dtypes.promoted(own, numpy_dtype(b.dtype))


def _reduced(
    reduce: str, data: DType, dtype: torch.dtype | None = None, weights: torch.Tensor | None = None
) -> torch.dtype:
    options.choice(reduce, "reduce", REDUCERS)
    given, factors = dtype and numpy_dtype(dtype), None if weights is None else _common(weights)
    return torch_dtype(reduction_of(reduce, data, given, weights=factors).dtype)
