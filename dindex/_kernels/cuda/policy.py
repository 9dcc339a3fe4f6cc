"""Which kernel does a piece of work, and with what tiles. Plain functions, which need no GPU."""

from enum import IntEnum
from typing import NamedTuple

from dindex._core.dtypes import INT32, INT64, DType
from dindex._core.terms import LONG_CHAIN

#: A block of 8 warps: small enough that several share a processor whatever their registers.
THREADS = 256
#: The threads that a processor holds. Work with fewer than that is bound by latency.
RESIDENT = 2048
#: Loads that a thread issues before it uses one. Four of 16 bytes cover the latency of HBM3.
IN_FLIGHT = 4
#: Numbers below this are held in 32 bits, where two of them can still be added.
SHORT_BELOW = 1 << 30

#: The least that memory moves.
SECTOR = 32
#: Rows of this many bytes are read at full speed in any order, so grouping them beats atomics.
GROUP_FROM_BYTES = 128
#: Up to this much data, atomics are done before the launches of a grouping would be.
SMALL_BYTES = 32 << 20
#: Atomics that add four values at a time keep up with a grouping for this many times as much.
FOURS_FACTOR = 4

#: One id in this many is sampled, so that a row which a chain would harm is hit a dozen times.
SAMPLE_GAP = 256
#: The samples that one block takes in about the time of a launch.
BLOCK_SAMPLES = 1024
#: Up to this many ids, each block of the atomic kernel samples them itself, which saves a launch.
SELF_SAMPLED_IDS = 1 << 16
#: The part of the L2 cache that a table can count on while rows stream through, and the most
#: passes over the ids that are worth making to stay within it.
CACHE_FRACTION, MAX_PASSES = 0.4, 16
#: A block of the atomic kernel, and its shared memory for long rows, which any card has.
ATOMIC_THREADS, LONG_BYTES = 512, 44 << 10
#: Its blocks on a processor. They stay to the end, so that few slots are cleared and flushed.
ATOMIC_RESIDENT = 3
#: With this many rows for each segment, a table for each block costs little to clear and flush.
WHOLE_FROM_ROWS = 256

#: The rows that a thread of the grouped kernel folds alone. Fewer make too many partials; more
#: would leave the last threads running alone, and let a float32 sum drift.
FEWEST_STEPS, MOST_STEPS = 16, 256
#: If no segment takes a thread more rows than this, a second launch would cost more than it saves.
ALONE_STEPS = 64
#: A block ends only with its longest segment, so it is the smallest that can fill a processor.
GROUPED_THREADS = 64
#: The partials that a thread merges at each level of their tree: two batches of loads.
MERGE_STEPS = 8
#: The last level may take this many, as only the longest segments would and a launch costs as much.
LAST_MERGE_STEPS = 64
#: From this width, rows that no wide load fits are still read four columns to a thread.
STRIDED_FROM = 64
#: The same for a bag's rows of odd width, which mostly come from the cache: addresses bound them.
INDEXED_STRIDED_FROM = 16
#: The partials take at most this fraction of the data's bytes, or else this many.
PARTIAL_FRACTION, PARTIAL_BYTES = 1 / 16, 1 << 20

#: As much as the card moves during the host's part of a call.
CALL_BYTES = 48 << 20

#: The ids that every block of a grouping can afford to read: beyond, more launches are quicker.
FEW_IDS = 1 << 16
#: The blocks of a scan that fit on a processor, by their registers.
SCAN_BLOCKS = 3


class Card(NamedTuple):
    arch: int
    processors: int
    shared_bytes: int
    cache_bytes: int
    #: Whether one atomic can add four float32 values.
    adds_four: bool = False


class Work(NamedTuple):
    """So many ``rows`` of ``width`` values, each of ``itemsize``, into ``size`` segments."""

    rows: int
    width: int
    itemsize: int
    size: int
    #: The most columns that one load can serve.
    vector: int
    #: Whether the rows of a column lie together, and not the columns of a row.
    by_columns: bool = False

    @property
    def row_bytes(self) -> int:
        return self.width * self.itemsize

    @property
    def nbytes(self) -> int:
        return self.rows * self.row_bytes


class Keeps(IntEnum):
    """``KEEPS`` of atomic.cu."""

    NOTHING = 0
    WHOLE = 1
    LONG = 2
    SAMPLED = 3


class AtomicTiles(NamedTuple):
    keeps: Keeps
    #: The dtype in shared memory.
    local: DType
    vector: int
    lanes: int
    tiles: int
    threads: int
    blocks: int
    #: The blocks that should fit on a processor.
    resident: int
    slots: int = 0
    copies: int = 1
    shared_bytes: int = 0
    passes: int = 1

    @property
    def rows(self) -> int:
        return _atomic_rows(self.vector)


