"""The batch of one call: its entries, and the gradient that they give each distinct row."""

from typing import NamedTuple

from dindex import _eager
from dindex._core.arrays import Array, Scalar
from dindex._core.optimizers import Gradient
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows
from dindex._eager.formulas import divide
from dindex._eager.rows import rounded
from dindex._ops.reduce.eager import reduce_present
from dindex._ops.reduce.reductions import reduction_of
from dindex._ops.scatter.eager import last_of_equal


class BagBatch(NamedTuple):
    """The arguments of a bag, with shapes that agree and values that are not yet checked."""

    indices: Array
    segments: SegmentIndex
    weights: Array | None
    reduce: str
    mode: str
    fill_value: Scalar | None = None


class Entries(NamedTuple):
    """Those entries of some bags whose row and bag both exist."""

    rows: Array
    bags: Array
    weights: Array | None

    def at(self, positions: Array) -> "Entries":
        weights = None if self.weights is None else self.weights[positions]
        return Entries(self.rows[positions], self.bags[positions], weights)


def entries_of(bags: BagBatch, size: int) -> Entries:
    """For a table of ``size`` rows. A bad index or id raises here."""
    indices, index, weights, _, mode, _ = bags
    rows = bag_rows(indices, size, mode == "drop", 0)
    ids = _eager.checked(_eager.by_ids(index, rows)).ids
    if weights is not None:
        weights = _eager.to_rows(weights, range(indices.ndim))
    if mode == "drop" or index.drop:
        ids = kept_ids(ids, index.size, rows, size)
        return Entries(rows, ids, weights).at((ids >= 0).nonzero()[0])
    return Entries(rows, ids, weights)


def per_entry(x: Array, entries: Entries, reduce: str) -> Array:
    """``x``, a row for each bag, divided as ``reduce`` divides a bag's sum."""
    if reduce not in ("mean", "sqrt_n"):
        return x
    return divide(x, sizes_of(entries, len(x)), reduce == "sqrt_n", x.dtype)


def sizes_of(entries: Entries, bags: int) -> Array:
    return _eager.ranges(SegmentIndex(entries.bags, bags))[1]


def of_lookup(rows: Array, g: Array, size: int) -> Gradient:
    """``g`` summed over equal ``rows``, of which ``size`` stands for none.

    Each sum stays at the last entry of its row, as to count the rows would wait for a GPU.
    """
    if not len(rows):
        return Gradient(rows, g)
    index = SegmentIndex(leaders := last_of_equal(rows, size), len(rows), drop=True)
    return Gradient(rows, _eager.reduce(RowSource(g), index, reduction_of("sum", g.dtype)), leaders)


def distinct(source: RowSource, rows: Array, size: int) -> Gradient:
    """The same for the rows that ``source`` gives, with each row once, ascending."""
    summed = reduction_of("sum", source.rows.dtype)
    return Gradient(*reduce_present(source, rows, size, summed))


def of_bags(entries: Entries, shares: Array, size: int) -> Gradient:
    """The same entries, read the other way round, are a bag over the bags' ``shares``."""
    weights = None if entries.weights is None else rounded(entries.weights, shares.dtype)
    return distinct(RowSource(shares, 0, entries.bags, weights, True), entries.rows, size)
