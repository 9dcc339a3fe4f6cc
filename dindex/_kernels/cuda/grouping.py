"""Checking segment ids, and sorting them into their CSR form."""

from dataclasses import dataclass
from typing import Protocol

import cupy
from cupy.cuda import get_current_stream

from dindex._core.address import of_ids
from dindex._core.arrays import device_of
from dindex._core.dtypes import INT64, UINT32, UINT64, DType
from dindex._core.errors import UNBOUNDED
from dindex._core.operands import describe_segments
from dindex._core.programs import NULL, Context, Pointer, SegmentsArg, SegmentsMeta, program_for
from dindex._core.segments import Csr, SegmentIndex
from dindex._kernels.cuda import policy, signatures
from dindex._kernels.cuda.indexing import BoundsCheck, plan_bounds_check
from dindex._kernels.cuda.launch import Kernel, card, context, load, padded, pointer, zero
from dindex._kernels.cuda.offsets import BLOCK, Offsets, plan_offsets
from dindex._kernels.cuda.policy import IN_FLIGHT, SECTOR
from dindex._kernels.cuda.signatures import Ids
from dindex._kernels.cuda.status import ErrorFlag, error_flag
from dindex._kernels.cuda.structs import pack_ids

#: The segments whose cursors fit in a block's shared memory.
BLOCK_SEGMENTS = 8192
#: A block that counts a tile of ids. With a slot for each, most find theirs free.
TILE_THREADS = 512


class Grouper(Protocol):
    """Kernels that check ``count`` ids of ``size`` segments, and write their CSR form."""

    @property
    def order_bytes(self) -> int:
        """The size of one entry of the order, or 0 if the ids are sorted and need none."""

    def scratch_bytes(self, count: int, size: int, /) -> int: ...

    def __call__(
        self, stream: int, ids: Pointer, count: int, size: int, offsets: Pointer, order: Pointer,
        scratch: Pointer, status: Pointer, /,
    ) -> None: ...  # fmt: skip


