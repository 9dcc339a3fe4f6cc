"""The two halves of every reduction: ``fold`` maps rows to a partial result, ``merge`` joins them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.checks import as_int64, explain, prepared, resolve, usable, validate
from dindex._blocks.distinct import Grouping, Parcel, between, group
from dindex._blocks.reading import take, take_rows
from dindex._blocks.rows import matrix
from dindex._spec import dtypes
from dindex._spec.arrays import Array, beside, contiguous, namespace, native
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import Reduction, State
from dindex._spec.terms import Feed, Labels, Op, Term

#: An array with no rows that keeps the shape of a row, then each state with one row per segment.
Partial: TypeAlias = tuple[Array, ...]
States: TypeAlias = dict[str, Array]

#: Terms that need arrays of their own are made in this many slabs, of at least this many values.
SLABS, SLAB_VALUES = 16, 1 << 18


class Piece(NamedTuple):
    labels: Labels
    feed: Feed


Terms: TypeAlias = Iterable[tuple[Term, Labels, Feed]]


def fold(job: Reduction, pieces: Sequence[Piece]) -> Partial:
    """The partial result of some pieces of rows, which share their segments."""
    labels, feed = pieces[0]
    source = labels.ids if feed.values is None else feed.values
    like = namespace(source).empty((0, *source.shape[1:]), bool)
    pieces = [Piece(piece.labels, _readable(job, piece.feed)) for piece in pieces]
    done: States = {}
    for state in job.states:
        if state.op is None:
            done[state.name] = _pick(job, pieces, done["position"])
        else:
            terms = (term for piece in pieces for term in _terms(job, state, piece, done))
            done[state.name] = _push(job, state, like, labels.size, terms)
    return like, *done.values()


def merge(job: Reduction, size: int, parts: Sequence[tuple[Array, Partial]]) -> Partial:
    """One partial result from several, each with the ascending segments that its rows stand for."""
    like = parts[0][1][0]
    named = [(Labels(ids, size, sorted=True), states(job, partial)) for ids, partial in parts]
    done: States = {}
    for state in job.states:
        if state.op is None:
            done[state.name] = _pick_merged(named, done["position"])
            continue
        formula = state.of_partials or (lambda part, _, name=state.name: part[name])  # type: ignore[misc]
        terms = (
            (Term.VALUE, labels, Feed(formula(part, _AtRows(done, labels.ids))))
            for labels, part in named
            if part[state.name].size
        )
        done[state.name] = _push(job, state, like, size, terms)
    return like, *done.values()


def states(job: Reduction, partial: Partial) -> States:
    return {state.name: table for state, table in zip(job.states, partial[1:], strict=True)}


def merge_dense(job: Reduction, partials: Sequence[Partial]) -> Partial:
    size = len(partials[0][1])
    ids = namespace(partials[0][1]).arange(size)
    return merge(job, size, [(ids, partial) for partial in partials])


# A sparse partial result is a parcel: the segments that it has rows for, then the partial result.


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
    segments, inverse, edges = grouping
    pieces = [
        Piece(Labels(inverse[edges[k] : edges[k + 1]], segments.size, sorted, drop), feed)
        for k, feed in enumerate(feeds)
    ]
    return segments, *fold(job, pieces)


def merge_sparse(job: Reduction, parcels: Sequence[Parcel]) -> Parcel:
    segments, inverse, edges = group([parcel[0] for parcel in parcels])
    parts = [(inverse[edges[k] : edges[k + 1]], parcel[1:]) for k, parcel in enumerate(parcels)]
    return segments, *merge(job, segments.size, parts)


def densify(job: Reduction, low: int, high: int, parcels: Sequence[Parcel]) -> Partial:
    return merge(job, high - low, [(parcel[0] - low, parcel[1:]) for parcel in parcels])


class _AtRows(dict[str, Array]):
    """The states of each row's segment, gathered when a formula first reads them."""

    def __init__(self, done: States, ids: Array) -> None:
        self._done, self._ids = done, ids

    def __missing__(self, name: str) -> Array:
        self[name] = take(self._done[name], self._ids, 0, Lookup("clip"))
        return self[name]


