"""A graph's edges: the entries of bags whose ``Segments`` keep coming with the same indices.

Those are quicker to compare with a copy than to read out of order, or to group for each gradient.
"""

from dindex._backends import backend_of
from dindex._blocks.checks import bag_rows, flat
from dindex._blocks.distinct import narrow
from dindex._blocks.grouping import stable_groups
from dindex._blocks.index import reusable
from dindex._blocks.lengths import index_of_runs
from dindex._blocks.reading import take_rows
from dindex._spec.arrays import Array, device_of, on_gpu, to_device_of
from dindex._spec.segments import Edges, Ordered, RowSource, SegmentIndex

#: With no more entries than these, the comparison takes longer than it saves.
FEW_ON_CPU, FEW_ON_GPU = 1 << 10, 1 << 21
#: The calls before a GPU keeps edges. Its sort costs about what so many calls would save.
PATIENCE = 8
#: The fewest values in a row for which a CPU's bags gain.
_CPU_BAG_WIDTH = 2
#: A gradient with fewer values in a row is added up with no groups.
_GRADIENT_WIDTH = 8


def may_recur(table: Array, indices: Array, index: SegmentIndex, drop: bool, by_row: bool) -> bool:
    """Whether concrete bags gain from kept edges; or with ``by_row``, their table's gradient."""
    gpu, rows = on_gpu(table), len(table)
    # A comparison waits for a GPU, which a call that drops has promised not to do.
    if index.prepared is None or not index.checked or (gpu and drop):
        return False
    is_large = indices.size > max(rows, index.size, FEW_ON_GPU if gpu else FEW_ON_CPU)
    if by_row:
        gains = table.size >= _GRADIENT_WIDTH * rows > 0
    else:
        gains = not index.sorted and (gpu or table.size >= _CPU_BAG_WIDTH * rows > 0)
    return is_large and gains and device_of(table) == device_of(indices) == device_of(index.source)


def find_or_keep(indices: Array, size: int, drop: bool, index: SegmentIndex) -> Edges | None:
    """The edges with these indices into ``size`` rows, checked; or ``None`` if they are not kept.

    The CPU keeps the latest, so that a call's bits never depend on the calls before it. A GPU
    keeps one set for good, as another stream may be reading it.
    """
    prepared, indices = index.prepared, flat(indices)
    assert prepared is not None
    if (kept := prepared.edges) and _are(kept.reverse, indices, size, drop):
        return kept
    prepared.misses += 1
    if on_gpu(indices) and (kept or prepared.misses <= PATIENCE):
        return None
    if not drop:
        bag_rows(indices, size, False, 0)
    kept = prepared.edges = Edges(reusable(SegmentIndex(indices, size, drop=drop, checked=True)))
    return kept


def by_bag(source: RowSource, index: SegmentIndex, kept: Edges) -> tuple[RowSource, SegmentIndex]:
    """The same bags, as back-to-back runs."""
    kept.by_bag = kept.by_bag or _ordered(source, index)
    return _in_order(source, kept.by_bag)


def by_row(source: RowSource, kept: Edges) -> tuple[RowSource, SegmentIndex]:
    """A run for each row of the table. The indices of ``source`` are the entries' bags."""
    kept.by_row = kept.by_row or _ordered(source, kept.reverse)
    return _in_order(source, kept.by_row)


def _are(kept: SegmentIndex, indices: Array, size: int, drop: bool) -> bool:
    alike = (kept.size, kept.ids.dtype) == (size, indices.dtype) and (drop or not kept.drop)
    return alike and backend_of(indices).equal(kept.ids, indices)


def _ordered(source: RowSource, index: SegmentIndex) -> Ordered:
    assert source.indices is not None
    offsets, order, _ = stable_groups(index, source.indices)
    assert order is not None
    size = len(source.rows)
    indices = narrow(bag_rows(take_rows(source.indices, order), size, True, 0), size)
    # The runs come last, as they wait for a GPU: the next use may be on another stream.
    return Ordered(narrow(order, index.rows), indices, index_of_runs(offsets, True, len(order)))


def _in_order(source: RowSource, ordered: Ordered) -> tuple[RowSource, SegmentIndex]:
    (values, first, _, weights, _), (order, indices, runs) = source, ordered
    weights = None if weights is None else take_rows(to_device_of(weights, order), order)
    return RowSource(values, first, indices, weights, True), runs
