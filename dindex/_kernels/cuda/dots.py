"""The program of dot products."""

from dataclasses import dataclass

from dindex._core import dtypes
from dindex._core.address import of_ids
from dindex._core.dtypes import FLOAT32, DType
from dindex._core.errors import UNBOUNDED
from dindex._core.programs import Context, Pointer, TableArg, TableMeta
from dindex._kernels.cuda import policy, signatures
from dindex._kernels.cuda.indexing import BoundsCheck, plan_bounds_check
from dindex._kernels.cuda.launch import Kernel, load
from dindex._kernels.cuda.policy import IN_FLIGHT
from dindex._kernels.cuda.signatures import Divisor, DotTable
from dindex._kernels.cuda.status import error_flag
from dindex._kernels.cuda.structs import WORD, divisor

_pack_table = signatures.dot_table.packer()


@dataclass(frozen=True, slots=True)
class Dot:
    """The dot products of pairs of rows, each by a part of a warp."""

    a: TableMeta
    b: TableMeta
    checked: bool
    #: The checks of both sides, if they run first.
    checks: tuple[BoundsCheck, ...]
    lanes: int
    heads: Divisor
    kernel: Kernel[
        int, Divisor, int, DotTable, DotTable, Pointer, Pointer, Pointer, Pointer, Pointer, Pointer
    ]

    def __call__(
        self, context: Context, a: TableArg, b: TableArg, pairs: int, out: Pointer
    ) -> None:
        stream, flag = context.stream, error_flag(self.checked)
        if self.checks:
            for check, side in zip(self.checks, (a, b), strict=True):
                check.launch(stream, side.indices, pairs, side.length, flag)
            flag.record(stream)
        self.kernel(
            stream, pairs * self.a.heads * self.lanes, pairs, self.heads, self.a.width,
            _pack_table(a.length, *self.a.strides), _pack_table(b.length, *self.b.strides),
            a.values, a.indices, b.values, b.indices, out, flag.status,
        )  # fmt: skip
        flag.wait(stream)


def plan_dot(a: TableMeta, b: TableMeta, pairs: int, drop: bool, dtype: DType) -> Dot:
    vector = min(_vector(a), _vector(b))
    lanes = policy.lanes_for(-(-a.width // (vector * IN_FLIGHT)))
    # Integers multiply in the 64 bits of the sum, as narrow ones would wrap.
    product = dtype if dtype.kind in "iu" else dtypes.promoted(a.dtype, b.dtype)
    settings = {
        "A": a.dtype, "B": b.dtype, "I": a.indices, "J": b.indices, "Result": dtype,
        "Product": FLOAT32 if dtypes.is_half(product) else product, "Sum": dtypes.widened(dtype),
        "VECTOR": vector, "LANES": lanes, "IN_FLIGHT": min(IN_FLIGHT, a.width // vector),
    }  # fmt: skip
    id_bytes = pairs * (a.indices.itemsize + b.indices.itemsize)
    nbytes = pairs * a.heads * a.width * (a.dtype.itemsize + b.dtype.itemsize)
    sides = (a, b) if not drop and policy.checks_first(id_bytes, nbytes) else ()
    checks = tuple(plan_bounds_check(of_ids(side.indices, pairs, UNBOUNDED)) for side in sides)
    return Dot(a, b, not drop, checks, lanes, divisor(a.heads), load(signatures.dot, settings))


def _vector(x: TableMeta) -> int:
    rows, heads, columns = x.strides
    if columns != x.dtype.itemsize:
        return 1
    aligned = policy.vector_for(WORD, x.misalignment, rows, heads * (x.heads > 1))
    return policy.vector_for(max(aligned // x.dtype.itemsize, 1), x.width)
