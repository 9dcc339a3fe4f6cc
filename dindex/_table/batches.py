"""The batch of one call: its entries, and the gradient that they give each distinct row."""

from typing import NamedTuple

from dindex import _blocks
from dindex._blocks.bags import kept_ids
from dindex._blocks.checks import bag_rows
from dindex._blocks.rows import rounded
from dindex._blocks.spreading import divide
from dindex._ops import embedding_bag, segment_sum
from dindex._spec.arrays import Array
from dindex._spec.segments import SegmentIndex


class Gradient(NamedTuple):
    #: Distinct int64 rows.
    rows: Array
    sums: Array


class Bags(NamedTuple):
    """The arguments of a bag, with shapes that agree and values that are not yet checked."""

    indices: Array
    segments: SegmentIndex
    weights: Array | None
    reduce: str
    mode: str


class Entries(NamedTuple):
    """Those entries of some bags whose row and bag both exist."""

    rows: Array
    bags: Array
    weights: Array | None

    def at(self, positions: Array) -> "Entries":
        weights = None if self.weights is None else self.weights[positions]
        return Entries(self.rows[positions], self.bags[positions], weights)


def entries_of(bags: Bags, size: int) -> Entries:
    """For a table of ``size`` rows. A bad index or id raises here."""
    indices, index, weights, _, mode = bags
    rows = bag_rows(indices, size, mode == "drop", 0)
    ids = _blocks.checked(_blocks.by_ids(index, rows)).ids
    if weights is not None:
        weights = _blocks.to_rows(weights, range(indices.ndim))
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
    return _blocks.ranges(SegmentIndex(entries.bags, bags))[1]


def of_lookup(rows: Array, g: Array, size: int) -> Gradient:
    """``g`` summed over equal ``rows``, of which ``size`` stands for none."""
    places, distinct = _blocks.factorize(rows)
    count = len(distinct) - bool(len(distinct) and distinct[-1] == size)
    # As many segments as entries, so that batches of one size share a plan.
    return Gradient(distinct[:count], segment_sum(g, places, len(rows))[:count])


def of_bags(entries: Entries, shares: Array) -> Gradient:
    """The same entries, read the other way round, are a bag over the bags' ``shares``."""
    places, distinct = _blocks.factorize(entries.rows)
    weights = None if entries.weights is None else rounded(entries.weights, shares.dtype)
    sums = embedding_bag(shares, entries.bags, places, len(distinct), weights=weights)
    return Gradient(distinct, sums)