@dataclass(frozen=True, slots=True)
class SortedGrouper:
    """One pass over sorted ids, which writes no offsets if it was planned as a check alone."""

    vector: int
    kernel: Kernel[int, int, Pointer, Pointer, Pointer]
    order_bytes: int = 0

    def scratch_bytes(self, count: int, size: int) -> int:
        return 0

    def __call__(
        self, stream: int, ids: Pointer, count: int, size: int, offsets: Pointer, order: Pointer,
        scratch: Pointer, status: Pointer,
    ) -> None:  # fmt: skip
        # There are threads enough for the empty segments at both ends, too.
        threads = -(-max(count, size // IN_FLIGHT if offsets else 0) // self.vector)
        self.kernel(stream, threads, count, size, ids, offsets, status)


@dataclass(frozen=True, slots=True)
class SmallGrouper:
    """A counting sort in one launch, in which every block reads all ids."""

    processors: int
    order_bytes: int
    kernel: Kernel[int, Ids, Pointer, Pointer, Pointer]

    def scratch_bytes(self, count: int, size: int) -> int:
        return 0

    def __call__(
        self, stream: int, ids: Pointer, count: int, size: int, offsets: Pointer, order: Pointer,
        scratch: Pointer, status: Pointer,
    ) -> None:  # fmt: skip
        per_block = _segments_per_block(size, self.processors)
        threads = -(-size // per_block) * BLOCK
        self.kernel(stream, threads, per_block, pack_ids(count, size, ids), offsets, order, status)


@dataclass(frozen=True, slots=True)
class LargeGrouper:
    """A counting sort: rank each row in its segment, add up the counts, and place the rows."""

    order_bytes: int
    rank: Kernel[Ids, Pointer, Pointer, Pointer]
    scan: Offsets
    place: Kernel[Ids, Pointer, Pointer, Pointer]

    def scratch_bytes(self, count: int, size: int) -> int:
        return padded(size * self.order_bytes) + 8 * BLOCK + padded(count * self.order_bytes)

    def __call__(
        self, stream: int, ids: Pointer, count: int, size: int, offsets: Pointer, order: Pointer,
        counts: Pointer, status: Pointer,
    ) -> None:  # fmt: skip
        sums = Pointer(counts + padded(size * self.order_bytes))
        ranks = Pointer(sums + 8 * BLOCK)
        threads = -(-count // IN_FLIGHT)
        packed = pack_ids(count, size, ids)
        zero(stream, counts, size * self.order_bytes)
        self.rank(stream, threads, packed, counts, ranks, status)
        self.scan.launch(stream, counts, self.order_bytes, size, UNBOUNDED, offsets, sums, NULL)
        self.place(stream, threads, packed, ranks, offsets, order)


@dataclass(frozen=True, slots=True)
class IdCheck:
    check: BoundsCheck | SortedGrouper

    def launch(self, stream: int, segments: SegmentsArg, flag: ErrorFlag) -> None:
        count, size, ids, *_ = segments
        if isinstance(self.check, BoundsCheck):
            self.check.launch(stream, ids, count, size, flag)
        else:
            self.check(stream, ids, count, size, NULL, NULL, NULL, flag.status)

    def __call__(self, context: Context, segments: SegmentsArg, out: Pointer = NULL) -> None:
        self.launch(context.stream, segments, flag := error_flag(True))
        flag.wait(context.stream)


def order_dtype(rows: int) -> DType:
    """Return the dtype of a row's number. It is the same for all lengths of a size class."""
    return UINT32 if rows <= 7 << 29 else UINT64


def plan_id_check(segments: SegmentsMeta) -> IdCheck:
    assert segments.ids is not None
    if segments.sorted:
        return IdCheck(_plan_sorted(segments, offsets=False))
    return IdCheck(
        plan_bounds_check(of_ids(segments.ids, segments.rows, segments.size, segments.signed))
    )


def plan_grouper(segments: SegmentsMeta) -> Grouper:
    if segments.sorted:
        return _plan_sorted(segments, offsets=True)
    order, processors = order_dtype(segments.rows), card().processors
    settings: dict[str, object] = {"Id": segments.ids, "Order": order, "SIGNED": segments.signed}
    settings |= {"STREAMED": False}
    fits = _segments_per_block(segments.size, processors) <= BLOCK_SEGMENTS
    if segments.rows <= policy.FEW_IDS and fits:
        settings |= {"THREADS": BLOCK, "IN_FLIGHT": 2 * IN_FLIGHT, "SLOTS": BLOCK_SEGMENTS}
        return SmallGrouper(processors, order.itemsize, load(signatures.group_few, settings, BLOCK))
    settings |= {"THREADS": TILE_THREADS, "IN_FLIGHT": IN_FLIGHT, "SLOTS": TILE_THREADS * IN_FLIGHT}
    settings |= {"STREAMED": True}
    return LargeGrouper(
        order.itemsize,
        load(signatures.count, settings, TILE_THREADS),
        plan_offsets(order, False),
        load(signatures.place, settings, TILE_THREADS),
    )


def new_groups(index: SegmentIndex) -> Csr:
    """Check some ids if need be, and return their CSR form, with rows in any order in a segment."""
    meta, (count, size, ids, *_) = describe_segments(index, pointer)
    grouper, own = program_for(device_of(index.ids), plan_grouper, meta), context()
    offsets = cupy.ndarray((size + 1,), INT64)
    order = None if index.sorted else cupy.ndarray((count,), order_dtype(count))
    _memory, scratch = own.allocate(grouper.scratch_bytes(count, size))
    flag = error_flag(index.needs_check)
    grouper(own.stream, ids, count, size, pointer(offsets), pointer(order), scratch, flag.status)
    flag.wait(own.stream)
    return Csr(offsets, order)


def groups_of(index: SegmentIndex) -> Csr:
    assert index.prepared is not None
    if index.prepared.groups is not None:
        return index.prepared.groups
    groups = new_groups(index)
    if get_current_stream().is_capturing():
        return groups  # Nothing has run yet, so there is nothing to keep for other calls.
    # Copying the offsets onto themselves measures them, and its wait serves every later stream.
    offsets = pointer(groups.offsets)
    measure = program_for(device_of(index.ids), plan_offsets, INT64, True)
    longest = measure(context(), offsets, 8, index.size, UNBOUNDED, offsets)[2]
    groups = groups._replace(longest=longest)
    index.prepared.groups = index.prepared.groups or groups
    return index.prepared.groups


def _segments_per_block(size: int, processors: int) -> int:
    return -(-size // min(processors, -(-size // 32)))


def _plan_sorted(segments: SegmentsMeta, offsets: bool) -> SortedGrouper:
    assert segments.ids is not None
    vector = 1 if segments.misalignment else SECTOR // max(segments.ids.itemsize, 4)
    settings = {"Id": segments.ids, "VECTOR": vector, "DROP": segments.drop, "OFFSETS": offsets}
    return SortedGrouper(vector, load(signatures.borders, settings))
