"""Folding one state with atomics, in prepare.cu and atomic.cu; and the scatters that do so."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dindex._core.address import Address
from dindex._core.dtypes import FLOAT32, DType
from dindex._core.programs import NULL, Context, Pointer, RowsArg, RowsMeta
from dindex._core.reducers import BY_OP, Reduction, State
from dindex._core.terms import LONG_CHAIN, FoldOp
from dindex._kernels.cuda import policy, signatures, structs
from dindex._kernels.cuda.abi import Settings
from dindex._kernels.cuda.indexing import Guard, plan_guard
from dindex._kernels.cuda.launch import Kernel, card, load, zero
from dindex._kernels.cuda.policy import BLOCK_SAMPLES, SAMPLE_GAP, AtomicTiles, Keeps, Work
from dindex._kernels.cuda.signatures import AtomicWork, LongRows, Pattern, Source
from dindex._kernels.cuda.states import Folding
from dindex._kernels.cuda.structs import WORD, AddressTemplate, SourceTemplate

_pack_long_rows = signatures.long_rows.packer()
_NO_LONG_ROWS = _pack_long_rows(0, 0, NULL)
#: The words of 4 bytes that one block of prepare.cu clears.
_CLEARED_WORDS = 4 * policy.IN_FLIGHT * policy.THREADS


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


class LongRowSet(NamedTuple):
    """The sizes of a ``LongRows`` of long_rows.cuh, and the blocks that fill it from a sample."""

    slots: int
    counters: int
    samplers: int
    #: The bytes that the host must clear, as several blocks cannot agree on when that is done.
    zeroed: int
    nbytes: int


@dataclass(frozen=True, slots=True)
class AtomicFold:
    """Clear a table and look for its long rows, then fold rows into one part of it at a time.

    With no ``prepare``, zeros will do and ``kernel`` finds any long rows itself.
    """

    address: AddressTemplate
    source: SourceTemplate
    tiles: AtomicTiles
    long_rows: LongRowSet
    #: The words of 4 bytes to clear for each row of the table and of the counts, and the first's.
    table_words: int
    count_words: int
    start: Pattern
    #: For each pass: its range of the table's rows, and whether it is the last.
    passes: tuple[tuple[int, int, bool], ...]
    drops_ids: bool
    drops_indices: bool
    prepare: (
        Kernel[signatures.Address, int, int, int, Pattern, LongRows, Pointer, Pointer, Pointer]
        | None
    )
    kernel: Kernel[AtomicWork, LongRows, Pointer]
    pack: Callable[
        [signatures.Address, int, int, int, int, int, int, int, int, Source, Pointer, Pointer,
         Pointer, Pointer],
        AtomicWork,
    ] = field(repr=False)  # fmt: skip

    def __call__(
        self, context: Context, rows: RowsArg, ids: Pointer, outer: int, length: int,
        table: Pointer, counts: Pointer, leads: Pointer, status: Pointer,
    ) -> None:  # fmt: skip
        """``leads`` is the finished table of the lead state, if this folds a second one."""
        stream, tiles = context.stream, self.tiles
        address, long_rows = self.address.pack(outer, length), _NO_LONG_ROWS
        words, count_words = length * self.table_words, length * self.count_words
        if self.prepare:
            slots, counters, samplers, zeroed, nbytes = self.long_rows
            _memory, header = context.allocate(nbytes) if nbytes else (None, NULL)
            long_rows = _pack_long_rows(slots, counters, header)
            if zeroed:
                zero(stream, header, zeroed)
            blocks = samplers - max(words, count_words) // -_CLEARED_WORDS
            self.prepare(
                stream, blocks * policy.THREADS, address, samplers, words, count_words, self.start,
                long_rows, ids, table, counts,
            )  # fmt: skip
        elif words:
            zero(stream, table, 4 * words)
            if count_words:
                zero(stream, counts, 4 * count_words)
        source, threads = self.source.pack(rows), tiles.blocks * tiles.threads
        for low, high, is_last in self.passes:
            work = self.pack(
                address, tiles.tiles, tiles.slots, tiles.copies, low, high, is_last, self.drops_ids,
                self.drops_indices, source, ids, table, counts, leads,
            )  # fmt: skip
            self.kernel(stream, threads, work, long_rows, status)


@dataclass(frozen=True, slots=True)
class ScatterReduce:
    guard: Guard
    column_stride: int
    fold: AtomicFold

    def __call__(
        self,
        context: Context,
        x: Pointer,
        indices: Pointer,
        updates: Pointer,
        outer: int,
        length: int,
    ) -> None:
        flag = self.guard.begin(context.stream, indices, outer, length)
        rows = RowsArg(updates, 0, self.column_stride)
        self.fold(context, rows, indices, outer, length, x, NULL, NULL, flag.status)
        flag.wait(context.stream)


def has_atomics(op: FoldOp | None, cell: DType) -> bool:
    return cell.kind != "c" or op is FoldOp.ADD


def has_atomics_of_four(op: FoldOp | None, cell: DType) -> bool:
    return op is FoldOp.ADD and cell == FLOAT32 and card().adds_four


def plan_scatter_reduce(address: Address, op: FoldOp) -> ScatterReduce | None:
    dtype, columns = address.dtype, address.columns
    # A product is taken in double precision.
    narrow = dtype.itemsize < 4 or (op is FoldOp.MUL and op.precise(dtype) != dtype)
    if narrow or not has_atomics(op, dtype):
        return None
    strides = 0
    for axis in (*address.axes, *address.coordinates):
        strides |= axis.x | axis.other
    # An alignment of one value keeps the source from loading vectors that x could not take.
    aligned = address.alignment | strides if columns.x == dtype.itemsize else dtype.itemsize
    rows = RowsMeta(dtype, 0, columns.length, 0, columns.other, aligned & 15)
    folding = Folding(Reduction(BY_OP[op], dtype), dtype, dtype)
    target = Target(folding, folding.reduction.lead, in_place=True)
    nbytes = 3 * address.points * max(columns.length * dtype.itemsize, policy.SECTOR)
    fold = plan_atomic_fold(target, address, rows, address.longest)
    return ScatterReduce(plan_guard(address, nbytes), columns.other, fold)


def plan_atomic_fold(target: Target, address: Address, rows: RowsMeta, longest: int) -> AtomicFold:
    """``longest`` bounds the number of points that name one row of the table."""
    folding, cell, counted, gpu = target.folding, target.cell, target.counted, card()
    op, exclusive, width = target.state.op, longest == 1, address.columns.length
    assert op is not None
    adds_four = has_atomics_of_four(op, cell) and not exclusive
    # Lanes on neighbouring cells share one transaction; only these gain from wider loads.
    wide = (adds_four or exclusive or op >= FoldOp.MIN) and not (
        counted and folding.reduction.skipna
    )
    vector = min(structs.vector_of(rows), WORD // cell.itemsize) if wide else 1
    vector = 1 if adds_four and vector < 4 else vector
    itemsize, by_columns = structs.itemsize_of(rows), structs.is_column_major(rows)
    work = Work(address.points, width, itemsize, address.rows, vector, by_columns)
    # Reading before an atomic already keeps MIN and MAX fast on a long row.
    contended = longest > LONG_CHAIN and (op <= FoldOp.MUL or counted)
    dense = len(address.coordinates) == 1 and address.longest == address.points and not exclusive
    tiles = policy.atomic_tiles(work, gpu, cell, op.precise(cell), counted, contended, dense)

    template = structs.address_template(address, *structs.sizes_of(rows))
    sided = tiles.keeps is Keeps.LONG and tiles.local != cell
    sampling = {"GAP": SAMPLE_GAP, "MANY": LONG_CHAIN // SAMPLE_GAP}
    shared: Settings = {**template.settings, **sampling, "Side": tiles.local, "SIDED": sided}
    long_rows = _long_rows(work, tiles, sided, shared["Int"].itemsize)
    source = structs.source_template(rows, folding.number, vector, streamed=True)
    settings = {
        **shared, **source.settings, **folding.term_settings(target.state),
        "Local": tiles.local, "Lead": folding.cell, "KEEPS": tiles.keeps, "EXCLUSIVE": exclusive,
        "ADDS_FOUR": adds_four and vector == 4, "IN_PLACE": target.in_place,
        "ONE_PASS": tiles.passes == 1, "PARTS": width // rows.width, "LANES": tiles.lanes,
        "ROWS": tiles.rows, "THREADS": tiles.threads, "BLOCKS": tiles.resident,
    }  # fmt: skip
    start = np.array(folding.reduction.table(target.state, 1).start, cell).tobytes()
    edges = [work.size * k // tiles.passes for k in range(tiles.passes + 1)]
    prepare = None
    if long_rows.samplers or (target.fresh and any(start)):
        prepare = load(signatures.prepare, {**shared, "IN_FLIGHT": policy.IN_FLIGHT})
    return AtomicFold(
        template, source, tiles, long_rows,
        table_words=target.fresh * width * cell.itemsize // 4,
        count_words=target.fresh * counted * 2 * (width if folding.reduction.skipna else 1),
        start=Pattern(start * (WORD // len(start))),
        passes=tuple((edges[k], edges[k + 1], k + 1 == tiles.passes) for k in range(tiles.passes)),
        drops_ids=address.lookup.mode != "raise",
        drops_indices=rows.drop,
        prepare=prepare,
        kernel=load(signatures.atomic, settings, tiles.threads, tiles.shared_bytes),
        pack=signatures.atomic_work.packer(settings),
    )  # fmt: skip


def _long_rows(work: Work, tiles: AtomicTiles, sided: bool, key_bytes: int) -> LongRowSet:
    samples = work.rows // SAMPLE_GAP if tiles.keeps is Keeps.LONG else 0
    slots = policy.ceil_pow2(2 * (samples // (LONG_CHAIN // SAMPLE_GAP) + 1))
    counters = policy.ceil_pow2(max(samples, 2))
    samplers = -(-samples // policy.THREADS) if samples > BLOCK_SAMPLES else min(samples, 1)
    head = 8 + key_bytes * slots + 4 * counters
    sides = slots * work.width * tiles.local.itemsize * sided
    return LongRowSet(
        slots, counters, samplers, head * (samplers > 1), (head + 8 * slots + sides) * bool(samples)
    )
