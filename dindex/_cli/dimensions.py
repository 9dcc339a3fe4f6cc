"""The names of axes: checked between a job's inputs, and passed on to its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da

from dindex._spec.dimensions import Dims, chosen

_LIKE_INPUT = {
    "grad.segment_reduce": "data",
    "grad.segment_softmax": "result",
    "index_of": "labels",
    "reverse_sequence": "x",
    "scatter": "x",
    "scatter_along_axis": "x",
    "scatter_nd": "x",
    "segment_cumsum": "data",
    "segment_scan": "data",
    "segment_softmax": "data",
}


class _Named(da.Array):
    dims: Dims


def named(x: da.Array, dims: Dims) -> da.Array:
    """``x`` with names that an op checks as it does those of a ``DataArray``."""
    result = _Named(x.dask, x.name, x.chunks, x.dtype)
    result.dims = tuple(dims)
    return result


def result_dims(
    operation: str, dims: Mapping[str, Dims], call: Mapping[str, Any], results: Sequence[da.Array]
) -> list[tuple[str, ...]]:
    """Names that xarray accepts: none twice in an array, and each with one length in a group."""
    dims = {name: chosen(given) or (None,) * call[name].ndim for name, given in dims.items()}
    lengths: dict[str, int] = {}
    found = []
    for number, x in enumerate(results):
        wanted, names = _inherited(operation, dims, call, number), []
        for axis, length in enumerate(x.shape):
            given = wanted[axis] if len(wanted) == x.ndim else None
            name = given if given and isinstance(given, str) else f"dim_{axis}"
            while name in names or lengths.setdefault(name, length) != length:
                name += "_"
            names.append(name)
        found.append(tuple(names))
    return found


def _inherited(name: str, dims: Mapping[str, Dims], call: Mapping[str, Any], number: int) -> Dims:
    if name in _LIKE_INPUT:
        return dims[_LIKE_INPUT[name]]
    axis, batch = call.get("axis") or 0, call.get("batch_dims") or 0
    match name:
        case "gather":
            return _replaced(dims["x"], axis, 1, dims["indices"][batch:])
        case "gather_nd":
            return *dims["indices"][:-1], *dims["x"][batch + call["indices"].shape[-1] :]
        case "take_along_axis":
            return _replaced(dims["x"], axis, 1, (dims["indices"][axis],))
        case "embedding_bag":
            return "segment", *dims["table"][1:]
        case "grad.embedding_bag":
            return dims[call["wrt"]]
        case "factorize":
            return ("segment",) if number else dims["labels"]
        case "segment_ranges":
            return ("segment",)
        case "segment_quantile" if isinstance(call["q"], tuple | list):
            return "quantile", *_replaced(dims["data"], axis, len(dims["ids"]), ("segment",))
        case "segment_topk":
            return _replaced(dims["data"], axis, len(dims["ids"]), ("segment", "position"))
        case "sequence_mask":
            return *dims["lengths"], "position"
        case "one_hot":
            return _replaced((*dims["indices"], None), axis, 0, ("class",))[:-1]
        case "one_hot_to_index":
            return _replaced(dims["x"], axis, 1, ())
        case "pad":
            return *dims["lengths"], "position", *dims["values"][1:]
        case "unpad":
            return None, *dims["padded"][len(dims["lengths"]) + 1 :]
    if "skipna" in call:
        return _replaced(dims["data"], axis, len(dims["ids"]), ("segment",))
    return ()


def _replaced(dims: Dims, axis: int, count: int, new: Dims) -> Dims:
    axis %= len(dims) or 1
    return *dims[:axis], *new, *dims[axis + count :]
