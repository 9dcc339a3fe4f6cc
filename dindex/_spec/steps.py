"""Deciding once. A *plan* function looks at example operands and returns a *step* that runs.

It may look at an operand's *form* alone: never at its values, and it must not keep it. The step
then serves every later call whose operands have those forms and whose options are equal.
"""

import math
import operator
import sys
from collections.abc import Callable, Hashable
from enum import Enum
from numbers import Number
from typing import Any, TypeAlias, TypeVar, TypeVarTuple, cast

import numpy as np

from dindex._spec.arrays import Array, device_of, is_lazy
from dindex._spec.devices import using_device
from dindex._spec.segments import RowSource, SegmentIndex

Operands = TypeVar("Operands", bound=tuple[Any, ...])
Options = TypeVarTuple("Options")
Result = TypeVar("Result")
#: Takes the operands one by one.
Step: TypeAlias = Callable[..., Array]

#: A model has tens of forms. Batches of ever new sizes would have no end of them, and each that
#: is kept slows the garbage collector.
MOST_STEPS = 512

_IMMUTABLE = int, float, str, np.generic, np.dtype, type, range, Enum, Number

_steps: dict[Hashable, tuple[Callable[..., Any], int | None]] = {}


def run(
    plan: Callable[[Operands, *Options], Callable[..., Result]],
    operands: Operands,
    *options: *Options,
) -> Result:
    """Run the step for these operands, on the GPU that holds the first of them, if one does."""
    key: Hashable
    try:
        # 1, 1.0 and True are equal, but not all are an axis.
        key = (plan, options, *map(type, options), *[_FORMS[type(x)](x) for x in operands])
        found = _steps.get(key)
    except TypeError:  # A Dask array has no form, and a list no hash.
        key = found = None
    if found is None:
        # Only plain values are ever stored, so a call that finds its step need not look.
        values: Any = tuple(map(plain, options))
        if any(map(operator.is_not, values, options)):
            return run(plan, operands, *values)
        device = device_of(_lead(operands[0]))
        found = _on(device, plan, operands, *options), device
        if key is not None:
            if len(_steps) >= MOST_STEPS:
                _steps.clear()
            _steps[key] = found
    step, device = found
    if device is None or device == sys.modules["cupy"].cuda.runtime.getDevice():
        return step(*operands)
    return _on(device, step, *operands)


class Exact(tuple[Any, ...]):
    """A scalar as an option, which equals no other that could give other bits, as 0 does -0."""

    @property
    def value(self) -> Any:
        return self[0]


def exact(value: object) -> Exact | None:
    if value is None:
        return None
    # An array with axes is left as it is, to be refused as no scalar.
    value = value if getattr(value, "ndim", 0) else plain(value)
    return Exact((value, type(value), str(value)))


def plain(option: Any) -> Any:
    """Return the value that an option has now, if it is a mutable holder of one number.

    A tensor hashes by its identity, so as a key it would find the step of an earlier value.
    """
    if option is None or isinstance(option, _IMMUTABLE):
        return option
    if isinstance(option, tuple):
        # A subclass is one of dindex's own, which hold plain values.
        values = tuple(map(plain, option)) if type(option) is tuple else option
        return values if any(map(operator.is_not, values, option)) else option
    if hasattr(option, "shape"):
        if is_lazy(option) or math.prod(option.shape) != 1 or np.ma.is_masked(option):
            return option
        if isinstance(option, np.ndarray):
            return option.flat[0]  # Unlike item, this keeps the unit of a date.
        if hasattr(option, "item"):
            return option.item()
    for method, convert in ("__index__", operator.index), ("__float__", float), ("__bool__", bool):
        if hasattr(type(option), method):
            return convert(option)
    return option


def _on(device: int | None, function: Callable[..., Any], *args: Any) -> Any:
    if device is None:
        return function(*args)
    with using_device(device):
        return function(*args)


def _lead(operand: object) -> object:
    if isinstance(operand, RowSource):
        return operand.values
    return operand.source if isinstance(operand, SegmentIndex) else operand


def _of_gpu_array(x: Any) -> Hashable:
    memory = x.data
    return x.dtype, x.shape, x.strides, memory.ptr & 15, memory.device_id


def _of_index(index: SegmentIndex) -> Hashable:
    ids, offsets = index.given_ids, index.offsets
    return (
        ids is None or _FORMS[type(ids)](ids), offsets is None or _FORMS[type(offsets)](offsets),
        index.size, index.sorted, index.drop, index.checked, index.shape, index.period,
        index.signed, index.longest == 1, index.prepared is None,
    )  # fmt: skip


def _of_source(source: RowSource) -> Hashable:
    values, _, indices, weights, drop = source
    return drop, *[_FORMS[type(x)](x) for x in (values, indices, weights)]


class _Forms(dict[type, Callable[[Any], Hashable]]):
    """CuPy's array joins when one is first met, as CuPy may never be imported."""

    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        if not issubclass(kind, getattr(sys.modules.get("cupy"), "ndarray", ())):
            raise TypeError(kind)
        self[kind] = _of_gpu_array
        return _of_gpu_array


_FORMS = _Forms(
    {
        type(None): lambda _: None,
        np.ndarray: lambda x: (x.dtype, x.shape, x.strides, x.flags.num),
        SegmentIndex: _of_index,
        RowSource: _of_source,
    }
)


def prepared_by(
    prepare: Callable[..., Operands], plan: Callable[..., Step], operands: Operands
) -> Step:
    """The step of ``plan`` for what ``prepare`` makes of the operands; skipped if that is them."""
    ready = prepare(*operands)
    step = plan(*ready)
    if all(new is old for new, old in zip(ready, operands, strict=True)):
        return step
    return lambda *given: step(*prepare(*given))


def deferred(
    plan: Callable[[Operands, *Options], Callable[..., Result]], *options: *Options
) -> Callable[..., Result]:
    """A step within a step, which is planned for the first operands that it gets.

    Their forms must follow from those of the outer step's, and their sizes from no value.
    """
    step = None

    def inner(*operands: Any) -> Result:
        nonlocal step
        step = step or plan(cast(Operands, operands), *options)
        return step(*operands)

    return inner
