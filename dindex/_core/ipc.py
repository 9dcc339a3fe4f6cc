"""Sharing GPU memory between the processes of one machine, through CUDA IPC handles.

Nothing here orders the work of two processes: a writer calls ``synchronize`` before it tells a
reader. The exporter keeps an array alive while others read it, and cannot open its own handles.
"""

import ctypes
import os
import socket
import sys
import threading
import uuid
import weakref
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dindex._core.arrays import Array, Shape, concrete, device_of, pointer
from dindex._core.devices import cuda_driver, using_device

#: CUDA shares memory in pages of this size, so a smaller allocation would expose its neighbours.
PAGE_BYTES = 2 << 20


class IpcError(OSError):
    """GPU memory cannot be allocated for sharing, exported or opened."""


class ExportedArray(NamedTuple):
    """A picklable description of a CuPy array, from which another process opens a view."""

    #: The ``process_id`` of the exporter.
    owner: str
    #: The UUID of the GPU or MIG slice that holds the array.
    gpu: str
    #: The handle and the size of the whole allocation, and the array's offset in it, in bytes.
    handle: bytes
    allocation_bytes: int
    offset: int
    shape: Shape
    dtype: np.dtype[Any]
    strides: Shape


@cache
def machine_id() -> str:
    """Return a name that processes share if they run on one kernel, in one IPC namespace."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}/{os.readlink('/proc/self/ns/ipc')}"
    except OSError:
        return socket.gethostname()


def process_id() -> str:
    """Return a name for this process that, unlike a pid, no other process ever has."""
    return _random_id(os.getpid())


@cache
def _random_id(pid: int) -> str:
    return f"{pid}-{uuid.uuid4().hex}"


@cache
def gpu_uuid(number: int) -> str:
    """Return the UUID of a GPU or MIG slice, which is the same in every process."""
    device, raw = ctypes.c_int(), ctypes.create_string_buffer(16)
    _call_driver("cuInit", 0)
    _call_driver("cuDeviceGet", ctypes.byref(device), number)
    _call_driver("cuDeviceGetUuid_v2", raw, device)
    return str(uuid.UUID(bytes=raw.raw))


def allocate(nbytes: int) -> Array:
    """Return uninitialised bytes on the current GPU that can be exported, whatever the allocator.

    They come from ``cudaMalloc``, outside every pool, and are freed with their last view.
    """
    import cupy

    try:
        memory = cupy.cuda.Memory(max(1, -(-nbytes // PAGE_BYTES)) * PAGE_BYTES)
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise IpcError(f"cannot allocate {nbytes} bytes of GPU memory to share: {error}") from None
    return cupy.ndarray((nbytes,), np.uint8, cupy.cuda.MemoryPointer(memory, 0))


def export_array(x: Array) -> ExportedArray:
    """Describe a CuPy array for other processes, or raise ``IpcError`` if CUDA cannot share it.

    It cannot share managed memory, that of an asynchronous pool, or an array with no memory.
    """
    runtime, device = sys.modules["cupy"].cuda.runtime, device_of(x)
    if device is None or not pointer(x):
        raise IpcError("only an array that has memory on a GPU can be exported")
    with using_device(device):
        base, size = _allocation_at(pointer(x))
        try:
            handle = runtime.ipcGetMemHandle(base)
        except runtime.CUDARuntimeError as error:
            raise IpcError(f"CUDA cannot export this GPU memory: {error}") from None
    layout = x.shape, x.dtype, concrete(x).strides
    return ExportedArray(process_id(), gpu_uuid(device), handle, size, pointer(x) - base, *layout)


def open_array(exported: ExportedArray) -> Array:
    """Return a view, for the current GPU, of an array that another process has exported.

    Its allocation is mapped once, and stays mapped until ``close_mappings`` has been called for its
    owner and its last view is gone. Raises ``IpcError`` if this GPU cannot reach it.
    """
    import cupy

    device = cupy.cuda.runtime.getDevice()
    key = exported.owner, exported.handle, device
    with _lock:
        mapping = _kept[key] = _mapped.get(key) or _Mapping(exported.handle, device)
        _mapped[key] = mapping
    memory = cupy.cuda.UnownedMemory(mapping.address, exported.allocation_bytes, mapping, device)
    start = cupy.cuda.MemoryPointer(memory, exported.offset)
    return cupy.ndarray(exported.shape, exported.dtype, start, exported.strides)


def close_mappings(owner: str, handle: bytes | None = None) -> None:
    """Unmap one allocation of a process, or all of them, as soon as no view of it is left.

    A mapping holds its memory on the GPU even after the owner has freed it or has died.
    """
    with _lock:
        keys = [key for key in _kept if key[0] == owner and handle in (None, key[1])]
        closing = [_kept.pop(key) for key in keys]
    closing.clear()  # Unmapping waits for the GPU, so it happens outside the lock.


def synchronize() -> None:
    """Wait for the current stream, after which other processes see what it wrote."""
    sys.modules["cupy"].cuda.get_current_stream().synchronize()


class _Mapping:
    """Another process's allocation in this one's address space, for as long as the object lives."""

    def __init__(self, handle: bytes, device: int) -> None:
        runtime = sys.modules["cupy"].cuda.runtime
        try:
            with using_device(device):
                self.address = runtime.ipcOpenMemHandle(handle)
        except runtime.CUDARuntimeError as error:
            raise IpcError(f"CUDA cannot open the other process's GPU memory: {error}") from None
        weakref.finalize(self, _unmap, self.address, device).atexit = False


def _unmap(address: int, device: int) -> None:
    runtime = sys.modules["cupy"].cuda.runtime
    with using_device(device):
        runtime.deviceSynchronize()  # Kernels may still be reading it.
        runtime.ipcCloseMemHandle(address)


def _allocation_at(address: int) -> tuple[int, int]:
    """Return the start and size of the allocation around an address, such as a pool's block."""
    base, size = ctypes.c_uint64(), ctypes.c_size_t()
    _call_driver(
        "cuMemGetAddressRange_v2", ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(address)
    )
    return base.value, size.value


def _call_driver(name: str, *args: Any) -> None:
    if status := getattr(cuda_driver(), name)(*args):
        raise IpcError(f"the CUDA driver gave error {status} in {name}")


_lock = threading.Lock()
#: By owner, handle and this process's GPU: all mappings, and those that have not been closed.
_mapped: weakref.WeakValueDictionary[tuple[str, bytes, int], _Mapping] = (
    weakref.WeakValueDictionary()
)
_kept: dict[tuple[str, bytes, int], _Mapping] = {}