class GroupedTiles(NamedTuple):
    vector: int
    #: The threads across a row, and whether each takes neighbouring columns.
    vectors: int
    packed: bool
    lanes: int
    depth: int
    rows: int
    span_bits: int
    spans: int
    #: The longest segment that a team folds whole, if it is known that none is longer.
    alone: int
    #: For each level of the partials' tree: how far apart they lie before it and after it, and the
    #: depth of a team.
    levels: tuple[tuple[int, int, int], ...]


class ScanTiles(NamedTuple):
    vector: int
    lanes: int
    rows: int
    tiles: int
    span_rows: int
    spans: int


def vector_for(most: int, *multiples: int) -> int:
    """The largest power of two, up to ``most``, that divides all of ``multiples``."""
    for multiple in multiples:
        most |= multiple
    return most & -most


def int_for(*numbers: int) -> DType:
    """``Int`` of ints.cuh."""
    return INT32 if max(map(abs, numbers)) < SHORT_BELOW else INT64


def lanes_for(loads: int) -> int:
    """The threads that share a row: a power of two, at most a warp."""
    return min(32, ceil_pow2(loads))


def ceil_pow2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def floor_pow2(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def checks_first(id_bytes: int, work_bytes: int) -> bool:
    """Whether reading the ids twice costs less than leaving the GPU idle after the work.

    The host then prepares the next call while this one runs. In a model that is many calls, so
    ids that are under a twentieth of the work are read twice whatever their size.
    """
    cheap = id_bytes <= max(CALL_BYTES, work_bytes // 20)
    return cheap and work_bytes >= max(2 * id_bytes, CALL_BYTES)


def prefers_atomics(work: Work, reused: bool, adds_four: bool) -> bool:
    """For a plain fold by unsorted ids, whose groups would be kept if they are ``reused``."""
    if work.by_columns or work.rows < work.size:
        return True
    if reused:
        # With the groups at hand, it is enough that a row wastes no read.
        return work.row_bytes < SECTOR
    small = SMALL_BYTES * (FOURS_FACTOR if adds_four and work.vector >= 4 else 1)
    return work.row_bytes < GROUP_FROM_BYTES or work.nbytes <= small


def prefers_two_passes(work: Work, state_bytes: int, reused: bool) -> bool:
    """For a fold by unsorted ids whose second state needs the first, of ``state_bytes`` a row."""
    # Kept groups would read narrow rows that the cache does not hold a sector at a time.
    ungrouped = not reused or (work.row_bytes < SECTOR and work.nbytes > SMALL_BYTES)
    return ungrouped and work.rows > FEW_IDS and state_bytes < GROUP_FROM_BYTES


def atomic_tiles(
    work: Work, card: Card, cell: DType, precise: DType, counted: bool, contended: bool, dense: bool
) -> AtomicTiles:
    """``contended`` atomics may meet a long row. A ``dense`` table has its rows evenly spaced."""
    vectors = work.width // work.vector
    lanes = 1 if work.by_columns else -(-vectors // -(-vectors // 32))
    if dense and work.rows >= WHOLE_FROM_ROWS * work.size:
        whole = _whole_tiles(work, card, lanes, cell, precise, counted)
        if whole:
            return whole
    tiles = -(-vectors // lanes)
    blocks = -(-work.rows // (ATOMIC_THREADS // lanes * _atomic_rows(work.vector)))
    blocks = min(blocks, -(-ATOMIC_RESIDENT * card.processors // tiles)) * tiles
    # Wider cells take more work to fill, so their passes cost more and are made larger.
    room = card.cache_bytes * CACHE_FRACTION * (1 if cell.itemsize == 4 else 1.75)
    passes = -(-work.size * (work.width * cell.itemsize + 8 * counted) // int(room))
    if passes > min(MAX_PASSES, work.size) or lanes > 4 or work.rows < 4 * work.size:
        passes = 1
    plain = AtomicTiles(
        Keeps.NOTHING, cell, work.vector, lanes, tiles, ATOMIC_THREADS, blocks, ATOMIC_RESIDENT
    )
    if not contended:
        return plain._replace(passes=passes)
    slot_bytes = 8 + lanes * (work.vector * precise.itemsize + 4 * counted)
    slots = max(LONG_BYTES // slot_bytes, 1)
    keeps, most_long = Keeps.LONG, work.rows // LONG_CHAIN
    if dense and work.rows <= SELF_SAMPLED_IDS and most_long < slots:
        keeps, slots = Keeps.SAMPLED, min(slots, 2 * most_long + 1)
    shared = slots * slot_bytes + 8
    return plain._replace(
        keeps=keeps, local=precise, slots=slots, shared_bytes=shared, passes=passes
    )


def _atomic_rows(vector: int) -> int:
    """The points that a thread has in flight. More would spill, which can double the time."""
    return 2 if vector == 1 else 1


def _whole_tiles(
    work: Work, card: Card, lanes: int, cell: DType, precise: DType, counted: bool
) -> AtomicTiles | None:
    """Each block keeps all segments, for as many columns as fit; spare room holds copies."""
    lane_bytes = work.size * (work.vector * precise.itemsize + 4 * counted)
    # The driver takes 1 KiB for each block. Blocks that are fewer are also larger.
    fit = card.shared_bytes // (lanes * lane_bytes + 1024)
    resident = min(max(fit, 1), ATOMIC_RESIDENT)
    threads = min(ATOMIC_THREADS * ATOMIC_RESIDENT // resident, 1024)
    room = card.shared_bytes // resident - 1024
    fitting = min(lanes, room // lane_bytes)
    # A narrower tile of columns would not fill a sector.
    if fitting < lanes and fitting * work.vector * work.itemsize < SECTOR:
        return None
    vectors = work.width // work.vector
    tiles = -(-vectors // fitting)
    lanes = -(-vectors // tiles)
    copies = floor_pow2(min(room // (lanes * lane_bytes), 32 // lanes))
    rows = max(threads // lanes * IN_FLIGHT, 4 * work.size)
    blocks = min(-(-work.rows // rows), max(resident * card.processors // tiles, 1))
    local = precise if work.rows > LONG_CHAIN else cell
    shared = lanes * lane_bytes * copies + 8
    return AtomicTiles(
        Keeps.WHOLE, local, work.vector, lanes, tiles, threads, blocks * tiles, resident, work.size,
        copies, shared,
    )  # fmt: skip


def grouped_tiles(
    work: Work, card: Card, state_bytes: int, may_stride: bool, has_indices: bool = False
) -> GroupedTiles:
    """A column's states take ``state_bytes``. ``may_stride`` lets a thread's columns lie apart."""
    # Beyond 32 bytes of running states, or four of the larger ones, registers run short.
    vector = min(work.vector, max(32 // state_bytes, 4))
    least = INDEXED_STRIDED_FROM if has_indices and vector == 1 else STRIDED_FROM
    may_stride = may_stride and work.width >= least and state_bytes <= 4
    packed = not may_stride or vector >= min(16 // work.itemsize, 4)
    vector = vector if packed else min(16 // work.itemsize, 4)
    vectors, resident = -(-work.width // vector), RESIDENT * card.processors
    loads, average = work.rows * vectors, work.rows // work.size
    rows = IN_FLIGHT // 2 if not packed else IN_FLIGHT * (1 + (vector * work.itemsize <= 4))
    # A team goes down the rows too while that fills a cache line, or the card, with useful loads.
    line = 32 if work.by_columns else 128 // max(work.row_bytes, 4)
    filling = min(ceil_pow2(resident // (work.size * vectors)), ALONE_STEPS * resident // loads)
    depth = floor_pow2(min(max(line, filling), average // max(rows, IN_FLIGHT), 32))
    lanes = vector_for(32 // depth, vectors) if depth > 1 else 1
    steps = min(max(loads // (4 * resident), FEWEST_STEPS), MOST_STEPS)
    room = max(int(work.nbytes * PARTIAL_FRACTION), PARTIAL_BYTES)
    span = ceil_pow2(max(depth * steps, work.rows * work.width * state_bytes // room))
    spans = -(-work.rows // span) if work.rows > span else 0
    return GroupedTiles(
        vector, vectors, packed, lanes, depth, rows, span.bit_length() - 1, spans,
        max(span, depth * ALONE_STEPS), _levels(spans, vectors, resident),
    )  # fmt: skip


def _levels(spans: int, vectors: int, resident: int) -> tuple[tuple[int, int, int], ...]:
    """Teams are as deep as fits on the card, as each level costs a launch."""
    levels, stride = [], 1
    while stride < spans:
        depth = floor_pow2(min(resident // (-(-spans // stride) * vectors), 32))
        is_last = stride * depth * LAST_MERGE_STEPS >= spans
        reach = stride * depth * (LAST_MERGE_STEPS if is_last else MERGE_STEPS)
        levels.append((stride, reach, depth))
        stride = reach
    return tuple(levels)


def scan_tiles(work: Work, card: Card) -> ScanTiles:
    vector = min(work.vector, 2)
    lanes = lanes_for(work.width // vector)
    tiles = -(-work.width // (lanes * vector))
    rows = 2 * IN_FLIGHT // vector
    # One wave of warps: more would only make more carries.
    spans = max(card.processors * SCAN_BLOCKS * THREADS // 32 // tiles, 1)
    tile = 32 // lanes * rows
    span_rows = -(-work.rows // (spans * tile)) * tile
    return ScanTiles(vector, lanes, rows, tiles, span_rows, -(-work.rows // span_rows))
