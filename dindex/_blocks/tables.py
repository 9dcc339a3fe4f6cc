"""Filling the table of one state, which both folding and merging come down to."""

import math
from collections.abc import Iterable
from typing import TypeAlias

from dindex._backends import backend_of
from dindex._blocks.checks import bag_rows, explain, prepared, usable, validate
from dindex._blocks.reading import take
from dindex._spec import dtypes
from dindex._spec.arrays import Array, contiguous
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import Reduction, State
from dindex._spec.terms import Feed, Labels, Op, Term

#: An array with no rows that keeps the shape of a row, then each state with one row per segment.
Partial: TypeAlias = tuple[Array, ...]
States: TypeAlias = dict[str, Array]
Terms: TypeAlias = Iterable[tuple[Term, Labels, Feed]]


def states(job: Reduction, partial: Partial) -> States:
    return dict(zip(job.names, partial[1:], strict=True))


class AtRows(dict[str, Array]):
    """The states of each row's segment, gathered when a formula first reads them."""

    def __init__(self, done: States, ids: Array) -> None:
        self._done, self._ids = done, ids

    def __missing__(self, name: str) -> Array:
        self[name] = take(self._done[name], self._ids, 0, Lookup("clip"))
        return self[name]


def filled(
    job: Reduction, state: State, like: Array, size: int, terms: Terms, ids: Iterable[Array] = ()
) -> Array:
    """The table of ``state``. Give the terms' ``ids`` if a segment may have many of them."""
    op, cell, dtype, start, columns = job.table(state, math.prod(like.shape[1:]))
    backend = backend_of(like)
    table = backend.table((size, columns), op, start, cell, ids)
    new = True
    for term, labels, feed in terms:
        if not (table.size and labels.ids.size):
            _check_index(labels, feed)
            validate(labels, feed.first)
        elif not backend.push(
            table, op, term, _for_kernel(feed, op), prepared(labels, feed.first), new
        ):
            _check_index(labels, feed)
            explain(labels, feed.first)
        labels.checked, new = True, False
    table = backend.cast(table, cell)
    return table if cell is dtype else table.view(dtype)


def _for_kernel(feed: Feed, op: Op) -> Feed:
    values = feed.values
    if values is not None and values.dtype.kind == "c" and op is not Op.MUL:
        feed = feed._replace(values=contiguous(values).view(dtypes.real(values.dtype)))
    if feed.index is not None and (index := usable(feed.index)) is not feed.index:
        feed = feed._replace(index=index)
    return feed


def _check_index(labels: Labels, feed: Feed) -> None:
    if feed.index is not None:
        bag_rows(feed.index, len(feed.values), labels.drop, feed.first)
