"""The reduce half of every reduction: partial results merge as rows fold, state by state.

A sparse partial result is a parcel: the segments that it has rows for, then the partial result.
"""

from collections.abc import Sequence

from dindex._blocks.distinct import Parcel, group, places
from dindex._blocks.tables import AtRows, Partial, States, Terms, filled, states
from dindex._spec.arrays import Array, beside, namespace
from dindex._spec.reducers import Reduction, State
from dindex._spec.terms import Feed, Labels, Term


def merge(job: Reduction, size: int, parts: Sequence[tuple[Array, Partial]]) -> Partial:
    """One partial result from several, each with the ascending segments that its rows stand for."""
    like = parts[0][1][0]
    named = [
        (Labels(beside(ids, like), size, sorted=True, checked=True), states(job, partial))
        for ids, partial in parts
    ]
    done: States = {}
    for state in job.states:
        if state.op is None:
            done[state.name] = _pick(named, done["position"])
        else:
            done[state.name] = filled(job, state, like, size, _terms(state, named, done))
    return like, *done.values()


def merge_dense(job: Reduction, partials: Sequence[Partial]) -> Partial:
    size = len(partials[0][1])
    ids = namespace(partials[0][1]).arange(size)
    return merge(job, size, [(ids, partial) for partial in partials])


def merge_sparse(job: Reduction, parcels: Sequence[Parcel]) -> Parcel:
    grouping = group([parcel[0] for parcel in parcels])
    parts = [(places(grouping, k), parcel[1:]) for k, parcel in enumerate(parcels)]
    return grouping[0], *merge(job, grouping[0].size, parts)


def densify(job: Reduction, low: int, high: int, parcels: Sequence[Parcel]) -> Partial:
    return merge(job, high - low, [(parcel[0] - low, parcel[1:]) for parcel in parcels])


def _terms(state: State, parts: Sequence[tuple[Labels, States]], done: States) -> Terms:
    for labels, part in parts:
        values = part[state.name]
        if values.size and state.of_partials:
            values = state.of_partials(part, AtRows(done, labels.ids))
        yield Term.VALUE, labels, Feed(values)


def _pick(parts: Sequence[tuple[Labels, States]], position: Array) -> Array:
    xp, like = namespace(position), parts[0][1]["picked"]
    out = xp.zeros((len(position), like.shape[1]), like.dtype)
    for labels, part in parts:
        rows, columns = xp.nonzero(part["position"] == position[labels.ids])
        if position.shape[1] == 1:
            out[labels.ids[rows]] = part["picked"][rows]
        else:
            out[labels.ids[rows], columns] = part["picked"][rows, columns]
    return out
