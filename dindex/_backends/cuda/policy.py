"""Which kernel folds a piece of work, and with what tiles. Plain functions, which need no GPU."""

from enum import Enum, IntEnum, auto
from functools import lru_cache
from typing import NamedTuple

from dindex._spec.dtypes import FLOAT32, DType
from dindex._spec.terms import Op

#: Sorting the ids pays once a row has this many bytes to save from atomics.
SORT_FROM_BYTES = 256
#: Below this many values, a launch costs more than any kernel can save.
SMALL = 1 << 16
#: The most float32 additions that one cell should take in a row. Beyond, float64 is used.
LONG_CHAIN = 3072
#: The part of the L2 cache that a table can count on while rows stream through, and the most
#: passes over the ids that are worth making to stay within it.
CACHE_SHARE, MAX_PASSES = 0.4, 16
#: Shared memory for hot ids, which leaves room for several blocks on a processor.
HOT_BYTES = 48 << 10
#: The most tiles that a warp of the sorted kernel adds to its float32 carry.
SORTED_CHAIN = 512
#: The rows that a thread has in flight.
COLUMN_ROWS, SORTED_ROWS, UNSORTED_ROWS = 8, 4, 2
#: The blocks of the sorted kernel that should fit on a processor.
SORTED_BLOCKS = 3
#: Blocks per processor for atomics: many waves, yet quick to pass if they give way.
GLOBAL_BLOCKS = 64


class Card(NamedTuple):
    arch: int
    processors: int
    shared_bytes: int
    cache_bytes: int


class Work(NamedTuple):
    op: Op
    #: The table's dtype and shape.
    cell: DType
    size: int
    width: int
    #: The number of rows, and of columns that one load can serve.
    rows: int
    vector: int


class Route(Enum):
    """How unsorted rows are folded."""

    SORT = auto()
    SHARED = auto()
    GLOBAL = auto()


class Local(IntEnum):
    """``LOCAL`` of unsorted.cu."""

    NOTHING = 0
    WHOLE = 1
    HOT = 2


class SortedTiles(NamedTuple):
    vector: int
    lanes: int
    rows: int
    across: int
    span_rows: int
    spans: int


class UnsortedTiles(NamedTuple):
    local: Local
    #: The dtype in shared memory.
    total: DType
    vector: int
    lanes: int
    threads: int
    grid: tuple[int, int]
    slots: int
    copies: int
    shared_bytes: int
    passes: int


def vector_for(most: int, *multiples: int) -> int:
    """The largest power of two, up to ``most``, that divides all of ``multiples``."""
    for multiple in multiples:
        most |= multiple
    return most & -most


def lanes_for(loads: int) -> int:
    """The threads that share a row: a power of two, at most a warp."""
    return min(32, 1 << (loads - 1).bit_length())


def checks_first(id_bytes: int, work_bytes: int) -> bool:
    """Whether reading the ids twice costs less than keeping the host waiting for the work."""
    return work_bytes >= max(8 * id_bytes, 64 << 20) and id_bytes <= 64 << 20


@lru_cache
def route(work: Work, card: Card, long: bool = False) -> Route:
    """``long`` says that a segment has too many rows for one float32 cell, or for one atomic."""
    if work.cell.kind == "c":
        return Route.SORT
    # A tile of columns must fill a 32-byte sector, and a block must see more rows than it keeps.
    narrowest = lanes_for(min(work.width, 8)) * work.op.precise(work.cell).itemsize
    shared = work.size * narrowest <= card.shared_bytes and work.rows >= work.size
    if work.width > 1 << 20:  # More tiles of columns than a grid can have.
        return Route.SORT
    wide = work.rows * work.width >= SMALL and work.width * work.cell.itemsize >= SORT_FROM_BYTES
    shared = shared and not (wide and (long or work.cell.itemsize > 4 or work.width > 1024))
    cached = work.size * work.width * work.cell.itemsize <= card.cache_bytes * CACHE_SHARE
    if wide and not shared and (long or not cached):
        return Route.SORT
    return Route.SHARED if shared else Route.GLOBAL


