"""The type of an array, and telling NumPy, CuPy and Dask apart without importing CuPy or Dask."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

import numpy as np

from dindex._core.devices import using_device

Scalar: TypeAlias = bool | int | float | complex | np.generic
Shape: TypeAlias = tuple[int, ...]


class Array(Protocol):
    """What NumPy, CuPy and Dask arrays share. Below the graph layer, none is a Dask array."""

    # fmt: off
    @property
    def shape(self) -> tuple[Any, ...]: """Return the shape, with NaN for unknown lengths."""
    @property
    def dtype(self) -> np.dtype[Any]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def size(self) -> Any: ...
    @property
    def itemsize(self) -> int: ...
    @property
    def nbytes(self) -> Any: ...
    @property
    def real(self) -> Array: ...
    @property
    def imag(self) -> Array: ...
    def all(self, *args: Any, **kwargs: Any) -> Any: ...
    def any(self, *args: Any, **kwargs: Any) -> Any: ...
    def argmax(self, *args: Any, **kwargs: Any) -> Any: ...
    def max(self, *args: Any, **kwargs: Any) -> Any: ...
    def min(self, *args: Any, **kwargs: Any) -> Any: ...
    def sum(self, *args: Any, **kwargs: Any) -> Any: ...
    def astype(self, *args: Any, **kwargs: Any) -> Array: ...
    def clip(self, *args: Any, **kwargs: Any) -> Array: ...
    def conj(self) -> Array: ...
    def copy(self, *args: Any, **kwargs: Any) -> Array: ...
    def cumsum(self, *args: Any, **kwargs: Any) -> Array: ...
    def ravel(self) -> Array: ...
    def reshape(self, *args: Any, **kwargs: Any) -> Array: ...
    def view(self, *args: Any, **kwargs: Any) -> Array: ...
    def __len__(self) -> int: ...
    def __int__(self) -> int: ...
    def __getitem__(self, key: Any, /) -> Any: ...
    def __setitem__(self, key: Any, value: Any, /) -> None: ...
    def __abs__(self) -> Any: ...
    def __invert__(self) -> Any: ...
    def __eq__(self, other: Any, /) -> Any: ...
    def __ne__(self, other: Any, /) -> Any: ...
    def __lt__(self, other: Any, /) -> Any: ...
    def __le__(self, other: Any, /) -> Any: ...
    def __gt__(self, other: Any, /) -> Any: ...
    def __ge__(self, other: Any, /) -> Any: ...
    def __add__(self, other: Any, /) -> Any: ...
    def __sub__(self, other: Any, /) -> Any: ...
    def __mul__(self, other: Any, /) -> Any: ...
    def __rmul__(self, other: Any, /) -> Any: ...
    def __truediv__(self, other: Any, /) -> Any: ...
    def __rtruediv__(self, other: Any, /) -> Any: ...
    def __floordiv__(self, other: Any, /) -> Any: ...
    def __mod__(self, other: Any, /) -> Any: ...
    def __pow__(self, other: Any, /) -> Any: ...
    def __and__(self, other: Any, /) -> Any: ...
    def __or__(self, other: Any, /) -> Any: ...
    def __lshift__(self, other: Any, /) -> Any: ...
    def __rshift__(self, other: Any, /) -> Any: ...
    # fmt: on


class _Subclasses(dict[type, bool]):
    """Whether each type derives from a class of a module that may never be imported.

    A small call asks this dozens of times.
    """

    def __init__(self, module: str, name: str) -> None:
        self._module, self._name = module, name

    def __missing__(self, kind: type) -> bool:
        # Another thread may be half-way through the import, but has then made no such array.
        base = getattr(sys.modules.get(self._module), self._name, ())
        return self.setdefault(kind, issubclass(kind, base))


_ON_GPU, _LAZY = _Subclasses("cupy", "ndarray"), _Subclasses("dask.array.core", "Array")


def on_gpu(x: object) -> bool:
    return _ON_GPU[type(x)]


def namespace(x: Array | None) -> Any:
    """Return the module, ``numpy`` or ``cupy``, whose functions work on ``x``."""
    return sys.modules["cupy"] if _ON_GPU[type(x)] else np


def concrete(x: Array) -> np.ndarray[Any, Any]:
    """Return ``x`` typed as a NumPy array, for attributes that CuPy has too but Dask lacks."""
    return x  # type: ignore[return-value]


def device_of(x: Any) -> int | None:
    """Return the number of the GPU that holds ``x``, if one does."""
    return x.data.device_id if _ON_GPU[type(x)] else None


def pointer(x: Any) -> int:
    """Return the address of the first element of ``x``."""
    return int(x.data.ptr if on_gpu(x) else x.ctypes.data)


#: All addresses but 0, which NumPy would take for no buffer at all.
_HOST_MEMORY = memoryview((ctypes.c_char * (sys.maxsize // 2)).from_address(1))


def array_at(address: int, shape: Shape, dtype: np.dtype[Any], strides: Shape | None = None) -> Any:
    """Return a NumPy view of host memory, which does not keep that memory alive.

    It takes a quarter of the time of DLPack or of the array interface.
    """
    return np.ndarray(shape, dtype, _HOST_MEMORY, address - 1, strides)


def to_device_of(x: Array, data: Array) -> Array:
    """Return ``x`` on the device that holds ``data``."""
    device = device_of(data)
    if device is None or device_of(x) == device:
        return x
    if (source := device_of(x)) is None:
        with using_device(device):
            return to_gpu(x)
    current = sys.modules["cupy"].cuda.get_current_stream
    with using_device(source):
        x = contiguous(x)  # CuPy would pack it on this GPU too, but after the event.
        written = current().record()
        with using_device(device):
            current().wait_event(written)
            moved, copied = x.copy(), current().record()
        # Later work on this stream may overwrite x, or use its memory again.
        current().wait_event(copied)
    return moved


def to_gpu(x: Array) -> Array:
    import cupy

    x = native(x)
    if x.size == 1 and x.itemsize in (1, 2, 4, 8):
        # One value rides in a launch, which a CUDA graph can capture. A transfer it cannot.
        bits = x.reshape(1).view(f"u{x.itemsize}")[0]
        return cupy.full(x.shape, bits, bits.dtype).view(x.dtype)
    return cupy.full(x.shape, x.ravel()[0], x.dtype) if x.size == 1 else cupy.asarray(x)


def to_host(x: Array) -> Array:
    if (device := device_of(x)) is None:
        return x
    with using_device(device):  # CuPy would switch by itself, and then back to GPU 0.
        return sys.modules["cupy"].asnumpy(x)


def contiguous(x: Array) -> Array:
    """Return ``x`` in C order. ``ascontiguousarray`` would add an axis to a scalar."""
    return x if concrete(x).flags.c_contiguous else x.copy(order="C")


def packed_strides(shape: Sequence[int], itemsize: int) -> Shape:
    """Return the strides of an array in C order."""
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def native(x: Array) -> Array:
    """Return ``x`` in this machine's byte order."""
    return x if x.dtype.isnative else x.astype(x.dtype.newbyteorder("="))


