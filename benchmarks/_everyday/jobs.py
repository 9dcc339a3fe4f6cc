"""The everyday work that ``benchmarks._jobs`` lacks: inputs, dindex's call, a plain reference."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import dindex as dx
from benchmarks import _jobs
from benchmarks._answer import Answer
from benchmarks._device import Array
from benchmarks._jobs import Call, Work

# Allowed relative error of a result that rests on a float32 sum of positive terms, which drifts
# when up to a million of them are added one by one.
_RELATIVE = 5e-3
# Allowed error of a few float32 operations on values near 1.
_ROUNDING = 1e-5


class _Droppable(Work):
    """Work whose call has nothing to report if it may skip bad ids."""

    def call_without_wait(self) -> Call:
        return partial(self.call(), mode="drop")


class _Clippable(Work):
    """Work whose call has nothing to report if it may clip bad indices."""

    def call_without_wait(self) -> Call:
        return partial(self.call(), mode="clip")


@dataclass(frozen=True)
class _Segmented(_Droppable):
    """Work on the rows of 2-d ``data``, by unsorted ``ids``."""

    data: Array
    ids: Array
    segments: int

    def _averages(self, xp: Any, values: Array) -> Answer:
        sums = _jobs.sums_of(xp, values, self.ids, self.segments)
        counts = _jobs.counts_of(xp, self.ids, self.segments)[:, None]
        with np.errstate(invalid="ignore"):
            return Answer((sums.values / counts).astype(values.dtype), sums.tolerance / counts)


class Mean(_Segmented):
    """Each segment's mean; NaN for an empty one."""

    def call(self) -> Call:
        return partial(dx.segment_reduce, self.data, self.ids, self.segments, reduce="mean")

    def answers(self, xp: Any) -> list[Answer]:
        return [self._averages(xp, self.data)]


class Variance(_Segmented):
    """Each segment's variance; NaN for an empty one."""

    def call(self) -> Call:
        return partial(dx.segment_reduce, self.data, self.ids, self.segments, reduce="var")

    def answers(self, xp: Any) -> list[Answer]:
        errors = self.data - self._averages(xp, self.data).values.take(self.ids, 0)
        errors *= errors
        return [_about(self._averages(xp, errors).values, _ROUNDING)]


class Softmax(_Segmented):
    """The softmax of each column over each segment's rows."""

    def call(self) -> Call:
        return partial(dx.segment_softmax, self.data, self.ids, self.segments)

    def answers(self, xp: Any) -> list[Answer]:
        powers = xp.exp(self.data)  # scores of unit variance need no shift
        totals = _jobs.sums_of(xp, powers, self.ids, self.segments).values
        return [_about(powers / totals.take(self.ids, 0))]


@dataclass(frozen=True)
class MaxGradient(_Segmented):
    """``g`` shared among the rows that hold each maximum, which both sides must find again."""

    g: Array

    def call(self) -> Call:
        arguments = self.g, self.data, self.ids, self.segments
        return partial(dx.grad.segment_reduce, *arguments, reduce="max")

    def answers(self, xp: Any) -> list[Answer]:
        largest = _jobs.maxima_of(xp, self.data, self.ids, self.segments)
        wins = (self.data == largest.take(self.ids, 0)).astype(self.data.dtype)
        ties = _jobs.sums_of(xp, wins, self.ids, self.segments).values
        wins *= self.g.take(self.ids, 0) / ties.take(self.ids, 0)
        return [Answer(wins, _ROUNDING)]


@dataclass(frozen=True)
class Counts(_Droppable):
    """How often each id occurs, as a sum of ``ones``."""

    ones: Array
    ids: Array
    segments: int

    def call(self) -> Call:
        return partial(dx.segment_sum, self.ones, self.ids, self.segments)

    def answers(self, xp: Any) -> list[Answer]:
        return [Answer(_jobs.counts_of(xp, self.ids, self.segments).astype("int64"))]


@dataclass(frozen=True)
class GraphBag(_Droppable):
    """Each node's sum of its neighbours' rows. Both sides may group the edges beforehand."""

    table: Array
    sources: Array
    targets: Array

    def call(self) -> Call:
        bags = dx.Segments.from_ids(self.targets, len(self.table))
        return partial(dx.embedding_bag, self.table, self.sources, bags)

    def answers(self, xp: Any) -> list[Answer]:
        return [_jobs.sums_of(xp, self.table.take(self.sources, 0), self.targets, len(self.table))]

    def grouped(self, xp: Any) -> _jobs.Bag:
        """Return the same work as a peer would keep it: ordered by target and source, in int32."""
        nodes = len(self.table)
        order = xp.argsort(self.targets * nodes + self.sources)
        offsets = xp.searchsorted(self.targets.take(order), xp.arange(nodes + 1))
        return _jobs.Bag(
            self.table, self.sources.take(order).astype("int32"), offsets.astype("int32")
        )


@dataclass(frozen=True)
class WeightedBag(Work):
    """Weighted sums of rows between ``offsets``, which are new in each batch and so are timed."""

    table: Array
    indices: Array
    offsets: Array
    weights: Array

    def call(self) -> Call:
        table, indices, offsets, weights = self.table, self.indices, self.offsets, self.weights
        return lambda: dx.embedding_bag(
            table, indices, dx.Segments.from_offsets(offsets), weights=weights
        )

    def answers(self, xp: Any) -> list[Answer]:
        rows = self.table.take(self.indices, 0) * self.weights[:, None]
        return [_jobs.sums_of_runs(xp, rows, self.offsets)]


