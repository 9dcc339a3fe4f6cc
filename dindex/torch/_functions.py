"""The functions that users call: each binds its arguments and hands them to an operator.

``torch.compile`` traces all that is here.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import has_torch_function

from dindex._ops.reductions import options_of_each
from dindex._ops.registry import OPS
from dindex.torch._operators import NAMED_FORMS, OPERATORS, Operator
from dindex.torch._pairing import require_paired
from dindex.torch._segments import Segments
from dindex.torch._tangents import call_checked, require_no_tangent
from dindex.torch._tensors import tensor_like, torch_dtype

_PLAIN = bool, int, float, str


@cache
def function_of(name: str) -> Callable[..., Any]:
    op, operator = OPS[name], OPERATORS["segment_reduce" if name in NAMED_FORMS else name]
    signature = inspect.signature(op.function)
    positional = [p.name for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    allowed = frozenset(signature.parameters)
    required = frozenset(p.name for p in op.parameters if p.required)
    defaults = operator.defaults | ({"reduce": NAMED_FORMS[name]} if name in NAMED_FORMS else {})
    call = {"segment_reduce": _reduce, "segment_quantile": _quantiles}.get(name, _call)

    def function(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(positional, args, strict=False)) | kwargs
        if len(given) < len(args) + len(kwargs) or not required <= set(given) <= allowed:
            signature.bind(*args, **kwargs)  # It is slow, but says what is wrong.
        return call(operator, defaults | given)

    # torch.compile keeps a limited number of graphs for each code object.
    function.__code__ = function.__code__.replace(co_name=name)
    function.__name__ = function.__qualname__ = name
    function.__module__ = "dindex.torch"
    function.__doc__ = f"{op.summary}\n\nThis is ``dindex.{name}`` for tensors, with autograd."
    vars(function)["__signature__"] = signature
    return function


def _call(operator: Operator, given: dict[str, Any]) -> Any:
    _adopt(operator, given)
    out, arguments = given.get("out"), [given[name] for name in operator.names]
    if out is None:
        return operator(*arguments)
    if not isinstance(out, Tensor):
        raise TypeError(f"out must be a tensor, not a {type(out)}")
    tensors = [x for x in (out, *arguments) if isinstance(x, Tensor)]
    if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
        raise ValueError("out cannot be used where a gradient is required: see torch.no_grad")
    if torch.compiler.is_compiling() or _is_traced(tensors):
        result = call_checked(operator.custom, *arguments)
        if (out.shape, out.dtype) != (result.shape, result.dtype):
            raise ValueError("out must have the shape and dtype of the result")
        return out.copy_(result)
    if out.is_conj() or out.is_neg():
        raise ValueError("out is a view that PyTorch has yet to conjugate or negate")
    # So that a backward that needs its old values fails.
    torch.autograd.graph.increment_version(out)
    return operator.kernel(*arguments, out=out)


def _is_traced(tensors: list[Tensor]) -> bool:
    """A tracer would not see a write that the kernel makes itself."""
    return torch.jit.is_tracing() or (has_torch_function(tensors) and get_proxy_mode() is not None)


def _reduce(operator: Operator, given: dict[str, Any]) -> Any:
    """Several reducers are a call each, so that each has its own backward."""
    if not isinstance(given["reduce"], tuple):
        return _call(operator, given)
    return tuple(_call(operator, given | own) for own in options_of_each(given))


def _quantiles(operator: Operator, given: dict[str, Any]) -> Any:
    q = given["q"]
    if isinstance(q, Tensor) and q.requires_grad:
        raise NotImplementedError("dindex has no gradient for q: detach it")
    if isinstance(q, Tensor):
        require_no_tangent(q)
    q = q.tolist() if isinstance(q, Tensor | np.ndarray | np.generic) else q
    is_one = isinstance(q, int | float)
    result = _call(operator, given | {"q": [q] if is_one else list(q)})
    return result[0] if is_one else result


def _adopt(operator: Operator, given: dict[str, Any]) -> None:
    """Bring the arguments to the types of the operator's schema."""
    require_paired(operator.name, operator.inputs, given)
    given["form"] = []
    if operator.index and isinstance(ids := given[operator.index], Segments):
        given[operator.index], given["form"] = ids._tensor, ids._form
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
