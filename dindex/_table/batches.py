"""The batch of one call: its entries, and the gradient that they give each distinct row."""

from collections.abc import Callable
from typing import NamedTuple

from dindex import _blocks
from dindex._backends import backend_of
from dindex._blocks.bags import kept_ids
from dindex._blocks.checks import bag_rows
from dindex._blocks.rows import rounded
from dindex._blocks.spreading import divide
from dindex._ops.reductions import reduction_of
from dindex._spec.address import of_ids
from dindex._spec.arrays import Array, Scalar
from dindex._spec.indexing import Lookup
from dindex._spec.optimizers import Gradient
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.steps import deferred, run


class Bags(NamedTuple):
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


def entries_of(bags: Bags, size: int) -> Entries:
    """For a table of ``size`` rows. A bad index or id raises here."""
    indices, index, weights, _, mode, _ = bags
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
    """``g`` summed over equal ``rows``, of which ``size`` stands for none.

    Each sum stays at the last entry of its row, as to count the rows would wait for a GPU.
    """
    return run(_plan_lookup, (rows, g), size) if len(rows) else Gradient(rows, g)


def _plan_lookup(operands: tuple[Array, Array], size: int) -> Callable[[Array, Array], Gradient]:
    rows, g = operands
    address = of_ids(rows, size)._replace(lookup=Lookup("fill", signed=False))
    last_points = backend_of(rows).plan_last_points(address)
    add_up = deferred(_blocks.plan_reduce, reduction_of("sum", g.dtype), None, None)

    def step(rows: Array, g: Array) -> Gradient:
        index = SegmentIndex(leaders := last_points(rows), len(rows), drop=True)
        return Gradient(rows, add_up(RowSource(g), index, None), leaders)

    return step


def distinct(source: RowSource, rows: Array, size: int) -> Gradient:
    """The same for the rows that ``source`` gives, with each row once, ascending."""
    summed = reduction_of("sum", source.rows.dtype)
    return Gradient(*_blocks.reduce_present(source, rows, size, summed))


def of_bags(entries: Entries, shares: Array, size: int) -> Gradient:
    """The same entries, read the other way round, are a bag over the bags' ``shares``."""
    weights = None if entries.weights is None else rounded(entries.weights, shares.dtype)
    return distinct(RowSource(shares, 0, entries.bags, weights, True), entries.rows, size)