@dataclass(frozen=True)
class LookupGradient(_Clippable):
    """The dense gradient of a table of ``rows`` rows that was read at ``ids``."""

    g: Array
    ids: Array
    rows: int

    def call(self) -> Call:
        return partial(dx.grad.gather, self.g, self.ids, (self.rows, self.g.shape[1]))

    def answers(self, xp: Any) -> list[Answer]:
        return [_jobs.sums_of(xp, self.g, self.ids, self.rows)]


@dataclass(frozen=True)
class Scatter(_Droppable):
    """A copy of ``x`` with rows added to it, or set in it at distinct ``ids``."""

    x: Array
    ids: Array
    updates: Array
    reduce: str

    def call(self) -> Call:
        return partial(dx.scatter, self.x, self.ids, self.updates, reduce=self.reduce)

    def answers(self, xp: Any) -> list[Answer]:
        sums = _jobs.sums_of(xp, self.updates, self.ids, len(self.x))
        if self.reduce == "sum":
            return [Answer(self.x + sums.values, sums.tolerance)]
        touched = _jobs.counts_of(xp, self.ids, len(self.x))[:, None] > 0
        return [Answer(xp.where(touched, sums.values, self.x))]


@dataclass(frozen=True)
class TakeAlong(_Clippable):
    """Each row of ``x`` at its own ``indices``."""

    x: Array
    indices: Array

    def call(self) -> Call:
        return partial(dx.take_along_axis, self.x, self.indices, 1)

    def answers(self, xp: Any) -> list[Answer]:
        return [Answer(self.x.ravel().take(_flat_cells(xp, self.x, self.indices)))]


@dataclass(frozen=True)
class ScatterAlong(_Droppable):
    """A copy of ``x`` with ``updates`` added to each row at its own ``indices``."""

    x: Array
    indices: Array
    updates: Array

    def call(self) -> Call:
        return partial(dx.scatter_along_axis, self.x, self.indices, self.updates, 1, reduce="sum")

    def answers(self, xp: Any) -> list[Answer]:
        cells = _flat_cells(xp, self.x, self.indices).ravel()
        sums = _jobs.sums_of(xp, self.updates.ravel(), cells, self.x.size)
        shape = self.x.shape
        return [Answer(self.x + sums.values.reshape(shape), sums.tolerance.reshape(shape))]


@dataclass(frozen=True)
class GatherPoints(_Clippable):
    """The channels of a batch of images ``x`` at ``points`` of (image, y, x)."""

    x: Array
    points: Array

    def call(self) -> Call:
        return partial(dx.gather_nd, self.x, self.points)

    def answers(self, xp: Any) -> list[Answer]:
        _, height, width, channels = self.x.shape
        image, y, x = (self.points[:, axis] for axis in range(3))
        return [Answer(self.x.reshape(-1, channels).take((image * height + y) * width + x, 0))]


@dataclass(frozen=True)
class Pad(Work):
    """Back-to-back sequences as a batch that is ``maxlen`` long, which cuts none."""

    values: Array
    lengths: Array
    maxlen: int

    def call(self) -> Call:
        return partial(dx.pad, self.values, self.lengths, self.maxlen)

    def answers(self, xp: Any) -> list[Answer]:
        shape = (len(self.lengths), self.maxlen, self.values.shape[1])
        padded = xp.zeros(shape, self.values.dtype)
        padded[_places(xp, self.lengths)] = self.values
        return [Answer(padded)]


@dataclass(frozen=True)
class Unpad(Work):
    """A batch's sequences back to back. Neither side is told the result's length."""

    padded: Array
    lengths: Array

    def call(self) -> Call:
        return partial(dx.unpad, self.padded, self.lengths)

    def answers(self, xp: Any) -> list[Answer]:
        return [Answer(self.padded[_places(xp, self.lengths)])]


@dataclass(frozen=True)
class Reverse(Work):
    """A batch with each sequence reversed and its padding in place."""

    padded: Array
    lengths: Array

    def call(self) -> Call:
        return partial(dx.reverse_sequence, self.padded, self.lengths)

    def answers(self, xp: Any) -> list[Answer]:
        sequence, step = _places(xp, self.lengths)
        out = self.padded.copy()
        out[sequence, self.lengths.take(sequence) - 1 - step] = self.padded[sequence, step]
        return [Answer(out)]


@dataclass(frozen=True)
class Factorize(Work):
    """Dense ids for ``labels``, which were made as ``picks`` from an ascending ``vocabulary``."""

    labels: Array
    vocabulary: Array
    picks: Array

    def call(self) -> Call:
        return partial(dx.factorize, self.labels)

    def answers(self, xp: Any) -> list[Answer]:
        used = _jobs.counts_of(xp, self.picks, len(self.vocabulary)) > 0
        ranks = used.astype("int64").cumsum() - 1
        return [Answer(ranks.take(self.picks)), Answer(self.vocabulary[used])]


def offsets_of(xp: Any, lengths: Array) -> Array:
    """Return where back-to-back runs start, followed by where the last one ends."""
    offsets = xp.zeros(len(lengths) + 1, lengths.dtype)
    offsets[1:] = lengths.cumsum()
    return offsets


def _about(values: Array, least: float = 0.0) -> Answer:
    return Answer(values, values * _RELATIVE + least)


def _flat_cells(xp: Any, x: Array, indices: Array) -> Array:
    return indices + xp.arange(len(x))[:, None] * x.shape[1]


def _places(xp: Any, lengths: Array) -> tuple[Array, Array]:
    """Return the sequence and the step of each row of back-to-back sequences."""
    offsets = offsets_of(xp, lengths)
    sequence = _jobs.ids_of_runs(xp, offsets).astype("int64")
    return sequence, xp.arange(len(sequence)) - offsets.take(sequence)
