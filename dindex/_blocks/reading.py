"""Pulling rows out of concrete arrays."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dindex._backends import backend_of
from dindex._blocks.checks import located, raise_bad_index, resolve
from dindex._blocks.distinct import Grouping, between, group, places
from dindex._spec.address import address
from dindex._spec.arrays import Array, namespace, native, to_device_of
from dindex._spec.dtypes import Constant
from dindex._spec.errors import IndexRangeError, Rejected
from dindex._spec.indexing import Layout, Lookup, along
from dindex._spec.segments import IdBounds
from dindex._spec.steps import Step, prepared_by, run


def plan_gather(
    operands: tuple[Array, Array, Array | None], layout: Layout, lookup: Lookup
) -> Step:
    def prepare(x: Array, indices: Array, out: Array | None) -> tuple[Array, Array, Array | None]:
        # After a mask, Dask says that CuPy chunks are NumPy ones, so a task looks for itself.
        return x, native(to_device_of(indices, x)), out

    return prepared_by(prepare, partial(_plan_gather, layout, lookup), operands)


def _plan_gather(
    layout: Layout, lookup: Lookup, x: Array, indices: Array, out: Array | None
) -> Step:
    new, shape, dtype = namespace(x).ndarray, layout.shape, x.dtype
    if lookup.fill is not None and lookup.fill.dtype != dtype:
        lookup = lookup._replace(fill=Constant(lookup.fill.array(dtype).tobytes(), dtype))
    if x.nbytes and 0 not in shape:
        pull = backend_of(x).plan_pull(address(layout, lookup, x, indices, out))
    else:
        pull = partial(_pull_nothing, layout, lookup)

    def step(x: Array, indices: Array, out: Array | None) -> Array:
        result = new(shape, dtype) if out is None else out
        try:
            pull(x, indices, result)
        except Rejected:
            raise_bad_index(indices, layout, lookup)
        return result

    return step


def _pull_nothing(layout: Layout, lookup: Lookup, x: Array, indices: Array, out: Array) -> None:
    """The indices are checked all the same. Any that passes names no row."""
    located(indices, layout, lookup)
    if out.nbytes and lookup.fill is not None:
        out[...] = to_device_of(lookup.fill.array(), out)


def take(x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None) -> Array:
    return run(_plan_take, (x, ids, None), axis, lookup)


def _plan_take(operands: tuple[Array, Array, None], axis: int, lookup: Lookup) -> Step:
    return plan_gather(operands, along(operands[0].shape, operands[1].shape, axis), lookup)


def take_rows(x: Array, rows: Array, fill: Constant | None = None) -> Array:
    """``take`` along the first axis, of rows that are already resolved."""
    return take(x, rows, 0, Lookup("clip") if fill is None else Lookup("fill", fill, signed=False))


def take_window(x: Array, low: int, size: int, ids: Array, lookup: Lookup, first: int) -> Array:
    """``take`` from a table of ``size`` rows, whose wanted rows are in ``x``, from ``low`` on."""
    if len(x) == size:
        return take_block(x, ids, lookup, first)
    return take_rows(x, resolve(ids, size, lookup, first) - low, lookup.fill)


def take_block(x: Array, ids: Array, lookup: Lookup, first: int) -> Array:
    """``take`` by a block of ids, whose errors count from ``first``."""
    try:
        return take(x, ids, 0, lookup)
    except IndexRangeError:
        raise_bad_index(ids, along(x.shape, ids.shape, 0), lookup, first)


def numbering(edges: NDArray[np.int64], order: NDArray[np.int64]) -> tuple[Array, Array]:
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
            chunk = namespace(rows).searchsorted(to_device_of(edges, rows), rows, "right") - 1
            rows = rows + to_device_of(shifts, rows)[chunk]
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


def unpermute(rows: Array, grouping: Grouping, piece: int, fill: Constant | None = None) -> Array:
    """One piece's share of ``rows``, which answer the distinct values of ``grouping``."""
    return take_rows(rows, places(grouping, piece), fill)


def split_replies(rows: Array, grouping: Grouping) -> tuple[Array, ...]:
    return tuple(unpermute(rows, grouping, piece) for piece in range(len(grouping[2]) - 1))
