"""Checking a ``SegmentIndex``, and working out its other forms: groups, offsets and ids."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cupy
from cupy.cuda import alloc, get_current_stream

from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.launch import Kernels, Launch, Scratch, alignment, at, card, zero
from dindex._backends.cuda.moves import checker
from dindex._backends.cuda.policy import IN_FLIGHT, SECTOR
from dindex._backends.cuda.status import measuring, watched
from dindex._spec.address import of_ids
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import INT32, INT64, UINT32, UINT64, DType
from dindex._spec.errors import UNBOUNDED, Rejected
from dindex._spec.segments import Groups, Runs, SegmentIndex
from dindex._spec.steps import run

#: The largest block. It scans a tile in two steps, and the sums of as many blocks in one.
BLOCK = 1024
#: The runs that one block scans in about the time that another launch would take.
BLOCK_RUNS = 16 * BLOCK
#: The segments whose cursors fit in a block's shared memory.
BLOCK_SEGMENTS = 8192
#: A block that counts a tile of ids. With a slot for each, most find theirs free.
TILE_THREADS = 512


class Grouper(NamedTuple):
    """``launch`` takes the status, and the addresses of the ids, of offsets, order and scratch."""

    launch: Launch
    order_bytes: int = 0
    scratch_bytes: int = 0


def order_dtype(rows: int) -> DType:
    return UINT32 if rows < 2**32 else UINT64


def plan_grouping(index: SegmentIndex) -> Grouper:
    rows, size, order = index.rows, index.size, order_dtype(index.rows)
    if index.sorted:
        borders = _borders(index, True)
        return Grouper(lambda status, ids, offsets, *_: borders(ids, offsets, status))
    settings = {"Id": index.ids.dtype, "Order": order, "SIGNED": index.signed, "STREAMED": False}
    fixed, blocks = structs.numbers(rows, size), min(card().processors, -(-size // 32))
    if rows <= policy.FEW_IDS and (share := -(-size // blocks)) <= BLOCK_SEGMENTS:
        tiles = {"THREADS": BLOCK, "IN_FLIGHT": 2 * IN_FLIGHT, "SLOTS": BLOCK_SEGMENTS}
        group = Kernels("group_few", settings | tiles).launcher(
            -(-size // share) * BLOCK, structs.numbers(share) + fixed, 4, threads=BLOCK
        )
        return Grouper(
            lambda status, ids, offsets, order, _: group(ids, offsets, order, status),
            rows * order.itemsize,
        )

    tiles = {"THREADS": TILE_THREADS, "IN_FLIGHT": IN_FLIGHT, "SLOTS": TILE_THREADS * IN_FLIGHT}
    count, place = (
        Kernels("group_many", settings | tiles | {"STREAMED": True}).launcher(
            -(-rows // IN_FLIGHT), fixed, 4, entry=entry, threads=TILE_THREADS
        )
        for entry in ("count", "place")
    )
    scratch, count_bytes = Scratch(), size * order.itemsize
    _, sums, ranks = map(scratch.part, (count_bytes, 8 * BLOCK, rows * order.itemsize))
    scan, _ = _plan_offsets(order, size, order.itemsize, UNBOUNDED)

    def launch(status: int, ids: int, offsets: int, order: int, counts: int) -> None:
        zero(counts, count_bytes)
        count(ids, counts, counts + ranks, status)
        scan(counts, counts + sums, offsets, 0)
        place(ids, counts + ranks, offsets, order)

    return Grouper(launch, rows * order.itemsize, scratch.nbytes)


def groups_of(index: SegmentIndex) -> Groups:
    """Those of a checked index that is used again."""
    assert index.prepared is not None
    if index.prepared.groups is not None:
        return index.prepared.groups
    grouper, offsets = plan_grouping(index), cupy.empty(index.size + 1, INT64)
    order = None if index.sorted else cupy.empty(index.rows, order_dtype(index.rows))
    scratch = alloc(grouper.scratch_bytes)
    grouper.launch(0, at(index.ids), at(offsets), at(order), scratch.ptr)
    if not _can_keep():
        return Groups(offsets, order)
    # Not by `runs`: a checked step that is under way must keep the status to itself.
    lengths = cupy.diff(offsets)
    groups = Groups(offsets, order, int(lengths.max()))
    index.prepared.groups, index.prepared.lengths = groups, lengths
    return groups


def ids_of(index: SegmentIndex) -> Array:
    if index.prepared is not None and index.prepared.ids is not None:
        return index.prepared.ids
    ids = cupy.empty(index.rows, INT32 if index.size < 2**31 else INT64)
    fixed = structs.numbers(index.rows, index.size) + structs.divisor(index.period)
    Kernels("ids", {"Id": ids.dtype}).launcher(index.rows, fixed, 2)(at(index.offsets), at(ids))
    if index.prepared is not None and _can_keep():
        index.prepared.ids = ids
    return ids


def _can_keep() -> bool:
    """What is kept must be there for every stream. In a graph that is being captured, it is not."""
    stream = get_current_stream()
    if stream.is_capturing():
        return False
    stream.synchronize()
    return True


def id_checker(index: SegmentIndex) -> Launch:
    """Takes the ids' address, and the status."""
    if not index.sorted:
        return checker(of_ids(index.ids, index.size, index.signed))
    borders = _borders(index, False)
    return lambda ids, status: borders(ids, 0, status)


