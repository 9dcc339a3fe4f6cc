"""Named axes. Arrays are paired by position, so names that say otherwise are refused."""

import re
from collections.abc import Hashable
from typing import TypeAlias

#: A name for each axis, or ``None`` for one that has none.
Dims: TypeAlias = tuple[Hashable, ...]


def dims_of(x: object) -> Dims:
    """Those of an xarray ``DataArray`` or ``Variable``, and none for any other array."""
    dims = getattr(x, "dims", ())
    return dims if type(dims) is tuple else ()


def chosen(dims: Dims) -> Dims:
    """Without the names that xarray and dindex make up, which only count an array's own axes."""
    return tuple(None if re.fullmatch(rf"dim_{k}_*", str(n)) else n for k, n in enumerate(dims))


def require_dims(
    data: Dims, ids: Dims, axis: int, option: str | None, names: tuple[str, str] = ("data", "ids")
) -> None:
    """Refuse ids that label the data from ``axis`` on, if their names are other axes of it.

    ``option`` is what the user writes before another axis, such as ``"axis="``, if there is a way.
    """
    named = [(k, name) for k, name in enumerate(chosen(ids)) if name is not None and name in data]

    def fits(start: int) -> bool:
        return all(data[start:][k : k + 1] == (name,) for k, name in named)

    if fits(axis):
        return
    better = next(filter(fits, range(len(data) - len(ids) + 1)), None)
    raise ValueError(
        f"{names[1]} has the dimensions {ids}, but would lie along {data[axis:][: len(ids)]} of "
        f"{names[0]}, which has {data}: "
        + (f"pass {option}{better}" if option and better is not None else "transpose one of them")
    )
