"""CuPy on PyTorch's memory, stream and allocator."""

from functools import partial
from typing import Any

import cupy
import torch
from cupy import cuda
from torch import Tensor

from dindex._spec.arrays import Array, Shape, packed_strides
from dindex._spec.dtypes import DType


class _Block(cuda.UnownedMemory):
    """What CuPy has allocated from PyTorch."""

    storage: torch.UntypedStorage


def view_of(x: Tensor, shape: Shape, dtype: DType, strides: Shape | None) -> Array:
    nbytes = x.nbytes
    if strides is not None and nbytes:
        nbytes = dtype.itemsize + sum((n - 1) * k for n, k in zip(shape, strides, strict=True))
    memory = cuda.UnownedMemory(x.data_ptr(), nbytes, x, x.get_device())
    return cupy.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0), strides)


def tensor_of(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For a contiguous array, inside ``as_pytorch``."""
    # Another thread, such as a client's, allocates from CuPy's pool.
    data = (x if type(x.data.mem) is _Block else x.copy()).data
    offset, strides = (data.ptr - data.mem.ptr) // x.itemsize, packed_strides(x.shape, 1)
    empty = torch.empty(0, dtype=dtype, device=device)
    return empty.set_(data.mem.storage, offset, x.shape, strides)


class as_pytorch:
    """Gives CuPy the device, and PyTorch's stream and allocator for it."""

    __slots__ = ("_contexts",)

    def __init__(self, device: torch.device) -> None:
        number = device.index
        stream = torch.cuda.current_stream(number)
        self._contexts = [cuda.using_allocator(partial(_allocate, device, cuda.get_allocator()))]
        if stream.cuda_stream != cuda.get_current_stream(number).ptr:
            with cuda.Device(number):
                self._contexts.append(cuda.Stream.from_external(stream))
        if number != cuda.runtime.getDevice():
            self._contexts.insert(0, cuda.Device(number))

    def __enter__(self) -> None:
        for context in self._contexts:
            context.__enter__()

    def __exit__(self, *_: object) -> None:
        for context in reversed(self._contexts):
            context.__exit__(None, None, None)


def _allocate(device: torch.device, own: Any, nbytes: int) -> Any:
    # A table may be on another GPU, where the current stream is not PyTorch's.
    if cuda.runtime.getDevice() != device.index:
        return own(nbytes)
    storage = torch.UntypedStorage(nbytes, device=device)
    block = _Block(storage.data_ptr(), nbytes, None, device.index)
    block.storage = storage
    return cuda.MemoryPointer(block, 0)
