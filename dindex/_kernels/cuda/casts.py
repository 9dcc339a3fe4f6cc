"""Casts that keep float32 subnormals, which CuPy's own flush to zero."""

import cupy

from dindex._core import dtypes
from dindex._core.arrays import Array, contiguous
from dindex._core.dtypes import FLOAT32, FLOAT64, DType
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.launch import context, load, pointer


def cast(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == dtype.kind == "c":
        parts = contiguous(x).reshape(-1).view(dtypes.real(x.dtype))
        return cast(parts, dtypes.real(dtype)).view(dtype).reshape(x.shape)
    if dtype.kind == "c" and x.dtype.kind == "f":
        out = cupy.zeros(x.shape, dtype)
        out.real = cast(x, dtypes.real(dtype))
        return out
    if not x.size or {x.dtype, dtype} != {FLOAT32, FLOAT64}:
        return x.astype(dtype)
    x, out = contiguous(x), cupy.empty(x.shape, dtype)
    kernel = load(signatures.cast, {"From": x.dtype, "To": dtype})
    kernel(context().stream, x.size, x.size, pointer(x), pointer(out))
    return out
