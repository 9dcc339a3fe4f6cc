"""Find which chunks some ids can name, where that is known before any task runs."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import dask.array as da
import numpy as np

from dindex._core.arrays import Array, Shape, concrete
from dindex._core.indexing import Lookup
from dindex._core.segments import IdBounds
from dindex._dask.chunks import edges_of, unknown
from dindex._eager.checks import resolve

#: With this many ids for each chunk between the least and the greatest, all are taken to be named.
CROWDED = 64
#: How a segment id names its row of a result.
SEGMENTS = Lookup(signed=False)


def chunks_named(
    given: Array, ids: da.Array, bounds: IdBounds | None, target: da.Array | Shape, lookup: Lookup
) -> list[Sequence[int]]:
    """Return the ascending numbers of the target's chunks that each chunk of ``ids`` may name.

    Each names at least one, so that some task still sees its bad ids. ``given`` is ``ids`` as the
    caller had them: concrete ids are simply read.
    """
    sizes = target.chunks[0] if isinstance(target, da.Array) else target
    count, is_read = len(sizes), not isinstance(given, da.Array)
    if count == 1 or math.isnan(sum(sizes)) or unknown(ids) or not (is_read or bounds):
        return [range(count)] * ids.numblocks[0]
    edges = edges_of(sizes)

    def chunk_of(rows: Sequence[int]) -> list[int]:
        return (np.searchsorted(edges, rows, "right") - 1).clip(0, count - 1).tolist()

    size = int(edges[-1])
    lenient = lookup if size and lookup.mode != "raise" else lookup._replace(mode="fill")
    found: list[Sequence[int]] = []
    for start, stop in pairwise(accumulate(ids.chunks[0], initial=0)):
        if start == stop:
            found.append(found[-1][-1:] if found else [0])
        elif bounds:
            low, high = chunk_of(bounds(start, stop))
            found.append(range(low, max(low, high) + 1))
        else:
            rows = resolve(given[start:stop], size, lenient)
            rows = rows[rows < size] if int(rows.min()) < size else rows[:1]
            low, high = chunk_of([int(rows.min()), int(rows.max())])
            crowded = rows.size > CROWDED * (high - low)
            found.append(
                range(low, high + 1) if crowded else sorted({*chunk_of(concrete(rows).tolist())})
            )
    return found
