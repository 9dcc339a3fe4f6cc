"""Back-to-back runs of rows: running sums within them, and their ids from offsets."""

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, namespace, to_device_of
from dindex._core.dtypes import INT64, DType
from dindex._core.errors import UNBOUNDED
from dindex._core.segments import SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.checks import checked, flat
from dindex._eager.distinct import between
from dindex._eager.index import by_ids
from dindex._eager.rows import matrix, rounded
from dindex._kernels import backend_of

#: The sum so far of the run that is open at the end of a block, and that run's id.
Carry = tuple[Array, int] | None


def cumsum(x: Array, index: SegmentIndex | None, dtype: DType) -> Array:
    return scan_block(x, checked(by_ids(index, x)).ids if index else None, dtype, None)


def scan_block(x: Array, ids: Array | None, dtype: DType, carry: Carry) -> Array:
    ids = _or_zeros(ids, x)
    out = scanned(matrix(x), SegmentIndex(ids, UNBOUNDED, sorted=True), dtype, FoldOp.ADD)
    if out.size and carry is not None and carry[1] == int(ids[0]):
        run = out[: int((ids == ids[0]).sum())]
        run[...] = run + carry[0]
    return rounded(out, dtype).reshape(x.shape)


def scanned(values: Array, index: SegmentIndex, dtype: DType, op: FoldOp) -> Array:
    """Return the running reduction of 2-d ``values``, in ``dtype`` widened.

    Sorted ids are only asked where they change. Any others must be checked, and drop no row.
    """
    out = namespace(values).empty(values.shape, dtypes.widened(dtype))
    if out.size:
        in_parts = dtype.kind == "c" and op is FoldOp.ADD
        parts = [contiguous(a).view(dtypes.real(a.dtype)) if in_parts else a for a in (values, out)]
        if index.sorted:
            backend_of(values).scan(parts[0], flat(index.ids), parts[1], op)
        else:
            backend_of(values).scan_unsorted(parts[0], index, parts[1], op)
    return out


def last_run(x: Array, ids: Array | None, dtype: DType) -> Carry:
    """Return the carry of a block, computed as if the block were the first."""
    ids = _or_zeros(ids, x)
    if not ids.size:
        return None
    run = matrix(x)[ids.size - int((ids == ids[-1]).sum()) :]
    return run.astype(FoldOp.ADD.precise(dtypes.widened(dtype))).sum(axis=0), int(ids[-1])


def carried(before: Carry, own: Carry) -> Carry:
    if own is None or before is None or before[1] != own[1]:
        return own or before
    return before[0] + own[0], own[1]


def run_ids(offsets: Array, rows: int, start: int, low: int) -> Array:
    """Return the run of each of ``rows`` rows from ``start`` on.

    ``offsets[0]`` starts run ``low``.
    """
    xp, inside = namespace(offsets), between(offsets, start + 1, start + rows)
    borders = offsets[inside] - start
    counts = xp.bincount(borders, minlength=rows) if borders.size else xp.zeros(rows, INT64)
    return counts.cumsum(dtype=INT64) + (low + inside.start - 1)


def periodic_ids(rows: Array, period: int, first: int) -> Array:
    return namespace(rows).arange(first, first + len(rows)) // max(period, 1)


def _or_zeros(ids: Array | None, x: Array) -> Array:
    return namespace(x).zeros(len(x), "int8") if ids is None else to_device_of(ids, x)
