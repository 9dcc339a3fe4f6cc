"""A sparse pattern that is checked and put in CSR order once, for many bags."""

from __future__ import annotations

import copy
import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias

from dindex._core.arrays import Array, device_of, is_lazy, namespace, require_known, to_device_of
from dindex._core.opdef import ArrayLike, Ids
from dindex._core.operands import describe_segments
from dindex._core.programs import size_class
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows, checked
from dindex._eager.context import working_on
from dindex._eager.distinct import narrow
from dindex._eager.index import by_ids, reusable, wait_to_keep
from dindex._eager.lengths import index_of_runs
from dindex._eager.reading import take_rows
from dindex._kernels import backend_of
from dindex._ops import dimensions, options
from dindex._ops.bag.entries import Entries, entries_of, is_worth_csr, weights_of
from dindex._ops.bag.programs import PatternMeta, PatternOperands
from dindex._ops.inputs import is_lazy_call, numbers
from dindex._ops.segments.parts import concrete_csr
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode, Segments, labels_only

if TYPE_CHECKING:
    from dindex._dask.plans.bags import BlockSizes
    from dindex._ops.bag.lazy_blocks import CsrBlocks

#: The CSR form of some bags, that of their transpose, and their entries in the given order.
PatternPart: TypeAlias = Literal["by_bag", "by_row", "as_given"]


class CsrPattern(NamedTuple):
    """Entries in the order of their segments, without the dropped ones."""

    #: By offsets.
    segments: SegmentIndex
    #: Each entry's row of the values, which is in range.
    indices: Array
    #: Each entry's position among those that were given, or ``None`` if it is the same.
    order: Array | None

    def operands(self, values: Array, weights: Array | None) -> tuple[RowSource, SegmentIndex]:
        """Return the operands of a reduction, given flat weights in the order of the entries."""
        assert self.segments.prepared is not None
        self.segments.prepared.record_stream()
        if weights is not None and self.order is not None:
            weights = take_rows(to_device_of(weights, values), self.order)
        # Nothing is left to drop, but rows that may be dropped are not checked or waited for.
        return RowSource(values, 0, self.indices, weights, True), self.segments


