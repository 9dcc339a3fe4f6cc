"""Back-to-back runs of rows: running sums within them, and their ids from their ends."""

from dindex._backends import backend_of
from dindex._blocks.checks import checked, usable
from dindex._blocks.distinct import between
from dindex._blocks.finishing import rounded
from dindex._blocks.rows import matrix
from dindex._spec import dtypes
from dindex._spec.arrays import Array, beside, contiguous, namespace, native
from dindex._spec.dtypes import INT32, INT64, UINT64, DType
from dindex._spec.terms import Labels, Op

#: The sum so far of the run that is open at the end of a block, and that run's id.
Carry = tuple[Array, int] | None


def scan(x: Array, labels: Labels | None, dtype: DType) -> Array:
    """Running sums that start again with each segment; with no ``labels``, never."""
    return scan_block(x, checked(labels) if labels else None, dtype, None)


def scan_block(x: Array, ids: Array, dtype: DType, carry: Carry) -> Array:
    values, ids, cell = matrix(x), _or_zeros(ids, x), dtypes.widened(dtype)
    out = namespace(x).empty(values.shape, cell)
    if out.size:
        parts = [
            contiguous(a).view(dtypes.real(a.dtype)) if dtype.kind == "c" else a
            for a in (values, out)
        ]
        backend_of(x).scan(parts[0], _distinguishable(ids), parts[1])
        if carry is not None and carry[1] == int(ids[0]):
            run = out[: int((ids == ids[0]).sum())]
            run[...] = run + carry[0]
    return rounded(out, dtype).reshape(x.shape)


def last_run(x: Array, ids: Array, dtype: DType) -> Carry:
    """The carry of a block, as if it were the first."""
    ids = _or_zeros(ids, x)
    if not ids.size:
        return None
    run = matrix(x)[ids.size - int((ids == ids[-1]).sum()) :]
    return run.astype(Op.ADD.precise(dtypes.widened(dtype))).sum(axis=0), int(ids[-1])


def carried(before: Carry, own: Carry) -> Carry:
    if own is None or before is None or before[1] != own[1]:
        return own or before
    return before[0] + own[0], own[1]


def run_ids(
    ends: Array, rows: int, start: int = 0, low: int = 0, dtype: DType | None = None
) -> Array:
    """The run of each of ``rows`` rows from ``start`` on. ``ends[0]`` is the end of run ``low``."""
    xp, inside = namespace(ends), between(ends, start + 1, start + rows)
    dtype = dtype or (INT32 if ends.size < 2**31 else INT64)
    borders = ends[inside] - start
    counts = xp.bincount(borders, minlength=rows) if borders.size else xp.zeros(rows, dtype)
    return counts.cumsum(dtype=dtype) + (low + inside.start)


def _distinguishable(ids: Array) -> Array:
    """A scan only tells ids apart, and ``usable`` would make the largest uint64 ones alike."""
    ids = native(ids)
    return usable(ids.view(INT64) if ids.dtype == UINT64 else ids)


def _or_zeros(ids: Array, x: Array) -> Array:
    return namespace(x).zeros(len(x), "int8") if ids is None else beside(ids, x)
