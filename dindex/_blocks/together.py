"""Several reductions from one reading of the rows."""

from collections.abc import Sequence

from dindex._blocks.context import working_on
from dindex._blocks.finishing import finish_member
from dindex._blocks.folding import fold
from dindex._spec.arrays import Array, Shape
from dindex._spec.dtypes import Constant
from dindex._spec.reducers import Reduction
from dindex._spec.segments import RowSource, SegmentIndex
from dindex._spec.unions import Union


def reduce_together(
    source: RowSource,
    index: SegmentIndex,
    reductions: Sequence[Reduction],
    fills: Sequence[Constant | None],
    chunks: Shape | None = None,
) -> tuple[Array, ...]:
    union = Union(tuple(reductions), source.rows.dtype.newbyteorder("="))
    with working_on(source.rows):
        partial = fold(union, [(index, source)])
        return tuple(finish_member(union, k, fill, partial) for k, fill in enumerate(fills))
