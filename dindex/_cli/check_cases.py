"""The calls that ``dindex check`` makes, each with its answer from NumPy alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

import dindex as dx

#: An op's name, its result, and the right answer.
Case: TypeAlias = tuple[str, Any, np.ndarray[Any, Any]]

ROWS, WIDTH, SEGMENTS = 4096, 8, 128


class Sample:
    """Random inputs in NumPy. ``lazy`` makes a Dask array of one, with its chunks on workers."""

    def __init__(self, lazy: Callable[[np.ndarray[Any, Any]], Any]) -> None:
        rng, self.lazy = np.random.default_rng(0), lazy
        self.x = rng.random((ROWS, WIDTH), "float32")
        self.indices = rng.integers(ROWS, size=ROWS)
        self.ids = rng.permutation(ROWS) % SEGMENTS
        self.lengths = rng.integers(WIDTH + 1, size=ROWS)
        #: For each segment, the positions of its rows. All segments have as many.
        self.members = np.argsort(self.ids, kind="stable").reshape(SEGMENTS, -1)

    def in_row_order(self, by_segment: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        """Undo the grouping of ``x[members]``."""
        rows = np.empty_like(self.x)
        rows[self.members] = by_segment
        return rows


def _gather(s: Sample) -> Iterator[Case]:
    x, columns = s.lazy(s.x), np.argsort(s.x, axis=1)
    yield "gather", dx.gather(x, s.lazy(s.indices)), s.x[s.indices]
    yield "take_along_axis", dx.take_along_axis(x, s.lazy(columns)), np.sort(s.x, axis=1)


def _scatter(s: Sample) -> Iterator[Case]:
    x, expected = s.lazy(s.x), s.x.copy()
    np.add.at(expected, s.indices, s.x)
    yield "scatter", dx.scatter(x, s.lazy(s.indices), x, reduce="sum"), expected


def _masks(s: Sample) -> Iterator[Case]:
    lengths = s.lazy(s.lengths)
    yield "sequence_mask", dx.sequence_mask(lengths, WIDTH), np.arange(WIDTH) < s.lengths[:, None]
    yield "one_hot", dx.one_hot(lengths, WIDTH + 1), np.eye(WIDTH + 1)[s.lengths]


def _reductions(s: Sample) -> Iterator[Case]:
    x, ids = s.lazy(s.x), s.lazy(s.ids)
    yield "segment_sum", dx.segment_sum(x, ids, SEGMENTS), s.x[s.members].sum(1)
    yield "segment_max", dx.segment_max(x, ids, SEGMENTS), s.x[s.members].max(1)


def _softmax(s: Sample) -> Iterator[Case]:
    powers = np.exp(s.x[s.members])
    expected = s.in_row_order(powers / powers.sum(1, keepdims=True))
    yield "segment_softmax", dx.segment_softmax(s.lazy(s.x), s.lazy(s.ids), SEGMENTS), expected


def _scans(s: Sample) -> Iterator[Case]:
    expected = s.in_row_order(s.x[s.members].cumsum(1))
    yield "segment_scan", dx.segment_scan(s.lazy(s.x), s.lazy(s.ids), SEGMENTS), expected


def _bags(s: Sample) -> Iterator[Case]:
    x, indices, ids, picked = s.lazy(s.x), s.lazy(s.indices), s.lazy(s.ids), s.x[s.indices]
    yield "embedding_bag", dx.embedding_bag(x, indices, ids, SEGMENTS), picked[s.members].sum(1)
    yield "gather_dot", dx.gather_dot(x, indices, x, ids), (picked * s.x[s.ids]).sum(1)


def _order(s: Sample) -> Iterator[Case]:
    medians = dx.segment_quantile(s.lazy(s.x), s.lazy(s.ids), SEGMENTS, q=0.5)
    yield "segment_quantile", medians, np.median(s.x[s.members], 1)


def _keys(s: Sample) -> Iterator[Case]:
    codes, _ = dx.factorize(s.lazy(s.indices * 7))
    yield "factorize", codes, np.unique(s.indices, return_inverse=True)[1]


def _ragged(s: Sample) -> Iterator[Case]:
    filled = np.arange(WIDTH) < s.lengths[:, None]
    yield "pad", dx.pad(s.lazy(s.x[filled]), s.lazy(s.lengths), WIDTH), s.x * filled


def _gradients(s: Sample) -> Iterator[Case]:
    expected = np.zeros_like(s.x)
    np.add.at(expected, s.indices, s.x)
    yield "grad.gather", dx.grad.gather(s.lazy(s.x), s.lazy(s.indices), s.x.shape), expected


def _tables(s: Sample) -> Iterator[Case]:
    expected = s.x.copy()
    np.subtract.at(expected, s.indices, 0.5 * s.x)
    with dx.Table(s.lazy(s.x), optimizer=dx.optim.SGD(0.5)) as table:
        yield "Table.lookup", table.lookup(s.indices), s.x[s.indices]
        table.update(s.indices, s.x)
        yield "Table.update", table.lookup(np.arange(ROWS)), expected


FAMILIES: dict[str, Callable[[Sample], Iterator[Case]]] = {
    "gather": _gather,
    "scatter": _scatter,
    "masks": _masks,
    "segments": _reductions,
    "softmax": _softmax,
    "scans": _scans,
    "bags": _bags,
    "order": _order,
    "keys": _keys,
    "ragged": _ragged,
    "gradients": _gradients,
    "tables": _tables,
}
