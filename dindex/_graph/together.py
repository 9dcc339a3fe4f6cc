"""Several reductions from one reading of the rows."""

from collections.abc import Sequence

from dindex._graph.index import by_ids
from dindex._graph.reductions import reduce_union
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
    return reduce_union(source, by_ids(index, source.rows), union, fills, chunks)
