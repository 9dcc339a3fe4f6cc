"""The autograd node of a direct call, which runs a program or else the op's own backward."""

from __future__ import annotations

from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from dindex.torch._autograd import gradients
from dindex.torch._direct.call import SavedCall, pointer
from dindex.torch._operators import OPERATORS
from dindex.torch._tangents import refuse_forward_mode, require_no_tangent
from dindex.torch._tensors import address_of


def with_backward(
    result: Tensor, call: SavedCall, saved: dict[str, Tensor], *inputs: Tensor
) -> Tensor:
    """Return ``result``, with a backward to ``inputs`` if one of them needs a gradient."""
    if (inputs[0].requires_grad or inputs[-1].requires_grad) and torch.is_grad_enabled():
        return _apply((result, call, saved), *inputs)
    for x in inputs:
        require_no_tangent(x)
    return result


class DirectCall(torch.autograd.Function):
    """The node of a call that has already run."""

    @staticmethod
    def forward(
        ctx: Any, done: tuple[Tensor, SavedCall, dict[str, Tensor]], *inputs: Tensor
    ) -> Tensor:
        result, call, saved = done
        if call.prepared:
            call.spec = call.prepared._spec
            saved.update(zip(call.prepared._input_names, call.prepared._tensors, strict=False))
        ctx.call, call.names, call.addresses = call, (*saved,), (*map(pointer, saved.values()),)
        ctx.save_for_backward(*saved.values())
        return result

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        (g,), call, saved, found = given, ctx.call, ctx.saved_tensors, None
        is_direct = not (is_dynamo_compiling() or torch.is_grad_enabled())
        # A hook may have moved a saved tensor, and a transform may have wrapped g.
        if is_direct and (start := address_of(g)) and _are_at(saved, call.addresses):
            require_no_tangent(g)
            if start & 15 or not g.is_contiguous() or g.is_neg():
                g = g.clone(memory_format=torch.contiguous_format)
            found = call.programs.backward(call, g, ctx.needs_input_grad)
        # A graph can outlive its backward, and must not keep memory alive then.
        if call.prepared:
            call.addresses = ()
        call.prepared = call.counts = None
        return found or _backward_by_op(call, saved, g, ctx.needs_input_grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> None:
        refuse_forward_mode()


#: ``Function.apply`` only adds the unwrapping of transformed tensors, which never come this way.
_apply = cast(Any, super(torch.autograd.Function, DirectCall)).apply


def _are_at(saved: tuple[Tensor, ...], addresses: tuple[int, ...]) -> bool:
    """Return whether the saved tensors are still contiguous, and at the forward's addresses.

    A hook's tensor of another layout may lie at the address of the one that it replaces.
    """
    return (*map(address_of, saved),) == addresses and all(map(Tensor.is_contiguous, saved))


def _backward_by_op(call: SavedCall, saved: tuple[Tensor, ...], g: Tensor, wanted: Any) -> Any:
    """Run the backward that the op defines, which autograd can differentiate and compile."""
    operator, shapes = OPERATORS[call.programs.op], call.shapes
    arguments = {name: value for name, value in operator.defaults.items() if name not in shapes}
    arguments |= call.programs.options | dict(zip(call.names, saved, strict=True))
    arguments |= {"num_segments": call.segments.size, "spec": call.spec}
    arguments["wanted"] = [name for name, needed in zip(shapes, wanted[1:], strict=True) if needed]
    metas = {name: (shape, g.dtype, g.device) for name, shape in shapes.items()}
    return None, *map(gradients(operator, arguments, metas, g).get, shapes)