def join(pieces: Sequence[Array]) -> Array:
    """Concatenate the pieces, with no copy if there is only one."""
    return pieces[0] if len(pieces) == 1 else namespace(pieces[0]).concatenate(pieces)


def require_known(*sizes: float) -> None:
    # Unlike isnan, this does not fix the value of a size that torch.compile keeps symbolic.
    if (total := sum(sizes)) != total:
        raise ValueError(
            "this call needs chunk sizes that Dask does not know: "
            "call compute_chunk_sizes() on the array first"
        )


def is_lazy(x: object) -> bool:
    return _LAZY[type(x)]


def meta_of(x: Any) -> Any:
    """Return an array of the type that holds ``x``, or its chunks."""
    return sys.modules["dask.array.utils"].meta_from_array(x) if is_lazy(x) else x


def require_plain(holder: object, name: str) -> None:
    """Refuse a kind of array that NumPy would read wrongly, or not at all."""
    if type(holder) is np.ndarray or on_gpu(holder):
        return
    if isinstance(holder, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
        raise TypeError(f"{name} is a masked array, whose mask would be lost: fill it first")
    if not isinstance(holder, np.ndarray | Scalar):
        raise TypeError(f"{name} is a {type(holder)}, not a NumPy or CuPy array")


def require_concrete(value: object, name: str) -> None:
    if is_lazy(value):
        raise TypeError(f"{name} is needed to build the graph, so it cannot be lazy: compute it")
