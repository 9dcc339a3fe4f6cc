"""Planning folds by offsets, in grouped.cu."""

from enum import IntEnum
from typing import Any

from cupy.cuda import alloc

from dindex._backends.cuda import grouping, policy, structs
from dindex._backends.cuda.launch import Kernels, Launch, Scratch, at, card
from dindex._backends.cuda.policy import Work
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.status import Reporter, reported
from dindex._backends.cuda.structs import Source, pointers
from dindex._spec.segments import RowSource, SegmentIndex

#: The parameters of a ``Work`` that each call brings, but for the tables of states.
_BROUGHT = 10


class Emit(IntEnum):
    """``EMIT`` of cells.cuh."""

    ANSWERS = 0
    STATES = 1
    MORE_STATES = 2
    SOFTMAX = 3
    SOFTMAX_GRADIENT = 4
    GRADIENT = 5
    SPLIT_GRADIENT = 6


def plan_grouped(
    folding: Folding, work: Work, index: SegmentIndex, source: Source, drop: bool, emit: Emit
) -> Reporter:
    """The step takes the status, the source, the index, and the addresses that ``Work`` ends in.

    ``drop`` is the source's own.
    """
    folds = _Folds(folding, work, index, source, emit)
    scratch, alone = folds.scratch, folds.alone
    check_ids, check_indices = index.needs_check, source.indices is not None and not drop
    owners, partials, short, long = folds.owners, folds.partials, folds.short, folds.long
    regroups = index.offsets is None and index.given_ids is not None and not index.period
    grouper = grouping.plan_grouping(index) if regroups and index.prepared is None else None
    own = [0, 0]
    if grouper:
        # It is done with its own scratch before the fold starts, so the two share their room.
        scratch.part(max(grouper.scratch_bytes - scratch.nbytes, 0))
        own = [scratch.part(8 * (work.size + 1)), scratch.part(grouper.order_bytes)]

    def step(status: int, source: RowSource, index: SegmentIndex, *tables: int) -> None:
        memory: Any = None
        if grouper:
            memory = alloc(scratch.nbytes)
            offsets, order = memory.ptr + own[0], memory.ptr + own[1]
            grouper.launch(status * check_ids, at(index.given_ids), offsets, order, memory.ptr)
            longest = index.longest
            if status and not check_indices:
                reported()
        elif regroups:
            groups = grouping.groups_of(index)
            offsets, order, longest = at(groups.offsets), at(groups.order), groups.longest
        else:
            offsets, order, longest = at(index.offsets), 0, index.longest
        status *= check_indices
        if long is None or longest <= alone:
            return short(*pointers(source), offsets, order, 0, 0, *tables, status)
        memory = memory or alloc(scratch.nbytes)
        base = memory.ptr
        long(
            longest,
            status,
            *pointers(source),
            offsets,
            order,
            base + owners,
            base + partials,
            *tables,
        )

    return step


class _Folds:
    """The launches for segments that are all ``short``, and for those of which some may be long."""

    def __init__(
        self, folding: Folding, work: Work, index: SegmentIndex, source: Source, emit: Emit
    ) -> None:
        picked = source.indices is not None
        tiles = policy.grouped_tiles(work, card(), folding.state_bytes, source.spaceable, picked)
        if not source.itemsize and index.sorted:
            # The ends of a run say all about its positions.
            tiles = tiles._replace(lanes=1, depth=1, spans=0)
        vectors, spans, span_bits = tiles.vectors, tiles.spans, tiles.span_bits
        finish, settings = folding.struct()
        rows, of_rows = source.struct(
            folding.number, tiles.vector, emit < Emit.SOFTMAX, tiles.packed
        )
        counts = tiles.vector if folding.reduction.skipna else 1
        cells_bytes = -(-folding.state_bytes // 8) * 8 * tiles.vector + 8 * counts
        settings |= of_rows | {
            "Int": policy.int_for(work.rows, (spans + work.size) * vectors, *source.sizes),
            "Order": grouping.order_dtype(work.rows), "ORDERED": not index.sorted, "EMIT": emit,
            "LANES": tiles.lanes, "DEPTH": tiles.depth, "ROWS": tiles.rows,
            "SETTLE_STEPS": policy.SETTLE_STEPS, "CELLS_BYTES": cells_bytes,
            "THREADS": policy.GROUPED_THREADS, "SETTLE_THREADS": policy.THREADS,
        }  # fmt: skip
        kernels = Kernels("grouped", settings)
        across = structs.divisor(vectors // tiles.lanes) + structs.divisor(vectors) + finish + rows

        def launcher(entry: str, threads: int, *own: int, cut: bool = True) -> Launch:
            cuts = (span_bits, spans) if cut else (work.rows.bit_length(), 0)
            fixed = structs.numbers(*own, work.size, work.rows, index.period, *cuts) + across
            count = _BROUGHT + folding.tables + (entry == "grouped")
            block = policy.THREADS if entry == "settle" else policy.GROUPED_THREADS
            return kernels.launcher(threads * vectors, fixed, count, entry=entry, threads=block)

        self.alone, self.scratch = tiles.alone, Scratch()
        self.owners = self.scratch.part(8 * spans)
        self.partials = self.scratch.part(spans * vectors * cells_bytes)
        self.short = launcher("grouped", work.size * tiles.depth, cut=False)
        self.long: Launch | None = None
        if not spans:
            return
        fold = launcher("grouped", (spans + work.size) * tiles.depth)
        levels = [
            (stride, launcher("settle", -(-spans // stride) * depth, stride, depth))
            for stride, depth in tiles.levels
        ]
        spread = launcher("spread", spans * tiles.depth) if emit >= Emit.SOFTMAX else None

        def long(longest: int, status: int, *brought: int) -> None:
            fold(*brought, status)
            for stride, settle in levels:
                if stride <= longest >> span_bits:
                    settle(*brought)
            if spread:
                spread(*brought)

        self.long = long
