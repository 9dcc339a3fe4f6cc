"""Learning whether ids are good. That is all that the host ever waits for."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import cupy
import numpy as np
from cupy.cuda import get_current_stream

from dindex._spec.errors import Rejected

#: Launches kernels, given the address to report to (0 for none), and then a call's operands.
Reporter: TypeAlias = Callable[..., None]

_WORDS, _LENGTHS = 3, 64


class _Status(threading.local):
    """A ``Status`` of types.cuh. It is pinned host memory, so reading it takes no copy."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(8 * _WORDS + _LENGTHS)
        view = np.frombuffer(self._memory, np.uint8).data
        self.address = int(self._memory.ptr)
        self.words = view[: 8 * _WORDS].cast("q")
        self.lengths = view[8 * _WORDS : 8 * _WORDS + _LENGTHS]
        self.events: dict[int, Any] = {}


_status = cache(_Status)


def watched(work: Reporter, needed: bool, first: Reporter | None = None) -> Callable[..., None]:
    """A step that does ``work`` and, if a check is ``needed``, raises ``Rejected`` when it fails.

    If the check has a kernel of its own to run ``first``, only that is waited for. The call then
    returns while the work still runs, and the next one is prepared meanwhile.
    """
    status, device = _status(), cupy.cuda.runtime.getDevice()

    def unchecked(*operands: Any) -> None:
        work(0, *operands)

    def checked(*operands: Any) -> None:
        words = status.words
        words[0] = 0
        if first is None:
            work(status.address, *operands)
            get_current_stream().synchronize()
        else:
            if (event := status.events.get(device)) is None:
                event = status.events[device] = cupy.cuda.Event(disable_timing=True)
            first(status.address, *operands)
            event.record()
            work(0, *operands)
            event.synchronize()
        if words[0]:
            raise Rejected

    return checked if needed else unchecked


def measuring(work: Reporter) -> Callable[..., tuple[int, int, int]]:
    """A checked step over runs, which gives their start, their stop and a bound on each length."""
    status, step, nothing = _status(), watched(work, True), bytes(_LENGTHS)

    def measure(*operands: Any) -> tuple[int, int, int]:
        words, lengths = status.words, status.lengths
        lengths[:] = nothing
        step(*operands)
        return words[1], words[2], 1 << lengths.tobytes().rfind(1)

    return measure
