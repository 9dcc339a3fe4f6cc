"""Several reductions of the same rows as one, whose states are the union of theirs.

A partial result has one table for each distinct state. Each member finds its own among them, and
merges and finishes them as it would alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from dindex._core import dtypes
from dindex._core.arrays import Array
from dindex._core.dtypes import INT64, DType
from dindex._core.reducers import COUNT, DRIFT, SUM, TOTAL, Reduction, State
from dindex._core.terms import Term


class Held(NamedTuple):
    """A state of values that are read in one way. Equal ones are the same table."""

    state: State
    reads: DType
    skipna: bool
    #: The state that it is derived from, if any: a position is that of the least or the greatest.
    lead: State | None


class Union(NamedTuple):
    """Like a ``Reduction``, it is small enough to send. The rest follows from it."""

    members: tuple[Reduction, ...]
    #: The dtype of the rows; ``None`` if no fold is to serve members of different kinds.
    data: DType | None = None

    @property
    def tables(self) -> tuple[Held, ...]:
        return _layout(self).tables

    @property
    def folds(self) -> tuple[Reduction, ...]:
        """Return the reductions that together compute all the state tables."""
        return tuple(_layout(self).folds)

    def slots(self, member: Reduction) -> tuple[int, ...]:
        """Return the position of the table for each of a member's states."""
        return _layout(self).members[member]

    def kept(self, fold: Reduction, made: Sequence[Array]) -> dict[int, Array]:
        """Return the tables that the union keeps from one fold, by their slots."""
        return {slot: made[k] for slot, k in _layout(self).folds[fold].items()}

    def row_bytes(self, width: int) -> int:
        """Return the size in bytes of one segment's states while they are computed."""
        return sum(fold.row_bytes(width) for fold in self.folds)


#: What can be folded and merged.
Reducing: TypeAlias = Reduction | Union


def as_union(reducing: Reducing) -> Union:
    return reducing if isinstance(reducing, Union) else Union((reducing,))


class _Layout(NamedTuple):
    tables: tuple[Held, ...]
    members: dict[Reduction, tuple[int, ...]]
    #: For each fold, the slots that it fills, and with which of its states.
    folds: dict[Reduction, dict[int, int]]


@lru_cache(256)
def _layout(union: Union) -> _Layout:
    summary, served = _summary(union)
    held = {m: _held(m, summary if m in served else None) for m in union.members}
    tables = tuple(dict.fromkeys(table for own in held.values() for table in own))
    missing, folds = set(tables), {}
    # Larger folds come first, as they may make all that a smaller one would.
    others = sorted(held, key=lambda member: -len({*member.states} - {COUNT}))
    for fold in others if summary is None else [summary, *others]:
        made = _held(fold, None)
        if missing.intersection(made):
            folds[fold] = {tables.index(t): k for k, t in enumerate(made) if t in missing}
            missing -= {*made}
    slots = {member: tuple(map(tables.index, own)) for member, own in held.items()}
    return _Layout(tables, slots, folds)


def _held(reduction: Reduction, summary: Reduction | None) -> list[Held]:
    """Return the table of each state. In a ``summary``, the total also serves as a sum."""
    reads, skipna = (summary or reduction).reads, reduction.skipna
    return [
        Held(
            TOTAL if summary and state is SUM else state,
            INT64 if state is COUNT else reads,
            skipna,
            reduction.lead if state.term is Term.DERIVED or state.op is None else None,
        )
        for state in reduction.states
    ]


def _summary(union: Union) -> tuple[Reduction | None, list[Reduction]]:
    """Return one fold for the usual statistics, if it saves a pass, and the members it serves."""
    data = union.data
    if data is None or dtypes.kind(data) not in "biuf":
        return None, []
    whole = Reduction("summary", data, any(member.skipna for member in union.members))
    served = [member for member in union.members if _is_served(member, whole)]
    if len({member.lead for member in served}) < 2:
        return None, []
    deviates = any(DRIFT in member.states for member in served)
    return whole if deviates else whole._replace(name="extent"), served


def _is_served(member: Reduction, summary: Reduction) -> bool:
    # A sum of integers is exact, which a total in float64 is not.
    made = {*summary.states, *[SUM] * (dtypes.kind(member.reads) == "f")}
    same_values = member.reads == member.reducer.reads(summary.reads)
    return member.fold is not None and same_values and made.issuperset(member.states)
