"""Planning folds by atomics, in prepare.cu and atomic.cu."""

from typing import Any, NamedTuple

import numpy as np
from cupy.cuda import alloc

from dindex._backends import Move
from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.launch import Kernels, Launch, card, zero
from dindex._backends.cuda.moves import WORD, guarded
from dindex._backends.cuda.policy import BLOCK_SAMPLES, SAMPLE_GAP, AtomicTiles, Keeps, Work
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.structs import Source
from dindex._spec.address import Address
from dindex._spec.dtypes import FLOAT32, DType
from dindex._spec.reducers import BY_OP, Reduction, State
from dindex._spec.terms import LONG_CHAIN, Op


class Target(NamedTuple):
    """The state that atomics fold, and what its table holds before that."""

    folding: Folding
    state: State
    #: Whether the table must be cleared first; or if not, whether it holds a user's own values.
    fresh: bool = False
    in_place: bool = False

    @property
    def cell(self) -> DType:
        return self.folding.cell_of(self.state)

    @property
    def counted(self) -> bool:
        return self.folding.reduction.counts and self.state is self.folding.reduction.lead


def has_atomics(op: Op | None, cell: DType) -> bool:
    return cell.kind != "c" or op is Op.ADD


def plan_update(address: Address, op: Op) -> Move | None:
    dtype, columns = address.dtype, address.columns
    # A product is taken in double precision.
    narrow = dtype.itemsize < 4 or (op is Op.MUL and op.precise(dtype) != dtype)
    if narrow or not has_atomics(op, dtype):
        return None
    strides = 0
    for axis in (*address.axes, *address.coordinates):
        strides |= axis.x | axis.other
    # An alignment of one value keeps the source from loading vectors that x could not take.
    aligned = address.alignment | strides if columns.x == dtype.itemsize else dtype.itemsize
    source = Source(dtype, (0, columns.length), (0, columns.other), aligned)
    folding = Folding(Reduction(BY_OP[op], dtype), dtype, dtype)
    target = Target(folding, folding.reduction.lead, in_place=True)
    fold = plan_atomic(target, address, source, address.longest)

    def update(status: int, x: Any, indices: Any, updates: Any) -> None:
        fold(status, indices.data.ptr, x.data.ptr, 0, 0, updates.data.ptr, 0, 0, 0)

    return guarded(update, address, 3 * address.points * columns.length * dtype.itemsize)


