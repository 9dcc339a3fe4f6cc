"""Scatters of concrete arrays: one copy, if any, and then the updates."""

import math
from functools import partial

import numpy as np

from dindex._backends import Move, backend_of
from dindex._blocks.checks import first_true, located, raise_bad_index
from dindex._blocks.distinct import KeyedRows, between
from dindex._blocks.finishing import updated
from dindex._blocks.folding import fold
from dindex._blocks.reading import plan_gather, take_rows
from dindex._blocks.rows import (
    broadcast,
    copy_into,
    from_rows,
    require_same_columns,
    rounded,
    to_rows,
)
from dindex._spec import dtypes
from dindex._spec.address import Address, address
from dindex._spec.arrays import Array, concrete, namespace, native, on_gpu, to_device_of
from dindex._spec.dtypes import DType
from dindex._spec.errors import Rejected
from dindex._spec.indexing import Layout, Lookup, along
from dindex._spec.reducers import BY_OP, Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import Step, prepared_by, run

#: With more rows than this for each point, the rows that are named are folded, and not all rows.
SPARSE_FROM = 4

_Operands = tuple[Array, Array, Array, Array | None]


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


def plan_scatter(
    operands: _Operands, layout: Layout, lookup: Lookup, reduction: Reduction, in_place: bool
) -> Step:
    def prepare(x: Array, indices: Array, updates: Array, out: Array | None) -> _Operands:
        own = x.dtype.newbyteorder("=")
        if dtypes.may_lose(updates.dtype, own) and not on_gpu(updates):
            updates = cast_updates(updates, own)  # On the host, the check waits for no GPU.
        updates = cast_updates(to_device_of(updates, x), own)
        updates = broadcast(updates.astype(x.dtype, copy=False), layout.shape)
        return x, native(to_device_of(indices, x)), updates, out

    return prepared_by(prepare, partial(_plan, layout, lookup, reduction, in_place), operands)


def _plan(
    layout: Layout,
    lookup: Lookup,
    reduction: Reduction,
    in_place: bool,
    x: Array,
    indices: Array,
    updates: Array,
    out: Array | None,
) -> Step:
    new, shape, dtype, backend = namespace(x).ndarray, x.shape, x.dtype, backend_of(x)
    check = None
    if x.nbytes and 0 not in layout.shape:
        where = address(layout, lookup, x if out is None else out, indices, updates, out is None)
        if in_place and lookup.mode == "raise":
            # A bad index must leave x as it was.
            check = backend.plan_check(where)
            where = where._replace(lookup=lookup._replace(mode="fill"))
        write = _plan_write(layout, where, reduction, x)
    else:
        write = partial(_write_nothing, layout, lookup)

    def step(x: Array, indices: Array, updates: Array, out: Array | None) -> Array:
        target = new(shape, dtype) if out is None else out
        try:
            if check:
                check(indices)
            if not in_place:
                copy_into(target, x)
            write(target, indices, updates)
        except Rejected:
            raise_bad_index(indices, layout, lookup)
        return target

    return step


def _plan_write(layout: Layout, where: Address, reduction: Reduction, x: Array) -> Move:
    backend, op = backend_of(x), reduction.lead.op
    if reduction.name == "last":
        return backend.plan_put(where)
    plain = op is not None and reduction.name == BY_OP[op] and x.dtype.isnative
    if op is not None and plain and (update := backend.plan_update(where, op)):
        return update
    if layout.formula.size <= SPARSE_FROM * math.prod(layout.spanned_shape):
        return partial(_fold_all_rows, layout, where.lookup, reduction)
    return partial(_fold_named_rows, layout, where, reduction)


def _write_nothing(layout: Layout, lookup: Lookup, x: Array, indices: Array, _: Array) -> None:
    located(indices, layout, lookup)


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
    layout: Layout, where: Address, reduction: Reduction, x: Array, indices: Array, updates: Array
) -> None:
    """The updates of a row fold into its last point, which is the one that a put lets win."""
    lookup, backend = where.lookup, backend_of(x)
    old = run(plan_gather, (x, indices, None), layout, lookup._replace(fill=dtypes.zero(x.dtype)))
    index = SegmentIndex(backend.plan_last_points(where)(indices), where.points, drop=True)
    folded = fold(reduction, [(index, RowSource(updates.reshape(where.points, -1)))])
    new = updated(reduction, old.reshape(where.points, -1), folded).reshape(layout.shape)
    backend.plan_put(address(layout, lookup._replace(mode="fill"), x, indices, new))(
        x, indices, new
    )


# Across chunks, each chunk of the table takes the updates that name it.


def by_chunk(rows: Array, edges: Array) -> tuple[Array, Array, list[int]]:
    """Resolved ``rows`` on the host, sorted by chunk and otherwise in their order.

    Gives their numbers within their chunks, their old positions, and where each chunk's begin.
    """
    # NumPy sorts 16 bits by radix.
    chunk = np.searchsorted(concrete(edges[1:]), concrete(rows), "right")
    order = np.argsort(chunk.astype(np.min_scalar_type(len(edges))), kind="stable")
    cuts = np.bincount(chunk, minlength=len(edges)).cumsum()[:-1].tolist()
    return (rows - edges[chunk])[order], order, [0, *cuts]


def scatter_block(reduction: Reduction, x: Array, rows: Array, updates: Array) -> Array:
    """``x`` with ``updates`` for some of its ``rows``."""
    return run(_plan_block, (x, rows, updates, None), reduction)


def _plan_block(operands: _Operands, reduction: Reduction) -> Step:
    layout = along(operands[0].shape, operands[1].shape, 0)
    return plan_scatter(operands, layout, Lookup("fill", signed=False), reduction, False)


def update_block(reduction: Reduction, x: Array, low: int, sparse: KeyedRows) -> Array:
    """``x``, whose rows count from ``low``, with its part of a sparse partial result folded in."""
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
