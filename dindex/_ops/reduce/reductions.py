"""From a reducer's name and options, as users give them, to a checked ``Reduction``."""

from collections.abc import Collection
from functools import lru_cache
from typing import Annotated, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from dindex._core import dtypes
from dindex._core.dates import is_date, not_a_time
from dindex._core.dtypes import INT64, Constant, DType
from dindex._core.reducers import LINEAR, REDUCERS, SUM, WEIGHTED, Reduction
from dindex._ops import options

ReducerName: TypeAlias = Annotated[str, tuple(REDUCERS)]


def parse_reduction(
    name: str,
    data: DType,
    fill_value: Any,
    dtype: DTypeLike | None = None,
    skipna: bool = False,
    ddof: float = 0,
    reproducible: bool = False,
    weights: DType | None = None,
) -> tuple[Reduction, Constant | None]:
    """Check one reducer's options, and return its reduction and the answer for an empty segment."""
    options.choice(name, "reduce", REDUCERS)
    if weights is not None and name not in WEIGHTED:
        raise ValueError(f"weights are for {_listed(WEIGHTED)}, not for {name}")
    if dtype is not None:
        dtype = np.dtype(dtype) if is_date(data) else options.number_dtype(dtype)
    ddof, counted = ddof if type(ddof) is int else options.plain(ddof), fill_value is not None
    reduction = reduction_of(
        name, data, dtype, bool(skipna), ddof, bool(reproducible), counted, weights
    )
    if counted:
        return reduction, options.fill_for(fill_value, reduction.dtype)
    if reduction.dates is not None and is_date(reduction.dtype):
        return reduction._replace(counted=True), not_a_time(reduction.dtype)
    return reduction, None


@lru_cache
def reduction_of(
    name: str,
    data: DType,
    dtype: DType | None = None,
    skipna: bool = False,
    ddof: float = 0,
    reproducible: bool = False,
    counted: bool = False,
    weights: DType | None = None,
) -> Reduction:
    reducer, data = REDUCERS[name], data.newbyteorder("=")
    if not ddof >= 0:
        raise ValueError(f"ddof must be 0 or more, not {ddof}")
    if reproducible and SUM not in reducer.states:
        raise ValueError(f"reproducible=True is for {_listed(LINEAR)}, not for {name}")
    if is_date(data):
        if not reducer.takes_dates:
            raise TypeError(f"reduce={name!r} is not defined for {data}: convert it to numbers")
        if dtype is not None and dtype.newbyteorder("=") != reducer.gives(data):
            raise TypeError(f"the {name} of {data} values cannot have dtype {dtype}")
        return Reduction(name, INT64, bool(skipna), counted=counted, dates=data)
    # Integers hold no NaN.
    skipna = skipna and dtypes.kind(data) in "fc"
    if weights is not None:
        if weights.kind == "c" and name != "sum":
            raise TypeError(f"the weights of a {name} must be real, not {weights}")
        data = dtypes.promoted(data, weights.newbyteorder("="))
    reads = reducer.reads(data)
    if dtype is not None and (dtype := dtype.newbyteorder("=")) != reducer.gives(reads):
        lossy = data.kind == "c" and dtype.kind != "c"
        inexact = reducer.reads is dtypes.averaged or (
            weights is not None and weights.kind not in "biu"
        )
        if lossy or reducer.gives(dtype) != dtype or (inexact and dtype.kind in "biu"):
            raise TypeError(f"the {name} of {data} values cannot have dtype {dtype}")
        reads = dtype
    if reads.kind == "c" and not reducer.takes_complex:
        raise TypeError(f"reduce={name!r} is not defined for complex numbers")
    # Integers add exactly in any order.
    reproducible = reproducible and dtypes.kind(reads) in "fc"
    if skipna and dtypes.kind(reads) not in "fc":
        raise TypeError(f"skipna=True cannot find NaN in data that is read as {reads}")
    weighted = weights is not None
    return Reduction(name, reads, bool(skipna), ddof, bool(reproducible), counted, weighted)


def options_of_each(given: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the options that make a call by several reducers into one call for each."""
    names, own = given["reduce"], ("fill_value", "dtype", "out")
    if not names:
        raise ValueError("reduce must name at least one reducer")
    values = {option: _one_for_each(given[option], option, len(names)) for option in own}
    weighted, sums = _reducers_accepting(names, WEIGHTED), _reducers_accepting(names, LINEAR)
    return [
        {option: values[option][k] for option in own}
        | {"reduce": name, "reproducible": given["reproducible"] and name in sums}
        | {"weights": given["weights"] if name in weighted else None}
        for k, name in enumerate(names)
    ]


def _reducers_accepting(names: tuple[str, ...], allowed: Collection[str]) -> Collection[str]:
    """Return the reducers that accept an option, or all of them if none does."""
    return [name for name in names if name in allowed] or names


def _one_for_each(value: object, name: str, count: int) -> tuple[Any, ...]:
    if value is None:
        return (None,) * count
    wanted = f"{name} must be a tuple with an entry, or None, for each of the {count} reducers"
    if not isinstance(value, tuple):
        raise TypeError(f"{wanted}, not a {type(value).__name__}")
    if len(value) != count:
        raise ValueError(f"{wanted}, but has {len(value)}")
    return value


def _listed(names: Collection[str]) -> str:
    *most, last = names
    return f"{', '.join(most)} and {last}"
