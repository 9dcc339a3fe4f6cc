"""Launching the kernels that fold rows into a table."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum
from typing import Any

import cupy

from dindex._backends.cuda import policy
from dindex._backends.cuda.checks import Survey, watch
from dindex._backends.cuda.feed import DIGIT_SETTINGS, Terms
from dindex._backends.cuda.launch import THREADS, address, card, kernel, run
from dindex._backends.cuda.moves import cast
from dindex._backends.cuda.policy import Card, Route, UnsortedTiles, Work
from dindex._spec.arrays import Array
from dindex._spec.dtypes import FLOAT64, INT64, DType
from dindex._spec.errors import UNBOUNDED
from dindex._spec.terms import Feed, Labels, Op, Term


class _Emit(IntEnum):
    """``EMIT`` of sorted.cu."""

    SEGMENTS = 0
    CARRIES_ONLY = 1
    RUNNING = 2


def table(shape: tuple[int, int], op: Op, value: Any, dtype: DType, ids: Iterable[Array]) -> Array:
    if (precise := op.precise(dtype)) != dtype:
        # Each push keeps its own chains short, but cannot see those of the others.
        sizes = [piece.size for piece in ids]
        dtype = precise if len(sizes) > 1 and sum(sizes) > policy.LONG_CHAIN else dtype
    return cupy.full(shape, value, dtype) if value else cupy.zeros(shape, dtype)


def push(table: Array, op: Op, term: Term, feed: Feed, labels: Labels, new: bool) -> bool:
    terms = Terms(term, feed, table.shape[1])
    work, gpu = _work(table, op, terms, labels), card(table.data.device_id)
    if labels.sorted:
        return _push_sorted(table, work, terms, labels, new)
    # The digits that follow a pass for bins are four times as wide, and would want the same order.
    widest = work._replace(width=4 * work.width) if term is Term.BIN else work
    route = policy.route(widest, gpu)
    tiles = _tiles(route, work, gpu, long=False)
    survey = Survey(labels, tiles.grid[0] * tiles.copies if route is Route.SHARED else 1)
    if survey.pending and route is not Route.SORT:
        verdict = _start_unsorted(table, op, terms, labels, tiles, survey.pending)
        if survey.expected():
            return verdict()
    long, in_order = survey.answer()
    if in_order:
        return _push_sorted(table, work, terms, labels, new)
    if policy.route(widest, gpu, long) is Route.SORT:
        if "order" not in labels.memo:
            order = cupy.argsort(labels.ids)
            labels.memo["order"] = order, replace(labels, ids=labels.ids[order], memo={})
        order, ordered = labels.memo["order"]
        return _push_sorted(table, work, terms._replace(order=order), ordered, new)
    precise = table
    # Reading before an atomic already keeps MIN and MAX fast on a hot id.
    if long and op <= Op.MUL:
        precise = table if route is Route.SHARED else cast(table, op.precise(work.cell))
        tiles = _tiles(route, work._replace(cell=precise.dtype), gpu, long)
    verdict = _start_unsorted(precise, op, terms, labels, tiles)
    if precise is not table:
        cast(precise, work.cell, out=table)
    return verdict()


def scan(values: Array, ids: Array, out: Array) -> None:
    terms = Terms(Term.VALUE, Feed(values), out.shape[1])
    labels = Labels(ids, UNBOUNDED, sorted=True, drop=True)
    work, resume = _work(out, Op.ADD, terms, labels), None
    if policy.sorted_tiles(work, card(out.data.device_id)).spans > 1:
        carry_ids, carries = _walk(out, work, terms, labels, _Emit.CARRIES_ONLY, 0)
        resume = cupy.empty_like(carries)
        scan(carries, carry_ids, resume)
    _walk(out, work, terms, labels, _Emit.RUNNING, 0, resume=resume)


def assemble(digits: Array, bins: Array) -> Array:
    out = cupy.empty(bins.shape, FLOAT64)
    settings = (*DIGIT_SETTINGS, ("DIGITS", digits.size // bins.size))
    run(kernel(out.data.device_id, "assemble", settings), out.size, digits, bins, out.size, out)
    return out


def _work(table: Array, op: Op, terms: Terms, labels: Labels) -> Work:
    size, width = table.shape
    return Work(op, table.dtype, size, width, labels.ids.size, terms.vector)


def _tiles(route: Route, work: Work, gpu: Card, long: bool) -> UnsortedTiles:
    return (policy.shared_tiles if route is Route.SHARED else policy.global_tiles)(work, gpu, long)


def _watch(terms: Terms, labels: Labels) -> tuple[int, Callable[[], bool]]:
    values, index = terms.feed.values, terms.feed.index
    nbytes = labels.ids.size * values.shape[1] * values.itemsize if terms.reads_values else 0
    if index is None:
        return watch(nbytes, labels)
    return watch(nbytes, labels, Labels(index, len(values), drop=labels.drop))


def _push_sorted(table: Array, work: Work, terms: Terms, labels: Labels, new: bool) -> bool:
    flags, verdict = _watch(terms, labels)
    _walk(table, work, terms, labels, _Emit.SEGMENTS, flags, new)
    return verdict()


def _walk(
    table: Array,
    work: Work,
    terms: Terms,
    labels: Labels,
    emit: _Emit,
    flags: int,
    new: bool = True,
    resume: Array = None,
) -> tuple[Array, Array]:
    """Run sorted.cu, and return each span's last id and its carry."""
    ids, device = labels.ids, table.data.device_id
    op, size, width = work.op, work.size, work.width
    tiles = policy.sorted_tiles(work, card(device))
    total = op.precise(table.dtype)
    running = table.dtype if op is Op.ADD and emit is _Emit.SEGMENTS else total
    settings = (
        *terms.settings(), ("OP", op), ("Cell", table.dtype), ("Sum", running), ("Total", total),
        ("Id", ids.dtype), ("VECTOR", tiles.vector), ("LANES", tiles.lanes), ("ROWS", tiles.rows),
        ("BLOCKS", policy.SORTED_BLOCKS), ("PACKED", ids.data.ptr % 16 == 0),
        ("COLUMN", terms.is_column), ("EMIT", emit),
    )  # fmt: skip
    carry_ids, carries = cupy.empty(tiles.spans, INT64), cupy.empty((tiles.spans, width), running)
    warps = tiles.spans * tiles.across
    run(
        kernel(device, "sorted", settings), warps * 32,
        terms.packed(labels.drop), ids, ids.size, table, size, int(new), tiles.span_rows,
        tiles.across, carry_ids, carries, address(resume), flags,
    )  # fmt: skip
    if emit is _Emit.SEGMENTS:
        run(
            kernel(device, "sorted", settings, "settle"), warps * THREADS,
            carry_ids, carries, tiles.spans, tiles.across, table, size, width,
        )  # fmt: skip
    return carry_ids, carries


def _start_unsorted(
    table: Array, op: Op, terms: Terms, labels: Labels, tiles: UnsortedTiles, census: int = 0
) -> Callable[[], bool]:
    ids, size = labels.ids, len(table)
    settings = (
        *terms.settings(), ("OP", op), ("Cell", table.dtype), ("Sum", tiles.total),
        ("Id", ids.dtype), ("VECTOR", tiles.vector), ("LANES", tiles.lanes),
        ("ROWS", policy.UNSORTED_ROWS), ("THREADS", tiles.threads), ("LOCAL", tiles.local),
    )  # fmt: skip
    function = kernel(table.data.device_id, "unsorted", settings)
    inputs = terms.packed(labels.drop), ids, ids.size, table, size
    flags, verdict = _watch(terms, labels)
    for part in range(tiles.passes):
        low, high = size * part // tiles.passes, size * (part + 1) // tiles.passes
        arguments = (*inputs, low, high, tiles.slots, tiles.copies, census, flags)
        function(tiles.grid, (tiles.threads,), arguments, shared_mem=tiles.shared_bytes)
    return verdict
