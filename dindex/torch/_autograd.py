"""Giving each operator the backward that its op defines: saving tensors, and running the rule."""

from collections.abc import Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import torch
from torch import Tensor

from dindex._core.opdef import no_second_derivative
from dindex.torch._arguments import run
from dindex.torch._operators import OPERATORS, Operator
from dindex.torch._tangents import call_checked, require_no_tangent

#: What an input was like, once its values may be gone.
TensorMeta: TypeAlias = tuple[torch.Size, torch.dtype, torch.device]


def gradients(
    operator: Operator, call: dict[str, Any], metas: Mapping[str, TensorMeta], g: Tensor
) -> dict[str, Tensor]:
    """Return the gradients of a call, given its options, its saved tensors and what is ``wanted``.

    An op's rule is written without conjugates, as ``dindex.grad`` is, so this adds PyTorch's.
    """
    assert operator.op.gradient is not None
    require_no_tangent(g)
    for name, (shape, dtype, _) in metas.items():
        if name not in call:
            call[name] = g.new_empty_strided(shape, (0,) * len(shape), dtype=dtype)
    operator.unflatten_prepared(call)
    found = call_checked(operator.op.gradient.rule, run, SimpleNamespace(**call), _conjugate(g))
    wanted = (name for name in call["wanted"] if name in found)
    return {name: _fitted(_conjugate(found[name]), *metas[name]) for name in wanted}


def refuse_gradient(name: str, *_: Any) -> None:
    raise NotImplementedError(f"dindex has no gradient for {name}")


def register() -> None:
    for name, operator in OPERATORS.items():
        if operator.op.gradient:
            _register(operator)
        elif name.startswith("grad."):
            operator.custom.register_autograd(no_second_derivative)
        elif operator.op.results:
            operator.custom.register_autograd(partial(refuse_gradient, name))


def _register(operator: Operator) -> None:
    op = operator.op

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        assert op.gradient is not None
        call = dict(zip(operator.names, inputs, strict=True))
        given = {name: call[name] for name in operator.inputs if call[name] is not None}
        call["wanted"] = [name for name, x in given.items() if x.requires_grad]
        read = op.gradient.saves(SimpleNamespace(**call))
        results = dict(zip(op.results, output if len(op.results) > 1 else [output], strict=True))
        saved = {
            name: x
            for name, x in (given | results).items()
            if name in read or (name in given and not (x.is_floating_point() or x.is_complex()))
        }
        ctx.options = {name: value for name, value in call.items() if name not in given}
        ctx.metas = {name: (x.shape, x.dtype, x.device) for name, x in given.items()}
        ctx.names = list(saved)
        ctx.save_for_backward(*saved.values())

    def backward(ctx: Any, g: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        call = ctx.options | dict(zip(ctx.names, ctx.saved_tensors, strict=True))
        return tuple(map(gradients(operator, call, ctx.metas, g).get, operator.names))

    def forward(ctx: Any, *inputs: Any) -> Tensor:
        setup_context(ctx, inputs, output := operator.kernel(*inputs))
        return output

    operator.custom.register_autograd(backward, setup_context=setup_context)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(operator.name, (torch.autograd.Function,), methods)
    operator.recorded = function.apply


def _conjugate(x: Tensor) -> Tensor:
    return x.conj() if x.dtype.is_complex else x


def _fitted(g: Tensor, shape: torch.Size, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the gradient of an input that was broadcast, promoted or moved."""
    if g.shape == shape and g.dtype == dtype and g.device == device:
        return g
    g = g.real if g.is_complex() and not dtype.is_complex else g
    return g.sum_to_size(shape).to(device, dtype)
