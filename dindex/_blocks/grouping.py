"""Bringing the rows of each segment together."""

from dindex._backends import backend_of
from dindex._blocks.checks import checked, raise_bad_id, resolve, validate
from dindex._blocks.index import placed
from dindex._spec.arrays import Array, namespace
from dindex._spec.dtypes import INT64
from dindex._spec.errors import Rejected
from dindex._spec.indexing import Lookup
from dindex._spec.segments import Groups, RowSource, SegmentIndex

#: With more segments than this for each row, numbering them anew costs less than their offsets.
_SPARSE = 16


def groups_of(index: SegmentIndex, rows: Array, stable: bool) -> Groups:
    """Where ``rows`` are. With ``stable``, those of a segment keep their order."""
    if not len(rows) or not index.size:
        validate(index)
        return Groups(namespace(rows).zeros(index.size + 1, INT64))
    index = placed(index, rows)
    try:
        return backend_of(rows).group(index, stable)
    except Rejected:
        raise_bad_id((index, RowSource(None)))


def covering(index: SegmentIndex) -> SegmentIndex:
    """Segments in the order of those of some placed ids, and a last one for the dropped rows.

    Empty ones may be left out, so that their number follows that of the rows.
    """
    sparse = index.size > _SPARSE * index.rows > 0
    if not index.drop and not sparse:
        return index if index.rows else SegmentIndex(index.ids, 0)
    ids = resolve(checked(index).ids, index.size, Lookup("fill", signed=False))
    if not sparse:
        return SegmentIndex(ids, index.size + 1 if index.rows else 0, checked=True)
    present, places = backend_of(ids).unique(ids)
    return SegmentIndex(places, len(present), checked=True)
