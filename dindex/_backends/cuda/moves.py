"""Launching the kernels that fold nothing."""

import cupy
import numpy as np

from dindex._backends.cuda.checks import status, watch
from dindex._backends.cuda.launch import THREADS, address, kernel, run
from dindex._backends.cuda.policy import lanes_for, vector_for
from dindex._backends.words import word_bytes
from dindex._spec import dtypes
from dindex._spec.arrays import Array, contiguous
from dindex._spec.bits import nonzero
from dindex._spec.dtypes import FLOAT32, FLOAT64, DType
from dindex._spec.terms import Labels

# Loads or stores that each thread has in flight.
TAKE_IN_FLIGHT, EXPAND_IN_FLIGHT = 4, 4
# The loads that a thread of find_hot should have before a row is given more threads.
FIND_LOADS = 8


def take(x: Array, ids: Array, fill: Array, out: Array) -> bool:
    word = word_bytes(x, x.data.ptr, 16)
    if not word:
        return take(x.copy(), ids, fill, out)
    outer, size, inner = x.shape
    words = inner * x.itemsize // word
    settings = (
        ("Id", ids.dtype), ("BYTES", word), ("IN_FLIGHT", TAKE_IN_FLIGHT),
        ("OUTER", outer > 1), ("INNER", words > 1),
    )  # fmt: skip
    outer_stride, row_stride, stride = x.strides
    word_stride = word if inner == 1 or stride == x.itemsize else stride
    total = outer * ids.size * words
    flags, verdict = watch(2 * out.nbytes, Labels(ids, size, drop=fill is not None), signed=True)
    run(
        kernel(out.data.device_id, "take", settings), -(-total // TAKE_IN_FLIGHT),
        x, size, outer_stride, row_stride, word_stride, ids, ids.size, words,
        address(fill), out, total, flags,
    )  # fmt: skip
    return verdict()


def expand(ids: Array, on: Array, off: Array, prefix: bool, out: Array) -> bool:
    per_store = 16 // out.itemsize
    patterns = np.frombuffer(on.tobytes() * per_store + off.tobytes() * per_store, "V32")
    settings = (
        ("Id", ids.dtype), ("BYTES", out.itemsize), ("PREFIX", prefix),
        ("IN_FLIGHT", EXPAND_IN_FLIGHT),
    )  # fmt: skip
    flags, verdict = watch(out.nbytes, Labels(ids, out.shape[1], drop=prefix))
    run(
        kernel(out.data.device_id, "expand", settings),
        -(-out.size // (per_store * EXPAND_IN_FLIGHT)),
        ids, ids.size, out.shape[1], patterns, out, flags,
    )  # fmt: skip
    return verdict()


def find_hot(x: Array, argmax: bool, fill: int, out: Array) -> bool:
    x = contiguous(nonzero(x) if x.dtype.kind == "c" and not argmax else x)
    rows, depth = x.shape
    vector = vector_for(16 // x.itemsize, depth, x.data.ptr // x.itemsize)
    teams = depth // (vector * FIND_LOADS) + 1
    lanes = THREADS if teams > THREADS else lanes_for(teams)
    settings = (
        ("Value", x.dtype), ("Number", dtypes.widened(x.dtype)), ("VECTOR", vector),
        ("LANES", lanes), ("ARGMAX", argmax),
    )  # fmt: skip
    report = status()
    function = kernel(out.data.device_id, "find_hot", settings)
    run(function, rows * lanes, x, rows, depth, fill, out, report.cleared())
    return report.all_well()


def cast(x: Array, dtype: DType, out: Array = None) -> Array:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == dtype.kind == "c":
        parts = contiguous(x).reshape(-1).view(dtypes.real(x.dtype))
        return cast(parts, dtypes.real(dtype)).view(dtype).reshape(x.shape)
    if not x.size or {x.dtype, dtype} != {FLOAT32, FLOAT64}:
        return x.astype(dtype)
    out = cupy.empty(x.shape, dtype) if out is None else out
    function = kernel(x.data.device_id, "cast", (("From", x.dtype), ("To", dtype)))
    run(function, x.size, contiguous(x), x.size, out)
    return out
