"""Pulling rows out of concrete arrays."""

import math
from collections.abc import Sequence

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.checks import resolve, usable
from dindex._blocks.distinct import Grouping, between, group, places
from dindex._spec.arrays import Array, beside, namespace
from dindex._spec.indexing import Lookup
from dindex._spec.terms import Reach


def take(
    x: Array, ids: Array, axis: int, lookup: Lookup, reach: Reach | None = None, first: int = 0
) -> Array:
    # After a mask, Dask says that CuPy chunks are NumPy ones, so a task looks for itself.
    ids = beside(ids, x)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    out = namespace(x).empty(before + ids.shape + after, x.dtype)
    # The back ends know these two modes, so that the common call reads its ids only once.
    direct = lookup.signed and lookup.mode in ("raise", "fill") and out.size
    rows = usable(ids) if direct else resolve(ids, size, lookup, first)
    if out.size:
        outer, inner = math.prod(before), math.prod(after)
        fill = None if lookup.fill is None else beside(np.full(inner, lookup.fill, x.dtype), x)
        source, target = x.reshape(outer, size, inner), out.reshape(outer, ids.size, inner)
        if not backend_of(x).take(source, rows, fill, target):
            resolve(ids, size, lookup, first)
            raise RuntimeError("the indices changed while they were being read")
    return out


def take_rows(x: Array, rows: Array, fill: Array = None) -> Array:
    """``take`` along the first axis, of rows that are already resolved."""
    return take(x, rows, 0, Lookup("raise" if fill is None else "fill", fill))


def take_window(x: Array, low: int, size: int, ids: Array, lookup: Lookup, first: int) -> Array:
    """``take`` from a table of ``size`` rows, whose wanted rows are in ``x``, from ``low`` on."""
    if len(x) == size:
        return take(x, ids, 0, lookup, first=first)
    return take_rows(x, resolve(ids, size, lookup, first) - low, lookup.fill)


def numbering(edges: Array, order: Array) -> tuple[Array, Array]:
    """Chunks' edges, and what to add to their rows to number them as if they stood in ``order``."""
    lengths, shifts = np.diff(edges)[order], np.zeros_like(edges)
    shifts[order] = lengths.cumsum() - lengths - edges[order]
    return edges, shifts


def ask(
    pieces: Sequence[tuple[Array, int]], lookup: Lookup, numbers: tuple[Array, Array]
) -> Grouping:
    """The distinct rows that a batch of ids wants, by their ``numbering``."""
    (edges, shifts), size = numbers, int(numbers[0][-1])
    wanted = []
    for ids, first in pieces:
        rows = resolve(ids, size, lookup, first)
        if shifts.any():
            chunk = namespace(rows).searchsorted(beside(edges, rows), rows, "right") - 1
            rows = rows + beside(shifts, rows)[chunk]
        wanted.append(rows.astype(np.int32) if size < 2**31 else rows)
    return group(wanted)


def serve(chunks: Sequence[Array], low: int, rows: Array) -> Array:
    """Ascending ``rows`` of ``chunks``, which stand end to end from row ``low`` on."""
    like = chunks[0]
    out = namespace(like).empty((rows.size, *like.shape[1:]), like.dtype)
    for chunk in chunks:
        part = between(rows, low, low + len(chunk))
        if part.stop > part.start:
            out[part] = take_rows(chunk, rows[part] - low)
        low += len(chunk)
    return out


def hand_out(rows: Array, grouping: Grouping, piece: int, fill: Array = None) -> Array:
    """One piece's share of ``rows``, which answer the distinct values of ``grouping``."""
    return take_rows(rows, places(grouping, piece), fill)


def deal(rows: Array, grouping: Grouping) -> tuple[Array, ...]:
    return tuple(hand_out(rows, grouping, piece) for piece in range(len(grouping[2]) - 1))
