"""Choosing the current GPU without creating a CUDA context on any other."""

import ctypes
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

_ALREADY_THERE = nullcontext()


class using_device:
    """Make GPU ``number`` current within a ``with`` block. Use it in place of ``cupy.cuda.Device``.

    Every thread starts on GPU 0, and since CUDA 12 selecting a GPU creates a context on it, which
    takes hundreds of MB. So the block returns to the previous GPU only if that has a context.
    """

    __slots__ = ("_number", "_previous")

    def __init__(self, number: int) -> None:
        self._number = number

    def __enter__(self) -> None:
        runtime = sys.modules["cupy"].cuda.runtime
        self._previous = runtime.getDevice()
        runtime.setDevice(self._number)  # A new thread has no current context, even on GPU 0.

    def __exit__(self, *error: object) -> None:
        runtime = sys.modules["cupy"].cuda.runtime
        if runtime.getDevice() != self._previous and has_context(self._previous):
            runtime.setDevice(self._previous)


def on_device(number: int | None) -> AbstractContextManager[None]:
    """Return ``using_device``, or a quicker block if the GPU is current or there is none."""
    return _ALREADY_THERE if number is None or is_current(number) else using_device(number)


def is_current(number: int) -> bool:
    return number == sys.modules["cupy"].cuda.runtime.getDevice()


def join_streams(number: int, streams: Iterable[Any]) -> None:
    """Make the later work on each stream of a GPU wait for the work so far on all the others."""
    if sys.is_finalizing():
        return
    with using_device(number):
        # An event of a capture would become part of its graph.
        running = [stream for stream in streams if not is_capturing(stream)]
        events = [stream.record(_untimed_event()) for stream in running]
        for stream in running:
            for event in events:
                stream.wait_event(event)


def is_capturing(stream: Any) -> bool:
    """Return whether a stream is being captured into a CUDA graph, or may be."""
    try:
        return bool(stream.is_capturing())
    except RuntimeError:  # A capture has failed, or another stream's forbids the use of this one.
        return True


def _untimed_event() -> Any:
    return sys.modules["cupy"].cuda.Event(disable_timing=True)


def has_context(number: int) -> bool:
    """Return whether this process has a primary context on GPU ``number``, without creating one."""
    driver, device, flags, active = cuda_driver(), ctypes.c_int(), ctypes.c_uint(), ctypes.c_int()
    status = driver.cuDeviceGet(ctypes.byref(device), number) or driver.cuDevicePrimaryCtxGetState(
        device, ctypes.byref(flags), ctypes.byref(active)
    )
    if status:
        raise RuntimeError(f"the CUDA driver gave error {status} for the state of GPU {number}")
    return bool(active.value)


@cache
def cuda_driver() -> ctypes.CDLL:
    """Load the CUDA driver, for the calls that CuPy does not wrap."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
