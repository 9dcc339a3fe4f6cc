"""Giving each operator its backward: what a call keeps, and how its rule is then run."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from dindex.torch._operators import OPERATORS, Operator
from dindex.torch._rules import RULES, Gradients, refuse_gradient, refuse_second_derivative, unread
from dindex.torch._shapes import Call
from dindex.torch._tangents import call_checked, require_no_tangent


class _Saved(SimpleNamespace):
    """A call in which an input that was not kept has its shape and dtype, and no values."""

    def __getattr__(self, name: str) -> Tensor:
        if name not in self.forms:
            raise AttributeError(name)
        shape, dtype, _ = self.forms[name]
        return self.like.new_empty_strided(shape, (0,) * len(shape), dtype=dtype)


def _conjugate(x: Tensor) -> Tensor:
    return x.conj() if x.dtype.is_complex else x


def _register(operator: Operator, rule: Callable[[Call, Tensor], Gradients]) -> None:
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        """``ctx.call`` has the options, and in ``forms`` what the tensors were like."""
        call = ctx.call = operator.call_of(inputs)
        saved = {n: call.__dict__.pop(n) for n in operator.inputs if getattr(call, n) is not None}
        call.wanted = [name for name, x in saved.items() if x.requires_grad]
        call.forms = {name: (x.shape, x.dtype, x.device) for name, x in saved.items()}
        for name in unread(operator.name, call):
            saved.pop(name, None)
        if operator.name == "segment_softmax":
            saved["result"] = output
        if operator.name == "segment_topk":
            saved["positions"] = output[1]
        ctx.names = list(saved)
        ctx.save_for_backward(*saved.values())

    def backward(ctx: Any, g: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        require_no_tangent(g)
        tensors = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        call = _Saved(**vars(ctx.call), **tensors, like=g)
        found, slopes = call_checked(rule, call, _conjugate(g)), dict.fromkeys(operator.names)
        for name in call.wanted:
            slopes[name] = _fitted(_conjugate(found[name]), *call.forms[name])
        return tuple(slopes.values())

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        setup_context(ctx, inputs, output := operator.kernel(*inputs))
        return output

    operator.custom.register_autograd(backward, setup_context=setup_context)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(operator.name, (torch.autograd.Function,), methods)
    operator.recorded = function.apply


def _fitted(g: Tensor, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The gradient of an input that was broadcast, promoted or moved."""
    if g.shape == shape and g.dtype == dtype and g.device == device:
        return g
    g = g.real if g.is_complex() and not dtype.is_complex else g
    return g.sum_to_size(shape).to(device, dtype)


def register() -> None:
    for name, operator in OPERATORS.items():
        if name in RULES:
            _register(operator, RULES[name])
        elif name.startswith("grad."):
            operator.custom.register_autograd(refuse_second_derivative)
        elif operator.op.results:
            operator.custom.register_autograd(partial(refuse_gradient, name))
