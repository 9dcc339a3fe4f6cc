"""Planning the kernels that move bytes, and know nothing of numbers."""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import cupy
from cupy.cuda import alloc

from dindex._backends import Move
from dindex._backends.cuda import policy, structs
from dindex._backends.cuda.launch import Kernels, Launch, alignment, at, zero
from dindex._backends.cuda.policy import IN_FLIGHT
from dindex._backends.cuda.status import Reporter, watched
from dindex._spec import dtypes
from dindex._spec.address import Address
from dindex._spec.arrays import Array, contiguous
from dindex._spec.dtypes import FLOAT32, FLOAT64, INT64, UINT64, Constant, DType
from dindex._spec.indexing import Ragged

#: The widest word that one instruction moves.
WORD = 16
#: Up to this many rows for each point, a slot for each row takes no more room than hashing.
DIRECT_ROWS = 4


def checker(address: Address) -> Launch:
    """Takes the indices' address, and the status."""
    fixed, settings = structs.of_address(address)
    kernels = Kernels("check", settings | {"IN_FLIGHT": IN_FLIGHT})
    return kernels.launcher(-(-address.points // IN_FLIGHT), fixed, 2)


def guarded(work: Reporter, address: Address, nbytes: int) -> Move:
    """The step for ``work``, which moves ``nbytes``, with the check that the mode asks for."""
    id_bytes = address.points * len(address.coordinates) * address.index_dtype.itemsize
    needed = address.lookup.mode == "raise"
    if not (needed and policy.checks_first(id_bytes, nbytes)):
        return watched(work, needed)
    check = checker(address)
    return watched(work, True, lambda status, x, indices, other: check(at(indices), status))


def plan_check(address: Address) -> Callable[[Array], None]:
    check = checker(address)
    return watched(lambda status, indices: check(indices.data.ptr, status), True)


def plan_pull(address: Address) -> Move:
    address, word = address.in_words(WORD)
    (fixed, settings), total = structs.of_address(address), address.points * address.columns.length
    fill, of_fill = structs.fill_words(address.lookup.fill, word)
    wide, packed = address.columns.length > 1, _is_packed(address, word)
    settings |= of_fill | {"IN_FLIGHT": IN_FLIGHT, "WIDE": wide, "PACKED": packed}
    launch = Kernels("pull", settings).launcher(-(-total // IN_FLIGHT), fixed + fill, 4)

    def pull(status: int, x: Any, indices: Any, out: Any) -> None:
        launch(x.data.ptr, indices.data.ptr, out.data.ptr, status)

    return guarded(pull, address, 2 * total * word)


def _is_packed(address: Address, word: int) -> bool:
    """Whether the other array's words follow one another."""
    for axis in (address.columns, *reversed(address.axes)):
        if axis.length > 1 and axis.other != word:
            return False
        word *= axis.length
    return True


def plan_put(address: Address) -> Move:
    address, word = address.in_words(WORD)
    total = address.points * address.columns.length
    claim, put = _plan_claims(address, word, "put", total, 2)

    def work(status: int, x: Any, indices: Any, updates: Any) -> None:
        slots = claim(indices, status)
        put(slots.ptr, indices.data.ptr, x.data.ptr, updates.data.ptr)

    return guarded(work, address, 2 * total * word)


def plan_last_points(address: Address) -> Callable[[Array], Array]:
    claim, find = _plan_claims(address, WORD, "last_points", address.points, 1)
    shape = (address.points,)

    def last_points(indices: Array) -> Array:
        slots, out = claim(indices, 0), cupy.ndarray(shape, INT64)
        find(slots.ptr, at(indices), at(out))
        return out

    return last_points


def _plan_claims(
    address: Address, word: int, entry: str, threads: int, count: int
) -> tuple[Callable[[Array, int], Any], Launch]:
    """A step that gives the slots with their winners, and the kernel ``entry`` that reads them."""
    points, hashed = address.points, address.rows > DIRECT_ROWS * address.points
    slots = policy.ceil_pow2(2 * points) if hashed else address.rows
    point = dtypes.UINT32 if points < 2**32 - 1 else UINT64
    fixed, settings = structs.of_address(address)
    kernels = Kernels("put", settings | {"BYTES": word, "Point": point, "HASHED": hashed})
    fixed, nbytes = fixed + structs.numbers(slots - 1), slots * point.itemsize
    launch = kernels.launcher(points, fixed, 3, entry="claim")

    def claim(indices: Any, status: int) -> Any:
        memory = alloc(nbytes)
        zero(memory.ptr, nbytes)
        launch(memory.ptr, indices.data.ptr, status)
        return memory

    return claim, kernels.launcher(threads, fixed, 2 + count, entry=entry)


def plan_ragged(
    way: Ragged, x: Array, places: int, fill: Constant | None
) -> Callable[[Array, Array, Array], None]:
    row_bytes = math.prod(x.shape[1 if way is Ragged.PAD else 2 :]) * x.itemsize
    word = policy.vector_for(alignment(x), row_bytes)
    row, (pattern, settings) = row_bytes // word, structs.fill_words(fill, word)
    fixed = structs.divisor(places * row) + structs.divisor(row) + pattern
    settings |= {"WAY": way.value, "IN_FLIGHT": IN_FLIGHT}
    given = x.nbytes // word

    @lru_cache(1)
    def launcher(total: int) -> Launch:
        kernels = Kernels("ragged", settings | {"Int": policy.int_for(total, given)})
        return kernels.launcher(-(-total // IN_FLIGHT), structs.numbers(total) + fixed, 3)

    def move(x: Any, offsets: Any, out: Any) -> None:
        launcher((offsets.size - 1) * places * row)(x.data.ptr, offsets.data.ptr, out.data.ptr)

    return move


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
    kernels = Kernels("cast", {"From": x.dtype, "To": dtype})
    kernels.launcher(x.size, structs.numbers(x.size), 2)(at(x), at(out))
    return out
