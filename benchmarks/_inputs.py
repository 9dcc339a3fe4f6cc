"""Seeded random inputs for the jobs, made on the device and reused between rows."""

import functools
import math
from collections.abc import Callable
from typing import Any

from benchmarks import _jobs
from benchmarks._device import Array, Device
from benchmarks._jobs import View, whole

Maker = Callable[..., _jobs.Job]

_ROWS_PER_SEGMENT = 32
_FEW_SEGMENTS = 1000


def power_law(xp: Any, random: Any, count: int, limit: int, skew: float) -> Array:
    """Draw int64 ids below ``limit``, whose shares fall as their rank to the power ``-skew``.

    The ranks are shuffled, so that the common ids are not neighbours.
    """
    u = random.random(count)
    if skew == 1:
        ranks = xp.exp(u * math.log(limit))
    else:
        ranks = (1 + u * ((limit + 1) ** (1 - skew) - 1)) ** (1 / (1 - skew))
    # The modulus guards against a rank that rounds up past the last.
    return xp.argsort(random.random(limit))[(ranks.astype("int64") - 1) % limit]


class Inputs:
    """Makes jobs whose data is about ``elements`` values, as rows of a given width.

    Ids follow a pattern. *uniform*: drawn evenly, by default from a 32nd as many segments as
    there are rows. *few*: the same, from 1,000 segments. *skewed*: a segment's share falls as one
    over its rank, as with words and users. *equal*: all the same. *ascending*: uniform and in
    order, though the call is not told so.
    """

    def __init__(self, device: Device, elements: int) -> None:
        self._xp = device.xp
        self._elements = elements
        self._random = self._xp.random.default_rng(0)
        self._normal = self._random.standard_normal(elements, dtype="float32")
        self._ids = functools.lru_cache(maxsize=24)(self._draw_ids)

    def gather(
        self,
        width: int,
        *,
        dtype: str = "float32",
        id_dtype: str = "int32",
        axis: int = 0,
        view: View = whole,
        fraction: float = 1.0,
        table_rows: int | None = None,
    ) -> _jobs.Gather:
        """Draw evenly along ``axis``, ``fraction`` times as often as that axis is long."""
        x = self._values(width, dtype)
        count = math.ceil(view(x).shape[axis] * fraction)
        x = x[:table_rows]
        ids = self._ids(count, view(x).shape[axis], "uniform")
        return _jobs.Gather(x, ids.astype(id_dtype, copy=False), axis, view)

    def reduce(
        self,
        width: int,
        pattern: str = "uniform",
        *,
        segments: int | None = None,
        dtype: str = "float32",
        id_dtype: str = "int32",
        view: View = whole,
        sorted: bool = False,
        **how: Any,
    ) -> _jobs.Reduce:
        """Reduce rows by ids of the given pattern."""
        data = self._values(width, dtype)
        ids, segments = self._segment_ids(len(view(data)), pattern, sorted, segments)
        ids = ids.astype(id_dtype, copy=False)
        return _jobs.Reduce(data, ids, segments, sorted=sorted, view=view, **how)

    def offset_sum(self, width: int, pattern: str = "uniform") -> _jobs.OffsetSum:
        """Sum the runs that sorted ids of the given pattern would form."""
        data = self._values(width)
        ids, segments = self._segment_ids(len(data), pattern, True)
        borders = self._xp.arange(segments + 1, dtype="int32")
        return _jobs.OffsetSum(data, self._xp.searchsorted(ids, borders))

    def bag(self, width: int, size: int = 32) -> _jobs.Bag:
        """Sum bags of ``size`` rows, reading each of the table's rows twice on average."""
        table = self._values(width)
        bags = math.ceil(2 * len(table) / size)
        offsets = self._xp.arange(0, bags * size + 1, size, dtype="int32")
        return _jobs.Bag(table, self._ids(bags * size, len(table), "uniform"), offsets)

    def ranges(self, pattern: str = "uniform", *, sorted: bool) -> _jobs.Ranges:
        """Find the ranges of as many ids as there are elements."""
        return _jobs.Ranges(*self._segment_ids(self._elements, pattern, sorted), sorted)

    def mask(self, rows: int, maxlen: int, dtype: str = "bool") -> _jobs.Mask:
        """Mask lengths from 0 to ``maxlen``."""
        return _jobs.Mask(self._ids(rows, maxlen + 1, "uniform"), maxlen, dtype)

    def one_hot(self, rows: int, depth: int, dtype: str = "float32") -> _jobs.OneHot:
        """Encode evenly drawn labels."""
        return _jobs.OneHot(self._ids(rows, depth, "uniform"), depth, dtype)

    def one_hot_to_index(self, rows: int, depth: int) -> _jobs.OneHotToIndex:
        """Decode evenly drawn labels."""
        job = self.one_hot(rows, depth)
        return _jobs.OneHotToIndex(job.answers(self._xp)[0].values, job.ids)

    def _values(self, width: int, dtype: str = "float32") -> Array:
        values = self._normal[: self._elements // width * width]
        if "int" in dtype:
            values = values * 25
        values = values.astype(dtype, copy=False)
        return values if width == 1 else values.reshape(-1, width)

    def _segment_ids(
        self, rows: int, pattern: str, sorted: bool, segments: int | None = None
    ) -> tuple[Array, int]:
        if pattern == "few":
            pattern, segments = "uniform", _FEW_SEGMENTS
        elif pattern == "ascending":
            pattern, sorted = "uniform", True
        segments = segments or math.ceil(rows / _ROWS_PER_SEGMENT)
        ids = self._ids(rows, segments, pattern)
        return (self._xp.sort(ids) if sorted else ids), segments

    def _draw_ids(self, count: int, limit: int, pattern: str) -> Array:
        xp = self._xp
        if pattern == "equal":
            return xp.full(count, limit // 2, "int32")
        if pattern == "skewed":
            return power_law(xp, self._random, count, limit, 1).astype("int32")
        u = self._random.random(count)
        # The modulus guards against a product that rounds up to the limit.
        return (u * limit).astype("int32") % limit
