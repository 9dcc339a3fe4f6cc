"""The loops that fold nothing."""

import numpy as np

from dindex._backends.cpu.jit import AHEAD, loop, number, prefetch_row, readable, within
from dindex._backends.words import word_bytes
from dindex._spec.arrays import Array, contiguous
from dindex._spec.dtypes import DType
from dindex._spec.terms import Labels

_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}


def take(x: Array, ids: Array, fill: Array, out: Array) -> bool:
    word = word_bytes(x, 0, 8)  # A CPU loads words from any address.
    if not word:
        return take(x.copy(), ids, fill, out)
    unit = _WORDS[word]
    return _take(x.view(unit), ids, None if fill is None else fill.view(unit), out.view(unit))


def expand(ids: Array, on: Array, off: Array, prefix: bool, out: Array) -> bool:
    unit = _WORDS[out.itemsize]
    return _expand(ids, on.view(unit)[()], off.view(unit)[()], prefix, out.view(unit))


def find_hot(x: Array, argmax: bool, fill: int, out: Array) -> bool:
    return (_argmax if argmax else _only_nonzero)(*readable(contiguous(x)), fill, out)


def check(labels: Labels, starts: Array = None, lengths: Array = None) -> bool:
    if not _check(labels.ids, labels.size, labels.sorted, labels.drop):
        return False
    if starts is not None:
        _record_runs(labels.ids, starts, lengths)
    return True


def cast(x: Array, dtype: DType) -> Array:
    return x.astype(dtype, copy=False)


@loop
def _take(x: Array, ids: Array, fill: Array, out: Array) -> bool:
    outer, size, words = x.shape
    for o in range(outer):
        rows, to = x[o], out[o]
        for i in range(ids.size):
            prefetch_row(rows, ids[min(i + AHEAD, ids.size - 1)])
            at = np.int64(ids[i])
            if at < 0:
                at += size
            if not within(at, size):
                if fill is None:
                    return False
                for w in range(words):
                    to[i, w] = fill[w]
            elif words == 1:
                to[i, 0] = rows[np.uint64(at), 0]
            else:
                for w in range(words):
                    to[i, w] = rows[np.uint64(at), w]
    return True


@loop
def _expand(ids: Array, on: Array, off: Array, prefix: bool, out: Array) -> bool:
    depth, flat, well = out.shape[1], out.reshape(-1), True
    # A few rows at a time: long enough for wide stores, and still in the cache when set.
    rows = max(4096 // depth, 1)
    for start in range(0, ids.size, rows):
        flat[start * depth : (start + rows) * depth] = off
        for i in range(start, min(start + rows, ids.size)):
            if prefix:
                out[i, : max(ids[i], 0)] = on
            elif within(ids[i], depth):
                out[i, ids[i]] = on
            else:
                well = False
    return well


@loop
def _only_nonzero(x: Array, halves: Array, fill: int, out: Array) -> bool:
    well = True
    for i in range(len(x)):
        count, at = 0, 0
        for j in range(x.shape[1]):
            hot = number(x[i, j], halves) != 0
            count += hot
            at += j if hot else 0
        out[i] = at if count == 1 else fill
        well &= count == 1
    return well


@loop
def _argmax(x: Array, halves: Array, fill: int, out: Array) -> bool:
    for i in range(len(x)):
        best, at = number(x[i, 0], halves), 0
        for j in range(x.shape[1]):
            value = number(x[i, j], halves)
            if not value <= best:
                best, at = value, j
                if value != value:
                    break
        out[i] = at
    return True


@loop
def _check(ids: Array, size: int, ordered: bool, drop: bool) -> bool:
    well = True
    if ordered:
        for i in range(ids.size - 1):
            well &= ids[i] <= ids[i + 1]
        return well and (drop or (within(ids[0], size) and within(ids[-1], size)))
    for i in range(0 if drop else ids.size):
        well &= within(ids[i], size)
    return well


@loop
def _record_runs(ids: Array, starts: Array, lengths: Array) -> None:
    start = 0
    for i in range(1, ids.size + 1):
        if i == ids.size or ids[i] != ids[start]:
            if within(ids[start], starts.size):
                starts[ids[start]], lengths[ids[start]] = start, i - start
            start = i
