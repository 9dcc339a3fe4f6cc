"""Have glibc keep the memory that one chunk frees for the next.

It maps each large buffer anew, and the kernel then zeroes every page of it. That is up to a third
of the time of a job on threads. A worker must not do this: it would pause for the memory it keeps.
"""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_IS_GLIBC = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
# The parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
#: The heap that gets huge pages from the start. What NumPy adds to it later gets them as well.
_HUGE_BYTES = 2 << 30


def share_one_arena() -> None:
    """Make all threads allocate from glibc's main arena. Call this before any thread starts.

    Only that arena can keep a freed buffer of over 64 MiB.
    """
    _call("mallopt", _ARENA_MAX, 1)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory until the block ends."""
    _call("mallopt", _MMAP_MAX, 0)
    _call("mallopt", _TRIM_THRESHOLD, -1)
    _ask_for_huge_pages()
    try:
        yield
    finally:
        _call("mallopt", _MMAP_MAX, 1 << 16)
        # glibc now adapts its thresholds no more. These are where it would have ended.
        _call("mallopt", _MMAP_THRESHOLD, 32 << 20)
        _call("mallopt", _TRIM_THRESHOLD, 64 << 20)
        _call("malloc_trim", 0)


def _ask_for_huge_pages() -> None:
    """Have NumPy mark a stretch of the heap for huge pages, which Zarr's buffers then get too.

    It takes no memory, but counts against ``ulimit -v`` and ``-d``, so it is left out under those.
    """
    import numpy as np
    import psutil

    if _IS_GLIBC and all(
        psutil.Process().rlimit(limit)[0] == psutil.RLIM_INFINITY
        for limit in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)
    ):
        with suppress(MemoryError):
            np.empty(_HUGE_BYTES, np.uint8)


def _call(function: str, *arguments: int) -> None:
    if _IS_GLIBC:
        ctypes.CDLL(None)[function](*arguments)
