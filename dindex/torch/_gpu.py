"""CuPy on PyTorch's memory, stream and allocator."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from typing import Any

import cupy
import torch
from cupy import cuda
from torch import Tensor

from dindex._core.arrays import Array, Shape, packed_strides
from dindex._core.devices import using_device
from dindex._core.dtypes import DType
from dindex._core.programs import Context, Pointer


class _Block(cuda.UnownedMemory):
    """What CuPy has allocated from PyTorch."""

    storage: torch.UntypedStorage


def view_of(x: Tensor, address: int, shape: Shape, dtype: DType, strides: Shape | None) -> Array:
    nbytes = x.nbytes
    if strides is not None and nbytes:
        nbytes = dtype.itemsize + sum((n - 1) * k for n, k in zip(shape, strides, strict=True))
    memory = cuda.UnownedMemory(address, nbytes, x, x.get_device())
    return cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)


def tensor_of(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For a contiguous array, inside ``as_pytorch``."""
    # Another thread, such as a client's, allocates from CuPy's pool.
    data = (x if type(x.data.mem) is _Block else x.copy()).data
    offset, strides = (data.ptr - data.mem.ptr) // x.itemsize, packed_strides(x.shape, 1)
    empty = torch.empty(0, dtype=dtype, device=device)
    return empty.set_(data.mem.storage, offset, x.shape, strides)


def as_pytorch(device: torch.device) -> AbstractContextManager[None]:
    """Gives CuPy the device, and PyTorch's stream and allocator for it."""
    number = device.index
    stream = current_stream(number)
    allocator = cuda.using_allocator(partial(_allocate, device, cuda.get_allocator()))
    if number == cuda.runtime.getDevice() and stream.ptr == cuda.get_current_stream(number).ptr:
        return allocator
    return _moved(number, stream, allocator)


def current_stream(number: int) -> Any:
    """Return PyTorch's current stream on a GPU, as a stream of CuPy's."""
    # This is quicker than torch.cuda's own call.
    return _stream_of(number, torch.accelerator.current_stream(number).stream_id)


def context_on(number: int) -> tuple[int, Context] | None:
    """Return the context of PyTorch's stream and allocator on a GPU, if that GPU is current."""
    if number != cuda.runtime.getDevice():
        return None
    return _context(number, torch.accelerator.current_stream(number).stream_id)


@cache
def _context(number: int, current: int) -> tuple[int, Context]:
    device = torch.device("cuda", number)

    def allocate(nbytes: int) -> tuple[object, Pointer]:
        storage = torch.UntypedStorage(nbytes, device=device)
        return storage, Pointer(storage.data_ptr())

    return number, Context(allocate, _stream_of(number, current).ptr)


@cache
def _stream_of(number: int, current: int) -> Any:
    with _using_device(number):
        return cuda.Stream.from_external(torch.cuda.current_stream(number))


@contextmanager
def _moved(number: int, stream: Any, allocator: Any) -> Iterator[None]:
    with _using_device(number), stream, allocator:
        yield


@contextmanager
def _using_device(number: int) -> Iterator[None]:
    """Select a GPU for both libraries. PyTorch remembers a previous one that has no context."""
    with torch.cuda.device(number), using_device(number):
        yield


def _allocate(device: torch.device, own: Any, nbytes: int) -> Any:
    # A table may be on another GPU, where the current stream is not PyTorch's.
    if cuda.runtime.getDevice() != device.index:
        return own(nbytes)
    storage = torch.UntypedStorage(nbytes, device=device)
    block = _Block(storage.data_ptr(), nbytes, None, device.index)
    block.storage = storage
    return cuda.MemoryPointer(block, 0)
