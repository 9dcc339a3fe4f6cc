"""Masks and one-hot rows, and the way back."""

from itertools import accumulate

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.checks import as_int64, first_true, resolve, usable
from dindex._spec.arrays import Array, namespace, native
from dindex._spec.bits import nonzero
from dindex._spec.dtypes import INT64
from dindex._spec.indexing import Lookup


def expand(
    ids: Array, depth: int, on: Array, off: Array, mode: str, columns: range, first: int
) -> Array:
    """Some ``columns`` of one-hot rows, or of mask rows if ``mode`` is "prefix"."""
    out = namespace(ids).empty((ids.size, len(columns)), on.dtype)
    shifted = as_int64(ids).clip(-1) - columns.start if columns.start else usable(ids)
    well = out.size and backend_of(out).expand(shifted, on, off, mode == "prefix", out)
    if mode == "raise" and not well:
        resolve(ids, depth, Lookup(signed=False), first)
    return out


def find_hot(x: Array, mode: str, fill: int, first: int = 0) -> Array:
    """The hot column of each row of 2-d ``x``."""
    out = namespace(x).empty(len(x), INT64)
    if x.size and backend_of(x).find_hot(native(x), mode == "argmax", fill, out):
        return out
    if not x.size:
        out.fill(fill)
    if mode != "fill":
        _require_one(nonzero(native(x)).sum(axis=1), first)
    return out


def summarise(x: Array, mode: str) -> tuple[Array, Array, int]:
    """For a block of columns: each row's find, its value or the count of such, and the width."""
    if mode != "argmax" or not x.shape[1]:
        return find_hot(x, "fill", 0), nonzero(native(x)).sum(axis=1), x.shape[1]
    at = find_hot(x, mode, 0)
    return at, x[namespace(x).arange(len(x)), at], x.shape[1]


def settle(summaries: list[tuple[Array, Array, int]], mode: str, fill: int, first: int) -> Array:
    """``find_hot`` of whole rows, from the summaries of their blocks."""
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
