"""The functions that users call: each tries its direct path, and else calls its operator.

``torch.compile`` traces all that is here.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import has_torch_function

from dindex._ops.reduce.reductions import options_of_each
from dindex._ops.registry import OPS
from dindex.torch._arguments import adopt
from dindex.torch._direct import DIRECT
from dindex.torch._operators import OPERATORS, Operator
from dindex.torch._tangents import call_checked, require_no_tangent


@cache
def function_of(name: str) -> Callable[..., Any]:
    op = OPS[name]
    full, fixed = op.short_for or (name, {})
    operator, defaults, direct = OPERATORS[full], op.defaults, DIRECT.get(full)
    signature = inspect.signature(op.function)
    positional = [p.name for p in signature.parameters.values() if p.kind is not p.KEYWORD_ONLY]
    allowed = frozenset(signature.parameters)
    required = frozenset(p.name for p in op.parameters if p.required)
    call = {"segment_reduce": _reduce, "segment_quantile": _quantiles}.get(name, _call)

    def function(*args: Any, **kwargs: Any) -> Any:
        # Any other tracer is seen by the direct path itself, as its tensors are fake.
        if direct and not is_dynamo_compiling() and allowed.issuperset(kwargs):
            try:
                if (result := direct(*args, **fixed, **kwargs)) is not None:
                    return result
            except TypeError:
                signature.bind(*args, **kwargs)
                raise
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
    out, arguments = given.get("out"), adopt(operator, given)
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
