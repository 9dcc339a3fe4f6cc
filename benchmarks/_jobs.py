"""The jobs that are timed: each holds its inputs, dindex's call and a plain reference."""

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import dindex as dx
from benchmarks._answer import Answer
from benchmarks._device import Array

Call: TypeAlias = Callable[..., Any]
View: TypeAlias = Callable[[Array], Array]
"""Slices or transposes a job's data. Kept apart from the data because JAX has no views."""

# Allowed error of a sum of unit-variance values, per square root of their count: room for
# rounding in any order, and far less than one lost row.
_SUM_TOLERANCE = {"float16": 1e-2, "float32": 1e-3, "float64": 1e-9}


def whole(x: Array) -> Array:
    """The view that changes nothing."""
    return x


class Work(abc.ABC):
    """One call on concrete arrays."""

    @abc.abstractmethod
    def call(self) -> Call:
        """Return dindex's call, with all that is not to be timed already done."""

    @abc.abstractmethod
    def answers(self, xp: Any) -> list[Answer]:
        """Return a reference for each of the call's results. Peers may give only the last."""

    def call_without_wait(self) -> Call | None:
        """Return the call in a form with nothing to report, which need not wait for a GPU."""
        return None


class Job(Work):
    """Work whose floor is known."""

    @abc.abstractmethod
    def bytes_read(self) -> int:
        """Return the bytes that any implementation must read."""


