"""From partial results to answers, and whole reductions of concrete arrays."""

from typing import Any

import numpy as np

from dindex._backends import backend_of
from dindex._blocks.checks import explain, prepared, resolve
from dindex._blocks.folding import fold, fold_sparse, group_segments
from dindex._blocks.merging import merge_dense
from dindex._blocks.reading import take_rows
from dindex._blocks.rows import per_row, repeated, require_same_columns
from dindex._blocks.tables import Partial, states
from dindex._spec import dtypes
from dindex._spec.arrays import Array, beside, namespace
from dindex._spec.bits import choose
from dindex._spec.dtypes import FLOAT32, INT64, DType
from dindex._spec.indexing import Lookup
from dindex._spec.reducers import RANGES, Reduction
from dindex._spec.terms import Feed, Labels, Reach


def reduce(
    job: Reduction, feed: Feed, labels: Labels, fill: Array = None, chunks: Any = None
) -> Array:
    return finish(job, fill, fold(job, [(labels, feed)]))


def finish(job: Reduction, fill: Array, partial: Partial) -> Array:
    """The answers, with ``fill`` in empty segments if it is given."""
    like, done = partial[0], states(job, partial)
    out = _reproducible(job, done) if job.reproducible else job.reducer.finish(done, job)
    out = rounded(out, job.dtype)
    if fill is not None:
        out = choose(done["count"] == 0, fill, out)
    return out if like.ndim == 2 else out.reshape(len(out), *like.shape[1:])


def rounded(x: Array, dtype: DType) -> Array:
    """``x`` as ``dtype``. bfloat16 is only cast to from float32."""
    if x.dtype == dtype:
        return x
    cast = backend_of(x).cast
    return cast(cast(x, FLOAT32) if dtype.name == "bfloat16" else x, dtype)


def _reproducible(job: Reduction, done: dict[str, Array]) -> Array:
    """Devices differ in complex division, casts to halves and NaN, so none is left to them."""
    bins, real = done["bin"], dtypes.real(job.dtype)
    done["sum"] = backend_of(bins).assemble(done["digits"], bins) if bins.size else bins * 0.0
    if "count" in done and job.skipna and job.dtype.kind == "c":
        done = done | {"count": done["count"].repeat(2, axis=1)}
    out = rounded(rounded(job.reducer.finish(done, job), dtypes.widened(real)), real)
    return choose(out != out, np.array(np.nan, real), out).view(job.dtype)


def ranges(labels: Labels) -> tuple[Array, Array]:
    ids = labels.ids
    if not (labels.sorted and ids.size):
        partial = fold(RANGES, [(labels, Feed(None))])
        return starts(ids.size, partial), lengths(partial)
    xp = namespace(ids)
    found = xp.full(labels.size, ids.size, INT64), xp.zeros(labels.size, INT64)
    if not backend_of(ids).check(prepared(labels, 0), *found):
        explain(labels, 0)
    return found


def starts(total: int, partial: Partial) -> Array:
    """Where each segment starts; at ``total`` if it is absent."""
    return states(RANGES, partial)["position"][:, 0].clip(None, total)


def lengths(partial: Partial) -> Array:
    return finish(RANGES, None, partial)


def segments_between(partial: Partial, low: int, start: int, stop: int) -> Partial:
    """Some segments of a partial result that begins at segment ``low``."""
    whole = stop - start == len(partial[1])
    return partial if whole else tuple(table[start - low : stop - low].copy() for table in partial)


def scatter(
    job: Reduction, x: Array, ids: Array, updates: Array, lookup: Lookup, reach: Reach | None = None
) -> Array:
    """``x`` with a row of ``updates`` folded in for each id; a single row serves them all."""
    labels = Labels(resolve(ids, len(x), lookup), len(x), drop=True)
    updates = repeated(updates, ids)
    if len(x) <= 4 * ids.size:
        return updated(job, x, fold(job, [(labels, Feed(updates))]))
    rows, *partial = fold_sparse(job, group_segments([(labels, 0)]), False, True, [Feed(updates)])
    out = x.copy()
    out[rows] = updated(job, take_rows(x, rows), tuple(partial))
    return out


def updated(job: Reduction, x: Array, partial: Partial) -> Array:
    """``x`` with a partial result folded in. The rows that it does not touch keep their bits."""
    require_same_columns(x, partial[0])
    xp, x, done = namespace(partial[0]), beside(x, partial[0]), states(job, partial)
    if job.name == "last":
        touched = done["position"] >= 0
    else:
        touched = done["count"] > 0
        own = fold(job, [(Labels(xp.arange(len(x)), len(x), sorted=True), Feed(x))])
        partial = merge_dense(job, [own, partial])
    new = rounded(finish(job, None, partial), x.dtype.newbyteorder("="))
    return choose(per_row(touched, x), new, x).astype(x.dtype, copy=False)
