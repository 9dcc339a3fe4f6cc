"""Gathering rows from concrete arrays."""

from collections.abc import Sequence
from itertools import accumulate
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from dindex._core.arrays import Array, concrete, device_of, namespace, native, to_device_of
from dindex._core.dtypes import INT64, Constant
from dindex._core.errors import IndexRangeError, Rejected
from dindex._core.indexing import Layout, Lookup, along
from dindex._core.programs import Pointer, program_for, size_class
from dindex._core.segments import IdBounds
from dindex._eager.checks import located, raise_bad_index, resolve
from dindex._eager.distinct import Grouping, group, narrow, places, positions
from dindex._eager.programs import address_of, row_address
from dindex._kernels import backend_of

#: The edges of a table's chunks, and what to add to the rows of each to number them anew.
Numbering: TypeAlias = tuple[Array, Array]


def gather(
    x: Array, indices: Array, layout: Layout, lookup: Lookup, out: Array | None = None
) -> Array:
    """Read ``x`` by indices of any layout, into ``out`` or a new array."""
    # After a mask, Dask says that CuPy chunks are NumPy ones, so a task looks for itself.
    indices, dtype = native(to_device_of(indices, x)), x.dtype
    if lookup.fill is not None and lookup.fill.dtype != dtype:
        lookup = lookup._replace(fill=Constant(lookup.fill.array(dtype).tobytes(), dtype))
    result = namespace(x).ndarray(layout.shape, dtype) if out is None else out
    if not (x.nbytes and result.size):
        # The indices are checked all the same. Any that passes names no row.
        located(indices, layout, lookup)
        if result.nbytes and lookup.fill is not None:
            result[...] = to_device_of(lookup.fill.array(), result)
        return result
    backend = backend_of(x)
    source, target = backend.pointer(x), backend.pointer(result)
    where, outer, length = address_of(layout, lookup, x, indices, result, (source | target) & 15)
    program = program_for(device_of(x), backend.plan_gather, where)
    try:
        program(backend.context(), source, backend.pointer(indices), target, outer, length)
    except Rejected:
        raise_bad_index(indices, layout, lookup)
    return result


def take(x: Array, ids: Array, axis: int, lookup: Lookup, bounds: IdBounds | None = None) -> Array:
    return gather(x, ids, along(x.shape, ids.shape, axis), lookup)


def take_rows(x: Array, rows: Array, fill: Constant | None = None) -> Array:
    """Gather along the first axis, by rows that are already resolved."""
    return take(x, rows, 0, Lookup("clip") if fill is None else Lookup("fill", fill, signed=False))


def copy_rows(x: Array, rows: Array, out: Pointer) -> None:
    """Copy rows of a matrix to contiguous memory, with no check: the int64 ``rows`` are clipped."""
    if not (count := len(rows)):
        return
    backend, length = backend_of(x), len(x)
    source = backend.pointer(x)
    where = row_address(
        Lookup("clip"), x.dtype, x.shape[1:], concrete(x).strides, size_class(length), INT64,
        INT64.itemsize, size_class(count), None, (source | out) & 15,
    )  # fmt: skip
    program = program_for(device_of(x), backend.plan_gather, where)
    program(backend.context(), source, backend.pointer(rows), out, count, length)


def take_window(x: Array, low: int, size: int, ids: Array, lookup: Lookup, first: int) -> Array:
    """Gather from a table of ``size`` rows, of which ``x`` holds those from ``low`` on."""
    if len(x) == size:
        return take_block(x, ids, lookup, first)
    return take_rows(x, resolve(ids, size, lookup, first) - low, lookup.fill)


def take_block(x: Array, ids: Array, lookup: Lookup, first: int) -> Array:
    """Gather by a block of ids, whose positions in errors count from ``first``."""
    try:
        return take(x, ids, 0, lookup)
    except IndexRangeError:
        raise_bad_index(ids, along(x.shape, ids.shape, 0), lookup, first)


def numbering(edges: NDArray[np.int64], order: NDArray[np.int64]) -> Numbering:
    """Return what renumbers rows as if their chunks stood in ``order``."""
    lengths, shifts = np.diff(edges)[order], np.zeros_like(edges)
    shifts[order] = lengths.cumsum() - lengths - edges[order]
    return edges, shifts


def renumbered(ids: Array, lookup: Lookup, first: int, numbers: Numbering) -> Array:
    """Resolve ids as ``resolve`` does, and renumber the rows by a ``numbering``."""
    (edges, shifts), size = numbers, int(numbers[0][-1])
    rows = resolve(ids, size, lookup, first)
    if shifts.any():
        chunk = namespace(rows).searchsorted(to_device_of(edges[1:], rows), rows, "right")
        rows = rows + to_device_of(shifts, rows)[chunk]
    return narrow(rows, size)


def ask(pieces: Sequence[tuple[Array, int]], lookup: Lookup, numbers: Numbering) -> Grouping:
    """Return the distinct rows that a batch of ids requests."""
    return group([renumbered(ids, lookup, first, numbers) for ids, first in pieces])


def serve(chunks: Sequence[Array], low: int, rows: Array) -> Array:
    """Gather those of the ascending ``rows`` that are in ``chunks``, which start at row ``low``."""
    like, edges = chunks[0], list(accumulate(map(len, chunks), initial=low))
    cuts = positions(rows, edges)
    out = namespace(like).empty((cuts[-1] - cuts[0], *like.shape[1:]), like.dtype)
    for chunk, edge, start, stop in zip(chunks, edges, cuts, cuts[1:], strict=False):
        if start < stop:
            own, part = rows[start:stop] - edge, out[start - cuts[0] : stop - cuts[0]]
            if chunk.dtype == out.dtype:
                gather(chunk, own, along(chunk.shape, own.shape, 0), Lookup("clip"), part)
            else:
                part[...] = take_rows(chunk, own)
    return out


def answered(grouping: Grouping, rows: Array) -> Grouping:
    """Return ``grouping`` with each distinct value replaced by its row."""
    return rows, *grouping[1:]


def unpermute(rows: Array, grouping: Grouping, piece: int) -> Array:
    """Return one piece's rows, given ``rows`` for the distinct values of ``grouping``."""
    return take_rows(rows, places(grouping, piece))