class Bags:
    """A sparse pattern, such as a graph's edges, for ``embedding_bag`` and its gradient.

    It is checked and put in CSR order once, and its transpose is made for the first gradient. It
    copies what it keeps. Weights are still given in the order of ``indices``.

    Parameters
    ----------
    indices, ids, num_segments, sorted, mode
        As in ``embedding_bag``. ``ids`` may be ``Segments``.
    num_rows
        The length of the tables that it will read.

    Examples
    --------
    >>> import dindex as dx
    >>> edges = dx.Bags([0, 1, 1], [1, 0, 1], num_rows=2)
    >>> dx.embedding_bag([10.0, 1.0], edges, weights=[2, 3, 4])
    array([ 3., 24.])
    """

    __module__ = "dindex"

    def __init__(
        self,
        indices: ArrayLike,
        ids: Ids | None = None,
        num_segments: int | None = None,
        *,
        num_rows: int,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> None:
        dimensions.paired(indices, ids, ("indices", "ids"))
        #: What has the names and labels of the entries' axes, to compare with those of weights.
        self._axes = labels_only(indices), labels_only(ids)
        self._num_rows, given = (
            options.size(num_rows, "num_rows"),
            entries_of(indices, ids, num_segments, sorted, mode),
        )
        self._shape, self._size = given.indices.shape, given.segments.size
        #: The entries in the order that they were given in.
        self._coo: Entries | None = None
        #: The CSR form on each device, and that of the transpose. As in an ``IndexCache``, neither
        #: these nor the entries are ever replaced.
        self._patterns: dict[tuple[int | None, bool], CsrPattern] = {}
        #: The pattern and its transpose in blocks, for lazy calls.
        self._blocks: dict[bool, CsrBlocks | None] = {}
        #: The sizes that the blocks of a concrete pattern were cut for.
        self._block_sizes: BlockSizes | None = None
        like = given.indices if device_of(given.segments.source) is None else given.segments.source
        assert like is not None
        if is_lazy_call(like, given.indices, given.segments.source):
            self._coo = _copied(given)
            self._like: Any = _lead(self._coo)
            return
        with working_on(like):
            rows = bag_rows(to_device_of(given.indices, like), self._num_rows, given.drop, 0)
            index = given.segments
            if given.drop:
                ids = checked(by_ids(index, rows)).ids
                index = SegmentIndex(
                    kept_ids(ids, index.size, rows, self._num_rows), index.size, drop=True
                )
            pattern = self._patterns[device_of(rows), False] = _sorted(index, rows, self._num_rows)
        #: An array that says where the pattern lives.
        self._like = pattern.indices

    @property
    def num_segments(self) -> int:
        return self._size

    @property
    def num_rows(self) -> int:
        return self._num_rows

    def persist(self, **kwargs: Any) -> Bags:
        """Return the same bags, with lazy entries checked, sorted and kept on the workers.

        A call on the result, or its gradient, then moves only rows and weights. This waits until
        the work is done, so a bad index raises here. ``kwargs`` are those of ``dask.persist``.
        """
        if not is_lazy(self._like) or self._blocks:
            return self
        from dindex._ops.bag.lazy_blocks import route

        indices: Any
        (indices, index, drop), kept = self._entries(), copy.copy(self)
        indices = indices.persist(**kwargs) if is_lazy(indices) else indices
        index = Segments(index).persist(**kwargs)._index
        kept._coo = Entries(indices, index, drop)
        kept._like = _lead(kept._coo)
        kept._blocks = route(kept._coo, self._num_rows, kwargs)
        return kept

    def __repr__(self) -> str:
        return f"Bags(num_segments={self._size}, num_rows={self._num_rows})"

    def _check_call(
        self,
        table: ArrayLike,
        ids: Ids | None,
        num_segments: int | None,
        weights: ArrayLike | None,
        mode: str,
    ) -> tuple[Array, Array | None]:
        """Check the other arguments of a call on these bags, and return its table and weights."""
        if ids is not None:
            raise TypeError("Bags have their own ids, so ids cannot be given beside them")
        if num_segments is not None and options.size(num_segments, "num_segments") != self._size:
            raise ValueError(f"num_segments={num_segments}, but these Bags have {self._size}")
        options.choice(mode, "mode", SEGMENT_MODES)
        for name, axes in (
            zip(("indices", "ids"), self._axes, strict=True) if weights is not None else ()
        ):
            dimensions.paired(weights, axes, ("weights", name))
        table = numbers(table, "table", 1)
        if table.shape[0] != self._num_rows:
            require_known(table.shape[0])
            raise ValueError(
                f"table has {table.shape[0]} rows, "
                f"but these Bags were made with num_rows={self._num_rows}"
            )
        return table, weights_of(weights, self._shape, table)

    def _by_bag(self, like: Array) -> CsrPattern:
        """Return the CSR form of concrete bags, on the device of ``like``, which is current."""
        key = device_of(like), False
        if key not in self._patterns:
            index, indices, order = self._patterns[device_of(self._like), False]
            assert index.offsets is not None
            moved = (
                x if x is None else to_device_of(x, like) for x in (index.offsets, indices, order)
            )
            self._patterns.setdefault(key, _pattern(*moved))
        return self._patterns[key]

    def _by_row(self, like: Array) -> CsrPattern:
        """Return the CSR form of the transpose: a segment for each row, whose indices are bags."""
        key = device_of(like), True
        if key not in self._patterns:
            index, rows, order = self._by_bag(like)
            bags = by_ids(replace(index, prepared=None), rows).ids
            by_row = SegmentIndex(rows, self._num_rows, checked=True)
            self._patterns.setdefault(key, _sorted(by_row, bags, self._size, order))
        return self._patterns[key]

    def _operands(self, part: PatternPart) -> PatternOperands:
        """Describe concrete bags for programs on the current stream of their own device."""
        if part == "as_given":
            indices, index, _ = self._entries()
            order = None
        else:
            index, indices, order = (self._by_row if part == "by_row" else self._by_bag)(self._like)
            assert index.prepared is not None
            index.prepared.record_stream()
        pointer, entries = backend_of(indices).pointer, size_class(math.prod(self._shape))
        meta, segments = describe_segments(index, pointer)
        return PatternOperands(
            PatternMeta(meta, indices.dtype, None if order is None else order.dtype, entries),
            segments if order is None else segments._replace(order=pointer(order)),
            pointer(indices),
        )

    def _in_blocks(self, transposed: bool) -> CsrBlocks | None:
        """Return the pattern or its transpose in blocks, if it is concrete or was persisted."""
        if is_lazy(self._like):
            return self._blocks.get(transposed)
        from dindex._ops.bag.lazy_blocks import route_sorted, sizes_for

        size = self._num_rows if transposed else self._size
        if not is_worth_csr(self._like.size, size):
            return None
        if (sizes := sizes_for(self._like)) != self._block_sizes:
            self._blocks, self._block_sizes = {}, sizes
        blocks = self._blocks
        if transposed not in blocks:
            with working_on(self._like):
                index, rows, order = (self._by_row if transposed else self._by_bag)(self._like)
                ids, given = by_ids(replace(index, prepared=None), rows).ids, math.prod(self._shape)
                blocks[transposed] = route_sorted(ids, rows, order, size, given, transposed)
        return blocks[transposed]

    def _entries(self) -> Entries:
        """Return the entries in the order that they were given in, with -1 for a dropped one."""
        if self._coo is None:
            with working_on(self._like):
                entries = _unsorted(self._by_bag(self._like), self._shape)
            self._coo = self._coo or entries
        for pattern in list(self._patterns.values()):
            assert pattern.segments.prepared is not None
            pattern.segments.prepared.record_stream()
        return self._coo


def _sorted(
    index: SegmentIndex, indices: Array, bound: int, given: Array | None = None
) -> CsrPattern:
    """Sort entries by segment. ``given`` has their positions, if they are already reordered."""
    offsets, order = concrete_csr(index, indices)
    if order is None:
        return _pattern(offsets, narrow(indices, bound).copy(), given)
    positions = narrow(order, index.rows) if given is None else take_rows(given, order)
    return _pattern(offsets, narrow(take_rows(indices, order), bound), positions)


def _pattern(offsets: Any, indices: Any, order: Array | None) -> CsrPattern:
    # The offsets come last, as their check waits for a GPU: the next use may be on another stream.
    index = index_of_runs(offsets, True, None)
    assert index.prepared is not None
    index.prepared.companions = indices, order
    return CsrPattern(index, indices, order)


def _unsorted(pattern: CsrPattern, shape: tuple[int, ...]) -> Entries:
    index, indices, order = pattern
    prepared = index.prepared
    assert prepared is not None
    if order is None:
        return Entries(indices.reshape(shape), index, True)
    xp, bags = namespace(indices), by_ids(replace(index, prepared=None), indices).ids
    rows, ids = (xp.full(math.prod(shape), -1, x.dtype) for x in (indices, bags))
    rows[order], ids[order] = indices, bags
    if not wait_to_keep(ids):
        raise RuntimeError("run this call on these Bags once before capturing it in a CUDA graph")
    prepared.companions += rows, ids
    return Entries(rows.reshape(shape), SegmentIndex(ids, index.size, drop=True, shape=shape), True)


def _lead(entries: Entries) -> Array | None:
    """Return a lazy part of some entries."""
    return entries.indices if is_lazy(entries.indices) else entries.segments.source


def _copied(given: Entries) -> Entries:
    """Return lazy entries with copies of their concrete parts."""
    indices, index, drop = given
    if index.given_ids is not None and index.prepared is None and not is_lazy(index.ids):
        with working_on(index.ids):
            index = reusable(index)
    return Entries(indices.copy(), index, drop)
