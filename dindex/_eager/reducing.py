"""Whole reductions of concrete arrays."""

from dindex._core.arrays import Array, Shape, namespace
from dindex._core.dtypes import Constant
from dindex._core.errors import Rejected
from dindex._core.reducers import RANGES, Reduction
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.checks import raise_bad_id
from dindex._eager.finishing import finish
from dindex._eager.folding import fold, readable, states
from dindex._eager.index import placed
from dindex._eager.lengths import ranges_of_runs
from dindex._eager.programs import run_over_segments
from dindex._eager.rows import is_aligned, written
from dindex._kernels import backend_of


def reduce(
    source: RowSource,
    index: SegmentIndex,
    reduction: Reduction,
    fill: Constant | None = None,
    chunks: Shape | None = None,
    out: Array | None = None,
) -> Array:
    values = source.rows
    shape = (index.size, *values.shape[1:])
    if reduction.fold is None or reduction.dates is not None or 0 in shape or not index.rows:
        return written(finish(reduction, fill, fold(reduction, [(index, source)])), out)
    if source.indices is not None or len(shape) > 2 or values.dtype != reduction.reads:
        source = readable(reduction, source)
    result = (
        out
        if out is not None and is_aligned(out)
        else namespace(values).ndarray(shape, reduction.dtype)
    )
    backend, index = backend_of(values), placed(index, values)
    try:
        run_over_segments(backend, backend.plan_reduce, (reduction, fill), source, index, result)
    except Rejected:
        raise_bad_id((index, source))
    return result if out is None or result is out else written(result, out)


def ranges(index: SegmentIndex) -> tuple[Array, Array]:
    if index.offsets is not None:
        return ranges_of_runs(index.offsets, index.rows)
    done = states(RANGES, fold(RANGES, [(index, RowSource(None))]))
    starts = done["position"].ravel()
    return namespace(starts).minimum(starts, index.rows, out=starts), done["count"].ravel()
