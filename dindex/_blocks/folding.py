"""The map half of every reduction: rows fold into a partial result."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.checks import as_int64, bag_rows, usable, validate
from dindex._blocks.distinct import Grouping, Parcel, between, group, places
from dindex._blocks.reading import take_rows
from dindex._blocks.rows import matrix
from dindex._blocks.tables import AtRows, Partial, States, Terms, filled
from dindex._spec import dtypes
from dindex._spec.arrays import Array, beside, contiguous, namespace, native
from dindex._spec.bits import choose
from dindex._spec.dtypes import BOOL
from dindex._spec.reducers import Reduction, State
from dindex._spec.terms import Feed, Labels, Term

#: Terms that need arrays of their own are made in this many slabs, of at least this many values.
SLABS, SLAB_VALUES = 16, 1 << 18


class Piece(NamedTuple):
    labels: Labels
    feed: Feed


def fold(job: Reduction, pieces: Sequence[tuple[Labels, Feed]]) -> Partial:
    """The partial result of some pieces of rows, which share their segments."""
    labels, feed = pieces[0]
    source = labels.ids if feed.values is None else feed.values
    like = namespace(source).empty((0, *source.shape[1:]), BOOL)
    readable = [Piece(_beside(own, source), _readable(job, feed)) for own, feed in pieces]
    done: States = {}
    for state in job.states:
        if state.op is None:
            done[state.name] = _pick(job, readable, done["position"])
        else:
            terms = _terms(job, state, readable, done)
            ids = _pushed_ids(job, state, readable)
            done[state.name] = filled(job, state, like, labels.size, terms, ids)
    return like, *done.values()


def group_segments(pieces: Sequence[tuple[Labels, int]]) -> Grouping:
    """The segments that some pieces of ids name. Dropped ids stay out of range, and in order."""
    for labels, first in pieces:
        validate(labels, first)
    size = pieces[0][0].size
    distinct, inverse, edges = group([as_int64(labels.ids).clip(-1, size) for labels, _ in pieces])
    kept = between(distinct, 0, size)
    return distinct[kept], inverse - kept.start if kept.start else inverse, edges


def fold_sparse(
    job: Reduction, grouping: Grouping, sorted: bool, drop: bool, feeds: Sequence[Feed]
) -> Parcel:
    """The segments of ``grouping``, and a partial result with rows for those alone."""
    segments = grouping[0]
    pieces = [
        (Labels(places(grouping, k), segments.size, sorted, drop), feed)
        for k, feed in enumerate(feeds)
    ]
    return segments, *fold(job, pieces)


def _beside(labels: Labels, data: Array) -> Labels:
    ids = beside(labels.ids, data)
    return labels if ids is labels.ids else replace(labels, ids=ids)


def _readable(job: Reduction, feed: Feed) -> Feed:
    """``feed`` with two axes, in dtypes that a kernel can convert as it goes."""
    values, first, index, weights, _ = feed
    if values is None:
        return feed
    values = matrix(values)
    if weights is not None:
        dtype = dtypes.promoted(values.dtype, native(weights).dtype)
        dtype = dtypes.widened(dtype) if dtypes.is_half(dtype) else dtype
        dtype = dtype if weights.dtype.kind == "c" else dtypes.real(dtype)
        weights = contiguous(backend_of(weights).cast(weights, dtype))
    elif values.dtype != job.reads:
        in_kernel = job.reads.kind != "c" and np.can_cast(values.dtype, job.reads)
        values = values if in_kernel else backend_of(values).cast(values, job.reads)
    return Feed(values, first, beside(index, values), beside(weights, values))


def _terms(job: Reduction, state: State, pieces: Sequence[Piece], done: States) -> Terms:
    term = state.of_rows
    for labels, feed in pieces:
        if term is Term.DIGITS:
            feed = feed._replace(bins=done["bin"])
        if _needs_slabs(job, state, feed):
            yield from _slab_terms(job, state, Piece(labels, feed), done)
        else:
            yield cast(Term, term), labels, feed


def _pushed_ids(job: Reduction, state: State, pieces: Sequence[Piece]) -> Iterator[Array]:
    """The ids of each push that ``_terms`` will ask for."""
    for piece in pieces:
        ids = usable(piece.labels.ids)
        if _needs_slabs(job, state, piece.feed):
            yield from (ids[part] for part in _slab_slices(piece))
        else:
            yield ids


def _needs_slabs(job: Reduction, state: State, feed: Feed) -> bool:
    complex_weights = feed.weights is not None and feed.weights.dtype.kind == "c"
    return type(state.of_rows) is not Term or job.skipna or complex_weights


def _slab_slices(piece: Piece) -> list[slice]:
    count = piece.labels.ids.size if piece.labels.size else 0
    step = max(-(-count // SLABS), SLAB_VALUES // max(piece.feed.values.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def _slab_terms(job: Reduction, state: State, piece: Piece, done: States) -> Terms:
    """Terms that no kernel makes by itself, a slab of rows at a time to bound their memory."""
    term, op = state.of_rows, state.op
    assert op is not None
    for labels, feed in _slabs(piece):
        values, xp = feed.values, namespace(feed.values)
        row = {"position": xp.arange(feed.first, feed.first + len(values))[:, None]}
        row["value"] = values if dtypes.is_half(job.reads) else values.astype(job.reads, copy=False)
        kernel_term = term if term in (Term.BIN, Term.DIGITS) else Term.VALUE
        if not isinstance(term, Term):
            made = term(row, AtRows(done, labels.ids))
        elif term is Term.ONE:
            made = xp.ones((len(values), 1), np.int32)
        else:
            made = row["position" if term is Term.POSITION else "value"]
        if job.skipna:
            nothing = op.identity(made.dtype) if kernel_term is Term.VALUE else 0
            made = choose(values != values, np.array(nothing, made.dtype), made)
        yield Term(kernel_term), labels, feed._replace(values=made)


def _slabs(piece: Piece) -> Iterator[Piece]:
    labels, (values, first, index, weights, bins) = piece
    validate(labels, first)
    parts = _slab_slices(piece)
    for part in parts:
        ids, start = labels.ids[part], part.start
        if index is None:
            rows = values[part]
        else:
            at = bag_rows(index[part], len(values), labels.drop, first + start)
            kept = at < len(values)
            ids, rows = ids[kept], take_rows(values, at[kept]) * weights[part][kept][:, None]
        slab = labels if len(parts) == 1 and index is None else replace(labels, ids=ids, memo={})
        yield Piece(slab, Feed(rows, first + start, bins=bins))


def _pick(job: Reduction, pieces: Sequence[Piece], position: Array) -> Array:
    """The values that stand at ``position``, which has one column or one for each of theirs."""
    xp = namespace(position)
    out = xp.zeros((len(position), pieces[0].feed.values.shape[1]), job.reads)
    for _, (values, first, *_) in pieces:
        segments, columns = xp.nonzero((position >= first) & (position < first + len(values)))
        rows = position[segments, columns] - first
        if position.shape[1] == 1:
            out[segments] = take_rows(values, rows)
        else:
            out[segments, columns] = values[rows, columns]
    return out
