"""Scatters of concrete arrays: one copy, if any, and then the updates."""

import math

import numpy as np

from dindex._core import dtypes
from dindex._core.address import Address
from dindex._core.arrays import Array, concrete, device_of, namespace, native, on_gpu, to_device_of
from dindex._core.dtypes import INT64, DType
from dindex._core.errors import Rejected
from dindex._core.indexing import Layout, Lookup, along
from dindex._core.programs import NULL, IndexProgram, program_for
from dindex._core.reducers import BY_OP, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.checks import first_true, located, raise_bad_index
from dindex._eager.distinct import KeyedRows, between
from dindex._eager.finishing import updated
from dindex._eager.folding import fold
from dindex._eager.programs import address_of
from dindex._eager.reading import gather, take_rows
from dindex._eager.rows import (
    broadcast,
    copy_into,
    from_rows,
    require_same_columns,
    rounded,
    to_rows,
)
from dindex._kernels import Backend, backend_of

#: With more rows than this for each point, the rows that are named are folded, and not all rows.
SPARSE_FROM = 4


def cast_updates(updates: Array, dtype: DType) -> Array:
    """Return ``updates`` as ``dtype``. Floats round, and any other change is a ``ValueError``."""
    updates = native(updates)
    if dtypes.may_lose(updates.dtype, dtype):
        values = updates.ravel()
        if (at := first_true(dtypes.lost(values, dtype))) is not None:
            raise ValueError(
                f"updates holds values that do not fit dtype {dtype}, such as {values[at]}: "
                "give x a dtype that holds them, or cut them yourself with astype"
            )
    return rounded(updates, dtype)


def scatter(
    x: Array, indices: Array, updates: Array, layout: Layout, lookup: Lookup, reduction: Reduction,
    out: Array | None = None, in_place: bool = False,
) -> Array:  # fmt: skip
    """Write ``x`` with the updates to ``out`` or a new array. If ``in_place``, ``out`` is ``x``."""
    if updates.dtype != x.dtype:
        own = x.dtype.newbyteorder("=")
        if dtypes.may_lose(updates.dtype, own) and not on_gpu(updates):
            updates = cast_updates(updates, own)  # On the host, the check waits for no GPU.
        updates = cast_updates(to_device_of(updates, x), own).astype(x.dtype, copy=False)
    indices = native(to_device_of(indices, x))
    updates = broadcast(to_device_of(updates, x), layout.shape)
    target = namespace(x).ndarray(x.shape, x.dtype) if out is None else out
    if not (x.nbytes and updates.size):
        located(indices, layout, lookup)
        return target if in_place else copy_into(target, x)
    backend, device = backend_of(x), device_of(x)
    context = backend.context()
    pointers = (backend.pointer(target), backend.pointer(indices), backend.pointer(updates))
    where, *lengths = address_of(
        layout, lookup, target, indices, updates, (pointers[0] | pointers[2]) & 15
    )
    check, write = program_for(device, _plan, backend, where, reduction, in_place)
    try:
        if check:
            check(context, *pointers, *lengths)
        if not in_place:
            copy_into(target, x)
        if write:
            write(context, *pointers, *lengths)
        elif layout.formula.size <= SPARSE_FROM * math.prod(layout.spanned_shape):
            _fold_all_rows(layout, lookup, reduction, target, indices, updates)
        else:
            _fold_named_rows(layout, lookup, reduction, target, indices, updates)
    except Rejected:
        raise_bad_index(indices, layout, lookup)
    return target


def _plan(
    backend: Backend, where: Address, reduction: Reduction, in_place: bool
) -> tuple[IndexProgram | None, IndexProgram | None]:
    """Return the check that must come first, and the program that writes, if one can."""
    check, op = None, reduction.lead.op
    if in_place and where.lookup.mode == "raise":
        # A bad index must leave x as it was.
        check = backend.plan_bounds_check(where)
        where = where._replace(lookup=where.lookup._replace(mode="fill"))
    if reduction.name == "last":
        return check, backend.plan_scatter(where)
    if op is not None and reduction.name == BY_OP[op] and where.dtype.isnative:
        return check, backend.plan_scatter_reduce(where, op)
    return check, None