@lru_cache
def sorted_tiles(work: Work, card: Card) -> SortedTiles:
    # Only digits, which are cut from narrower values, come more than four to a load.
    vector = work.vector if work.vector > 4 else min(work.vector, max(16 // work.cell.itemsize, 1))
    lanes = lanes_for(work.width // vector)
    across = -(-work.width // (lanes * vector))
    rows = COLUMN_ROWS if vector == 1 else SORTED_ROWS if vector <= 4 else SORTED_ROWS // 2
    # One wave of warps, unless their spans would be too long: more only make more carries.
    spans = max(card.processors * SORTED_BLOCKS * 8 // across, 1)
    tile = 32 // lanes * rows
    tiles = -(-work.rows // (spans * tile))
    if work.op is Op.ADD and work.cell == FLOAT32:
        waves = -(-tiles // SORTED_CHAIN)
        tiles = -(-tiles // waves)
    return SortedTiles(vector, lanes, rows, across, tiles * tile, -(-work.rows // (tiles * tile)))


@lru_cache
def shared_tiles(work: Work, card: Card, long: bool) -> UnsortedTiles:
    """Each block keeps all segments, for as many columns as fit; spare room holds copies."""
    total = work.op.precise(work.cell) if long else work.cell
    room = card.shared_bytes // (work.size * total.itemsize)
    vector = min(work.vector, 4, _floor_pow2(room))
    lanes = min(lanes_for(work.width // vector), _floor_pow2(room // vector))
    across = -(-work.width // (lanes * vector))
    copies = min(_floor_pow2(room // (2 * lanes * vector) or 1), 32 // lanes)
    shared_bytes = work.size * lanes * vector * copies * total.itemsize
    resident = card.processors * min(card.shared_bytes // shared_bytes, 2)
    rows = max(1024 // lanes * UNSORTED_ROWS, 4 * work.size)
    blocks = min(max(resident // across, 1), -(-work.rows // rows))
    grid = blocks, across
    return UnsortedTiles(
        Local.WHOLE, total, vector, lanes, 1024, grid, work.size, copies, shared_bytes, 1
    )


@lru_cache
def global_tiles(work: Work, card: Card, long: bool) -> UnsortedTiles:
    """Atomics on the table itself, behind a cache of hot ids if some segment is ``long``."""
    # Lanes on neighbouring cells share one transaction; only these two gain from wider loads.
    wide = work.op >= Op.MIN or (work.op is Op.ADD and work.cell == FLOAT32 and card.arch >= 90)
    vector = 4 if wide and work.vector == 4 and not long else 1
    lanes = lanes_for(work.width // vector)
    across = -(-work.width // (lanes * vector))
    table_bytes = work.size * work.width * work.cell.itemsize
    # Wider cells take more work to fill, so their passes cost more and are made larger.
    passes = -(
        -table_bytes
        // int(card.cache_bytes * CACHE_SHARE * (1 if work.cell.itemsize == 4 else 1.75))
    )
    if passes > MAX_PASSES or lanes > 4 or work.rows < 4 * work.size:
        passes = 1
    blocks = -(-work.rows // (256 // lanes * UNSORTED_ROWS))
    if not long or work.size >= 2**32 - 1:
        grid = min(blocks, GLOBAL_BLOCKS * card.processors), across
        return UnsortedTiles(Local.NOTHING, work.cell, vector, lanes, 256, grid, 0, 1, 0, passes)
    slot_bytes = lanes * work.cell.itemsize + 4
    slots, grid = HOT_BYTES // slot_bytes, (min(blocks, 4 * card.processors), across)
    return UnsortedTiles(Local.HOT, work.cell, 1, lanes, 512, grid, slots, 1, HOT_BYTES, passes)


def _floor_pow2(n: int) -> int:
    return 1 << n.bit_length() - 1