def plan_atomic(
    target: Target, address: Address, source: Source, longest: int, drop: bool = False
) -> Launch:
    """The step takes the status, the addresses of ids, table, counts and the lead state's table,
    and a source's pointers. ``drop`` is the source's own.
    """
    folding, cell, counted, gpu = target.folding, target.cell, target.counted, card()
    op, exclusive, width = target.state.op, longest == 1, address.columns.length
    assert op is not None
    adds_four = op is Op.ADD and cell == FLOAT32 and gpu.adds_four and not exclusive
    # Lanes on neighbouring cells share one transaction; only these gain from wider loads.
    wide = (adds_four or exclusive or op >= Op.MIN) and not (counted and folding.reduction.skipna)
    vector = min(source.vector, WORD // cell.itemsize) if wide else 1
    vector = 1 if adds_four and vector < 4 else vector
    work = Work(address.points, width, source.itemsize, address.rows, vector, source.by_columns)
    # Reading before an atomic already keeps MIN and MAX fast on a long row.
    contended = longest > LONG_CHAIN and (op <= Op.MUL or counted)
    dense = len(address.coordinates) == 1 and address.longest == address.points and not exclusive
    tiles = policy.atomic_tiles(work, gpu, cell, op.precise(cell), counted, contended, dense)

    places, settings = structs.of_address(address, *source.sizes)
    sided = tiles.keeps is Keeps.LONG and tiles.local != cell
    settings |= {"Side": tiles.local, "SIDED": sided}
    long_rows = _LongRows(work, tiles, sided, settings["Int"].itemsize)
    prepare = _plan_prepare(target, work, places, settings, long_rows)
    rows, of_rows = source.struct(folding.number, vector, streamed=True)
    settings |= of_rows | folding.term_settings(target.state) | {
        "Local": tiles.local, "Lead": folding.cell, "KEEPS": tiles.keeps, "EXCLUSIVE": exclusive,
        "ADDS_FOUR": adds_four and vector == 4, "IN_PLACE": target.in_place,
        "ONE_PASS": tiles.passes == 1, "PARTS": width // source.width, "LANES": tiles.lanes,
        "ROWS": tiles.rows, "THREADS": tiles.threads, "BLOCKS": tiles.resident,
        "APART": policy.APART,
    }  # fmt: skip
    kernels, passes = Kernels("atomic", settings), []
    for k in range(tiles.passes):
        low, high = (work.size * n // tiles.passes for n in (k, k + 1))
        drops = address.lookup.mode != "raise", drop
        own = tiles.tiles, tiles.slots, tiles.copies, low, high, k == tiles.passes - 1, *drops
        fixed = places + structs.numbers(*own) + rows
        passes.append(
            kernels.launcher(
                tiles.blocks * tiles.threads, fixed, 12, threads=tiles.threads,
                shared=tiles.shared_bytes,
            )
        )  # fmt: skip
    nbytes, zeroed, shape = long_rows.nbytes, long_rows.zeroed, long_rows.shape

    def step(status: int, ids: int, table: int, counts: int, leads: int, *source: int) -> None:
        memory = alloc(nbytes) if nbytes else None
        rows = memory.ptr if memory else 0
        if zeroed:
            zero(rows, zeroed)
        if prepare:
            prepare(rows, ids, table, counts)
        for launch in passes:
            launch(*source, ids, table, counts, leads, *shape, rows, status)

    return step


class _LongRows:
    """The sizes of a ``LongRows`` of long_rows.cuh."""

    def __init__(self, work: Work, tiles: AtomicTiles, sided: bool, key_bytes: int) -> None:
        samples = work.rows // SAMPLE_GAP if tiles.keeps is Keeps.LONG else 0
        slots = policy.ceil_pow2(2 * (samples // (LONG_CHAIN // SAMPLE_GAP) + 1))
        counters = policy.ceil_pow2(max(samples, 2))
        self.shape = slots, counters
        self.samplers = (
            -(-samples // policy.THREADS) if samples > BLOCK_SAMPLES else min(samples, 1)
        )
        head = 8 + key_bytes * slots + 4 * counters
        #: The bytes that the host must clear, as several blocks cannot agree on when that is done.
        self.zeroed = head * (self.samplers > 1)
        sides = slots * work.width * tiles.local.itemsize * sided
        self.nbytes = (head + 8 * slots + sides) * bool(samples)


def _plan_prepare(
    target: Target, work: Work, places: bytes, settings: structs.Settings, long_rows: _LongRows
) -> Launch | None:
    if not (target.fresh or long_rows.samplers):
        return None
    reduction, rows = target.folding.reduction, work.size * target.fresh
    counts = rows * (work.width if reduction.skipna else 1) * target.counted
    words = rows * work.width * target.cell.itemsize // 4, 2 * counts
    start = np.array(reduction.table(target.state, 1).start, target.cell).tobytes()
    fixed = places + structs.numbers(long_rows.samplers, *words) + start * (WORD // len(start))
    clearers = -(-max(words) // (4 * policy.IN_FLIGHT * policy.THREADS))
    own = {"GAP": SAMPLE_GAP, "MANY": LONG_CHAIN // SAMPLE_GAP, "IN_FLIGHT": policy.IN_FLIGHT}
    kernels = Kernels("prepare", settings | own)
    threads = (long_rows.samplers + clearers) * policy.THREADS
    return kernels.launcher(threads, fixed + structs.numbers(*long_rows.shape), 4)
