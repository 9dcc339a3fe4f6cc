"""Scans in pieces. A piece starts from a *carry*: records that sum up the pieces before it."""

from typing import NamedTuple

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, namespace
from dindex._core.bits import choose
from dindex._core.dates import is_date
from dindex._core.dtypes import INT64, DType
from dindex._core.reducers import Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.distinct import KeyedRows, factorize
from dindex._eager.grouping import as_numbers
from dindex._eager.ordering import is_nan
from dindex._eager.records import Records, in_row_order, joined, only, taken
from dindex._eager.reducing import reduce
from dindex._eager.rows import rounded
from dindex._ops.scan.eager import scan as scan_rows

_ARITHMETIC = {"sum": FoldOp.ADD, "prod": FoldOp.MUL}


class Scan(NamedTuple):
    reduction: Reduction
    #: That of the data, in this machine's byte order.
    dtype: DType
    reverse: bool
    #: Whether the segments ascend from piece to piece, so that only one is ever open.
    ascends: bool = True

    @property
    def works_in(self) -> DType:
        op, dtype = _ARITHMETIC.get(self.reduction.name), self.reduction.dtype
        return dtype if op is None else op.precise(dtypes.widened(dtype))


def totals(scan: Scan, records: Records) -> Records:
    """Return the carry of a piece, computed as if the piece were the first."""
    return _last(scan, _terms(scan, _open(scan, records)))


def carried(scan: Scan, before: Records, own: Records) -> Records:
    return _last(scan, _open(scan, joined([before, own])))


def scanned(scan: Scan, records: Records, carry: Records | None) -> KeyedRows:
    """Return the answers of a piece, by position."""
    records = in_row_order(records)
    own = _terms(scan, records)
    rows = _running(scan, own if carry is None else joined([carry, own]))[0]
    rows = rows[len(rows) - len(own[0]) :]
    return records[2], _as(_turned(scan, rows), scan.reduction.dtype)


def _terms(scan: Scan, records: Records) -> Records:
    """Return cells and rows in the order of the scan, in a form that a carry can be added to."""
    records = in_row_order(records)
    cells, rows = _turned(scan, records[0]), _turned(scan, records[3])
    name, skipna = scan.reduction.name, scan.reduction.skipna
    if name == "count":
        rows = ~is_nan(rows.view(scan.dtype)) if skipna else namespace(rows).ones(rows.shape, bool)
    rows = _as(rows, scan.works_in)
    if skipna and name in _ARITHMETIC:
        # A total can be NaN too, from two infinities, and that one must not be skipped.
        neutral = dtypes.scalar(_ARITHMETIC[name].identity(rows.dtype), rows.dtype, name)
        rows = choose(is_nan(rows), neutral.array(), rows)
    return cells, rows


def _running(scan: Scan, terms: Records) -> tuple[Array, SegmentIndex]:
    name = "sum" if scan.reduction.name == "count" else scan.reduction.name
    plain = Reduction(name, scan.works_in, scan.reduction.skipna and name not in _ARITHMETIC)
    ids, present = factorize(terms[0])
    index = SegmentIndex(ids, len(present), checked=True)
    return as_numbers(scan_rows(terms[1].view(scan.works_in), index, plain, False)), index


def _last(scan: Scan, terms: Records) -> Records:
    rows, index = _running(scan, terms)
    places = RowSource(namespace(rows).arange(len(rows)))
    return taken((terms[0], rows), reduce(places, index, Reduction("max", INT64)))


def _open(scan: Scan, records: Records) -> Records:
    """Keep the records of the segments that a later piece may have rows of."""
    cells = records[0]
    if not (scan.ascends and cells.size):
        return records
    return only(records, cells == (cells.min() if scan.reverse else cells.max()))


def _turned(scan: Scan, x: Array) -> Array:
    return contiguous(x[::-1]) if scan.reverse else x


def _as(rows: Array, dtype: DType) -> Array:
    return rows if is_date(dtype) else rounded(rows, dtype)
