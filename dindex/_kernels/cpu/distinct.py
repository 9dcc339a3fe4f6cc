"""Numbering distinct labels.

NumPy sorts values ten times as fast as it finds their order. So a sort gives the distinct labels,
and a hash table of those gives each label its place. Where labels repeat much, the table comes
first, and only what it holds is sorted.
"""

import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import numpy as np

from dindex._core.arrays import Array, concrete, contiguous
from dindex._core.dtypes import INT32, INT64, DType
from dindex._kernels.cpu.blocks import spans
from dindex._kernels.cpu.jit import Memory, inlined, loop
from dindex._kernels.cpu.memory import prefetch, unlikely, view
from dindex._kernels.cpu.policy import AHEAD

#: Drawn anew in each process, so that no labels always collide. No result depends on it.
_SEED = secrets.randbits(63)
#: Hashing first pays once each label occurs about this often.
_REPEATS = 3
#: The labels that are hashed at a time, which then stay in the L1 cache.
_BLOCK = 1024
#: A table that the L2 cache holds is kept sparse, as each collision is a mispredicted branch.
#: It takes no more memory for that than the labels' numbers do.
_CACHED_SLOTS = 1 << 16
#: From so many distinct labels on, a slot takes 64 bits.
_WIDE_ROOM = 2**31


class _Full(RuntimeError):
    """A table saw more distinct labels than it may hold."""


def unique(labels: Array) -> tuple[Array, Array]:
    labels = contiguous(labels)
    if _repeats_much(labels):
        # A sample can miss a long tail, for which a growing table takes more memory than a sort.
        with suppress(_Full):
            return _hashed_first(labels, most=labels.size // 2 + 1)
    distinct = np.sort(concrete(labels))
    distinct = distinct[np.concatenate([[True], distinct[1:] != distinct[:-1]])]
    return distinct, _LabelTable(labels.size, distinct.size, distinct).number(labels)


def _repeats_much(labels: Array) -> bool:
    """Return whether labels repeat enough to hash them first, judging by a sample.

    Chao's estimate of the distinct labels is once² / (2 twice), whatever the frequent ones.
    """
    _, counts = np.unique(labels[:: math.isqrt(labels.size) // 16 + 1], return_counts=True)
    once, twice = np.count_nonzero(counts == 1), np.count_nonzero(counts == 2)
    return bool(_REPEATS * once**2 <= 2 * twice * labels.size)


def _hashed_first(labels: Array, most: int) -> tuple[Array, Array]:
    table = _LabelTable(labels.size, most, labels[:0])
    numbers = table.number(labels)
    distinct = table.labels.astype(labels.dtype)
    distinct.sort()
    ranks = np.empty(distinct.size, INT64)
    ranks[table.number(distinct)] = np.arange(distinct.size)
    _renumberer()(numbers, numbers.size, ranks)
    return distinct, numbers


class _LabelTable:
    """A hash table that numbers labels in the order in which it first sees their bits."""

    def __init__(self, rows: int, most: int, distinct: Array) -> None:
        self._rows, self._most = rows, most
        self._labels, self._count = _words(distinct), distinct.size
        self._make_room(distinct.size or min(_BLOCK, most))

    @property
    def labels(self) -> np.ndarray:
        return self._labels[: self._count]

    def number(self, labels: Array) -> np.ndarray:
        numbers = np.empty(labels.size, INT64)
        for span in spans(labels.size, 1):
            words, own, done = _words(labels[span]), numbers[span], 0
            while (done := done + self._enter(words[done:], own[done:])) < words.size:
                if self._count == self._most:
                    raise _Full("the labels were written to while they were being numbered")
                self._make_room(min(4 * self._count, self._most))
        return numbers

    def _enter(self, words: Array, numbers: Array) -> int:
        """Insert labels up to the first that there is no room for, and return how far that is."""
        slots, known = self._slots, self._labels
        done, self._count = _numberer(slots.dtype)(
            words, words.size, _SEED, slots, slots.size, known, self._count, known.size, numbers
        )
        return done

    def _make_room(self, room: int) -> None:
        if room > self._labels.size:
            self._labels = np.concatenate([self.labels, np.empty(room - self._count, INT64)])
        least = 2 << (room - 1).bit_length()
        sparse = min(16 * least, _CACHED_SLOTS, 1 << self._rows.bit_length())
        self._slots = slots = np.zeros(max(least, sparse), INT32 if room < _WIDE_ROOM else INT64)
        _filler(slots.dtype)(self._labels, self._count, _SEED, slots, slots.size)


def _words(labels: Array) -> np.ndarray:
    x = concrete(labels)
    return np.require(x.view(INT64) if x.itemsize == 8 else x, INT64, ["C", "A"])


@inlined
def _hashed(label: int, seed: int) -> int:
    """Hash a label, so that multiples of any number, such as timestamps, differ in low bits."""
    bits = np.uint64(label ^ seed)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(bits ^ bits >> np.uint64(32)))


@cache
def _filler(dtype: DType) -> Callable[..., None]:
    slot_bytes = dtype.itemsize

    def fill(distinct: Memory, count: int, seed: int, slots: Memory, size: int) -> None:
        """Insert labels into the slots. A slot holds 1 + the number of a distinct label, or 0."""
        table, known, mask = view(slots, dtype), view(distinct, INT64), size - 1
        for k in range(count):
            prefetch(slots + slot_bytes * (_hashed(known[min(k + AHEAD, count - 1)], seed) & mask))
            slot = _hashed(known[k], seed) & mask
            while table[slot]:
                slot = (slot + 1) & mask
            table[slot] = k + 1

    return loop(fill)


@cache
def _numberer(dtype: DType) -> Callable[..., tuple[int, int]]:
    slot_bytes = dtype.itemsize

    def number(
        labels: Memory, rows: int, seed: int, slots: Memory, size: int, distinct: Memory,
        count: int, room: int, out: Memory,
    ) -> tuple[int, int]:  # fmt: skip
        words, numbers = view(labels, INT64), view(out, INT64)
        table, known, mask = view(slots, dtype), view(distinct, INT64), size - 1
        for start in range(0, rows, _BLOCK):
            stop = min(start + _BLOCK, rows)
            for i in range(start, stop):
                numbers[i] = _hashed(words[i], seed) & mask
            for i in range(start, stop):
                if i + 2 * AHEAD < stop:
                    prefetch(slots + slot_bytes * numbers[i + 2 * AHEAD])
                    prefetch(distinct + 8 * (table[numbers[i + AHEAD]] - 1))
                slot, label = numbers[i], words[i]
                while table[slot] and known[table[slot] - 1] != label:
                    slot = (slot + 1) & mask
                if unlikely(table[slot] == 0):
                    if count == room:
                        return i, count
                    known[count] = label
                    count += 1
                    table[slot] = count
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
