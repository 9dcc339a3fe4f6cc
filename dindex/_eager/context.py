"""What surrounds all work on concrete arrays, in a call or in a task."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dindex._core.arrays import Array, device_of, on_gpu, require_plain
from dindex._core.devices import using_device
from dindex._core.dtypes import DType
from dindex._eager.transport import register_cupy_serializers


class working_on:
    """Makes the device of ``x`` current. NaN and overflow are answers, so NumPy keeps quiet."""

    __slots__ = ("_device", "_quiet")

    def __init__(self, x: Array | None) -> None:
        self._device = None if (number := device_of(x)) is None else using_device(number)
        self._quiet = np.errstate(all="ignore")

    def __enter__(self) -> None:
        self._quiet.__enter__()
        if self._device is not None:
            self._device.__enter__()

    def __exit__(self, *error: object) -> None:
        if self._device is not None:
            self._device.__exit__(*error)
        self._quiet.__exit__(None, None, None)


def run(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a task's function with the device and the error state that its arrays need."""
    with working_on(_first_on_gpu(args)):
        result = function(*args, **kwargs)
    register_cupy_serializers()
    return result


def as_declared(block: Array, dtype: DType) -> Array:
    """Cast a chunk of numbers to the dtype that its array declares, which Dask never checks.

    Floats are only ever widened.
    """
    require_plain(block, "a chunk of a Dask array")
    actual = getattr(block, "dtype", dtype)
    if actual == dtype:
        return block
    if np.can_cast(actual, dtype, "equiv"):
        # Only the byte order differs, which NumPy makes native whenever it joins arrays.
        return block if on_gpu(block) else np.asarray(block, dtype)
    if not {actual.kind, dtype.kind} <= {*"biufc"}:
        return block
    with working_on(block):
        if dtype.kind in "fc":
            return block.astype(np.promote_types(actual, dtype), copy=False)
        if ((cast := block.astype(dtype.newbyteorder("="))) == block).all():
            return cast
    raise TypeError(
        f"a Dask array of {dtype} has a chunk of {actual}, whose values do not fit: "
        "if it is a column with nulls, fill or drop them first"
    )


def _first_on_gpu(value: Any) -> Array | None:
    if isinstance(value, list | tuple):
        return next((x for x in map(_first_on_gpu, value) if x is not None), None)
    return value if on_gpu(value) else None