def check(index: SegmentIndex) -> None:
    run(_plan_check, (index,))


def _plan_check(operands: tuple[SegmentIndex]) -> Callable[[SegmentIndex], None]:
    launch = id_checker(*operands)
    return watched(lambda status, index: launch(at(index.ids), status), True)


def equal(a: Array, b: Array) -> bool:
    try:
        run(_plan_equal, (a, b))
    except Rejected:
        return False
    return True


def _plan_equal(operands: tuple[Array, Array]) -> Callable[[Array, Array], None]:
    count = operands[0].size
    kernels = Kernels("equal", {"Id": operands[0].dtype, "IN_FLIGHT": IN_FLIGHT})
    launch = kernels.launcher(-(-count // IN_FLIGHT), structs.numbers(count), 3)
    return watched(lambda status, a, b: launch(at(a), at(b), status), True)


def _borders(index: SegmentIndex, offsets: bool) -> Launch:
    ids = index.ids
    vector = SECTOR // max(ids.itemsize, 4) if alignment(ids) == 16 else 1
    settings = {"Id": ids.dtype, "VECTOR": vector, "DROP": index.drop, "OFFSETS": offsets}
    # There are threads enough for the empty segments at both ends, too.
    threads = -(-max(ids.size, index.size // IN_FLIGHT * offsets) // vector)
    return Kernels("borders", settings).launcher(threads, structs.numbers(ids.size, index.size), 3)


def runs(given: Array, are_offsets: bool, most: int) -> Runs:
    return run(_plan_runs, (given,), are_offsets, most)


def _plan_runs(operands: tuple[Array], are_offsets: bool, most: int) -> Callable[[Array], Runs]:
    (given,) = operands
    count = len(given) - are_offsets
    (stride,) = concrete(given).strides
    launch, scratch = _plan_offsets(given.dtype, count, stride, most, are_offsets)

    def work(status: int, given: Any, out: Any) -> None:
        sums = alloc(scratch) if scratch else None
        launch(given.data.ptr, sums.ptr if sums else 0, out.data.ptr, status)

    measure, shape = measuring(work), (count + 1,)
    return lambda given: Runs(out := cupy.ndarray(shape, INT64), *measure(given, out))


def _plan_offsets(
    dtype: DType, count: int, stride: int, most: int, copy: bool = False
) -> tuple[Launch, int]:
    """The launch takes what is given, scratch of the bytes that come with it, out and status."""
    share = max(-(-count // BLOCK), BLOCK * IN_FLIGHT) if count > BLOCK_RUNS else BLOCK_RUNS
    blocks, fixed = max(-(-count // share), 1), structs.numbers(count, share, most, stride)
    kernels = Kernels("offsets", {"Length": dtype, "IN_FLIGHT": IN_FLIGHT})

    def launcher(entry: str, parameters: int) -> Launch:
        return kernels.launcher(blocks * BLOCK, fixed, parameters, entry=entry, threads=BLOCK)

    if copy:
        copy_offsets = launcher("copy_offsets", 3)
        return lambda given, _, out, status: copy_offsets(given, out, status), 0
    offsets, sum_shares = launcher("offsets", 4), launcher("sum_shares", 2)
    if blocks == 1:
        return offsets, 0

    def both(given: int, sums: int, out: int, status: int) -> None:
        sum_shares(given, sums)
        offsets(given, sums, out, status)

    return both, 8 * blocks
