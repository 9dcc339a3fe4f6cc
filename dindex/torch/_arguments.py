"""Bringing the arguments of a call to an operator's schema. ``torch.compile`` traces all of it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dindex._ops.inputs import require_stacked
from dindex.torch._operators import OPERATORS, Operator
from dindex.torch._prepared import Bags, Prepared
from dindex.torch._tangents import require_no_tangent
from dindex.torch._tensors import tensor_like, torch_dtype

_PLAIN = bool, int, float, str


def run(name: str, /, **arguments: Any) -> Any:
    """Call an op by its name, as the rule of a gradient does."""
    operator = OPERATORS[name]
    return operator(*adopt(operator, operator.defaults | arguments))


def adopt(operator: Operator, given: dict[str, Any]) -> list[Any]:
    """Return a call's arguments in the types and the order of the operator's schema."""
    _require_paired(operator, given)
    operator.flatten_prepared(given)
    for name in operator.inputs:
        value = given[name]
        if value is None and name in operator.optional:
            continue
        if isinstance(value, Tensor):
            require_no_tangent(value)
        else:
            devices = [given[n].device for n in operator.inputs if isinstance(given[n], Tensor)]
            given[name] = tensor_like(value, name, devices[0] if devices else None)
            if name == "updates" and _is_whole(given[name]) and _is_whole(given["x"]):
                given[name] = _fitted(value, given[name], given["x"].dtype)
    for name in operator.options:
        value = given[name]
        if value is None or type(value) in ((int,) if name in operator.integers else _PLAIN):
            continue
        if isinstance(value, Tensor) and value.requires_grad:
            raise NotImplementedError(f"dindex has no gradient for {name}: detach it")
        if isinstance(value, Tensor):
            require_no_tangent(value)
        if isinstance(value, Tensor | np.generic) or getattr(value, "shape", None) == ():
            given[name] = value.item()
        if name in operator.integers and isinstance(given[name], float | bool | str):
            raise TypeError(f"{name} must be an integer, not {value!r}")
    if given.get("dtype") is not None:
        given["dtype"] = torch_dtype(given["dtype"])
    if operator.name == "take_along_axis" and given["axis"] is None:
        given["x"], given["axis"] = given["x"].flatten(), 0
    return [given[name] for name in operator.names]


def _is_whole(x: Tensor) -> bool:
    return not (x.is_floating_point() or x.is_complex() or x.dtype == torch.bool)


def _fitted(given: Any, updates: Tensor, dtype: torch.dtype) -> Tensor:
    """Python's integers take the dtype of ``x`` if they fit it."""
    if not isinstance(given, int | list | tuple | range):
        return updates
    if not _fits(given, torch.iinfo(dtype)):
        raise ValueError(f"updates holds integers that do not fit dtype {dtype}")
    return updates.to(dtype)


def _fits(value: Any, limits: torch.iinfo) -> bool:
    if isinstance(value, int) or getattr(value, "ndim", 1) == 0:
        return limits.min <= int(value) <= limits.max
    return all(_fits(item, limits) for item in value)


def _require_paired(operator: Operator, given: dict[str, Any]) -> None:
    """Make the checks that a conversion to tensors would put out of reach."""
    labelled = 0
    for name in operator.inputs:
        if isinstance(x := given[name], Prepared):
            labelled += x._labelled[0] is not None or x._labelled[1] is not None
        elif not isinstance(x, Tensor):
            labelled += hasattr(x, "attrs")
            if name == "indices" and operator.name.endswith("_nd"):
                require_stacked(x)
    if labelled > 1 and given.get("axis", 0) is not None:
        _compare_labels(operator, given)


@torch.compiler.disable
def _compare_labels(operator: Operator, given: dict[str, Any]) -> None:
    arguments = dict(given)
    for name in operator.inputs:
        if isinstance(x := given[name], Tensor):  # Only its shape matters here.
            arguments[name] = np.broadcast_to(0, x.shape)
        elif isinstance(x, Prepared):
            arguments[name] = x._labelled[0]
    if isinstance(bags := given.get("indices"), Bags):
        own = np.broadcast_to(0, bags._tensors[0].shape)
        arguments["indices"] = own if bags._labelled[0] is None else bags._labelled[0]
        arguments["ids"] = bags._labelled[1]
    operator.op.check_pairing(arguments)
