"""A graph's edges: the entries of bags whose ``Segments`` keep coming with the same indices.

Those are quicker to compare with a copy than to read out of order, or to group for each gradient.
"""

from dataclasses import replace
from typing import NamedTuple

from dindex._backends import backend_of
from dindex._blocks.checks import bag_rows, flat
from dindex._blocks.distinct import narrow
from dindex._blocks.grouping import stable_groups
from dindex._blocks.index import reusable
from dindex._blocks.lengths import index_of_runs
from dindex._blocks.reading import take_rows
from dindex._spec.arrays import Array, device_of, on_gpu, to_device_of
from dindex._spec.segments import Edges, RowSource, SegmentIndex


class _Worth(NamedTuple):
    #: With no more entries than this, the comparison takes longer than it saves.
    few: int
    #: The calls before a copy is kept. To order the entries costs what about so many would save.
    patience: int


ON_CPU, ON_GPU = _Worth(1 << 10, 0), _Worth(1 << 21, 8)


def may_recur(table: Array, indices: Array, index: SegmentIndex) -> bool:
    """Whether bags are like a graph's, by their forms. The call must be one that may wait."""
    if index.prepared is None or not index.checked or index.drop:
        return False
    beside = device_of(table) == device_of(indices) == device_of(index.source)
    return beside and indices.size > max(len(table), index.size, _worth(table).few)


def recognized(indices: Array, size: int, index: SegmentIndex) -> Edges | None:
    """The edges that ``index`` has kept, if they are these indices into a table of ``size``."""
    prepared, indices = index.prepared, flat(indices)
    assert prepared is not None
    if (kept := prepared.edges) is None:
        prepared.bags += 1
        if prepared.bags > _worth(indices).patience:
            bag_rows(indices, size, False, 0)
            prepared.edges = Edges(reusable(SegmentIndex(indices, size, checked=True)), {})
        return None
    alike = (kept.reverse.size, kept.reverse.ids.dtype) == (size, indices.dtype)
    return kept if alike and backend_of(indices).equal(kept.reverse.ids, indices) else None


def in_order(source: RowSource, index: SegmentIndex, kept: Edges) -> tuple[RowSource, SegmentIndex]:
    """The same bags as back-to-back runs. ``index`` is either side of the edges."""
    (values, first, indices, weights, _), side = source, index is kept.reverse
    if side not in kept.ordered:
        assert indices is not None
        # The groups serve this once, so the index need not keep them.
        offsets, order, _ = stable_groups(replace(index, prepared=None), indices)
        assert order is not None
        indices = narrow(take_rows(indices, order), len(source.rows))
        # The runs come last, as they wait for a GPU: the next use may be on another stream.
        kept.ordered[side] = narrow(order, len(order)), indices, index_of_runs(offsets, True, None)
    order, indices, runs = kept.ordered[side]
    weights = None if weights is None else take_rows(to_device_of(weights, order), order)
    return RowSource(values, first, indices, weights, True), runs


def _worth(x: Array) -> _Worth:
    return ON_GPU if on_gpu(x) else ON_CPU
