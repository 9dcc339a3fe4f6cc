"""Segment ids in any of their forms, and how they label the rows of some data."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import partial
from importlib import import_module
from typing import Any, Literal, TypeAlias

from dindex import _blocks
from dindex._blocks.distinct import between
from dindex._ops import options, runs
from dindex._ops.inputs import ArrayLike, Engine, engine, integers
from dindex._ops.runs import Runs
from dindex._spec.arrays import Array, is_lazy, on_gpu, require_known
from dindex._spec.terms import Labels

#: Integers, as an ``ArrayLike``, or ``Segments``.
Ids: TypeAlias = Any
SegmentMode: TypeAlias = Literal["raise", "drop"]


@dataclass(slots=True)
class Labelling:
    """Flat ``ids`` that had this ``shape``, or else ``runs``."""

    size: int
    sorted: bool
    drop: bool
    ids: Array = None
    shape: tuple[int, ...] = (math.nan,)  # type: ignore[assignment]
    runs: Runs | None = None
    #: The labels that eager calls have made, with all that a back end has learnt of them.
    kept: dict[Any, Labels] = field(default_factory=dict)

    @property
    def source(self) -> Array:
        return self.runs.ends if self.runs else self.ids

    def rows_of(self, e: Engine, data: Array, axis: int, name: str = "data") -> tuple[Array, range]:
        """``data`` with its labelled axes merged into rows, and those axes."""
        axis = options.axis_of(axis, data.ndim)
        axes = range(axis, axis + len(self.shape))
        if not axes or not options.agree(data.shape[axis : axes.stop], self.shape):
            raise ValueError(
                f"ids of shape {self.shape} do not match {name} of shape {data.shape} "
                f"from axis {axis} on"
            )
        return e.to_rows(data, axes), axes

    def labels(self, e: Engine, rows: Array, data: Array) -> Labels:
        """The labels for ``rows``, on the device of ``data``."""
        ends = self.runs.covering(e, rows) if self.runs else None
        lazy = e is not _blocks
        key = data.device.id if on_gpu(data) else None, self.sorted, self.drop
        if lazy or key not in self.kept:
            ids, reach = self.ids, None
            if self.runs and is_lazy(self.source):
                ids = e.run_ids(ends, rows.shape[0])
            elif self.runs:
                ids = e.run_ids(e.beside(self.source, data), self.runs.total)
                reach = partial(_runs_between, self.source)
            labels = Labels(e.beside(ids, data), self.size, self.sorted, self.drop, {}, reach)
            if lazy:
                return labels
            self.kept[key] = labels
        return self.kept[key]


class Segments:
    """Segment ids that are checked once, for use wherever ``ids`` is asked for.

    What a call works out about concrete ids, such as their sorted order on a GPU, is kept for the
    next. Lazy ids are kept by ``persist``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_ids([2, 0, 2]))
    array([2, 0, 4])
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_lengths([2, 0, 1]))
    array([3, 0, 3])
    >>> dx.segment_sum([1, 2, 3], dx.Segments.from_offsets([0, 2, 2, 3]))
    array([3, 0, 3])
    """

    def __init__(self, labelling: Labelling) -> None:
        if not isinstance(labelling, Labelling):
            raise TypeError("make Segments with from_ids, from_lengths or from_offsets")
        self._labelling = labelling

    @classmethod
    def from_ids(
        cls,
        ids: Ids,
        num_segments: int | None = None,
        *,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> Segments:
        """From each row's segment. The arguments are those of ``segment_reduce``."""
        made = labelling(ids, num_segments, sorted, mode)
        if made.runs:
            return cls(made)
        with engine(made.ids) as e:
            ids = e.checked(Labels(made.ids, made.size, made.sorted, made.drop))
            return cls(replace(made, ids=ids.copy(), kept={}))

    @classmethod
    def from_lengths(cls, lengths: ArrayLike) -> Segments:
        """From the lengths of back-to-back runs of rows."""
        return cls._of(runs.from_lengths(runs.vector(lengths, "lengths")))

    @classmethod
    def from_offsets(cls, offsets: ArrayLike) -> Segments:
        """From where back-to-back runs start, followed by where the last one ends."""
        return cls._of(runs.from_offsets(runs.vector(offsets, "offsets")))

    @classmethod
    def _of(cls, made: Runs) -> Segments:
        require_known(made.lengths.size)
        return cls(Labelling(made.lengths.size, sorted=True, drop=False, runs=made))

    @property
    def num_segments(self) -> int:
        return self._labelling.size

    def persist(self, **kwargs: Any) -> Segments:
        """The same segments, with lazy ids computed and kept as ``dask.persist`` does."""
        own = self._labelling
        if not is_lazy(own.source):
            return self
        if own.runs:
            persisted = import_module("dask").persist(*own.runs, **kwargs)
            return Segments(replace(own, runs=Runs(*persisted)))
        return Segments(replace(own, ids=own.ids.persist(**kwargs)))

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments}, sorted={self._labelling.sorted})"


def labelling(
    ids: Ids, num_segments: int | None, sorted: bool, mode: str, default_size: int | None = None
) -> Labelling:
    options.choice(mode, "mode", ("raise", "drop"))
    size = None if num_segments is None else options.size(num_segments, "num_segments")
    if isinstance(ids, Segments):
        own = ids._labelling
        if size not in (None, own.size):
            raise ValueError(f"num_segments={size}, but these Segments have {own.size}")
        return replace(own, sorted=True) if sorted and not own.sorted else own
    ids = integers(ids, "ids")
    size = default_size if size is None else size
    if size is None and (mode == "drop" or is_lazy(ids)):
        why = "with Dask ids" if is_lazy(ids) else 'with mode="drop"'
        formula = f"int(ids.max(){'.compute()' * is_lazy(ids)}) + 1"
        raise options.needs_size("num_segments", why, formula)
    flat = ids
    if size is None or ids.ndim != 1:
        with engine(ids) as e:
            flat = e.to_rows(ids, range(ids.ndim))
            if size is None:
                # With only negative ids, one segment makes for a plainer error than none.
                size = options.size(e.greatest(ids) + 1 if ids.size else 0, "num_segments")
    return Labelling(size, bool(sorted), mode == "drop", flat, ids.shape)


def _runs_between(ends: Array, start: int, stop: int) -> tuple[int, int]:
    found = between(ends, start + 1, stop)
    return found.start, found.stop
