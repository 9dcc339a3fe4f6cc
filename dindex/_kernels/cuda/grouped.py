"""Reductions over the CSR form of segments, in grouped.cu."""

from collections.abc import Callable
from dataclasses import dataclass, field

from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._kernels.cuda import policy, signatures, structs
from dindex._kernels.cuda.grouping import Grouper, order_dtype, plan_grouper
from dindex._kernels.cuda.launch import Kernel, card, load, padded
from dindex._kernels.cuda.policy import GroupedTiles, Work
from dindex._kernels.cuda.signatures import Divisor, Finish, GroupedWork, Source, Tables
from dindex._kernels.cuda.states import Emit, Folding, Outputs
from dindex._kernels.cuda.status import ErrorFlag
from dindex._kernels.cuda.structs import SourceTemplate, divisor, pack_tables


@dataclass(frozen=True, slots=True)
class GroupedFold:
    """Group the ids if need be, fold each segment, and merge the partials of the long ones."""

    grouper: Grouper | None
    checks_ids: bool
    checks_indices: bool
    source: SourceTemplate
    tiles: GroupedTiles
    #: The bytes of one span's partials.
    partial_bytes: int
    fold: Kernel[GroupedWork, Pointer]
    #: These are loaded only if a segment could be long.
    merge: Kernel[int, int, int, GroupedWork] | None
    broadcast: Kernel[GroupedWork] | None
    groups: Divisor = field(repr=False)
    vectors: Divisor = field(repr=False)
    finish: Finish = field(repr=False)
    pack: Callable[
        [int, int, int, int, int, Divisor, Divisor, Finish, Source, Pointer, Pointer, Pointer,
         Pointer, Tables, Pointer],
        GroupedWork,
    ] = field(repr=False)  # fmt: skip

    def __call__(
        self,
        context: Context,
        rows: RowsArg,
        segments: SegmentsArg,
        outputs: Outputs,
        flag: ErrorFlag,
    ) -> None:
        count, size, ids, offsets, order, period, longest = segments
        stream, tiles, grouper, merge = context.stream, self.tiles, self.grouper, self.merge
        span_bits, spans, scratch = tiles.span_bits, 0, NULL
        if merge and longest > tiles.alone and count > 1 << span_bits:
            spans = (count - 1 >> span_bits) + 1
        else:
            span_bits = count.bit_length()
        owner_bytes = padded(8 * spans)
        nbytes = padded(owner_bytes + spans * self.partial_bytes)
        if grouper:
            # It is done with its own scratch before the fold starts, so the two share their room.
            nbytes = max(nbytes, grouper.scratch_bytes(count, size))
            offset_bytes = padded(8 * size + 8)
            _memory, scratch = context.allocate(nbytes + offset_bytes + count * grouper.order_bytes)
            offsets, order = Pointer(scratch + nbytes), Pointer(scratch + nbytes + offset_bytes)
            status = flag.status if self.checks_ids else NULL
            grouper(stream, ids, count, size, offsets, order, scratch, status)
            if not self.checks_indices:
                flag.record(stream)
        elif spans:
            _memory, scratch = context.allocate(nbytes)
        work = self.pack(
            size, count, period, span_bits, spans, self.groups, self.vectors, self.finish,
            self.source.pack(rows), offsets, order, scratch, Pointer(scratch + owner_bytes),
            pack_tables(*outputs[:6]), outputs[6],
        )  # fmt: skip
        team = tiles.depth * tiles.vectors
        self.fold(stream, (spans + size) * team, work, flag.status if self.checks_indices else NULL)
        if merge and spans:
            for stride, reach, depth in tiles.levels:
                if stride < spans and stride <= longest >> span_bits:
                    threads = -(-spans // stride) * depth * tiles.vectors
                    merge(stream, threads, stride, reach, depth, work)
            if self.broadcast:
                self.broadcast(stream, spans * team, work)


def plan_grouped(
    folding: Folding, emit: Emit, work: Work, rows: RowsMeta, segments: SegmentsMeta
) -> GroupedFold:
    # Whether a thread could as well take columns that are no neighbours.
    may_stride = rows.dtype is not None and rows.heads == 1 and not work.by_columns
    has_indices = rows.indices is not None
    tiles = policy.grouped_tiles(work, card(), folding.state_bytes, may_stride, has_indices)
    if rows.dtype is None and segments.sorted:
        # The ends of a run say all about its positions.
        tiles = tiles._replace(lanes=1, depth=1, spans=0)
    vectors, streamed = tiles.vectors, emit < Emit.SOFTMAX
    source = structs.source_template(rows, folding.number, tiles.vector, streamed, tiles.packed)
    counts = tiles.vector if folding.reduction.skipna else 1
    cells_bytes = -(-folding.state_bytes // 8) * 8 * tiles.vector + 8 * counts
    all_vectors = (tiles.spans + work.size) * vectors
    settings = {
        **folding.settings(), **source.settings,
        "Int": policy.int_for(work.rows, all_vectors, *structs.sizes_of(rows)),
        "Order": order_dtype(work.rows), "ORDERED": not segments.sorted, "EMIT": emit,
        "LANES": tiles.lanes, "DEPTH": tiles.depth, "ROWS": tiles.rows,
        "CELLS_BYTES": cells_bytes, "THREADS": policy.GROUPED_THREADS,
        "MERGE_THREADS": policy.THREADS,
    }  # fmt: skip
    broadcasts, block = tiles.spans and emit >= Emit.SOFTMAX, policy.GROUPED_THREADS
    return GroupedFold(
        grouper=None if segments.has_runs or segments.reused else plan_grouper(segments),
        checks_ids=segments.needs_check,
        checks_indices=has_indices and not rows.drop,
        source=source,
        tiles=tiles,
        partial_bytes=vectors * cells_bytes,
        fold=load(signatures.grouped, settings, block),
        merge=load(signatures.merge_partials, settings) if tiles.spans else None,
        broadcast=load(signatures.broadcast_to_rows, settings, block) if broadcasts else None,
        groups=divisor(vectors // tiles.lanes),
        vectors=divisor(vectors),
        finish=folding.finish(),
        pack=signatures.grouped_work.packer(settings),
    )
