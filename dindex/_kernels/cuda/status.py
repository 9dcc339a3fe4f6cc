"""Learning whether ids are good. That is all that the host ever waits for."""

import threading
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from dindex._core.errors import Rejected
from dindex._core.programs import NULL, Pointer

_WORDS, _LENGTHS = 3, 64
_NO_LENGTHS = bytes(_LENGTHS)


class ErrorFlag:
    """What a program's kernels report to. This one stands for a call that checks nothing."""

    #: The address to pass to a kernel.
    status = NULL

    def record(self, stream: int) -> None:
        """Say that no later kernel reports, so that only the earlier ones are waited for.

        The call then returns while its work still runs, and the next one is prepared meanwhile.
        """

    def wait(self, stream: int) -> None:
        """Raise ``Rejected`` if a kernel has met a bad value."""


class _PinnedFlag(ErrorFlag):
    """A ``Status`` of types.cuh. It is pinned host memory, so reading it takes no copy."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(8 * _WORDS + _LENGTHS)
        view = np.frombuffer(self._memory, np.uint8).data
        self.address = Pointer(self._memory.ptr)
        self.words = view[: 8 * _WORDS].cast("q")
        self.lengths = view[8 * _WORDS : 8 * _WORDS + _LENGTHS]
        #: An event for each device, and the handle of the last one that was recorded.
        self._events: dict[int, Any] = {}
        self._recorded = 0

    def record(self, stream: int) -> None:
        if self.status:
            if (event := self._events.get(device := runtime.getDevice())) is None:
                event = self._events[device] = cupy.cuda.Event(disable_timing=True)
            self.status, self._recorded = NULL, event.ptr
            runtime.eventRecord(event.ptr, stream)

    def wait(self, stream: int) -> None:
        if self.status:
            runtime.streamSynchronize(stream)
        else:
            runtime.eventSynchronize(self._recorded)
        if self.words[0]:
            raise Rejected

    def wait_for_runs(self, stream: int) -> tuple[int, int, int]:
        """Wait, and return the first offset, the last one, and a bound on the runs' lengths."""
        self.wait(stream)
        return self.words[1], self.words[2], 1 << self.lengths.tobytes().rfind(1)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.flag = _PinnedFlag()


_per_thread, _UNCHECKED = cache(_PerThread), ErrorFlag()


def error_flag(checked: bool) -> ErrorFlag:
    """Return this thread's flag, cleared; or if nothing is ``checked``, one that never waits."""
    if not checked:
        return _UNCHECKED
    flag = _per_thread().flag
    flag.words[0], flag.status = 0, flag.address
    return flag


def runs_flag() -> _PinnedFlag:
    """Return this thread's flag, cleared for the kernels of offsets.cu."""
    flag = _per_thread().flag
    flag.words[0], flag.status, flag.lengths[:] = 0, flag.address, _NO_LENGTHS
    return flag
