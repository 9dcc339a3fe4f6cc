"""Bringing the rows of each segment together."""

from dindex._core.arrays import Array, namespace, native
from dindex._core.dates import is_date, ticks
from dindex._core.dtypes import INT64
from dindex._core.errors import Rejected
from dindex._core.indexing import Lookup
from dindex._core.ordering import Cells, Coding, Positions
from dindex._core.segments import Csr, RowSource, SegmentIndex
from dindex._eager.checks import checked, raise_bad_id, resolve, validate
from dindex._eager.index import placed
from dindex._eager.rows import matrix
from dindex._kernels import backend_of

#: With more segments than this for each row, numbering them anew costs less than their offsets.
_SPARSE = 4


def stable_groups(index: SegmentIndex, rows: Array) -> Csr:
    """Return the CSR form of an index, with each segment's rows in ascending order."""
    index = _ready(index, rows)
    try:
        return backend_of(rows).stable_groups(index)
    except Rejected:
        raise_bad_id((index, RowSource(None)))


def cells_of(rows: Array, index: SegmentIndex, coding: Coding, positions: Positions) -> Cells:
    index = _ready(index, rows)
    try:
        return backend_of(rows).cells_of(matrix(as_numbers(rows)), index, coding, positions)
    except Rejected:
        raise_bad_id((index, RowSource(None)))


def as_numbers(x: Array) -> Array:
    """Return ``x`` in this machine's byte order, with dates as their ticks, which CuPy can copy."""
    return ticks(x) if is_date(x.dtype) else native(x)


def covering(index: SegmentIndex) -> SegmentIndex:
    """Renumber the segments of placed ids in order, and add a last one for the dropped rows.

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


def _ready(index: SegmentIndex, rows: Array) -> SegmentIndex:
    """Return the index in a form that a back end can group.

    No back end groups ids for no rows or no segments.
    """
    if len(rows) and index.size:
        return placed(index, rows)
    validate(index)
    offsets = namespace(rows).zeros(index.size + 1, INT64)
    return SegmentIndex(None, index.size, True, True, True, (len(rows),), offsets)
