"""Masks and one-hot rows, and the way back."""

from contextlib import suppress
from itertools import accumulate

import numpy as np

from dindex._core.arrays import Array, contiguous, device_of, namespace, native
from dindex._core.bits import nonzero
from dindex._core.dtypes import INT64, Constant
from dindex._core.errors import Rejected
from dindex._core.indexing import Lookup, along
from dindex._core.programs import program_for
from dindex._eager.checks import as_int64, first_true, raise_bad_index, resolve
from dindex._kernels import backend_of

_LABELS = Lookup(signed=False)


def one_hot(ids: Array, depth: int, on: Constant, off: Constant, mode: str) -> Array:
    """Return one-hot rows along a new last axis, or in mode "prefix" the rows of a mask."""
    ids, out = native(contiguous(ids)), namespace(ids).ndarray((*ids.shape, depth), on.dtype)
    if not out.size:
        if mode == "raise":
            resolve(ids, depth, _LABELS)
        return out
    backend = backend_of(ids)
    program = program_for(device_of(ids), backend.plan_one_hot, ids.dtype, on, off, mode)
    try:
        program(backend.context(), backend.pointer(ids), ids.size, depth, backend.pointer(out))
    except Rejected:
        raise_bad_index(ids, along((depth,), ids.shape, 0), _LABELS)
    return out


def one_hot_block(
    ids: Array, depth: int, on: Constant, off: Constant, mode: str, columns: range, first: int
) -> Array:
    """Return some ``columns`` of the rows of ``one_hot``."""
    if mode == "raise":
        ids, mode = resolve(ids, depth, _LABELS, first), "fill"
    shifted = as_int64(ids).clip(-1) - columns.start if columns.start else ids
    return one_hot(shifted, len(columns), on, off, mode)


def find_hot(x: Array, mode: str, fill: int, first: int = 0) -> Array:
    """Return the hot column of each row of 2-d ``x``."""
    out = namespace(x).empty(len(x), INT64)
    if x.size:
        with suppress(Rejected):
            backend_of(x).find_hot(native(x), mode, fill, out)
            return out
    out.fill(fill)
    if mode != "fill":
        _require_one(nonzero(native(x)).sum(axis=1), first)
    return out


def summarise(x: Array, mode: str) -> tuple[Array, Array, int]:
    """Summarise a block of columns: each row's hot column, its value or count, and the width."""
    if mode != "argmax" or not x.shape[1]:
        return find_hot(x, "fill", 0), nonzero(native(x)).sum(axis=1), x.shape[1]
    at = find_hot(x, mode, 0)
    return at, x[namespace(x).arange(len(x)), at], x.shape[1]


def merge_partials(
    summaries: list[tuple[Array, Array, int]], mode: str, fill: int, first: int
) -> Array:
    """Find the hot column of whole rows, from the summaries of their blocks."""
    finds, values, widths = zip(*[s for s in summaries if s[2]] or summaries[:1], strict=True)
    xp, lows = namespace(finds[0]), accumulate(widths, initial=0)
    at = xp.stack([found + low for found, low in zip(finds, lows, strict=False)], axis=1)
    scores = xp.stack(values, axis=1)
    out = at[xp.arange(len(at)), find_hot(scores, "argmax", 0)]
    if mode == "raise":
        _require_one(scores.sum(axis=1), first)
    return xp.where(scores.sum(axis=1) == 1, out, np.int64(fill)) if mode == "fill" else out


def _require_one(counts: Array, first: int) -> None:
    row = first_true(counts != 1)
    if row is not None:
        raise ValueError(
            f"row {first + row} is not one-hot: it has {int(counts[row])} non-zero values. "
            'Pass mode="fill" to mark such rows, or mode="argmax" to take the largest value'
        )
