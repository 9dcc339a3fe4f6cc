"""Numbering distinct labels.

NumPy sorts values ten times as fast as it finds their order. So a sort gives the distinct labels,
and a hash table of those gives each label its place. Where labels repeat much, the table comes
first, and only what it holds is sorted.
"""

import math
import secrets
from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, prefetch, unlikely, view
from dindex._spec.arrays import Array, concrete, contiguous
from dindex._spec.dtypes import INT64

#: Drawn anew in each process, so that no labels always collide. No result depends on it.
_SEED = secrets.randbits(63)
#: Hashing first pays once each label occurs about this often.
_REPEATS = 3
#: The labels that are hashed at a time, which then stay in the first cache.
_BLOCK = 1024
#: A table that the second cache holds is kept sparse, as each collision is a mispredicted branch.
_CACHED_SLOTS = 1 << 15


def unique(labels: Array) -> tuple[Array, Array]:
    labels = contiguous(labels)
    if not _repeats_much(labels):
        distinct = _sorted_set(labels)
        return distinct, _Table(labels.size, distinct).number(labels)
    table = _Table(labels.size)
    numbers = table.number(labels)
    distinct = np.sort(table.labels.astype(labels.dtype))
    ranks = np.empty(distinct.size, INT64)
    ranks[table.number(distinct)] = np.arange(distinct.size)
    _renumberer()(numbers, numbers.size, ranks)
    return distinct, numbers


def _sorted_set(labels: Array) -> Array:
    ascending = np.sort(concrete(labels))
    return ascending[np.concatenate([[True], ascending[1:] != ascending[:-1]])]


def _repeats_much(labels: Array) -> bool:
    """Of m labels that are drawn from k, about m² / 2k repeat an earlier one."""
    sample = labels[:: math.isqrt(labels.size) // 16 + 1]
    repeats = sample.size - _sorted_set(sample).size
    return 2 * repeats * labels.size > _REPEATS * sample.size**2


class _Table:
    """Numbers labels in the order in which it first sees them. Only their bits matter."""

    def __init__(self, most: int, labels: Array | None = None) -> None:
        self._most = most
        self._labels = np.empty(0, INT64) if labels is None else _words(labels)
        self._count = self._labels.size
        self._make_room(min(_BLOCK, most) if labels is None else labels.size)

    @property
    def labels(self) -> np.ndarray:
        return self._labels[: self._count]

    def number(self, labels: Array) -> np.ndarray:
        words, numbers, done = _words(labels), np.empty(labels.size, INT64), 0
        while (done := done + self._enter(words[done:], numbers[done:])) < labels.size:
            # More than ``most`` are only seen if another thread writes to the labels.
            self._make_room(max(min(4 * self._count, self._most), self._count + 1))
        return numbers

    def _enter(self, words: Array, numbers: Array) -> int:
        """Stops at the first label that there is no room for, and says how far it came."""
        slots, known = self._slots, self._labels
        done, self._count = _numberer()(
            words, words.size, _SEED, slots, slots.size, known, self._count, known.size, numbers
        )
        return done

    def _make_room(self, room: int) -> None:
        if room > self._labels.size:
            self._labels = np.concatenate([self.labels, np.empty(room - self._count, INT64)])
        least = 2 << (room - 1).bit_length()
        self._slots = np.zeros(max(least, min(16 * least, _CACHED_SLOTS)), INT64)
        _filler()(self._labels, self._count, _SEED, self._slots, self._slots.size)


def _words(labels: Array) -> np.ndarray:
    x = concrete(labels)
    return np.require(x.view(INT64) if x.itemsize == 8 else x, INT64, ["C", "A"])


@step
def _hashed(label: int, seed: int) -> int:
    """Multiples of any number, such as timestamps, spread evenly over its low bits."""
    bits = np.uint64(label ^ seed)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(bits ^ bits >> np.uint64(32)))


@cache
def _filler() -> Callable[..., None]:
    def fill(distinct: Memory, count: int, seed: int, slots: Memory, size: int) -> None:
        """A slot holds 1 + the number of a distinct label, or 0."""
        table, known, mask = view(slots, INT64), view(distinct, INT64), size - 1
        for k in range(count):
            prefetch(slots + 8 * (_hashed(known[min(k + AHEAD, count - 1)], seed) & mask))
            slot = _hashed(known[k], seed) & mask
            while table[slot]:
                slot = (slot + 1) & mask
            table[slot] = k + 1

    return loop(fill)


@cache
def _numberer() -> Callable[..., tuple[int, int]]:
    def number(
        labels: Memory, rows: int, seed: int, slots: Memory, size: int, distinct: Memory,
        count: int, room: int, out: Memory,
    ) -> tuple[int, int]:  # fmt: skip
        words, numbers = view(labels, INT64), view(out, INT64)
        table, known, mask = view(slots, INT64), view(distinct, INT64), size - 1
        for start in range(0, rows, _BLOCK):
            stop = min(start + _BLOCK, rows)
            for i in range(start, stop):
                numbers[i] = _hashed(words[i], seed) & mask
            for i in range(start, stop):
                if i + 2 * AHEAD < stop:
                    prefetch(slots + 8 * numbers[i + 2 * AHEAD])
                    prefetch(distinct + 8 * (table[numbers[i + AHEAD]] - 1))
                slot, label = numbers[i], words[i]
                while table[slot] and known[table[slot] - 1] != label:
                    slot = (slot + 1) & mask
                if unlikely(table[slot] == 0):
                    if count == room:
                        return i, count
                    known[count] = label
                    table[slot] = count = count + 1
                numbers[i] = table[slot] - 1
        return rows, count

    return loop(number)


@cache
def _renumberer() -> Callable[..., None]:
    def renumber(old: Memory, rows: int, new: Memory) -> None:
        numbers, ranks = view(old, INT64), view(new, INT64)
        for i in range(rows):
            numbers[i] = ranks[numbers[i]]

    return loop(renumber)
