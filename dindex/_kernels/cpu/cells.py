"""What one value does to its cell, ``k``, of up to three tables.

None of these branches, so that a loop over a row's columns becomes vector instructions.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types

from dindex._core.dates import NAT
from dindex._core.dtypes import DType
from dindex._core.terms import FoldOp
from dindex._kernels.cpu.jit import inlined
from dindex._kernels.cpu.memory import TypedPointer, intrinsic

#: Given a value, its row's position, ``k`` and the tables. It may give a value for a result.
Cell: TypeAlias = Callable[[Any, int, int, TypedPointer, TypedPointer, TypedPointer], Any]


def _extreme(least: bool) -> Any:
    """Make the minimum or the maximum of two numbers. NaN always wins, and -0 is less than +0."""
    comparison = "<" if least else ">"

    def extreme(typing: Any, kind: Any, other: Any) -> Any:
        is_signed = getattr(kind, "signed", False)

        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            a, b = args
            if isinstance(kind, types.Integer):
                compare = builder.icmp_signed if is_signed else builder.icmp_unsigned
                return builder.select(compare(comparison, a, b), a, b)
            # Equal numbers differ at most in the sign of a zero.
            word, join = ir.IntType(kind.bitwidth), builder.or_ if least else builder.and_
            tied = builder.bitcast(join(builder.bitcast(a, word), builder.bitcast(b, word)), a.type)
            result = builder.select(builder.fcmp_ordered(comparison, b, a), b, a)
            result = builder.select(builder.fcmp_ordered("==", a, b), tied, result)
            # A last step that chose ``a``, the cell's own value, would become a masked store.
            return builder.select(builder.fcmp_unordered("uno", b, b), b, result)

        return kind(kind, kind), generate

    return intrinsic(extreme)


_lesser, _greater = _extreme(True), _extreme(False)


@intrinsic
def is_present(typing: Any, kind: Any) -> Any:
    """Return whether ``skipna`` keeps a value: it is no NaN, nor the int64 that stands for NaT."""
    if kind == types.int64:
        return types.boolean(kind), lambda context, builder, signature, args: builder.icmp_signed(
            "!=", args[0], args[0].type(NAT)
        )
    return types.boolean(kind), lambda context, builder, signature, args: context.compile_internal(
        builder, lambda value: value == value, signature, args
    )


@inlined
def _same(a: Any, b: Any) -> bool:
    return (a == b) | ((a != a) & (b != b))


@inlined
def add(
    value: Any, position: int, k: int, sums: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    sums[k] += value


@inlined
def nan_add(
    value: Any, position: int, k: int, sums: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    sums[k] += value if is_present(value) else type(value)(0)


@inlined
def multiply(
    value: Any, position: int, k: int, products: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    products[k] *= value


@inlined
def least(
    value: Any, position: int, k: int, best: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    best[k] = _lesser(best[k], value)


@inlined
def most(
    value: Any, position: int, k: int, best: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    best[k] = _greater(best[k], value)


@inlined
def nan_least(
    value: Any, position: int, k: int, best: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    best[k] = _lesser(best[k], value if is_present(value) else best[k])


@inlined
def nan_most(
    value: Any, position: int, k: int, best: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    best[k] = _greater(best[k], value if is_present(value) else best[k])


@inlined
def first(
    value: Any, position: int, k: int, where: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    where[k] = min(where[k], position)


@inlined
def last(
    value: Any, position: int, k: int, where: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    where[k] = max(where[k], position)


@inlined
def every(
    value: Any, position: int, k: int, truth: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    truth[k] = _lesser(truth[k], value != 0)


@inlined
def some(
    value: Any, position: int, k: int, truth: TypedPointer, b: TypedPointer, c: TypedPointer
) -> None:
    truth[k] = _greater(truth[k], value != 0)


@inlined
def _place(
    value: Any, new: Any, position: int, k: int, best: TypedPointer, where: TypedPointer
) -> None:
    held = where[k]
    held = held if _same(best[k], new) else position
    where[k] = min(held, position) if _same(value, new) else held
    best[k] = new


@inlined
def least_at(
    value: Any, position: int, k: int, best: TypedPointer, where: TypedPointer, c: TypedPointer
) -> None:
    _place(value, _lesser(best[k], value), position, k, best, where)


@inlined
def most_at(
    value: Any, position: int, k: int, best: TypedPointer, where: TypedPointer, c: TypedPointer
) -> None:
    _place(value, _greater(best[k], value), position, k, best, where)


@inlined
def _tie(value: Any, new: Any, k: int, best: TypedPointer, ties: TypedPointer) -> None:
    ties[k] = ties[k] * _same(best[k], new) + _same(value, new)
    best[k] = new


@inlined
def least_ties(
    value: Any, position: int, k: int, best: TypedPointer, ties: TypedPointer, c: TypedPointer
) -> None:
    _tie(value, _lesser(best[k], value), k, best, ties)


@inlined
def most_ties(
    value: Any, position: int, k: int, best: TypedPointer, ties: TypedPointer, c: TypedPointer
) -> None:
    _tie(value, _greater(best[k], value), k, best, ties)


@inlined
def deviate(
    value: Any,
    position: int,
    k: int,
    centres: TypedPointer,
    drifts: TypedPointer,
    m2s: TypedPointer,
) -> None:
    deviation = value - centres[k]
    drifts[k] += deviation
    m2s[k] += deviation * deviation


@inlined
def nan_deviate(
    value: Any,
    position: int,
    k: int,
    centres: TypedPointer,
    drifts: TypedPointer,
    m2s: TypedPointer,
) -> None:
    deviation = value - centres[k]
    deviation = deviation if is_present(value) else 0.0
    drifts[k] += deviation
    m2s[k] += deviation * deviation


@inlined
def below(
    value: Any, position: int, k: int, best: TypedPointer, b: TypedPointer, c: TypedPointer
) -> Any:
    """Return ``value - best``, or 0 where both are the same infinity."""
    return type(value)(0) if value == best[k] else value - best[k]


@inlined
def subtract(
    value: Any, position: int, k: int, table: TypedPointer, b: TypedPointer, c: TypedPointer
) -> Any:
    return value - table[k]


@inlined
def normalize(
    value: Any, position: int, k: int, totals: TypedPointer, b: TypedPointer, c: TypedPointer
) -> Any:
    """Divide a value by its total. A sweep writes the quotient over the value itself."""
    return value / totals[k]


@inlined
def if_best(
    value: Any, position: int, k: int, best: TypedPointer, gradients: TypedPointer, c: TypedPointer
) -> Any:
    gradient = gradients[k]
    return gradient if _same(value, best[k]) else type(gradient)(0)


BY_OP: dict[FoldOp, Cell] = {
    FoldOp.ADD: add,
    FoldOp.MUL: multiply,
    FoldOp.MIN: least,
    FoldOp.MAX: most,
}
#: Forms that skip a missing value with no branch. A branch around a cell becomes a masked vector
#: store, which on some processors takes several times as long as all the rest of the loop.
SKIPPING: dict[Cell, Cell] = {add: nan_add, least: nan_least, most: nan_most, deviate: nan_deviate}


def computed_as(cell: Cell, dtype: DType) -> DType:
    """Return the dtype to compile for. Sums and products wrap alike with and without a sign."""
    if cell in (add, multiply) and dtype.kind == "u":
        return np.dtype(f"i{dtype.itemsize}")
    return dtype
