"""Numbering distinct labels.

NumPy sorts values ten times as fast as it finds their order. So a sort gives the distinct labels,
and a hash table of those gives each label its place.
"""

import secrets
from collections.abc import Callable
from functools import cache

import numpy as np

from dindex._backends.cpu.jit import Memory, loop, step
from dindex._backends.cpu.memory import AHEAD, entry, kind_of, prefetch, view
from dindex._spec.arrays import Array, concrete, contiguous
from dindex._spec.dtypes import INT64, UINT64

#: Drawn anew in each process, so that no labels always collide. No result depends on it.
_SEED = secrets.randbits(63)


def unique(labels: Array) -> tuple[Array, Array]:
    labels = contiguous(labels)
    distinct = np.sort(concrete(labels))
    distinct = distinct[np.concatenate([[True], distinct[1:] != distinct[:-1]])]
    # Only the bits of a label matter, so a uint64 is read as an int64.
    kind = 8 if labels.dtype == UINT64 else kind_of(labels.dtype)
    slots, places = np.zeros(2 << distinct.size.bit_length(), INT64), np.empty(labels.size, INT64)
    _placer()(distinct, distinct.size, labels, labels.size, kind, _SEED, slots, slots.size, places)
    return distinct, places


@step
def _hashed(label: int, seed: int) -> int:
    """Multiples of any number, such as timestamps, spread evenly over its low bits."""
    bits = np.uint64(label ^ seed)
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return int(np.int64(bits ^ bits >> np.uint64(32)))


@cache
def _placer() -> Callable[..., None]:
    def place(
        distinct: Memory, count: int, labels: Memory, rows: int, kind: int, seed: int,
        slots: Memory, size: int, out: Memory,
    ) -> None:  # fmt: skip
        """A slot holds 1 + the place of a distinct label, or 0."""
        table, places, mask = view(slots, INT64), view(out, INT64), size - 1
        for k in range(count):
            later = entry(distinct, kind, min(k + AHEAD, count - 1))
            prefetch(slots + 8 * (_hashed(later, seed) & mask))
            slot = _hashed(entry(distinct, kind, k), seed) & mask
            while table[slot]:
                slot = (slot + 1) & mask
            table[slot] = k + 1
        for i in range(rows):
            places[i] = _hashed(entry(labels, kind, i), seed) & mask
        for i in range(rows):
            if i + 2 * AHEAD < rows:
                prefetch(slots + 8 * places[i + 2 * AHEAD])
                prefetch(distinct + abs(kind) * (table[places[i + AHEAD]] - 1))
            slot, label = places[i], entry(labels, kind, i)
            # Only another thread's write to the labels could lead to an empty slot.
            while table[slot] and entry(distinct, kind, table[slot] - 1) != label:
                slot = (slot + 1) & mask
            places[i] = table[slot] - 1

    return loop(place)
