"""The tables of a reduction's states: which sweeps each kind of ``Fold`` takes."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, concrete
from dindex._core.dtypes import FLOAT32, FLOAT64, INT64, DType
from dindex._core.operands import describe_rows, describe_segments, with_csr
from dindex._core.programs import program_for
from dindex._core.reducers import Fold, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp, Term
from dindex._kernels import Piece
from dindex._kernels.cpu import bags, cells, digits, policy, summaries
from dindex._kernels.cpu.accumulators import add_up
from dindex._kernels.cpu.blocks import Block, block_of, blocks
from dindex._kernels.cpu.cells import Cell
from dindex._kernels.cpu.exponential import exponentiator
from dindex._kernels.cpu.pointers import pointer
from dindex._kernels.cpu.policy import WIDE
from dindex._kernels.cpu.segments import groups_of
from dindex._kernels.cpu.sweep import sweep


def fold(reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    size, width = pieces[0][0].size, width_of(reduction, pieces[0][1])
    held = [reduction.table(state, width) for state in reduction.states]
    tables = tuple(np.empty((size, table.columns), table.dtype) for table in held)
    fold_into(reduction, pieces, tables)
    return tables


@np.errstate(all="ignore")
def fold_into(reduction: Reduction, pieces: Sequence[Piece], tables: Sequence[Array]) -> None:
    """Write all of the contiguous ``tables``."""
    width = width_of(reduction, pieces[0][1])
    pieces = [piece for piece in pieces if piece[0].rows and piece[0].size]
    counts, own = tables[0] if reduction.counts else None, tables[reduction.counts :]
    if is_sum(reduction) and len(pieces) == 1 and _sum_by_csr(*pieces[0], own[0], counts):
        return
    for state, table in zip(reduction.states, tables, strict=True):
        concrete(table).fill(reduction.table(state, width).start)
    if pieces:
        assert reduction.fold is not None
        rows = _PieceRows(reduction, pieces, counts)
        _FOLDS[reduction.fold](rows, *own)
        if counts is not None and rows.counts is not counts:
            counts[...] = rows.cell_counts()


def _sum_by_csr(index: SegmentIndex, source: RowSource, table: Array, counts: Array | None) -> bool:
    """Sum one piece by its CSR form if that is the fastest way, and return whether it was."""
    (rows_meta, rows), (meta, segments) = (
        describe_rows(source, pointer),
        describe_segments(index, pointer),
    )
    if not policy.use_csr_sum(rows_meta, meta, table.dtype):
        return False
    if meta.reused and not meta.has_runs:
        segments = with_csr(segments, groups_of(index), pointer)
    program_for(None, bags.plan_csr_sum, rows_meta, meta)(rows, segments, table, counts)
    return True


def width_of(reduction: Reduction, source: RowSource) -> int:
    return 1 if source.values is None or _reads(reduction) is None else source.values.shape[1]


def is_sum(reduction: Reduction) -> bool:
    return reduction.fold is Fold.PLAIN and reduction.lead.op is FoldOp.ADD and not reduction.skipna


def _exponentials(block: Block, best: Array) -> Block:
    """Return ``exp(value - best)`` for a small block."""
    out = np.empty((block.ids.rows, block.width), best.dtype)
    sweep(cells.below, block, best, out=out)
    exponentiator(out.dtype)(out, out.size)
    return block_of(block.ids, out, block.first)


def _reads(reduction: Reduction) -> DType | None:
    """Return the dtype in which the loops get the values, or ``None`` if they need none."""
    lead = reduction.lead
    if lead.term is Term.POSITION and not reduction.skipna:
        return None
    if reduction.fold is Fold.PLAIN and lead.term is Term.VALUE:
        return lead.dtype(reduction.reads)
    return dtypes.widened(reduction.reads)


class _PieceRows:
    """The rows of some pieces, to be swept once or twice."""

    def __init__(self, reduction: Reduction, pieces: Sequence[Piece], counts: Array | None) -> None:
        self.lead, self.pieces, self.dtype = reduction.lead, pieces, _reads(reduction)
        self.total = sum(index.rows for index, _ in pieces)
        self.skipna = reduction.skipna and (
            dtypes.kind(reduction.reads) in "fc" or reduction.reads == INT64
        )
        self.is_complex = self.dtype is not None and self.dtype.kind == "c"
        #: Whether each part of a complex number is a column of its own.
        self.in_parts = self.is_complex and self.lead.op is not FoldOp.MUL
        self.in_parts &= self.lead.term in (Term.VALUE, Term.BIN)
        #: What the first sweep counts in. It may have other columns than the state.
        self.counts = counts
        if counts is not None and reduction.skipna and (self.in_parts or not self.skipna):
            self.counts = np.zeros((len(counts), 2 * counts.shape[1] if self.skipna else 1), INT64)

    def blocks(self, small: bool = False) -> Iterator[Block]:
        rewritten = self.is_complex and (self.skipna or not self.in_parts)
        for index, source in self.pieces:
            for block in blocks(index, source, self.dtype, small or rewritten):
                yield self._without_complex(block) if self.is_complex else block

    def sweep(self, cell: Cell, *tables: Array, counted: bool = True) -> None:
        counts = self.counts if counted else None
        for block in self.blocks():
            sweep(cell, block, *tables, skipna=self.skipna, counts=counts)

    def use_records(self, tables: summaries.SummaryTables) -> bool:
        ids = self.pieces[0][0].given_ids
        if ids is None or self.counts is None or self.dtype not in (FLOAT32, FLOAT64):
            return False
        return summaries.use_records(tables, self.total, ids)

    def record(self, tables: summaries.SummaryTables) -> None:
        assert self.dtype is not None
        summaries.summarize(self.blocks(), self.dtype, tables, self.skipna)

    def cell_counts(self) -> Array:
        assert self.counts is not None
        return self.counts[:, ::2] if self.in_parts and self.skipna else self.counts

    def _without_complex(self, block: Block) -> Block:
        """Return a complex block as real numbers, except for a product, which needs them whole."""
        values = block.values
        if self.in_parts:
            if self.skipna:
                values = np.where(values != values, complex(np.nan, np.nan), values)
            values = _parts(values)
        elif self.lead.op is not FoldOp.MUL:
            # This is zero, or NaN, just where the number is.
            values = abs(values.real) + abs(values.imag)
        return block_of(block.ids, values, block.first)


def _parts(x: Array) -> Array:
    return x.view(dtypes.real(x.dtype))


def _plain(rows: _PieceRows, table: Array) -> None:
    op, term = rows.lead.op, rows.lead.term
    assert op is not None
    if op is FoldOp.ADD:
        _sum(rows, table)
    elif term is Term.POSITION:
        rows.sweep(cells.first if op is FoldOp.MIN else cells.last, table)
    elif term is Term.NONZERO:
        rows.sweep(cells.every if op is FoldOp.MIN else cells.some, table)
    else:
        rows.sweep(cells.BY_OP[op], table)


def _sum(rows: _PieceRows, total: Array) -> None:
    tables = summaries.SummaryTables(rows.counts, total)
    if rows.use_records(tables):
        rows.record(tables)
    else:
        add_up(rows.blocks(), _parts(total), rows.total, rows.skipna, rows.counts)


def _moments(rows: _PieceRows, total: Array, drift: Array, m2: Array) -> None:
    tables = summaries.SummaryTables(rows.counts, total, drift=drift, m2=m2)
    # One pass can lose a few digits of float64, which float32 does not show.
    if rows.dtype == FLOAT32 and rows.use_records(tables):
        rows.record(tables)
        return
    rows.sweep(cells.add, _parts(total))
    centres = total / np.maximum(concrete(rows.cell_counts()), 1.0)
    m2s = np.zeros(_parts(drift).shape) if rows.in_parts else m2
    rows.sweep(cells.deviate, _parts(centres), _parts(drift), m2s, counted=False)
    if rows.in_parts:
        m2[...] = m2s[:, ::2] + m2s[:, 1::2]


def _summary(rows: _PieceRows, total: Array, least: Array, most: Array, *deviations: Array) -> None:
    if 0 < total.shape[1] < WIDE:
        rows.record(summaries.SummaryTables(rows.counts, total, least, most, *deviations))
        return
    # Wide rows fill their cache lines, and a loop for each table takes them by vectors.
    if deviations:
        _moments(rows, total, *deviations)
    else:
        rows.sweep(cells.add, total)
    rows.sweep(cells.least, least, counted=False)
    rows.sweep(cells.most, most, counted=False)


def _best_at(rows: _PieceRows, best: Array, where: Array) -> None:
    rows.sweep(cells.least_at if rows.lead.op is FoldOp.MIN else cells.most_at, best, where)


def _ties(rows: _PieceRows, best: Array, ties: Array) -> None:
    rows.sweep(cells.least_ties if rows.lead.op is FoldOp.MIN else cells.most_ties, best, ties)


def _exps(rows: _PieceRows, best: Array, exps: Array) -> None:
    rows.sweep(cells.most, best)
    powers = (_exponentials(block, best) for block in rows.blocks(small=True))
    add_up(powers, exps, rows.total, rows.skipna, None)


def _digits(rows: _PieceRows, bins: Array, sums: Array) -> None:
    assert rows.dtype is not None
    rows.sweep(digits.raise_bin, bins)
    single = dtypes.real(rows.dtype) == FLOAT32
    rows.sweep(digits.add_single if single else digits.add_double, bins, sums, counted=False)


_FOLDS: dict[Fold, Callable[..., None]] = {
    Fold.PLAIN: _plain,
    Fold.MOMENTS: _moments,
    Fold.BEST_AT: _best_at,
    Fold.EXPS: _exps,
    Fold.DIGITS: _digits,
    Fold.TIES: _ties,
    Fold.SUMMARY: _summary,
}
