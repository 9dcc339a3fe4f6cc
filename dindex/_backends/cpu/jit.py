"""How loops are compiled, and the few pieces that they share."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from dindex._spec import dtypes
from dindex._spec.arrays import Array
from dindex._spec.dtypes import DType


def loop(function: Callable[..., Any]) -> Any:
    try:
        return numba.njit(function, nogil=True, cache=True, error_model="numpy")
    except RuntimeError:  # Neither the package nor the home folder can be written to.
        return numba.njit(function, nogil=True, error_model="numpy")


def step(function: Callable[..., Any]) -> Any:
    """A part of a loop, compiled and cached along with it."""
    unwrapped: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(function, error_model="numpy", forceinline=True, **unwrapped)


def readable(x: Array) -> tuple[Array, Array]:
    """``x`` and ``halves`` for ``number``. Numba has no half floats, so they are looked up."""
    return (x.view(np.uint16), _halves(x.dtype)) if dtypes.is_half(x.dtype) else (x, None)


@cache
def _halves(dtype: DType) -> Array:
    return np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)


@step
def number(stored: Any, halves: Array) -> Any:
    if halves is None:
        return stored
    return halves[stored]


@step
def within(at: int, size: int) -> bool:
    return bool(np.uint64(np.int64(at)) < np.uint64(size))


def _prefetch(typing_context: Any, address: Any) -> Any:
    """Start to load the cache line at an address, which need not be a valid one."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer], kind)
        builder.call(function, [builder.inttoptr(args[0], pointer), word(0), word(3), word(1)])

    return numba.void(numba.int64), generate


prefetch: Any = intrinsic(_prefetch)
#: How many rows ahead a loop asks for the row that an id names.
AHEAD = 16


@step
def prefetch_row(x: Array, row: int) -> None:
    start = np.int64(x.ctypes.data) + row * x.strides[0]
    for address in range(start & -64, start + min(x.shape[1] * x.itemsize, 512), 64):
        prefetch(address)
