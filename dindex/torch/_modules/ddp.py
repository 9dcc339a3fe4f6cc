"""Hooks that make tables follow ``DistributedDataParallel`` as its parameters do.

They are on the wrapper and not on the table modules, since a rank must take part even if its
forward skips a table.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import register_multi_grad_hook
from torch.nn.modules.module import register_module_module_registration_hook
from torch.nn.parallel import DistributedDataParallel

from dindex.torch._modules.collectives import average, sync_tables

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from dindex.torch._modules.base import TableModule
    from dindex.torch._modules.gradient import TableGradient


def install_hook(find_modules: Callable[[nn.Module], dict[str, TableModule]]) -> None:
    """Watch from now on for a ``DistributedDataParallel`` that wraps table modules."""

    def on_submodule(parent: nn.Module, name: str, child: nn.Module | None) -> None:
        is_wrapped = isinstance(parent, DistributedDataParallel) and name == "module"
        if is_wrapped and child is not None and (modules := find_modules(child)):
            _on_wrap(parent, child, modules)

    register_module_module_registration_hook(on_submodule)


def note_forward(gradient: TableGradient) -> None:
    """Decide from a forward that needs a gradient whether the module's next step is collective."""
    # The wrapper's hooks miss a direct call of its ``forward``, and modules that it does not own.
    if (ddp := DistributedDataParallel._get_active_ddp_module()) is not None:
        _enter([gradient], ddp.process_group)
    elif not gradient.ran_in_ddp:
        gradient.group = None


def _on_wrap(ddp: Any, model: nn.Module, modules: dict[str, TableModule]) -> None:
    # DDP would wait for the gradient of an unused anchor. But it needs some parameter to reduce.
    if any(p.requires_grad and p.numel() for p in model.parameters()):
        ddp.parameters_to_ignore.update(f"{name}.anchor" for name in modules)
    tables = list(dict.fromkeys(modules.values()))
    for module in tables:
        module._gradient.synced_with = None  # Local steps may have followed an earlier wrapper's.
    sync_tables([module._gradient for module in tables], ddp.process_group)
    ddp.register_forward_pre_hook(partial(_before_forward, tables))
    ddp.register_forward_hook(partial(_after_forward, tables))


@torch.compiler.disable
def _before_forward(modules: list[TableModule], ddp: Any, inputs: Any) -> None:
    if not torch.is_grad_enabled():
        return
    if ddp._join_config.enable and not ddp._join_config.throw_on_early_termination:
        raise RuntimeError(
            "a rank that has joined cannot take part in the steps of a dindex table: "
            "give all ranks the same number of batches, or pass throw_on_early_termination=True"
        )
    _enter([module._gradient for module in modules], ddp.process_group)


@torch.compiler.disable
def _after_forward(modules: list[TableModule], ddp: Any, inputs: Any, output: Any) -> None:
    """Average the gradients at the end of the backward, so that clipping sees the whole batch."""
    if not (torch.is_grad_enabled() and ddp.require_backward_grad_sync):
        return
    gradients = [module._gradient for module in modules]
    if tensors := [x for x in _tensors_in(output) if x.grad_fn is not None]:
        hook = partial(_before_backward, gradients, ddp.process_group)
        register_multi_grad_hook(tensors, hook, mode="any")


def _before_backward(gradients: list[TableGradient], group: ProcessGroup, _: Any) -> None:
    for gradient in gradients:
        gradient.refresh()
    # The ranks agree on the order of their collectives only once DDP has finished its own, in a
    # callback that it has yet to queue.
    queue = torch.autograd.Variable._execution_engine.queue_callback
    queue(lambda: queue(partial(_after_backward, gradients, group)))


def _after_backward(gradients: list[TableGradient], group: ProcessGroup) -> None:
    for gradient in gradients:
        if gradient.anchor.grad is not None:
            gradient.show()  # DDP may have put a view of its bucket there.
        gradient.clear_if_skipped()
    average(gradients, group)


def _enter(gradients: list[TableGradient], group: ProcessGroup) -> None:
    sync_tables(gradients, group)
    for gradient in gradients:
        gradient.group, gradient.ran_in_ddp = group, True


def _tensors_in(output: Any) -> Iterator[Tensor]:
    if isinstance(output, Tensor):
        yield output
    elif isinstance(output, Mapping):
        yield from _tensors_in(list(output.values()))
    elif isinstance(output, list | tuple):
        for item in output:
            yield from _tensors_in(item)
    elif dataclasses.is_dataclass(output):
        yield from _tensors_in([getattr(output, f.name) for f in dataclasses.fields(output)])
