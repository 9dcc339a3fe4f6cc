"""The entries of bags, one by one: on their way to a chunk of the table, or to a gradient."""

from collections.abc import Sequence

from dindex._blocks.checks import as_int64, bag_rows
from dindex._blocks.distinct import KeyedRows, pack
from dindex._blocks.rows import per_row
from dindex._spec.arrays import Array, namespace
from dindex._spec.dtypes import DType
from dindex._spec.segments import RowSource

#: The stretch of each of its head axes that a block of the table has.
Heads = tuple[range, ...]


def entries(
    pieces: Sequence[tuple[int, Array, Array, *tuple[Array, ...]]], rows: int, drop: bool
) -> KeyedRows:
    """Blocks of indices, ids and maybe weights, each after its first position, by index."""
    parcels = []
    for first, index, ids, *weights in pieces:
        at = bag_rows(index, rows, drop, first)
        parcels.append(tuple(x[at < rows] for x in (at, as_int64(ids), *weights)))
    return pack(parcels)


def source_of(chunk: Array, low: int, entries: KeyedRows, heads: Heads) -> RowSource:
    indices, _, *weights = entries
    return RowSource(chunk, 0, indices - low, of_heads(weights[0], heads) if weights else None)


def of_heads(weights: Array, heads: Heads) -> Array:
    return weights[:, *(slice(own.start, own.stop) for own in heads)]


def kept_ids(ids: Array, size: int, partners: Array, partner_size: int) -> Array:
    """``ids``, with -1 for each entry of which either side is out of range."""
    ids, partners = as_int64(ids), as_int64(partners)
    kept = (ids >= 0) & (ids < size) & (partners >= 0) & (partners < partner_size)
    return namespace(ids).where(kept, ids, -1)


def weighted(rows: Array, weights: Array, dtype: DType) -> Array:
    return rows.astype(dtype) * per_row(weights.astype(dtype), rows)
