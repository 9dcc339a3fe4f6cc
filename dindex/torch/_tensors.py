"""Tensors as NumPy or CuPy arrays and back, with PyTorch's stream and allocator."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any
from weakref import WeakValueDictionary

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from dindex._ops.foreign import adopt
from dindex._ops.index import Segments
from dindex._ops.inputs import array, integers
from dindex._spec.arrays import Array, contiguous, namespace, native, on_gpu, packed_strides
from dindex._spec.dtypes import DType

_NAMES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 "
    "float16 float32 float64 complex64 complex128"
)
_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_NUMPY[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
_TORCH: dict[object, torch.dtype] = {dtype.name: theirs for theirs, dtype in _NUMPY.items()}
_TORCH |= {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

_INTEGERS = ("indices", "ids", "lengths", "offsets", "labels", "i", "j")

#: By address, the memory that CuPy holds of PyTorch's.
_blocks: WeakValueDictionary[int, Tensor] = WeakValueDictionary()


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _NUMPY:
        raise TypeError(f"dindex has no dtype for {dtype}")
    return _NUMPY[dtype]


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    name = dtype if isinstance(dtype, str | type) and dtype in _TORCH else np.dtype(dtype).name
    if name not in _TORCH:
        raise TypeError(f"PyTorch has no dtype for {name}")
    return _TORCH[name]


def tensor_like(value: Any, name: str, device: torch.device | None = None) -> Tensor:
    """A tensor as it is, and anything else on the host as dindex would read it."""
    if isinstance(value, Tensor):
        return value
    if torch.compiler.is_compiling() and isinstance(value, int | float | complex | list | tuple):
        tensor = torch.as_tensor(np.array(value), device=device)
        return tensor if tensor.numel() or name not in _INTEGERS else tensor.long()
    return _from_host(value, name).to(device)


@torch.compiler.disable
def _from_host(value: Any, name: str) -> Tensor:
    if isinstance(value, Segments):
        raise TypeError("these are dindex.Segments, but tensors need dindex.torch.Segments")
    x = integers(value, name) if name in _INTEGERS else array(value, name)
    if type(x) is not np.ndarray:
        raise TypeError(f"{name} must be a tensor, a NumPy array or a list, not a {type(value)}")
    return tensor_of(native(x).copy(), torch.device("cpu"), False)


def array_of(x: Tensor, name: str) -> Array:
    """A view. ``Tensor.numpy`` would bar the tensor's storage from ever being resized."""
    if not (x.is_cpu or x.is_cuda):
        raise TypeError(f"{name} is on {x.device}, but dindex runs on the CPU and on CUDA")
    numpy_dtype(x.dtype)
    return adopt(x.detach(), name)


def tensor_of(result: Array, device: torch.device, own_memory: bool) -> Tensor:
    """A contiguous tensor. With ``own_memory``, what NumPy allocated is copied."""
    dtype = torch_dtype(result.dtype)
    if not result.size:
        return torch.empty(result.shape, dtype=dtype, device=device)
    x: Any = contiguous(namespace(result).asarray(result))
    if on_gpu(x):
        # Another thread, such as a client's, allocates from CuPy's pool.
        x = x if x.data.mem.ptr in _blocks else x.copy()
        start = x.data.mem.ptr
        storage, offset = _blocks[start].untyped_storage(), (x.data.ptr - start) // x.itemsize
        empty = torch.empty(0, dtype=dtype, device=device)
        return empty.set_(storage, offset, x.shape, packed_strides(x.shape, 1))
    # As bytes, since PyTorch takes no bfloat16 from NumPy, nor any stride for an axis of length 1.
    data = np.frombuffer(x.reshape(-1).view(f"V{x.itemsize}"), "u1")
    tensor = torch.from_numpy(data).view(dtype).view(x.shape).detach()
    return tensor.clone() if own_memory else tensor


def running_on(device: torch.device) -> AbstractContextManager[None]:
    return _as_pytorch(device) if device.type == "cuda" else nullcontext()


@contextmanager
def _as_pytorch(device: torch.device) -> Iterator[None]:
    from cupy import cuda

    own = cuda.get_allocator()

    def allocate(nbytes: int) -> Any:
        # A table may be on another GPU, where the current stream is not PyTorch's.
        if cuda.runtime.getDevice() != device.index:
            return own(nbytes)
        block = torch.empty(nbytes, dtype=torch.uint8, device=device)
        _blocks[block.data_ptr()] = block
        memory = cuda.UnownedMemory(block.data_ptr(), nbytes, block, device.index)
        return cuda.MemoryPointer(memory, 0)

    with (
        cuda.Device(device.index),
        cuda.Stream.from_external(torch.cuda.current_stream(device)),
        cuda.using_allocator(allocate),
    ):
        yield
