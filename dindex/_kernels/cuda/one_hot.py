"""The kernels of masks and one-hot rows, and of the way back."""

from dataclasses import dataclass

from dindex._core import dtypes
from dindex._core.address import of_ids
from dindex._core.arrays import Array, contiguous, device_of
from dindex._core.bits import nonzero
from dindex._core.dtypes import Constant, DType
from dindex._core.errors import UNBOUNDED
from dindex._core.programs import Context, Pointer, program_for
from dindex._kernels.cuda import policy, signatures
from dindex._kernels.cuda.indexing import BoundsCheck, plan_bounds_check
from dindex._kernels.cuda.launch import Kernel, context, load, pointer
from dindex._kernels.cuda.policy import IN_FLIGHT, THREADS
from dindex._kernels.cuda.signatures import Patterns
from dindex._kernels.cuda.status import error_flag
from dindex._kernels.cuda.structs import WORD

#: The loads that a thread of find_hot should have before a row is given more threads.
FIND_LOADS = 8


@dataclass(frozen=True, slots=True)
class OneHot:
    id_bytes: int
    itemsize: int
    #: The check of mode "raise". It runs first only beside much work.
    check: BoundsCheck | None
    patterns: Patterns
    kernel: Kernel[int, int, Patterns, Pointer, Pointer, Pointer]

    def __call__(
        self, context: Context, ids: Pointer, count: int, depth: int, out: Pointer
    ) -> None:
        stream = context.stream
        flag = error_flag(self.check is not None)
        nbytes = count * depth * self.itemsize
        if self.check and policy.checks_first(count * self.id_bytes, nbytes):
            self.check.launch(stream, ids, count, depth, flag)
            flag.record(stream)
        threads = -(-nbytes // (WORD * IN_FLIGHT))
        self.kernel(stream, threads, count, depth, self.patterns, ids, out, flag.status)
        flag.wait(stream)


def plan_one_hot(ids: DType, on: Constant, off: Constant, mode: str) -> OneHot:
    size = on.dtype.itemsize
    settings = {"Id": ids, "BYTES": size, "PREFIX": mode == "prefix", "IN_FLIGHT": IN_FLIGHT}
    check = plan_bounds_check(of_ids(ids, UNBOUNDED, UNBOUNDED)) if mode == "raise" else None
    patterns = Patterns(on.bits * (WORD // size) + off.bits * (WORD // size))
    return OneHot(ids.itemsize, size, check, patterns, load(signatures.one_hot, settings))


def find_hot(x: Array, mode: str, fill: int, out: Array) -> None:
    x = contiguous(nonzero(x) if x.dtype.kind == "c" else x)
    (rows, depth), start, stream = x.shape, pointer(x), context().stream
    lanes, kernel = program_for(device_of(x), _plan_find_hot, x.dtype, depth, start & 15, mode)
    flag = error_flag(mode == "raise")
    kernel(stream, rows * lanes, rows, depth, fill, start, pointer(out), flag.status)
    flag.wait(stream)


def _plan_find_hot(
    dtype: DType, depth: int, misalignment: int, mode: str
) -> tuple[int, Kernel[int, int, int, Pointer, Pointer, Pointer]]:
    """Return the threads for each row, and the kernel."""
    aligned = policy.vector_for(WORD, misalignment)
    vector = policy.vector_for(max(aligned // dtype.itemsize, 1), depth)
    teams = depth // (vector * FIND_LOADS) + 1
    lanes = THREADS if teams > THREADS else policy.lanes_for(teams)
    settings = {
        "Value": dtype, "Number": dtypes.widened(dtype), "VECTOR": vector, "LANES": lanes,
        "ARGMAX": mode == "argmax",
    }  # fmt: skip
    return lanes, load(signatures.find_hot, settings)