@dataclass(frozen=True)
class Gather(Job):
    """``view(x)`` at ``ids`` along ``axis``."""

    x: Array
    ids: Array
    axis: int = 0
    view: View = whole

    def call(self) -> Call:
        return partial(dx.gather, self.view(self.x), self.ids, self.axis)

    def call_without_wait(self) -> Call:
        return partial(self.call(), mode="clip")

    def answers(self, xp: Any) -> list[Answer]:
        return [Answer(xp.take(self.view(self.x), self.ids, self.axis))]

    def bytes_read(self) -> int:
        x = self.view(self.x)
        return int(self.ids.nbytes + self.ids.size * (x.nbytes // x.shape[self.axis]))


@dataclass(frozen=True)
class Reduce(Job):
    """The sum or the maximum of the rows of ``view(data)`` in each segment."""

    data: Array
    ids: Array
    segments: int
    reduce: str = "sum"
    sorted: bool = False
    reproducible: bool = False
    view: View = whole

    def call(self) -> Call:
        return partial(
            dx.segment_reduce,
            self.view(self.data),
            self.ids,
            self.segments,
            reduce=self.reduce,
            sorted=self.sorted,
            reproducible=self.reproducible,
        )

    def call_without_wait(self) -> Call | None:
        return None if self.sorted else partial(self.call(), mode="drop")

    def answers(self, xp: Any) -> list[Answer]:
        data = self.view(self.data)
        if self.reduce == "sum":
            return [sums_of(xp, data, self.ids, self.segments)]
        return [Answer(maxima_of(xp, data, self.ids, self.segments))]

    def bytes_read(self) -> int:
        return int(self.view(self.data).nbytes + self.ids.nbytes)


@dataclass(frozen=True)
class OffsetSum(Job):
    """The sum of each run of rows between two ``offsets``."""

    data: Array
    offsets: Array

    def call(self) -> Call:
        return partial(dx.segment_sum, self.data, dx.Segments.from_offsets(self.offsets))

    def answers(self, xp: Any) -> list[Answer]:
        return [sums_of_runs(xp, self.data, self.offsets)]

    def bytes_read(self) -> int:
        return int(self.data.nbytes + self.offsets.nbytes)


@dataclass(frozen=True)
class Bag(Job):
    """The sum of ``table``'s rows at each run of ``indices`` between two ``offsets``."""

    table: Array
    indices: Array
    offsets: Array

    def call(self) -> Call:
        bags = dx.Segments.from_offsets(self.offsets)
        return partial(dx.embedding_bag, self.table, self.indices, bags)

    def answers(self, xp: Any) -> list[Answer]:
        return [sums_of_runs(xp, xp.take(self.table, self.indices, 0), self.offsets)]

    def bytes_read(self) -> int:
        return Gather(self.table, self.indices).bytes_read() + int(self.offsets.nbytes)


@dataclass(frozen=True)
class Ranges(Job):
    """Each segment's first position and its length."""

    ids: Array
    segments: int
    sorted: bool

    def call(self) -> Call:
        return partial(dx.segment_ranges, self.ids, self.segments, sorted=self.sorted)

    def answers(self, xp: Any) -> list[Answer]:
        starts = xp.full(self.segments, self.ids.size, "int32")
        xp.minimum.at(starts, self.ids, xp.arange(self.ids.size, dtype="int32"))
        lengths = counts_of(xp, self.ids, self.segments)
        return [Answer(starts.astype("int64")), Answer(lengths.astype("int64"))]

    def bytes_read(self) -> int:
        return int(self.ids.nbytes)


@dataclass(frozen=True)
class Mask(Job):
    """A row of ``maxlen`` flags for each length."""

    lengths: Array
    maxlen: int
    dtype: str

    def call(self) -> Call:
        return partial(dx.sequence_mask, self.lengths, self.maxlen, dtype=self.dtype)

    def call_without_wait(self) -> Call:
        return self.call()

    def answers(self, xp: Any) -> list[Answer]:
        mask = xp.arange(self.maxlen, dtype="int32") < self.lengths[:, None]
        return [Answer(mask.astype(self.dtype, copy=False))]

    def bytes_read(self) -> int:
        return int(self.lengths.nbytes)


@dataclass(frozen=True)
class OneHot(Job):
    """A row of ``depth`` values for each id."""

    ids: Array
    depth: int
    dtype: str

    def call(self) -> Call:
        return partial(dx.one_hot, self.ids, self.depth, dtype=self.dtype)

    def call_without_wait(self) -> Call:
        return partial(self.call(), mode="fill")

    def answers(self, xp: Any) -> list[Answer]:
        hot = xp.arange(self.depth, dtype="int32") == self.ids[:, None]
        return [Answer(hot.astype(self.dtype))]

    def bytes_read(self) -> int:
        return int(self.ids.nbytes)


@dataclass(frozen=True)
class OneHotToIndex(Job):
    """The way back from the rows ``x`` to the ``ids`` that they were made from."""

    x: Array
    ids: Array

    def call(self) -> Call:
        return partial(dx.one_hot_to_index, self.x)

    def answers(self, xp: Any) -> list[Answer]:
        return [Answer(self.ids.astype("int64"))]

    def bytes_read(self) -> int:
        return int(self.x.nbytes)


def check(result: Any, answers: list[Answer]) -> None:
    """Raise unless dindex's result, an array or a tuple of them, is right."""
    arrays = result if isinstance(result, tuple) else (result,)
    for array, answer in zip(arrays, answers, strict=True):
        answer.check_strictly(array)


def ids_of_runs(xp: Any, offsets: Array) -> Array:
    """Return the sorted ids that ``offsets`` stand for."""
    rows = xp.arange(int(offsets[-1]), dtype=offsets.dtype)
    return xp.searchsorted(offsets[1:], rows, side="right").astype("int32")


def maxima_of(xp: Any, data: Array, ids: Array, segments: int) -> Array:
    """Return each segment's largest values."""
    largest = xp.full((segments, *data.shape[1:]), -math.inf, data.dtype)
    xp.maximum.at(largest, ids, data)
    return largest


def counts_of(xp: Any, ids: Array, segments: int) -> Array:
    """Return each segment's number of rows, as float64."""
    counts = xp.zeros(segments, "float64")
    xp.add.at(counts, ids, 1.0)
    return counts


def sums_of(xp: Any, data: Array, ids: Array, segments: int) -> Answer:
    """Return each segment's sum, added up in float64."""
    sums = xp.zeros((segments, *data.shape[1:]), "float64")
    xp.add.at(sums, ids, data.astype("float64"))
    if data.dtype.kind != "f":
        return Answer(sums.astype(data.dtype))
    tolerance = xp.sqrt(counts_of(xp, ids, segments)) * _SUM_TOLERANCE[data.dtype.name]
    return Answer(sums.astype(data.dtype), tolerance.reshape(-1, *[1] * (data.ndim - 1)))


def sums_of_runs(xp: Any, data: Array, offsets: Array) -> Answer:
    """Return the sum of each run of rows between two ``offsets``."""
    return sums_of(xp, data, ids_of_runs(xp, offsets), offsets.size - 1)
