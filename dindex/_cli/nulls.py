"""Leave out nulls among integers, by giving their rows an id that is out of range."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import dask.array as da
import numpy as np

import dindex
from dindex._cli.failures import naming
from dindex._cli.inputs import Input

Arguments = dict[str, Any]
#: Turns the result of a call that was changed into that of the call that was asked for.
Restore = Callable[[da.Array], da.Array]


def without_nulls(inputs: Mapping[str, Input], call: Arguments) -> tuple[Arguments, Restore]:
    """The call that skips the nulls that the options allow. Any other stays an error."""
    nullable = {name for name, source in inputs.items() if source.plan.nullable}
    if call.get("mode") in ("drop", "fill"):
        for name in nullable & {"ids", "indices", "i", "j"}:
            call = _without_null_ids(inputs[name], name, call)
    if call.get("skipna") and "data" in nullable and call["data"].size:
        return _without_null_data(inputs["data"], call)
    return call, _unchanged


def _without_null_ids(source: Input, name: str, call: Arguments) -> Arguments:
    ids, nulls = source.array_and_nulls()
    if name == "ids" and call.get("sorted"):
        with naming(f"{source.spec}, not counting its nulls"):
            _check_ids(call | {"ids": ids.ravel()[~nulls.ravel()]})
        call = call | {"sorted": False}
    # Not -1, which is an index like any other.
    wide = np.uint64 if ids.dtype == np.uint64 else np.int64
    return call | {name: da.where(nulls, wide(np.iinfo(wide).max), ids.astype(wide))}


def _without_null_data(source: Input, call: Arguments) -> tuple[Arguments, Restore]:
    """Each value is given the flat position in the result that it goes to, or -1."""
    _check_ids(call)
    data, nulls = source.array_and_nulls()
    ids, size, axis = call["ids"].astype(np.int64), call["num_segments"], call["axis"] % data.ndim
    before, after = data.shape[:axis], data.shape[axis + ids.ndim :]
    ids = ids[(..., *[None] * len(after))]
    cells: Any = 0
    for k in range(axis):
        cells = cells * data.shape[k] + _positions(data, k)
    cells = cells * size + ids
    for k in range(data.ndim - len(after), data.ndim):
        cells = cells * data.shape[k] + _positions(data, k)
    cells = da.where(nulls | (ids < 0) | (ids >= size), -1, cells)
    flat = call | {"data": data, "ids": cells, "mode": "drop", "sorted": False, "axis": 0}
    if not before + after:
        return flat, _unchanged

    finds_rows, fill = call.get("reduce") in ("argmin", "argmax"), call["fill_value"]

    def restore(result: da.Array) -> da.Array:
        if finds_rows:
            rows = result // math.prod(after) % ids.size
            result = da.where(result < 0, -1 if fill is None else int(fill), rows)
        result = result.reshape(*before, size, *after)
        return result.rechunk({axis: call["chunks"]}) if call["chunks"] else result

    flat |= {"num_segments": math.prod((*before, size, *after)), "chunks": None}
    return flat | {"fill_value": None if finds_rows else fill}, restore


def _check_ids(call: Arguments) -> None:
    """Make the checks that the changed call leaves out."""
    ids, size = call["ids"], call["num_segments"]
    if call["mode"] == "raise":
        dindex.validate_segment_ids(ids, size, sorted=call["sorted"])
    elif call["sorted"]:
        dindex.segment_ranges(ids, size, sorted=True, mode="drop")[1].sum().compute()


def _positions(x: da.Array, axis: int) -> da.Array:
    along = da.arange(x.shape[axis], chunks=(x.chunks[axis],), dtype=np.int64)
    return along[(..., *[None] * (x.ndim - axis - 1))]


def _unchanged(result: da.Array) -> da.Array:
    return result
