"""Learning whether ids are good. That is all that the host ever waits for."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import cupy
import numpy as np
from cupy.cuda import get_current_stream, runtime

from dindex._spec.errors import Rejected

#: Launches kernels, given the address to report to (0 for none), and then a call's operands.
Reporter: TypeAlias = Callable[..., None]

_WORDS, _LENGTHS = 3, 64


class _Report:
    """A ``Status`` of types.cuh. It is pinned host memory, so reading it takes no copy."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(8 * _WORDS + _LENGTHS)
        view = np.frombuffer(self._memory, np.uint8).data
        self.address = int(self._memory.ptr)
        self.words = view[: 8 * _WORDS].cast("q")
        self.lengths = view[8 * _WORDS : 8 * _WORDS + _LENGTHS]
        #: One for each device, and the one that this call has recorded.
        self.events: dict[int, Any] = {}
        self.awaited: Any = None


class _Status(threading.local):
    def __init__(self) -> None:
        self.report = _Report()


_status = cache(_Status)


def watched(work: Reporter, needed: bool, first: Reporter | None = None) -> Callable[..., None]:
    """A step that does ``work`` and, if a check is ``needed``, raises ``Rejected`` when it fails.

    The check may have a kernel of its own to run ``first``.
    """
    status = _status()

    def unchecked(*operands: Any) -> None:
        work(0, *operands)

    def checked(*operands: Any) -> None:
        report = status.report
        report.words[0], report.awaited = 0, None
        if first is None:
            work(report.address, *operands)
        else:
            first(report.address, *operands)
            reported()
            work(0, *operands)
        (report.awaited or get_current_stream()).synchronize()
        if report.words[0]:
            raise Rejected

    return checked if needed else unchecked


def reported() -> None:
    """Say that no later kernel of a checked step reports, so only the earlier ones are waited for.

    The call then returns while its work still runs, and the next one is prepared meanwhile.
    """
    report, device = _status().report, runtime.getDevice()
    if (event := report.events.get(device)) is None:
        event = report.events[device] = cupy.cuda.Event(disable_timing=True)
    event.record()
    report.awaited = event


def measuring(work: Reporter) -> Callable[..., tuple[int, int, int]]:
    """A checked step over runs, which gives their start, their stop and a bound on each length."""
    status, step, nothing = _status(), watched(work, True), bytes(_LENGTHS)

    def measure(*operands: Any) -> tuple[int, int, int]:
        words, lengths = status.report.words, status.report.lengths
        lengths[:] = nothing
        step(*operands)
        return words[1], words[2], 1 << lengths.tobytes().rfind(1)

    return measure
