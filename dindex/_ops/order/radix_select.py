"""Quantiles of a few cells, by a radix select: no record leaves its chunk.

Each round counts the next digit of the keys that begin as a wanted one does, and those counts add
across chunks. A *prefix* is a cell and the digits found so far; each round numbers them anew.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dindex._core.arrays import Array, namespace
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.ordering import has_nan, key_dtype
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.distinct import factorize
from dindex._eager.ordering import interpolated, rank_of
from dindex._eager.records import Records, only
from dindex._eager.reducing import reduce

#: The cells' counts. For each wanted record, with a column for each cell: its key so far, its
#: prefix, and its rank among the records of that. Then for each round, the bins that held one.
Search: TypeAlias = tuple[Array, ...]


class Digits(NamedTuple):
    bits: int
    q: tuple[float, ...]
    #: That of the values.
    dtype: DType

    @property
    def shifts(self) -> list[int]:
        """Return the bit offset of each round's digit. The last may overlap the one before."""
        return [*range(8 * key_dtype(self.dtype).itemsize - self.bits, 0, -self.bits), 0]


def wanted(q: Sequence[float]) -> int:
    """Return the records to select: two beside each quantile, and the greatest, to detect NaN."""
    return 2 * len(q) + 1


def histogram(digits: Digits, records: Records, cells: int, search: Search | None) -> Array:
    """Count the records, with a bin for each prefix and digit."""
    (prefixes, keys, _), count, xp = records, cells, namespace(records[0])
    rounds = search[4:] if search else ()
    for shift, held in zip(digits.shifts, rounds, strict=False):
        numbers = xp.full(count << digits.bits, -1, prefixes.dtype)
        numbers[held] = xp.arange(len(held))
        prefixes, count = numbers[_bins(digits, prefixes, keys, shift)], len(held)
        prefixes, keys = only((prefixes, keys), prefixes >= 0)
    bins = _bins(digits, prefixes, keys, digits.shifts[len(rounds)])
    index = SegmentIndex(bins, count << digits.bits, checked=True)
    return reduce(RowSource(bins), index, Reduction("count", bins.dtype))


def narrowed(digits: Digits, counts: Array, search: Search | None) -> Search:
    """Advance the search by one digit, given the histograms of all chunks."""
    xp, ends = namespace(counts), counts.cumsum()
    sizes, keys, prefixes, ranks, *rounds = search or _start(digits, counts)
    starts, first = ends - counts, prefixes << digits.bits
    ranks = ranks + starts[first]
    # An empty cell takes the last of its bins.
    bins = xp.minimum(xp.searchsorted(ends, ranks, "right"), first + (1 << digits.bits) - 1)
    keys = keys | (bins - first).astype(keys.dtype) << digits.shifts[len(rounds)]
    prefixes, held = factorize(bins.ravel())
    return sizes, keys, prefixes.reshape(bins.shape), ranks - starts[bins], *rounds, held


def answers(digits: Digits, search: Search, fill: Constant, midpoint: bool) -> Array:
    """Return a row for each quantile. Any NaN to be skipped is already gone."""
    (sizes, keys, *_), xp = search, namespace(search[0])
    nans = (~keys[-1] == 0) & (sizes > 0) & has_nan(digits.dtype)
    rule = digits.dtype, False, fill, midpoint
    return xp.stack(
        [
            interpolated(keys[2 * j], keys[2 * j + 1], sizes, nans.astype(INT64), q, *rule)
            for j, q in enumerate(digits.q)
        ]
    )


def _start(digits: Digits, counts: Array) -> Search:
    xp, sizes = namespace(counts), counts.reshape(-1, 1 << digits.bits).sum(axis=1)
    last = xp.maximum(sizes - 1, 0)
    pairs = [xp.minimum(rank_of(sizes, q) + k, last) for q in digits.q for k in (0, 1)]
    ranks = xp.stack([*pairs, last])
    cells = xp.broadcast_to(xp.arange(len(sizes)), ranks.shape)
    return sizes, xp.zeros(ranks.shape, key_dtype(digits.dtype)), cells, ranks


def _bins(digits: Digits, prefixes: Array, keys: Array, shift: int) -> Array:
    digit = (keys >> shift).astype(prefixes.dtype) & (1 << digits.bits) - 1
    return prefixes << digits.bits | digit
