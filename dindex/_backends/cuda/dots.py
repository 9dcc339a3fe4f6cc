"""Planning the kernel of dot products."""

from collections.abc import Callable
from typing import Any

from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.launch import Kernels, alignment, at
from dindex._backends.cuda.moves import WORD, checker
from dindex._backends.cuda.policy import IN_FLIGHT
from dindex._backends.cuda.status import watched
from dindex._spec import dtypes
from dindex._spec.address import of_ids
from dindex._spec.arrays import Array, concrete
from dindex._spec.dtypes import FLOAT32, DType


def plan_dot(
    a: Array, i: Array, b: Array, j: Array, drop: bool, dtype: DType
) -> Callable[[Array, Array, Array, Array, Array], None]:
    _, heads, width = a.shape
    vector = min(_vector(a), _vector(b))
    lanes = policy.lanes_for(-(-width // (vector * IN_FLIGHT)))
    product = dtypes.promoted(a.dtype, b.dtype)
    settings = {
        "A": a.dtype, "B": b.dtype, "I": i.dtype, "J": j.dtype, "Result": dtype,
        "Product": FLOAT32 if dtypes.is_half(product) else product, "Sum": dtypes.widened(dtype),
        "VECTOR": vector, "LANES": lanes, "IN_FLIGHT": min(IN_FLIGHT, width // vector),
    }  # fmt: skip
    fixed = structs.numbers(i.size) + structs.divisor(heads) + structs.numbers(width)
    fixed += b"".join(structs.numbers(len(x), *concrete(x).strides) for x in (a, b))
    launch = Kernels("dot", settings).launcher(i.size * heads * lanes, fixed, 6)

    def dot(status: int, *operands: Any) -> None:
        launch(*[x.data.ptr for x in operands], status)

    nbytes = i.size * heads * width * (a.itemsize + b.itemsize)
    if drop or not policy.checks_first(i.nbytes + j.nbytes, nbytes):
        return watched(dot, not drop)
    check_i, check_j = checker(of_ids(i, len(a))), checker(of_ids(j, len(b)))

    def check(status: int, a: Array, i: Array, b: Array, j: Array, out: Array) -> None:
        check_i(at(i), status)
        check_j(at(j), status)

    return watched(dot, True, check)


def _vector(x: Array) -> int:
    rows, heads, columns = concrete(x).strides
    if columns != x.itemsize:
        return 1
    aligned = policy.vector_for(WORD, alignment(x), rows, heads * (x.shape[1] > 1))
    return policy.vector_for(max(aligned // x.itemsize, 1), x.shape[2])
