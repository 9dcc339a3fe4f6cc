"""Leave out nulls among integers, by giving their rows an id that is out of range."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import dask.array as da
import numpy as np

import dindex
from dindex._core.reducers import REDUCERS, Finish, reducers_with
from dindex._io.errors import naming
from dindex._io.inputs import MORE, Input

_FINDING_ROWS = reducers_with(lambda reducer: reducer.finish is Finish.POSITION)

Arguments = dict[str, Any]
#: Turns the results of a call that was changed into those of the call that was asked for.
Restore = Callable[[list[da.Array]], list[da.Array]]


def without_nulls(
    operation: str, inputs: Mapping[str, Input], call: Arguments
) -> tuple[Arguments, Restore]:
    """Rewrite a call to skip the nulls that its options allow. Any other stays an error."""
    nullable = {name for name, source in inputs.items() if source.plan.nullable}
    if call.get("mode") in ("drop", "fill"):
        for name in nullable & {"ids", "indices", "i", "j"}:
            call = _without_null_ids(inputs[name], name, call)
    if call.get("skipna") and "data" in nullable and call["data"].size:
        skip = _without_null_scan_values if operation == "segment_scan" else _without_null_data
        return skip(inputs["data"], call)
    if operation == "factorize" and nullable:
        return _with_missing_keys({name: inputs[name] for name in nullable}, call)
    if "labels" in nullable and call["mode"] == "fill":
        labels, nulls = inputs["labels"].array_and_nulls()
        return call | {"labels": labels}, lambda found: [
            da.where(nulls, call["fill_value"], *found)
        ]
    return call, list


def _with_missing_keys(sources: Mapping[str, Input], call: Arguments) -> tuple[Arguments, Restore]:
    """Add a part to the key that is NaN where another is null, and otherwise constant."""
    read = {name: source.array_and_nulls() for name, source in sources.items()}
    nulls = reduce(operator.or_, (own for _, own in read.values()))
    last = {f"{MORE}nulls": da.where(nulls, np.float32("nan"), np.float32(0))}
    return call | {name: x for name, (x, _) in read.items()} | last, lambda results: results[:-1]


def _without_null_scan_values(source: Input, call: Arguments) -> tuple[Arguments, Restore]:
    """Replace each null by the scan's identity, as its row still needs an answer."""
    data, nulls = source.array_and_nulls()
    if call["reduce"] == "last":
        raise ValueError(f"a forward fill of {source.spec} needs NaN, which {data.dtype} lacks")
    if call["reduce"] == "count":
        return call | {"data": ~nulls, "reduce": "sum"}, list
    (state,) = REDUCERS[call["reduce"]].states
    assert state.op is not None
    neutral = state.op.identity(data.dtype)
    return call | {"data": da.where(nulls, data.dtype.type(neutral), data)}, list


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
    """Give each value the flat position in the result that it goes to, and each null -1."""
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
        return flat, list
    if (weights := call.get("weights")) is not None:
        weights = weights[(..., *[None] * len(after))]
        flat["weights"] = da.broadcast_to(weights, data.shape).rechunk(data.chunks, method="tasks")
    finds_rows, fill = call.get("reduce") in _FINDING_ROWS, call["fill_value"]

    def as_rows(found: da.Array, none: int) -> da.Array:
        return da.where(found < 0, none, found // math.prod(after) % ids.size)

    def unflatten(x: da.Array) -> da.Array:
        if "k" in call:
            x, at = da.moveaxis(x.reshape(*before, size, *after, call["k"]), -1, axis + 1), axis
        else:
            x, at = x.reshape(*x.shape[:-1], *before, size, *after), axis + x.ndim - 1
        return x.rechunk({at: call["chunks"]}) if call["chunks"] else x

    def restore(results: list[da.Array]) -> list[da.Array]:
        if finds_rows:
            results = [as_rows(results[0], -1 if fill is None else int(fill))]
        elif "k" in call:
            results = [results[0], as_rows(results[1], -1)]
        return [*map(unflatten, results)]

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
