"""A stand-in for the few parts of CuPy and of the CUDA driver that IPC transfers use.

GPU memory is host memory, and memory from ``cudaMalloc`` is a file that other processes can map. As
in CUDA, only that memory can be exported, and a process cannot open its own handles. An array that
is pickled has gone through the host, which ``STATE`` counts.
"""

import ctypes
import mmap
import os
import sys
import uuid
import weakref
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
from distributed import WorkerPlugin

from dindex._core import arrays, devices, ipc
from dindex._dask import staging

#: ``free`` is the GPU's free memory. ``on_open`` and ``on_copy`` inject faults. ``allocated`` and
#: ``mapped`` hold this process's own and others' memory, by address.
STATE = SimpleNamespace(
    folder=None, free=2**28, through_host=0, allocated={}, mapped={}, on_open=None, on_copy=None
)


class CUDARuntimeError(RuntimeError):
    pass


def address_of(buffer):
    return np.frombuffer(buffer, np.uint8).ctypes.data


class Memory:
    def __init__(self, size):
        path = Path(STATE.folder, f"{os.getpid()}-{uuid.uuid4().hex}")
        with path.open("w+b") as file:
            file.truncate(size)
            self.buffer = mmap.mmap(file.fileno(), size)
        self.ptr = address_of(self.buffer)
        STATE.allocated[self.ptr] = path, size
        weakref.finalize(self, lambda at: STATE.allocated.pop(at)[0].unlink(), self.ptr)


class ndarray:
    def __init__(self, shape, dtype, memptr, strides=None):
        self.values, self.owner = arrays.array_at(memptr.ptr, shape, dtype, strides), memptr

    def __getattr__(self, name):
        if name not in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "flags"):
            raise AttributeError(name)
        return getattr(self.values, name)

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data if self.size else 0, device_id=0)

    def __getitem__(self, key):
        return wrap(self.values[key], self)

    def __len__(self):
        return len(self.values)

    def __eq__(self, other):
        return self.values == other.values

    def copy(self, order="C"):
        return wrap(self.values.copy(order))

    def __reduce__(self):
        STATE.through_host += self.nbytes
        return asarray, (self.values,)


def wrap(values, owner=None):
    array = object.__new__(ndarray)
    array.values, array.owner = values, owner
    return array


def asarray(values):
    return wrap(np.array(values))


def open_handle(handle):
    path = Path(STATE.folder, handle.decode())
    if path.name.startswith(f"{os.getpid()}-") or not path.exists():
        raise CUDARuntimeError("cudaErrorInvalidResourceHandle")
    with path.open("r+b") as file:
        buffer = mmap.mmap(file.fileno(), 0)
    if STATE.on_open:
        STATE.on_open()
    STATE.mapped[address_of(buffer)] = buffer
    return address_of(buffer)


def copy(target, source, size, kind, stream):
    ctypes.memmove(target, source, size)
    if STATE.on_copy and any(0 <= source - at < len(m) for at, m in STATE.mapped.items()):
        STATE.on_copy(arrays.array_at(target, (size,), np.uint8))


def address_range(base, size, address):
    for start, (_, length) in STATE.allocated.items():
        if 0 <= address.value - start < length:
            ctypes.cast(base, ctypes.POINTER(ctypes.c_uint64))[0] = start
            ctypes.cast(size, ctypes.POINTER(ctypes.c_size_t))[0] = length
            return 0
    return 500


def succeed(*args):
    return 0


def module():
    cupy = ModuleType("cupy")
    cupy.ndarray, cupy.asarray, cupy.asnumpy = ndarray, asarray, lambda x: x.values.copy("K")
    cupy.arange = lambda count, dtype: wrap(np.arange(count, dtype=dtype))
    cupy.empty = lambda *args: wrap(np.empty(*args))
    cupy.cuda = SimpleNamespace(
        Memory=Memory,
        UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(ptr=ptr, owner=owner),
        MemoryPointer=lambda memory, offset: SimpleNamespace(ptr=memory.ptr + offset, mem=memory),
        get_current_stream=lambda: SimpleNamespace(ptr=0, synchronize=succeed),
        runtime=SimpleNamespace(
            CUDARuntimeError=CUDARuntimeError,
            getDevice=succeed,
            setDevice=succeed,
            deviceSynchronize=succeed,
            memGetInfo=lambda: (STATE.free, STATE.free),
            memcpyDefault=4,
            memcpyAsync=copy,
            ipcGetMemHandle=lambda base: STATE.allocated[base][0].name.encode(),
            ipcOpenMemHandle=open_handle,
            ipcCloseMemHandle=STATE.mapped.pop,
        ),
    )
    return cupy


class FakeCupy(WorkerPlugin):
    """Installs the stand-in in each worker process, restarted ones included."""

    def __init__(self, folder):
        self.folder = str(folder)

    def setup(self, worker):
        STATE.folder, sys.modules["cupy"] = self.folder, module()
        driver = SimpleNamespace(
            cuInit=succeed,
            cuDeviceGet=succeed,
            cuDeviceGetUuid_v2=succeed,
            cuMemGetAddressRange_v2=address_range,
        )
        ipc.cuda_driver = devices.cuda_driver = lambda: driver
        staging.IDLE_SECONDS = 0.3
