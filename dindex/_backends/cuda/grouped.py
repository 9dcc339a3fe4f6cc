"""Planning folds by offsets, in grouped.cu."""

from enum import IntEnum
from typing import Any

from cupy.cuda import alloc

from dindex._backends.cuda import grouping, policy, structs
from dindex._backends.cuda.launch import Kernels, Launch, Scratch, at, card
from dindex._backends.cuda.policy import Work
from dindex._backends.cuda.states import Folding
from dindex._backends.cuda.status import Reporter
from dindex._backends.cuda.structs import Source, pointers
from dindex._spec.segments import RowSource, SegmentIndex

#: The parameters of a ``Work`` that each call brings.
_BROUGHT = 13


class Emit(IntEnum):
    """``EMIT`` of grouped.cu."""

    ANSWERS = 0
    STATES = 1
    MORE_STATES = 2
    SOFTMAX = 3
    GRADIENT = 4
    SPLIT_GRADIENT = 5


def plan_grouped(
    folding: Folding, work: Work, index: SegmentIndex, source: Source, drop: bool, emit: Emit
) -> Reporter:
    """The step takes the status, the source, the index, and the addresses that ``Work`` ends in.

    ``drop`` is the source's own.
    """
    folds = _Folds(folding, work, index, source, emit)
    scratch, span, check_ids, check_indices = folds.scratch, folds.span, index.needs_check, not drop
    owners, partials, short, long = folds.owners, folds.partials, folds.short, folds.long
    regroups = index.offsets is None and index.given_ids is not None and not index.period
    grouper = grouping.plan_grouping(index) if regroups and index.prepared is None else None
    own = [0, 0, 0]
    if grouper:
        own = [
            *map(scratch.part, (8 * (work.size + 1), grouper.order_bytes, grouper.scratch_bytes))
        ]

    def step(status: int, source: RowSource, index: SegmentIndex, *tables: int) -> None:
        memory: Any = None
        if grouper:
            memory = alloc(scratch.nbytes)
            offsets, order, spare = (memory.ptr + part for part in own)
            grouper.launch(status * check_ids, at(index.given_ids), offsets, order, spare)
            longest = index.longest
        elif regroups:
            groups = grouping.groups_of(index)
            offsets, order, longest = at(groups.offsets), at(groups.order), groups.longest
        else:
            offsets, order, longest = at(index.offsets), 0, index.longest
        status *= check_indices
        if long is None or longest <= span:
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
        tiles = policy.grouped_tiles(work, card(), folding.state_bytes)
        finish, settings = folding.struct()
        rows, of_rows = source.struct(folding.number, tiles.vector, streamed=emit < Emit.SOFTMAX)
        counts = tiles.vector if folding.reduction.skipna else 1
        cells_bytes = -(-folding.state_bytes // 8) * 8 * tiles.vector + 8 * counts
        settings |= of_rows | {
            "Order": grouping.order_dtype(work.rows), "ORDERED": not index.sorted, "EMIT": emit,
            "LANES": tiles.lanes, "DEPTH": tiles.depth, "ROWS": policy.IN_FLIGHT,
            "SETTLE_DEPTH": tiles.settle_depth, "SETTLE_STEPS": policy.SETTLE_STEPS,
            "CELLS_BYTES": cells_bytes, "THREADS": policy.THREADS,
        }  # fmt: skip
        kernels, vectors = Kernels("grouped", settings), work.width // tiles.vector
        across = structs.divisor(vectors // tiles.lanes) + structs.divisor(vectors) + finish + rows

        def launcher(entry: str, spans: int, threads: int, more: int) -> Launch:
            sizes = work.size, work.rows, work.width, index.period, tiles.span_bits, spans
            fixed = structs.numbers(*sizes) + across
            return kernels.launcher(threads * vectors, fixed, _BROUGHT + more, entry=entry)

        self.span, self.scratch, spans = 1 << tiles.span_bits, Scratch(), tiles.spans
        self.owners = self.scratch.part(8 * spans)
        self.partials = self.scratch.part(spans * vectors * cells_bytes)
        self.short = launcher("grouped", 0, work.size * tiles.depth, 1)
        self.long: Launch | None = None
        if not spans:
            return
        fold = launcher("grouped", spans, (spans + work.size) * tiles.depth, 1)
        settle = launcher("settle", spans, spans * tiles.settle_depth, 1)
        spread = launcher("spread", spans, spans * tiles.depth, 0) if emit >= Emit.SOFTMAX else None
        fan, span_bits = tiles.settle_depth * policy.SETTLE_STEPS, tiles.span_bits

        def long(longest: int, status: int, *brought: int) -> None:
            fold(*brought, status)
            stride, most = 1, min(spans, (longest >> span_bits) + 1)
            while stride == 1 or stride < most:
                settle(*brought, stride)
                stride *= fan
            if spread:
                spread(*brought)

        self.long = long