def _readable(job: Reduction, feed: Feed) -> Feed:
    values, first, index, weights, _ = feed
    if values is None:
        return feed
    values = matrix(values)
    if weights is not None:
        product = dtypes.promoted(values.dtype, native(weights).dtype)
        product = dtypes.widened(product) if dtypes.is_half(product) else product
        weights = contiguous(
            weights.astype(
                product if weights.dtype.kind == "c" else dtypes.real(product), copy=False
            )
        )
    elif values.dtype != job.reads and (
        job.reads.kind == "c" or not np.can_cast(values.dtype, job.reads)
    ):
        values = backend_of(values).cast(values, job.reads)
    return Feed(values, first, index, weights)


def _push(job: Reduction, state: State, like: Array, size: int, terms: Terms) -> Array:
    """One state's table. Complex numbers add as their parts do."""
    op, dtype, backend = state.op, state.dtype(job.reads), backend_of(like)
    assert op is not None
    shape = size, job.columns(state, matrix(like).shape[1])
    in_parts = dtype.kind == "c" and op is Op.ADD
    cell = dtypes.real(dtype) if in_parts else dtype
    start = op.identity(job.reads if state.of_rows is Term.VALUE else dtype)
    table = backend.table((size, shape[1] * (1 + in_parts)), op, start, cell)
    new = True
    for term, labels, feed in terms:
        values, first, index = feed[:3]
        if not labels.ids.size:
            continue
        if values is not None and values.dtype.kind == "c" and op is not Op.MUL:
            feed = feed._replace(values=contiguous(values).view(dtypes.real(values.dtype)))
        if index is not None:
            feed = feed._replace(index=usable(index))
        if not table.size:
            if index is not None and not labels.drop:
                resolve(index, len(values), Lookup(signed=False), first)
            validate(labels, first)
        elif not backend.push(table, op, term, feed, prepared(labels), new):
            explain(labels, first, index, 0 if index is None else len(values))
        new = False
    table = backend.cast(table, cell)
    return table.view(dtype) if in_parts else table


def _terms(job: Reduction, state: State, piece: Piece, done: States) -> Terms:
    labels, feed = piece
    term = state.of_rows
    if term is Term.DIGITS:
        feed = feed._replace(bins=done["bin"])
    complex_weights = feed.weights is not None and feed.weights.dtype.kind == "c"
    if isinstance(term, Term) and not (job.skipna or complex_weights):
        return [(term, labels, feed)]
    return _slab_terms(job, state, Piece(labels, feed), done)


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
            made = term(row, _AtRows(done, labels.ids))
        elif term is Term.ONE:
            made = xp.ones((len(values), 1), np.int32)
        else:
            made = row["position" if term is Term.POSITION else "value"]
        if job.skipna:
            nothing = op.identity(made.dtype) if kernel_term is Term.VALUE else 0
            made = xp.where(values != values, beside(np.array(nothing, made.dtype), made), made)
        yield Term(kernel_term), labels, feed._replace(values=made)


def _slabs(piece: Piece) -> Iterator[Piece]:
    labels, (values, first, index, weights, bins) = piece
    validate(labels, first)
    count = labels.ids.size if labels.size else 0
    step = max(-(-count // SLABS), SLAB_VALUES // max(values.shape[1], 1), 1)
    for start in range(0, count, step):
        part = slice(start, start + step)
        ids = labels.ids[part]
        if index is None:
            rows = values[part]
        else:
            lookup = Lookup("fill" if labels.drop else "raise", signed=False)
            at = resolve(index[part], len(values), lookup, first + start)
            kept = at < len(values)
            ids, rows = ids[kept], take_rows(values, at[kept]) * weights[part][kept][:, None]
        slab = labels if step >= count and index is None else replace(labels, ids=ids, memo={})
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


def _pick_merged(parts: Sequence[tuple[Labels, States]], position: Array) -> Array:
    xp, like = namespace(position), parts[0][1]["picked"]
    out = xp.zeros((len(position), like.shape[1]), like.dtype)
    for labels, part in parts:
        rows, columns = xp.nonzero(part["position"] == position[labels.ids])
        at = (labels.ids[rows], columns)[: 1 if position.shape[1] == 1 else 2]
        out[at] = part["picked"][(rows, columns)[: len(at)]]
    return out
