"""Running the programs that fold each segment and then give each of its rows a value."""

from collections.abc import Callable
from typing import TypeVarTuple

from dindex._core.arrays import Array, namespace, to_device_of
from dindex._core.dtypes import DType
from dindex._core.errors import Rejected
from dindex._core.programs import RowsMeta, SegmentProgram, SegmentsMeta
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.checks import raise_bad_id, validate
from dindex._eager.index import placed
from dindex._eager.programs import run_over_segments
from dindex._eager.rows import aligned, matrix, rounded
from dindex._kernels import backend_of

Options = TypeVarTuple("Options")


def for_each_row(
    planner: Callable[[*Options, RowsMeta, SegmentsMeta], SegmentProgram],
    options: tuple[*Options],
    rows: Array,
    index: SegmentIndex,
    dtype: DType,
    *,
    weights: Array | None = None,
    g: Array | None = None,
) -> Array:
    """Return a result of the shape of ``rows``. ``gradient_matrix`` makes ``weights`` or ``g``."""
    xp = namespace(rows)
    if not (rows.size and index.size):
        validate(index)
        return xp.zeros(rows.shape, dtype)
    out = xp.ndarray(rows.shape, dtype)
    source = RowSource(matrix(rows), 0, None, weights)
    index = placed(index, rows)
    try:
        run_over_segments(backend_of(rows), planner, options, source, index, out, g)
    except Rejected:
        raise_bad_id((index, RowSource(rows)))
    return out


def gradient_matrix(g: Array, dtype: DType, rows: Array) -> Array:
    """Return a gradient as an aligned matrix of ``dtype``, on the device of ``rows``."""
    return aligned(rounded(matrix(to_device_of(g, rows)), dtype))
