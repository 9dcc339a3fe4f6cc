"""Hooks on the steps of optimizers that were given a table module's anchor."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import torch
from torch.nn import Parameter
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from dindex.torch._modules.proxy import GradProxy

if TYPE_CHECKING:
    from dindex.torch._modules.gradient import TableGradient

#: The gradients that are hidden during each running step. A subclass's step nests its parent's.
_hidden: WeakKeyDictionary[Optimizer, list[list[TableGradient]]] = WeakKeyDictionary()


def install_hooks() -> None:
    """Watch the steps of all optimizers from now on."""
    register_optimizer_step_pre_hook(torch.compiler.disable(_before_step))
    register_optimizer_step_post_hook(torch.compiler.disable(_after_step))


def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Hide the proxies, so that no optimizer keeps a state for an anchor or edits its gradient."""
    hidden = _hide(optimizer)
    _hidden.setdefault(optimizer, []).append(hidden)

    def with_proxies(closure: Callable[[], Any]) -> Callable[[], Any]:
        def run() -> Any:
            for gradient in hidden:
                gradient.show()
            try:
                return closure()
            finally:
                hidden[:] = _hide(optimizer)

        return run

    if callable(kwargs.get("closure")):
        kwargs = kwargs | {"closure": with_proxies(kwargs["closure"])}
    elif len(args) > 1 and callable(args[1]):
        args = (args[0], with_proxies(args[1]), *args[2:])
    return args, kwargs


def _after_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    """Keep the tables' gradients through the ``zero_grad`` that often follows a dense step."""
    steps = _hidden.get(optimizer)
    for gradient in steps.pop() if steps else ():
        gradient.hold()
        gradient.show()


def _hide(optimizer: Optimizer) -> list[TableGradient]:
    gradients = [
        gradient
        for group in optimizer.param_groups
        for parameter in group["params"]
        # That leaves out a TableOptimizer's own parameters, which would have to make their grad.
        if type(parameter) is Parameter and type(grad := parameter.grad) is GradProxy
        for gradient in grad.gradients
    ]
    for gradient in gradients:
        gradient.hide()
    return gradients
