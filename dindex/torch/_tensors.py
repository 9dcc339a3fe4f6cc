"""Tensors as NumPy or CuPy arrays and back."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from types import ModuleType, SimpleNamespace
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch import Tensor
from torch.overrides import has_torch_function

from dindex._core.arrays import Array, contiguous, native, on_gpu
from dindex._core.dtypes import DType
from dindex._core.programs import NULL, Context, Pointer
from dindex._kernels import backend_on
from dindex._ops.bag.prepared import Bags
from dindex._ops.inputs import array, integers
from dindex._ops.segments.prepared import Segments

_NAMES = (
    "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 "
    "float16 float32 float64 complex64 complex128"
)
_NUMPY = {getattr(torch, name): np.dtype(name) for name in _NAMES.split()}
_NUMPY[torch.bfloat16] = np.dtype(ml_dtypes.bfloat16)
_OF_RESULT = {dtype: theirs for theirs, dtype in _NUMPY.items()}
_TORCH: dict[object, torch.dtype] = {dtype.name: theirs for theirs, dtype in _NUMPY.items()}
_TORCH |= {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}

INDEX_DTYPES = {theirs: dtype for theirs, dtype in _NUMPY.items() if dtype.kind in "iu"}
FLOAT_DTYPES = {theirs: dtype for theirs, dtype in _NUMPY.items() if theirs.is_floating_point}

_PLAIN = frozenset([Tensor, torch.nn.Parameter])
_INTEGERS = ("indices", "ids", "lengths", "offsets", "i", "j")


def numpy_dtype(dtype: torch.dtype) -> DType:
    if dtype not in _NUMPY:
        raise TypeError(f"dindex has no dtype for {dtype}")
    return _NUMPY[dtype]


def torch_dtype(dtype: Any) -> torch.dtype:
    if isinstance(dtype, torch.dtype):
        return dtype
    if isinstance(dtype, np.dtype) and dtype in _OF_RESULT:
        return _OF_RESULT[dtype]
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
    if isinstance(value, Segments | Bags):
        kind = type(value).__name__
        raise TypeError(f"these are dindex.{kind}, but tensors need dindex.torch.{kind}")
    x = integers(value, name) if name in _INTEGERS else array(value, name)
    if type(x) is not np.ndarray:
        raise TypeError(f"{name} must be a tensor, a NumPy array or a list, not a {type(value)}")
    return tensor_of(native(x).copy(), torch.device("cpu"), False)


def array_of(x: Tensor, name: str) -> Array:
    """A view, which is safe on PyTorch's current stream as any of its own operators is.

    DLPack would take longer than a small call, and ``Tensor.numpy`` would bar the tensor's storage
    from ever being resized.
    """
    if not ((is_cuda := x.is_cuda) or x.is_cpu):
        raise TypeError(f"{name} is on {x.device}, but dindex runs on the CPU and on CUDA")
    if x.is_conj() or x.is_neg():
        x = x.resolve_conj().resolve_neg()
    dtype, shape, strides = numpy_dtype(x.dtype), tuple(x.shape), None
    if not x.is_contiguous():
        strides = tuple(n * dtype.itemsize for n in x.stride())
    if not (address := x.data_ptr()) and 0 not in shape:
        raise TypeError(f"{name} has no memory: it is fake, wrapped by a transform, or freed")
    if is_cuda:
        return _gpu().view_of(x, address, shape, dtype, strides)
    if 0 in shape:
        return np.empty(shape, dtype)
    kind, data = f"V{dtype.itemsize}", (address, False)
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": kind, "data": data}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=x)).view(dtype)


def tensor_of(result: Array, device: torch.device, own_memory: bool) -> Tensor:
    """A contiguous tensor. With ``own_memory``, what NumPy allocated is copied."""
    dtype = torch_dtype(result.dtype)
    if not result.size:
        return torch.empty(result.shape, dtype=dtype, device=device)
    if on_gpu(result):
        return _gpu().tensor_of(contiguous(result), dtype, device)
    x: Any = contiguous(np.asarray(result))
    # As bytes, since PyTorch takes no bfloat16 from NumPy, nor any stride for an axis of length 1.
    data = np.frombuffer(x.reshape(-1).view(f"V{x.itemsize}"), "u1")
    tensor = torch.from_numpy(data).view(dtype).view(x.shape).detach()
    return tensor.clone() if own_memory else tensor


def are_plain(*tensors: Tensor) -> bool:
    """Return whether they have memory, and nothing traces, transforms or fakes calls on them."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing() or has_torch_function(tensors):
        return False
    # A new tensor shows a transform or a fake mode that the arguments are older than.
    return all(map(address_of, (*tensors, torch.empty(1))))


def address_of(x: Any) -> Pointer:
    """Return where a plain tensor starts, or 0 if it is empty, fake, wrapped or a subclass."""
    try:
        return x.data_ptr() if type(x) in _PLAIN else NULL
    except RuntimeError:
        return NULL


def context_for(*tensors: Tensor) -> tuple[int | None, Context] | None:
    """Return the device and the context in which a program can take these tensors as pointers.

    They must be plain, contiguous, and together on the host or on the current GPU. A transform or a
    fake mode shows only on a new tensor, so the caller also asks for the ``address_of`` its result.
    """
    first = tensors[0]
    if type(first) not in _PLAIN or torch.jit.is_tracing() or has_torch_function(tensors):
        return None
    number = first.get_device()
    for x in tensors:
        if not (address_of(x) and x.is_contiguous()) or x.get_device() != number or x.is_neg():
            return None
    if number < 0:
        return _on_host()
    return _gpu().context_on(number) if first.is_cuda else None


def stream_of(x: Tensor) -> int:
    """Return the handle of PyTorch's current stream on the GPU that holds ``x``."""
    return _gpu().current_stream(x.get_device()).ptr


@cache
def _on_host() -> tuple[None, Context]:
    return None, backend_on(None).context()


def running_on(device: torch.device) -> AbstractContextManager[None]:
    return _gpu().as_pytorch(device) if device.type == "cuda" else nullcontext()


@cache
def _gpu() -> ModuleType:
    return import_module("dindex.torch._gpu")
