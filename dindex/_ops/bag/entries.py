"""Check the shapes of a bag's entries: their indices, their ids and their weights."""

import math
from typing import NamedTuple

from dindex._core.arrays import Array, Shape, require_known
from dindex._core.opdef import ArrayLike, Ids
from dindex._core.segments import SegmentIndex
from dindex._eager.lengths import check_total
from dindex._ops import options
from dindex._ops.inputs import integers, numbers
from dindex._ops.segments.prepared import SEGMENT_MODES, segment_index

#: Beyond both, the offsets would take far more memory than the entries.
_SEGMENTS_PER_ENTRY, _FEW_SEGMENTS = 8, 1 << 20


class Entries(NamedTuple):
    """A sparse pattern in COO form: each entry's row of the table, and its bag."""

    indices: Array
    segments: SegmentIndex
    #: Whether an entry whose index is out of range is skipped.
    drop: bool


def entries_of(
    indices: ArrayLike, ids: Ids | None, num_segments: int | None, sorted: bool, mode: str
) -> Entries:
    indices = integers(indices, "indices")
    index = (
        _by_rows(indices, num_segments, mode)
        if ids is None
        else segment_index(ids, num_segments, sorted, mode)
    )
    if index.given_ids is not None:
        options.require_shape(index.labelled, indices.shape, "ids", "indices")
    elif not math.isnan(index.rows + indices.size):
        check_total(indices, index.rows, indices.size)
    return Entries(indices, index, mode == "drop")


def weights_of(given: ArrayLike | None, entries: Shape, table: Array) -> Array | None:
    """Return weights that have the shape of the entries, and perhaps of the table's heads."""
    if given is None:
        return None
    weights = numbers(given, "weights")
    heads = table.shape[1 : 1 + max(weights.ndim - len(entries), 0)]
    why = "one for each head of an entry" if heads else "indices"
    options.require_shape(weights.shape, entries + heads, "weights", why)
    return weights


def is_worth_csr(entries: int, segments: int) -> bool:
    """Return whether a pattern in chunks should be kept with an offset for each segment."""
    return bool(entries) and 0 < segments <= max(_SEGMENTS_PER_ENTRY * entries, _FEW_SEGMENTS)


def _by_rows(indices: Array, num_segments: int | None, mode: str) -> SegmentIndex:
    """Return the index that makes each row of ``indices`` a bag."""
    options.choice(mode, "mode", SEGMENT_MODES)
    if indices.ndim != 2:
        raise ValueError(
            f"with no ids each row of indices is a bag, so it needs two axes, not {indices.shape}"
        )
    require_known(*indices.shape)
    bags, length = indices.shape
    if num_segments is not None and options.size(num_segments, "num_segments") != bags:
        raise ValueError(f"num_segments={num_segments}, but indices has {bags} rows")
    return SegmentIndex(None, bags, True, False, True, (bags * length,), None, length, length)
