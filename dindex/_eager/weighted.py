"""Reductions whose rows have frequencies. Each of their states is a sum of scaled rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous, namespace
from dindex._core.bits import choose
from dindex._core.dtypes import FLOAT64, DType
from dindex._core.reducers import Finish, Named, Reduction, centre
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.checks import first_true
from dindex._eager.index import by_ids
from dindex._eager.reading import take_rows
from dindex._eager.rows import rounded
from dindex._kernels import Backend, Piece, backend_of

#: A value counts for this much more in a task, which may hold a weight and a copy for each.
WEIGHTED_BYTES = 8
#: Deviations are wider than the data, so they are made for one of so many slabs of rows at a time.
#: A slab of fewer values than this would take less time than its calls.
_SLABS, _SLAB_VALUES = 16, 1 << 12
_DEVIATING = Finish.VAR, Finish.STD


def fold(backend: Backend, reduction: Reduction, pieces: Sequence[Piece]) -> tuple[Array, ...]:
    """Compute the tables of all weighted states but the count."""
    how = reduction.reducer.finish
    dtype = dtypes.doubled(reduction.reads) if how in _DEVIATING else _precise(reduction.reads)
    if how is not Finish.VALUE:
        for _, source in pieces:
            _require_frequencies(reduction.name, source)
    scaled = [(index, _scaled(source, dtype, reduction.skipna)) for index, source in pieces]
    summed = Reduction("sum", dtype, reproducible=reduction.reproducible)
    totals = backend.fold(summed, scaled)
    if how is Finish.VALUE:
        return totals
    alone = [(index, RowSource(_weights(source))) for index, source in scaled]
    weights = backend.fold(summed._replace(reads=dtypes.real(dtype)), alone)
    if how is Finish.MEAN:
        return *weights, *totals
    return *weights, *totals, *_deviations(backend, scaled, centre(*totals, *weights))


def finish(reduction: Reduction, done: Named) -> Array:
    how = reduction.reducer.finish
    if how in _DEVIATING:
        return rounded(_variance(done, reduction.ddof, how is Finish.STD), reduction.dtype)
    out = _sum(done, "sum", "", _precise(reduction.reads))
    if how is Finish.MEAN:
        out = _mean(out, _sum(done, "weight", "weight_", dtypes.real(out.dtype)))
    out = rounded(out, reduction.dtype)
    if reduction.reproducible:
        # Devices differ in the bits of a NaN that they have divided or cast.
        parts = contiguous(out).view(dtypes.real(out.dtype))
        return choose(parts != parts, np.array(np.nan, parts.dtype), parts).view(out.dtype)
    return out


def _weights(source: RowSource) -> Array:
    """Return the weights with two axes: one weight for each row, or one for each value."""
    assert source.weights is not None
    return source.weights if source.weights.ndim == 2 else source.weights[:, None]


def _require_frequencies(name: str, source: RowSource) -> None:
    weights = _weights(source)[:, 0]
    if weights.dtype.kind in "bu":
        return
    # CuPy would take a float32 subnormal for zero.
    at = first_true((weights if weights.dtype.kind == "i" else rounded(weights, FLOAT64)) < 0)
    if at is not None:
        raise ValueError(
            f"the weights of a {name} are frequencies and cannot be negative, "
            f"but that at position {source.first + at} is {weights[at]}"
        )


def _precise(dtype: DType) -> DType:
    """Return the dtype in which a sum multiplies and adds."""
    return dtypes.widened(dtypes.summed(dtype))


def _scaled(source: RowSource, dtype: DType, skipna: bool) -> RowSource:
    """Return the rows and weights to multiply in ``dtype``. Both are 0 where a value is skipped."""
    values, weights = source.rows, _weights(source)
    weights = rounded(weights, dtype if weights.dtype.kind == "c" else dtypes.real(dtype))
    if skipna and values.shape[1]:
        skipped = values != values
        values, weights = (choose(skipped, np.zeros((), x.dtype), x) for x in (values, weights))
    return RowSource(values, weights=contiguous(weights))


def _deviations(backend: Backend, pieces: Sequence[Piece], centres: Array) -> tuple[Array, Array]:
    xp = namespace(centres)
    drift, m2 = xp.zeros_like(centres), xp.zeros(centres.shape, FLOAT64)
    for index, source in _slabs(pieces) if centres.size else ():
        weights = _weights(source)
        gaps = rounded(source.rows, centres.dtype) - take_rows(centres, index.ids)
        # A skipped value has become 0, whose distance from the centre could overflow.
        gaps = xp.where(weights == 0, 0, gaps)
        for table, terms in (drift, gaps), (m2, (gaps.conj() * gaps).real):
            piece = index, RowSource(terms, weights=weights)
            table += backend.fold(Reduction("sum", table.dtype), [piece])[0]
    return drift, m2


def _slabs(pieces: Sequence[Piece]) -> Iterator[Piece]:
    """Cut pieces whose ids have been checked into slabs of rows."""
    rows, width = sum(index.rows for index, _ in pieces), pieces[0][1].rows.shape[1]
    step = max(rows // _SLABS, _SLAB_VALUES // width, 1)
    for index, source in pieces:
        ids, weights = by_ids(index, source.rows).ids, _weights(source)
        for start in range(0, index.rows, step):
            own = slice(start, start + step)
            part = SegmentIndex(ids[own], index.size, index.sorted, index.drop, checked=True)
            yield part, RowSource(source.rows[own], weights=weights[own])


def _sum(done: Named, name: str, prefix: str, dtype: DType) -> Array:
    """Return the sum that a state holds, or that its digits stand for."""
    if name in done:
        return done[name]
    tables = [contiguous(done[prefix + part]) for part in ("bin", "digits")]
    columns = tables[0].shape[1] // (2 if dtype.kind == "c" else 1)
    out = namespace(tables[0]).empty((len(tables[0]), columns), dtype)
    if out.size:
        backend_of(out).finish(Reduction("sum", dtype, reproducible=True), tables, None, out)
    return out


def _mean(total: Array, weight: Array) -> Array:
    """Divide a total by its weight.

    Devices differ in complex division, so each part is divided by itself.
    """
    wide, weight = contiguous(rounded(total, dtypes.doubled(total.dtype))), rounded(weight, FLOAT64)
    parts, weight = wide.reshape(*wide.shape, 1).view(FLOAT64), weight[..., None]
    means = namespace(parts).where(weight > 0, parts / weight, np.nan)
    return rounded(contiguous(means).view(wide.dtype)[..., 0], total.dtype)


def _variance(done: Named, ddof: float, root: bool) -> Array:
    xp, weight = namespace(done["weight"]), done["weight"]
    squares = xp.maximum(done["m2"] - abs(done["drift"]) ** 2 / weight, 0)
    variance = xp.where(weight > ddof, squares / (weight - ddof), np.nan)
    return xp.sqrt(variance) if root else variance
