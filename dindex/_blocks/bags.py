"""The entries of bags, on their way to the chunk of the table that holds their rows."""

from collections.abc import Sequence

from dindex._blocks.checks import as_int64, bag_rows
from dindex._blocks.distinct import Parcel, pack
from dindex._spec.arrays import Array
from dindex._spec.terms import Feed


def entries(pieces: Sequence[Sequence[Array]], rows: int, drop: bool) -> Parcel:
    """Blocks of indices, ids and maybe weights, each after its first position, by index."""
    parcels = []
    for first, index, ids, *weights in pieces:
        at = bag_rows(index, rows, drop, first)
        parcels.append(tuple(x[at < rows] for x in (at, as_int64(ids), *weights)))
    return pack(parcels)


def feed(chunk: Array, low: int, parcel: Parcel) -> Feed:
    index, _, *weights = parcel
    return Feed(chunk, 0, index - low, *weights)
