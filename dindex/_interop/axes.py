"""Labelled axes. Arrays are paired by position, so names or labels that disagree are refused."""

import re
import sys
from collections.abc import Hashable
from typing import Any, TypeAlias

#: A name for each axis, or ``None`` for one that has none.
Dims: TypeAlias = tuple[Hashable, ...]
#: A pandas ``Index`` for each axis, or ``None`` for one that has none.
Indexes: TypeAlias = tuple[Any, ...]


def dims_of(x: object) -> Dims:
    """Return the dimensions of a ``DataArray`` or ``Variable``, and none for any other array."""
    dims = getattr(x, "dims", ())
    return dims if type(dims) is tuple else ()


def indexes_of(x: Any) -> Indexes:
    """Return the axis labels of a pandas object or a ``DataArray``, and none for other arrays."""
    if not hasattr(x, "attrs"):  # Both kinds have these, and a plain array is spared the rest.
        return ()
    pandas = sys.modules.get("pandas")
    if any(isinstance(x, getattr(pandas, name, ())) for name in ("Series", "DataFrame")):
        return *x.axes, *(None,) * _inner_axes(getattr(x.dtypes, "pyarrow_dtype", None))
    dims = dims_of(x)
    return tuple(map(x.indexes.get, dims)) if dims and hasattr(x, "indexes") else ()


def require_same_order(a: Indexes, b: Indexes, names: tuple[str, str]) -> None:
    """Refuse paired axes that have the same labels in different orders."""
    for first, second in zip(a, b, strict=False):
        if first is not None and second is not None and _is_reordered(first, second):
            raise ValueError(
                f"{names[0]} and {names[1]} have the same index labels in different orders, but "
                "would be paired by position. To pair them by label, align them first with "
                "reindex or align; to pair them by position, pass one as .to_numpy()"
            )


def _inner_axes(arrow_type: Any) -> int:
    """Count the axes that a column of Arrow's fixed-size lists or tensors has after its rows."""
    if hasattr(arrow_type, "list_size"):
        return 1 + _inner_axes(arrow_type.value_type)
    return len(getattr(arrow_type, "shape", ()))


def _is_reordered(a: Any, b: Any) -> bool:
    if len(a) != len(b) or a.nlevels != b.nlevels or a.equals(b):
        return False
    # Indexes of different dtypes can be unequal though their labels are the same.
    a, b = (a, b) if a.dtype == b.dtype and a.nlevels == 1 else (a.astype(object), b.astype(object))
    return bool(a.isin(b).all() and b.isin(a).all()) and not a.equals(b)


def chosen(dims: Dims) -> Dims:
    """Replace default names such as ``dim_0``, which only number an array's axes, with ``None``."""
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