@np.errstate(all="ignore")
def _fold_all_rows(
    layout: Layout, lookup: Lookup, reduction: Reduction, x: Array, indices: Array, updates: Array
) -> None:
    rows = to_rows(x, layout.keyed)
    index = SegmentIndex(located(indices, layout, lookup), len(rows), drop=True)
    folded = fold(reduction, [(index, RowSource(to_rows(updates, layout.spanned)))])
    x[...] = from_rows(updated(reduction, rows, folded), layout.keyed_shape, layout.keyed)


@np.errstate(all="ignore")
def _fold_named_rows(
    layout: Layout, lookup: Lookup, reduction: Reduction, x: Array, indices: Array, updates: Array
) -> None:
    """Fold the updates of each row into its last point, which wins in a scatter that sets."""
    old = gather(x, indices, layout, lookup._replace(fill=dtypes.zero(x.dtype)))
    lookup = lookup._replace(mode="fill")
    last = _last_points(indices, *address_of(layout, lookup, x, indices, old, 0))
    index = SegmentIndex(last, len(last), drop=True)
    folded = fold(reduction, [(index, RowSource(updates.reshape(len(last), -1)))])
    new = updated(reduction, old.reshape(len(last), -1), folded).reshape(layout.shape)
    scatter(x, indices, new, layout, lookup, Reduction("last", x.dtype), x, in_place=True)


def _last_points(indices: Array, where: Address, outer: int, length: int) -> Array:
    """Return for each point the last one that names the same row, or -1 if it names none."""
    backend, count = backend_of(indices), where.points // where.axes[0].length * outer
    last = namespace(indices).ndarray((count,), INT64)
    program = program_for(device_of(indices), backend.plan_last_points, where)
    program(backend.context(), NULL, backend.pointer(indices), backend.pointer(last), outer, length)
    return last


# Across chunks, each chunk of the table takes the updates that name it.


def by_chunk(rows: Array, edges: Array) -> tuple[Array, Array, list[int]]:
    """Sort resolved ``rows`` by chunk, stably, and return them on the host.

    Gives their numbers within their chunks, their old positions, and where each chunk's begin.
    """
    # NumPy sorts 16 bits by radix.
    chunk = np.searchsorted(concrete(edges[1:]), concrete(rows), "right")
    order = np.argsort(chunk.astype(np.min_scalar_type(len(edges))), kind="stable")
    cuts = np.bincount(chunk, minlength=len(edges)).cumsum()[:-1].tolist()
    return (rows - edges[chunk])[order], order, [0, *cuts]


def scatter_block(reduction: Reduction, x: Array, rows: Array, updates: Array) -> Array:
    """Return the block ``x`` with ``updates`` applied to some of its ``rows``."""
    return scatter(
        x, rows, updates, along(x.shape, rows.shape, 0), Lookup("fill", signed=False), reduction
    )


def update_block(reduction: Reduction, x: Array, low: int, sparse: KeyedRows) -> Array:
    """Fold a sparse partial result into the block ``x``, whose rows count from ``low``."""
    keys, *tables = sparse
    require_same_columns(x, tables[0])
    own, x = between(keys, low, low + len(x)), to_device_of(x, tables[0])
    if own.start == own.stop:
        return x
    rows, values = keys[own] - low, tables[-1][own]
    if values.dtype == x.dtype and reduction.name in ("last", *BY_OP.values()):
        # The last state is then an update like any other.
        return scatter_block(reduction, x, rows, values.reshape(len(rows), *x.shape[1:]))
    new = updated(reduction, take_rows(x, rows), tuple(table[own] for table in tables))
    return scatter_block(Reduction("last", x.dtype), x, rows, new)
