"""Planning the kernels of masks and one-hot rows."""

from collections.abc import Callable
from typing import Any

from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.launch import Kernels, alignment, at
from dindex._backends.cuda.moves import WORD, checker
from dindex._backends.cuda.policy import IN_FLIGHT, THREADS
from dindex._backends.cuda.status import watched
from dindex._spec import dtypes
from dindex._spec.address import of_ids
from dindex._spec.arrays import Array, contiguous
from dindex._spec.bits import nonzero
from dindex._spec.dtypes import Constant

#: The loads that a thread of find_hot should have before a row is given more threads.
FIND_LOADS = 8


def plan_expand(
    ids: Array, depth: int, on: Constant, off: Constant, mode: str
) -> Callable[[Array, Array], None]:
    size, total = on.dtype.itemsize, ids.size * depth
    settings = {"Id": ids.dtype, "BYTES": size, "PREFIX": mode == "prefix", "IN_FLIGHT": IN_FLIGHT}
    fixed = structs.numbers(ids.size, depth) + on.bits * (WORD // size) + off.bits * (WORD // size)
    launch = Kernels("expand", settings).launcher(-(-total * size // (WORD * IN_FLIGHT)), fixed, 3)

    def expand(status: int, ids: Any, out: Any) -> None:
        launch(ids.data.ptr, out.data.ptr, status)

    if not (mode == "raise" and policy.checks_first(ids.nbytes, total * size)):
        return watched(expand, mode == "raise")
    check = checker(of_ids(ids, depth))
    return watched(expand, True, lambda status, ids, out: check(at(ids), status))


def find_hot(x: Array, mode: str, fill: int, out: Array) -> None:
    x = contiguous(nonzero(x) if x.dtype.kind == "c" else x)
    rows, depth = x.shape
    vector = policy.vector_for(max(alignment(x) // x.itemsize, 1), depth)
    teams = depth // (vector * FIND_LOADS) + 1
    lanes = THREADS if teams > THREADS else policy.lanes_for(teams)
    settings = {
        "Value": x.dtype, "Number": dtypes.widened(x.dtype), "VECTOR": vector, "LANES": lanes,
        "ARGMAX": mode == "argmax",
    }  # fmt: skip
    fixed = structs.numbers(rows, depth, fill)
    launch = Kernels("find_hot", settings).launcher(rows * lanes, fixed, 3)
    watched(lambda status: launch(at(x), at(out), status), mode == "raise")()
