"""The reduce half of every reduction: partial results merge as rows fold, state by state.

A sparse partial result is ``KeyedRows``: the segments that it has rows for, then the rest.
"""

from collections.abc import Sequence

from dindex._core.arrays import Array, namespace, to_device_of
from dindex._core.reducers import BY_OP, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp, Term
from dindex._core.unions import Held, Reducing, as_union
from dindex._eager.checks import flat
from dindex._eager.distinct import KeyedRows, group, places
from dindex._eager.folding import Partial, States
from dindex._eager.reading import take_rows
from dindex._kernels import backend_of

_Part = tuple[SegmentIndex, States]


def merge(reducing: Reducing, size: int, parts: Sequence[tuple[Array, Partial]]) -> Partial:
    """Merge partial results, each given with the ascending segments that its rows stand for."""
    like, union = parts[0][1][0], as_union(reducing)
    indexed = [
        (SegmentIndex(flat(to_device_of(ids, like)), size, True, checked=True, longest=1), tables)
        for ids, (_, *tables) in parts
    ]
    merged: dict[int, Array] = {}
    for member in union.members:
        slots = dict(zip(member.names, union.slots(member), strict=True))
        named = [(index, {name: own[k] for name, k in slots.items()}) for index, own in indexed]
        done: States = {}
        for name, slot in slots.items():
            if slot not in merged:
                merged[slot] = _merged(union.tables[slot], named, name, done)
            done[name] = merged[slot]
    return like, *(merged[slot] for slot in range(len(merged)))


def merge_dense(reduction: Reducing, partials: Sequence[Partial]) -> Partial:
    size = len(partials[0][1])
    ids = namespace(partials[0][1]).arange(size)
    return merge(reduction, size, [(ids, partial) for partial in partials])


def merge_sparse(reduction: Reducing, parts: Sequence[KeyedRows]) -> KeyedRows:
    if len(parts) == 1:
        return parts[0]
    grouping = group([part[0] for part in parts])
    placed = [(places(grouping, k), part[1:]) for k, part in enumerate(parts)]
    return grouping[0], *merge(reduction, grouping[0].size, placed)


def densify(reduction: Reducing, low: int, high: int, parts: Sequence[KeyedRows]) -> Partial:
    return merge(reduction, high - low, [(part[0] - low, part[1:]) for part in parts])


class _AtRows(dict[str, Array]):
    """The states of each row's segment, gathered when a formula first reads them."""

    def __init__(self, done: States, ids: Array) -> None:
        self._done, self._ids = done, ids

    def __missing__(self, name: str) -> Array:
        self[name] = take_rows(self._done[name], self._ids)
        return self[name]


def _merged(held: Held, parts: Sequence[_Part], name: str, done: States) -> Array:
    """Merge the state that ``parts`` call ``name``, given the earlier states that are ``done``."""
    state, op, pieces = held.state, held.state.op, []
    if op is None:
        return _pick(parts, done["position"])
    for index, part in parts:
        values = part[name]
        if values.size and state.of_partials:
            values = state.of_partials(part, _AtRows(done, index.ids))
        pieces.append((index, RowSource(values)))
    # An empty segment's extreme is that of the data's dtype, not of the state's wider one.
    bounded = state.term is Term.VALUE and op >= FoldOp.MIN
    plain = Reduction(BY_OP[op], held.reads if bounded else state.dtype(held.reads))
    return backend_of(values).fold(plain, pieces)[0]


def _pick(parts: Sequence[_Part], position: Array) -> Array:
    xp, like = namespace(position), parts[0][1]["picked"]
    out = xp.zeros((len(position), like.shape[1]), like.dtype)
    for index, part in parts:
        rows, columns = xp.nonzero(part["position"] == position[index.ids])
        if position.shape[1] == 1:
            out[index.ids[rows]] = part["picked"][rows]
        else:
            out[index.ids[rows], columns] = part["picked"][rows, columns]
    return out
