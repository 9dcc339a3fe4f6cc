"""Learning whether ids are good. That is all that the host ever waits for."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import cupy
import numpy as np

from dindex._backends.cuda import policy
from dindex._backends.cuda.launch import address, card, kernel, run
from dindex._spec.arrays import Array
from dindex._spec.terms import Labels


class _Status(threading.local):
    """A flag that kernels raise for a bad id. It is pinned host memory, so it needs no copy."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(12)
        #: The flag, then a ``Census`` of types.cuh.
        self.flags = np.frombuffer(self._memory, np.int32, 3).data
        self.address = int(self._memory.ptr)

    def cleared(self) -> int:
        """The address to hand to a kernel."""
        self.flags[0] = 0
        return self.address

    def all_well(self) -> bool:
        cupy.cuda.get_current_stream().synchronize()
        return not self.flags[0]

    def all_well_so_far(self) -> Callable[[], bool]:
        """As ``all_well``, but it will not wait for kernels that are launched after now."""
        event = _event()
        return lambda: event.synchronize() or not self.flags[0]


def _event() -> Any:
    event = cupy.cuda.Event(disable_timing=True)
    event.record()
    return event


@cache
def status() -> _Status:
    return _Status()


def watch(nbytes: int, *checks: Labels, signed: bool = False) -> tuple[int, Callable[[], bool]]:
    """For a kernel that moves ``nbytes``: where it should report, and how to await the verdict.

    Ids that are small beside the work get a kernel of their own first. The call can then return
    while the work still runs, and the next one is prepared meanwhile.
    """
    due = [c for c in checks if not c.checked and (c.sorted or not c.drop)]
    if not due:
        return 0, lambda: True
    report = status()
    flags = report.cleared()
    if not policy.checks_first(due[0].ids.nbytes, nbytes):
        return flags, report.all_well
    for labels in due:
        _launch(labels, -labels.size if signed else 0, flags)
    return 0, report.all_well_so_far()


def check(labels: Labels, starts: Array = None, lengths: Array = None) -> bool:
    report = status()
    _launch(labels, 0, report.cleared(), starts, lengths)
    return report.all_well()


class Survey:
    """Asks if a segment is long even when shared among ``spread`` cells, and if ids are sorted."""

    def __init__(self, labels: Labels, spread: int) -> None:
        self._labels, self._spread = labels, spread
        #: While the answer is pending: the address of the ``Census`` on the device.
        self.pending = 0
        ids, longest = labels.ids, policy.LONG_CHAIN * spread
        if ids.size <= longest or spread in labels.memo:
            return
        # Few cells are cheap to sample closely, which spares false alarms.
        gap = 1 << (longest // (12 if spread == 1 else 96)).bit_length() - 1
        samples, report, device = ids.size // gap, status(), ids.data.device_id
        bits = samples.bit_length() + (spread > 1)
        self._hits = cupy.zeros(2 + (1 << bits), cupy.uint32)
        self.pending, report.flags[1], report.flags[2] = self._hits.data.ptr, 0, 0
        run(
            kernel(device, "census", (("Id", ids.dtype),)),
            min(samples, card(device).processors * 2048),
            ids, ids.size, gap, self.pending + 8, bits, longest // gap,
            self.pending, report.address + 4,
        )  # fmt: skip
        self._event = _event()

    def expected(self) -> bool:
        """Wait, and say whether the ids are as most are: in no order, and with no long segment."""
        self._event.synchronize()
        _, long, disorder = status().flags
        in_order = not disorder and check(replace(self._labels, sorted=True, drop=True))
        self._labels.memo[self._spread], self.pending = (bool(long), in_order), 0
        return bool(disorder and not long)

    def answer(self) -> tuple[bool, bool]:
        if self.pending:
            self.expected()
        return self._labels.memo.get(self._spread, (False, False))


def _launch(
    labels: Labels, low: int, flags: int, starts: Array = None, lengths: Array = None
) -> None:
    ids = labels.ids
    vector = 1 if ids.data.ptr % 16 else 32 // max(ids.itemsize, 2)
    settings = (
        ("Id", ids.dtype), ("VECTOR", vector), ("SORTED", labels.sorted),
        ("RANGES", starts is not None),
    )  # fmt: skip
    run(
        kernel(ids.data.device_id, "check", settings), -(-ids.size // vector),
        ids, ids.size, low, labels.size, int(labels.drop), address(starts), address(lengths), flags,
    )  # fmt: skip
