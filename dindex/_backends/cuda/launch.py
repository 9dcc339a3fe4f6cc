"""Loading kernels, and launching them with as little work as can be.

A kernel's parameters are 8-byte fields: first those that a plan fixes, packed once, and then the
pointers and numbers of each call. They go to the driver as one buffer, which takes 4.5 us on an
H100's host where CuPy's own call takes 8.
"""

import ctypes
import struct
import threading
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import cupy
from cupy.cuda import driver, get_current_stream, runtime

from dindex._backends.cuda import nvrtc
from dindex._backends.cuda.policy import THREADS, Card
from dindex._spec.arrays import Array

#: Takes the parameters of one call, as integers.
Launch: TypeAlias = Callable[..., None]

#: The driver's limit on a kernel's parameters, and the keys of its ``extra`` list.
_MOST_BYTES, _BUFFER_POINTER, _BUFFER_SIZE = 4096, 1, 2


class _Parameters(threading.local):
    """Their size and then their bytes. A launch lets go of the GIL, so each thread has its own."""

    def __init__(self) -> None:
        runtime.setDevice(runtime.getDevice())  # A new thread has no current context.
        buffer = ctypes.create_string_buffer(8 + _MOST_BYTES)
        at = ctypes.addressof(buffer)
        self._extra = (ctypes.c_size_t * 5)(_BUFFER_POINTER, at + 8, _BUFFER_SIZE, at, 0)
        self.both = buffer, ctypes.addressof(self._extra)


_parameters = cache(_Parameters)


def card() -> Card:
    return _card(runtime.getDevice())


@cache
def _card(device: int) -> Card:
    properties = runtime.getDeviceProperties(device)
    return Card(
        arch=10 * properties["major"] + properties["minor"],
        processors=properties["multiProcessorCount"],
        shared_bytes=properties["sharedMemPerBlockOptin"],
        cache_bytes=properties["l2CacheSize"],
        adds_four=properties["major"] >= 9 and nvrtc.has_float4_atomics(),
    )


class Kernels:
    """The kernels of ``kernels/{file}.cu`` with some settings, on the current device."""

    def __init__(self, file: str, settings: dict[str, Any]) -> None:
        self._file, self._key = file, (runtime.getDevice(), file, tuple(settings.items()))

    def launcher(
        self,
        work: int,
        fixed: bytes,
        count: int,
        *,
        entry: str | None = None,
        threads: int = THREADS,
        shared: int = 0,
    ) -> Launch:
        """Launches ``work`` threads or more, with ``count`` parameters after the ``fixed``."""
        function = _function(*self._key, entry or self._file)[1]
        blocks, size = max(-(-work // threads), 1), len(fixed) + 8 * count
        pack, parameters = _packer(len(fixed), count), _parameters()

        def launch(*arguments: int) -> None:
            buffer, extra = parameters.both
            pack(buffer, 0, size, fixed, *arguments)
            stream = get_current_stream().ptr
            driver.launchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, 0, extra)

        return launch


@cache
def _packer(fixed: int, count: int) -> Callable[..., None]:
    return struct.Struct(f"Q{fixed}s{count}q").pack_into


@cache
def _module(device: int, file: str, settings: nvrtc.Settings) -> Any:
    path = nvrtc.compiled_file(nvrtc.source(f"{file}.cu", settings), _card(device).arch)
    return cupy.RawModule(path=str(path))


@cache
def _function(device: int, file: str, settings: nvrtc.Settings, entry: str) -> tuple[Any, int]:
    """The kernel, to keep it loaded, and its handle."""
    kernel = _module(device, file, settings).get_function(entry)
    kernel.max_dynamic_shared_size_bytes = _card(device).shared_bytes - kernel.shared_size_bytes
    return kernel, kernel.kernel.ptr


def at(x: Any) -> int:
    """The address of an array, or 0 for ``None``."""
    return 0 if x is None else x.data.ptr


def alignment(*arrays: Array | None) -> int:
    """The largest power of two, up to 16, that divides their addresses."""
    bits = 16
    for x in arrays:
        bits |= at(x)
    return bits & -bits


class Scratch:
    """Lays out a call's temporary arrays in one allocation, as each costs a microsecond."""

    def __init__(self) -> None:
        self.nbytes = 0

    def part(self, nbytes: int) -> int:
        """Make room, and give its offset."""
        start, self.nbytes = self.nbytes, self.nbytes + -(-nbytes // 16) * 16
        return start


def zero(address: int, nbytes: int) -> None:
    runtime.memsetAsync(address, 0, nbytes, get_current_stream().ptr)
