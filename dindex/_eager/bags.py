"""The entries of bags, one by one: on their way to a chunk of the table, or to a gradient."""

from dindex._core.arrays import Array, namespace
from dindex._core.dtypes import DType
from dindex._core.indexing import Lookup
from dindex._eager.checks import as_int64
from dindex._eager.reading import Numbering, renumbered
from dindex._eager.rows import per_row

#: The stretch of each of its head axes that a block of the table has.
Heads = tuple[range, ...]


def within(indices: Array, lookup: Lookup, first: int, numbers: Numbering, low: int) -> Array:
    """Return indices relative to the group that starts at row ``low``.

    Those of other groups are out of range.
    """
    return renumbered(indices, lookup, first, numbers) - low


def of_heads(weights: Array, heads: Heads) -> Array:
    return weights[:, *(slice(own.start, own.stop) for own in heads)]


def kept_ids(ids: Array, size: int, partners: Array, partner_size: int) -> Array:
    """Return ``ids``, with -1 for each entry of which either side is out of range."""
    ids, partners = as_int64(ids), as_int64(partners)
    kept = (ids >= 0) & (ids < size) & (partners >= 0) & (partners < partner_size)
    return namespace(ids).where(kept, ids, -1)


def weighted(rows: Array, weights: Array, dtype: DType) -> Array:
    return rows.astype(dtype) * per_row(weights.astype(dtype), rows)
