"""What a loop can do with an address."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from dindex._core.dtypes import DType
from dindex._core.errors import UNBOUNDED
from dindex._kernels.cpu.jit import ADDRESS, Memory, inlined, loop
from dindex._kernels.cpu.policy import LINE_BYTES, PREFETCHED_BYTES

#: Numbers of one dtype, to be indexed with no checks.
TypedPointer: TypeAlias = Any
BYTE = np.dtype(np.uint8)

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def intrinsic(function: Callable[..., Any]) -> Any:
    """Define an operation in LLVM's terms. ``function`` returns its signature and its emitter."""
    return extending.intrinsic(function)


@intrinsic
def view(typing: Any, address: Any, dtype: Any) -> Any:
    """Return the ``TypedPointer`` to numbers of ``dtype`` at an address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(signature.return_type))

    return types.CPointer(dtype.dtype)(ADDRESS, dtype), generate


@intrinsic
def as_integer(typing: Any, address: Any) -> Any:
    return types.int64(ADDRESS), lambda context, builder, _, args: builder.ptrtoint(args[0], _INT64)


def word_of(dtype: DType) -> DType:
    """Return the dtype that stands for a number's in a loop that only moves it."""
    return np.dtype("c16" if dtype.itemsize == 16 else f"u{dtype.itemsize}")


def kind_of(dtype: DType) -> int:
    """Return what ``integer`` needs to know of a dtype: its size, negated if it has no sign."""
    return dtype.itemsize if dtype.kind == "i" else -dtype.itemsize


@intrinsic
def integer(typing: Any, address: Any, kind: Any) -> Any:
    """Load the integer at an address as an int64. A larger uint64 becomes the largest int64.

    The branches are always predicted, so one loop serves all dtypes at little cost.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        result, done = cgutils.alloca_once(builder, _INT64), builder.append_basic_block()

        def read(kind: int) -> None:
            stored = ir.IntType(8 * abs(kind))
            value = builder.load(builder.bitcast(args[0], stored.as_pointer()), align=1)
            value = (builder.sext if kind > 0 else builder.zext)(value, _INT64)
            if kind == -8:
                large = builder.icmp_signed("<", value, _INT64(0))
                value = builder.select(large, _INT64(UNBOUNDED), value)
            builder.store(value, result)
            builder.branch(done)

        for kind in 8, 4, -4, -8, 2, -2, 1:
            with builder.if_then(builder.icmp_signed("==", args[1], _INT64(kind)), likely=True):
                read(kind)
        read(-1)
        builder.position_at_end(done)
        return builder.load(result)

    return types.int64(ADDRESS, types.int64), generate


@inlined
def entry(integers: Memory, kind: int, i: int) -> int:
    """Load entry ``i`` of contiguous integers."""
    return integer(integers + i * abs(kind), kind)


@inlined
def within(at: int, size: int) -> bool:
    return bool(np.uint64(at) < np.uint64(size))


@intrinsic
def unlikely(typing: Any, condition: Any) -> Any:
    """Return ``condition``, with a hint that keeps its branch out of the usual path."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bit = ir.IntType(1)
        expect = builder.module.declare_intrinsic(
            "llvm.expect", [bit], ir.FunctionType(bit, [bit] * 2)
        )
        return builder.call(expect, [args[0], bit(0)])

    return types.boolean(types.boolean), generate


@intrinsic
def copy(typing: Any, to: Any, source: Any, size: Any) -> Any:
    """Call ``memcpy``, which becomes a load and a store if the size is a small constant."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, args[0], args[1], args[2], 1)

    return types.void(ADDRESS, ADDRESS, types.int64), generate


@intrinsic
def copy_long(typing: Any, to: Any, source: Any, size: Any) -> Any:
    """Copy bytes whose number is not a constant, in pieces as long as a cache line.

    glibc's ``memcpy`` takes ``rep movsb`` for a few KiB or more. On AMD's Zen 3 that is up to ten
    times slower if the target starts just after the source within a page, as is usual for two
    arrays of a round size that were allocated one after the other.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        line = _INT64(LINE_BYTES)
        last = builder.sub(args[2], line)

        def move(at: Any, size: Any) -> None:
            to, source = (builder.gep(x, [at]) for x in args[:2])
            cgutils.raw_memcpy(builder, to, source, size, 1)

        with builder.if_else(builder.icmp_signed("<", last, _INT64(0))) as (short, long):
            with short:
                move(_INT64(0), args[2])
            with long:
                # LLVM would turn a loop that it can see through into one ``memcpy`` again.
                with cgutils.for_range_slice(builder, _INT64(0), last, line) as (at, _):
                    move(_emit_opaque(builder, at), line)
                move(last, line)

    return types.void(ADDRESS, ADDRESS, types.int64), generate


@inlined
def repeat(to: Memory, size: int, value: Memory, itemsize: int) -> None:
    """Fill ``size`` bytes with copies of a value. Each round doubles what is there."""
    if size:
        copy(to, value, itemsize)
    done = most = itemsize
    while done < size:
        part = min(most, size - done)
        copy(to + done, to, part)
        done += part
        # Past this, what is copied from would leave the L1 cache.
        most = done if done <= 8192 else most


@cache
def filler() -> Callable[..., None]:
    """Return ``repeat`` as a loop that Python can call."""

    def fill(to: Memory, size: int, value: Memory, itemsize: int) -> None:
        repeat(to, size, value, itemsize)

    return loop(fill)


def emit_prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
    builder.call(function, [address, *map(_INT32, (0, 3, 1))])


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Start to load the cache line at an address, which need not be a valid one."""
    return types.void(ADDRESS), lambda context, builder, _, args: emit_prefetch(builder, args[0])


@inlined
def prefetch_row(start: Memory, size: int) -> None:
    at, last = 0, min(size, PREFETCHED_BYTES) - 1
    while at < last:
        prefetch(start + at)
        at += LINE_BYTES
    prefetch(start + last)


@intrinsic
def opaque(typing: Any, value: Any) -> Any:
    """Return ``value`` unseen by the optimizer, so that a short loop over it is not unrolled."""
    return types.int64(types.int64), lambda context, builder, _, args: _emit_opaque(builder, *args)


def _emit_opaque(builder: Any, value: Any) -> Any:
    return builder.asm(ir.FunctionType(_INT64, [_INT64]), "", "=r,0", [value], False)
