"""Loading kernels, and launching them with as little work as can be.

A launch gives the driver its parameters as one buffer, which takes 4.5 us on an H100's host where
CuPy's own call takes 8.
"""

import ctypes
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, Generic, ParamSpec

import cupy
from cupy.cuda import alloc, driver, get_current_stream, runtime

from dindex._core.programs import NULL, Context, Pointer
from dindex._kernels.cuda import nvrtc
from dindex._kernels.cuda.abi import Settings, Signature
from dindex._kernels.cuda.policy import THREADS, Card

P = ParamSpec("P")

#: The driver's limit on a kernel's parameters, and the keys of its ``extra`` list.
_MOST_BYTES, _BUFFER_POINTER, _BUFFER_SIZE = 4096, 1, 2


class _Parameters(threading.local):
    """Their size and then their bytes. A launch lets go of the GIL, so each thread has its own."""

    def __init__(self) -> None:
        runtime.setDevice(runtime.getDevice())  # A new thread has no current context.
        buffer = ctypes.create_string_buffer(8 + _MOST_BYTES)
        start = ctypes.addressof(buffer)
        self._extra = (ctypes.c_size_t * 5)(_BUFFER_POINTER, start + 8, _BUFFER_SIZE, start, 0)
        self.both = buffer, ctypes.addressof(self._extra)


_parameters = cache(_Parameters)


@dataclass(frozen=True, slots=True)
class Kernel(Generic[P]):
    """A kernel that is compiled for its settings and loaded on one GPU."""

    name: str
    settings: Settings
    #: The threads and the bytes of dynamic shared memory of a block.
    block: int
    shared: int
    _handle: int = field(repr=False)
    _nbytes: int = field(repr=False)
    _pack_into: Callable[..., None] = field(repr=False)

    def __call__(self, stream: int, threads: int, /, *args: P.args, **_: P.kwargs) -> None:
        """Launch at least so many threads."""
        (buffer, extra), block = _parameters().both, self.block
        self._pack_into(buffer, 0, self._nbytes, *args)
        grid = -(-threads // block) or 1
        driver.launchKernel(self._handle, grid, 1, 1, block, 1, 1, self.shared, stream, 0, extra)


def load(
    signature: Signature[P], settings: Settings, block: int = THREADS, shared: int = 0
) -> Kernel[P]:
    """Return a kernel on the current device, which is compiled the first time."""
    return _load(runtime.getDevice(), signature, tuple(settings.items()), block, shared)


@cache
def _load(
    device: int, signature: Signature[Any], items: nvrtc.Settings, block: int, shared: int
) -> Kernel[Any]:
    name, settings = signature.name, dict(items)
    layout = struct.Struct("=Q" + "".join(signature.formats(settings)))
    handle = _function(device, signature.file, items, name)[1]
    return Kernel(name, settings, block, shared, handle, layout.size - 8, layout.pack_into)


@cache
def _module(device: int, file: str, settings: nvrtc.Settings) -> Any:
    path = nvrtc.compiled_file(nvrtc.source(f"{file}.cu", settings), _card(device).arch)
    return cupy.RawModule(path=str(path))


@cache
def _function(device: int, file: str, settings: nvrtc.Settings, entry: str) -> tuple[Any, int]:
    """Return the kernel, to keep it loaded, and its handle."""
    kernel = _module(device, file, settings).get_function(entry)
    kernel.max_dynamic_shared_size_bytes = _card(device).shared_bytes - kernel.shared_size_bytes
    return kernel, kernel.kernel.ptr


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


def context() -> Context:
    return _context_on(get_current_stream().ptr)


@lru_cache(64)
def _context_on(stream: int) -> Context:
    return Context(_allocate, stream)


def _allocate(nbytes: int) -> tuple[object, Pointer]:
    memory = alloc(nbytes)
    return memory, memory.ptr


def pointer(x: Any) -> Pointer:
    """Return the address of an array, or ``NULL`` for ``None``."""
    return NULL if x is None else x.data.ptr


def padded(nbytes: int) -> int:
    """Round up the size of one of several buffers that share an allocation, which saves time."""
    return nbytes + 15 & -16


def zero(stream: int, start: Pointer, nbytes: int) -> None:
    runtime.memsetAsync(start, 0, nbytes, stream)
