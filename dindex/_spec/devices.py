"""Choosing the current GPU without creating a CUDA context on any other."""

import ctypes
import sys
from functools import cache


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
