"""Gathering rows and reducing them in one step."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias, get_args

from dindex._blocks.checks import bag_rows
from dindex._ops import options
from dindex._ops.inputs import ArrayLike, Engine, engine, integers, numbers
from dindex._ops.labelling import Ids, Labelling, SegmentMode, labelling
from dindex._ops.reductions import fill_for, reduction
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, require_known
from dindex._spec.dtypes import INT64, DType
from dindex._spec.indexing import Here
from dindex._spec.terms import Feed, Labels

BagReducer: TypeAlias = Literal["sum", "mean", "sqrt_n", "min", "max"]
BAG_REDUCERS = get_args(BagReducer)


def embedding_bag(
    table: ArrayLike,
    indices: ArrayLike,
    ids: Ids,
    num_segments: int | None = None,
    *,
    reduce: BagReducer = "sum",
    weights: ArrayLike | None = None,
    sorted: bool = False,
    mode: SegmentMode = "raise",
    fill_value: Scalar | None = None,
    reproducible: bool = False,
    chunks: int | tuple[int, ...] | None = None,
) -> Array:
    """``segment_reduce`` of the weighted rows ``table[indices]``, which are never held.

    Parameters
    ----------
    table
        The rows to pick from.
    indices
        Each entry's row of the table, from 0 on.
    ids
        Each entry's bag, of the shape of ``indices``, or ``Segments``.
    num_segments
        The number of bags: by default the greatest id plus one. Required with Dask ids or
        ``mode="drop"``.
    reduce
        The reducer. A mean divides by the number of entries, not by their weights.
    weights
        A factor for each entry.
    mode
        What an index or id out of range does: raise ``IndexRangeError``, or have its entry
        skipped, so that -1 serves as padding.
    sorted, fill_value, reproducible, chunks
        As in ``segment_reduce``.

    Returns
    -------
    bags
        Of shape ``(num_segments,) + table.shape[1:]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.embedding_bag([[1.0, 0.0], [0.0, 1.0]], [0, 1, 1], [0, 0, 1], weights=[2, 3, 4])
    array([[2., 3.],
           [0., 4.]])
    """
    bags = Bags.of(table, indices, labelling(ids, num_segments, sorted, mode), weights, reduce)
    job = reduction(reduce, bags.dtype, reproducible=reproducible, counted=fill_value is not None)
    fill, chunks = fill_for(job, fill_value), options.chunks_of(chunks, bags.segments.size)
    with engine(*bags.arrays) as e:
        return e.reduce(job, *bags.entries(e, mode), fill, chunks)


class Bags(NamedTuple):
    """The checked arguments of a bag."""

    table: Array
    indices: Array
    segments: Labelling
    weights: Array

    @classmethod
    def of(
        cls, table: ArrayLike, indices: ArrayLike, segments: Labelling, weights: Array, reduce: str
    ) -> Bags:
        options.choice(reduce, "reduce", BAG_REDUCERS)
        table, indices = numbers(table, "table", 1), integers(indices, "indices")
        if not segments.runs:
            options.require_shape(segments.shape, indices.shape, "ids", "indices")
        if weights is not None:
            weights = numbers(weights, "weights")
            options.require_shape(weights.shape, indices.shape, "weights", "indices")
        return cls(table, indices, segments, weights)

    @property
    def arrays(self) -> tuple[Array, ...]:
        return self.table, self.indices, self.segments.source, self.weights

    @property
    def dtype(self) -> DType:
        """That of a weighted row."""
        own = self.table.dtype
        return own if self.weights is None else dtypes.promoted(own, self.weights.dtype)

    def entries(self, e: Engine, mode: str) -> tuple[Feed, Labels]:
        index, weights = (
            None if x is None else e.to_rows(e.beside(x, self.table), range(x.ndim))
            for x in (self.indices, self.weights)
        )
        labels = self.segments.labels(e, index, self.table)
        # Segments have their own rule for ids, and ``mode`` is then for the indices alone.
        if labels.drop and mode == "raise":
            index = self.rows(e, index, mode)
        if mode == "drop" and not labels.drop:
            labels = replace(labels, drop=True, memo={})
        return Feed(self.table, 0, index, weights), labels

    def rows(self, e: Engine, index: Array, mode: str) -> Array:
        """Checked indices, with the table's length in place of one that is dropped."""
        require_known(self.table.shape[0])
        return e.rowwise(bag_rows, INT64, index, len(self.table), mode == "drop", Here.FIRST)
