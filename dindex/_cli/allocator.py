"""Have glibc keep the memory that one chunk frees for the next.

It maps each large buffer anew, and the kernel then zeroes every page of it. That is up to a third
of the time of a job on threads. A worker must not do this: it would pause for the memory it keeps.
"""

import ctypes
import platform
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of mallopt(3).
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
#: Only the main thread's arena can hold a buffer of over 64 MiB. At -1, nothing is trimmed.
_REUSING = {_ARENA_MAX: 1, _MMAP_MAX: 0, _TRIM_THRESHOLD: -1}
#: Once any is set, glibc adapts its thresholds no more. These are where it would have ended.
_USUAL = {_MMAP_MAX: 1 << 16, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Keep freed memory until the block ends. Other C libraries are left as they are."""
    if sys.platform != "linux" or platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting in _REUSING.items():
        libc.mallopt(*setting)
    try:
        yield
    finally:
        for setting in _USUAL.items():
            libc.mallopt(*setting)
        libc.malloc_trim(0)
