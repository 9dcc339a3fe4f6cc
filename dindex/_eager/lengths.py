"""Checking the lengths or offsets of back-to-back runs, and naming what is wrong with them."""

from typing import Any, NamedTuple

from dindex._core.arrays import Array, device_of, namespace, native
from dindex._core.dtypes import INT64
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.programs import program_for
from dindex._core.segments import IndexCache, SegmentIndex
from dindex._eager.checks import as_int64, first_true
from dindex._kernels import backend_of


class Runs(NamedTuple):
    """Checked offsets, and what the check saw."""

    offsets: Array
    start: int
    stop: int
    longest: int


def runs_of(given: Array, are_offsets: bool = False, most: int = UNBOUNDED) -> Runs:
    values: Any = native(given)
    backend, count = backend_of(given), values.size - are_offsets
    program = program_for(device_of(given), backend.plan_offsets, values.dtype, are_offsets)
    offsets, (stride,) = namespace(given).ndarray((count + 1,), INT64), values.strides
    try:
        seen = program(
            backend.context(),
            backend.pointer(values),
            stride,
            count,
            most,
            backend.pointer(offsets),
        )
        return Runs(offsets, *seen)
    except Rejected:
        pass
    if are_offsets:
        check_offsets(given[:-1], given[1:], check_start(given[:1], anywhere=True), 0)
    else:
        check_ends(check_lengths(given, most, 0).cumsum())
    raise RuntimeError("the lengths or offsets changed while they were being read")


def index_of_runs(given: Array, are_offsets: bool, rows: int | None) -> SegmentIndex:
    offsets, start, stop, longest = runs_of(given, are_offsets)
    if rows is None and start:
        check_start(given[:1], anywhere=False)
    rows = stop if rows is None else rows
    if stop > rows:
        check_stop(offsets, stop, rows)
    # By position, as keywords would take a tenth of a small call's time.
    return SegmentIndex(
        None, len(offsets) - 1, True, start > 0 or stop < rows, True, (rows,), offsets, 0, longest,
        False, None, IndexCache(offsets),
    )  # fmt: skip


def ranges_of_runs(offsets: Array, rows: int) -> tuple[Array, Array]:
    starts, ends = offsets[:-1], offsets[1:]
    return run_starts(starts, ends, rows), run_lengths(starts, ends)


def run_starts(starts: Array, ends: Array, rows: int) -> Array:
    return namespace(ends).where(ends > starts, starts, int(rows))


def run_lengths(starts: Array, ends: Array) -> Array:
    return ends - starts


def check_lengths(given: Array, most: int, first: int) -> Array:
    lengths = as_int64(given).copy()
    at = first_true((lengths < 0) | (lengths > most) | _past_int64(given))
    if at is not None:
        allowed = "0 and up, within int64" if most == UNBOUNDED else f"0 to {most}"
        raise ValueError(
            f"length {int(given[at])} at position {first + at} is out of range: "
            f"allowed are {allowed}"
        )
    return lengths


def check_ends(ends: Array) -> Array:
    if (ends < 0).any():
        raise ValueError("the lengths add up to more than int64 can hold")
    return ends


def check_start(offsets: Array, anywhere: bool) -> Array:
    """Check the first offset, if there is one."""
    if ((offsets < 0) | _past_int64(offsets)).any():
        raise ValueError(f"offsets must be 0 or more, within int64; the first is {int(offsets[0])}")
    if not anywhere and offsets.any():
        raise ValueError(
            f"offsets must start at 0, not at {int(offsets[0])}: "
            "if they are a slice of longer ones, pass rows= with the length of the data"
        )
    return as_int64(offsets)


def check_offsets(starts: Array, ends: Array, checked_start: object, first: int) -> Array:
    """Check the offsets of some runs, and return their ends."""
    at = first_true(ends < starts)
    if at is not None:
        raise ValueError(
            f"offset {int(ends[at])} at position {first + at + 1} is smaller than "
            f"the one before it, {int(starts[at])}"
        )
    if _past_int64(ends).any():
        raise ValueError(f"offset {int(ends[-1])} is more than int64 can hold")
    return as_int64(ends)


def check_stop(offsets: Array, stop: int, rows: int) -> Array:
    if stop > rows:
        raise ValueError(f"the offsets end at {stop}, past rows={rows}")
    return offsets


def check_total(x: Array, total: int, rows: int) -> Array:
    """Return ``x`` after checking that the runs cover as many rows as the data has."""
    if total != rows:
        raise ValueError(f"the lengths or offsets are for {total} rows, but the data has {rows}")
    return x


def _past_int64(given: Array) -> Array:
    given = native(given)
    return given.view("int64") < 0 if given.dtype.name == "uint64" else given != given
