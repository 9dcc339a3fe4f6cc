"""The tables of a model as a PyTorch optimizer, for schedulers and gradient scalers."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from dindex._table.state import identity
from dindex.torch._modules.base import TableModule, table_modules
from dindex.torch._modules.collectives import sync_tables
from dindex.torch._modules.proxy import GradProxy
from dindex.torch._modules.step import Update, step, synchronize

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from dindex.torch._modules.gradient import TableGradient

#: Settings of PyTorch's optimizers that a table's step would not follow.
_UNSUPPORTED = "betas", "eps", "maximize", "momentum", "weight_decay"


class TableOptimizer(torch.optim.Optimizer):
    """Steps every table module in a model, each table by its own ``dindex.optim`` optimizer.

    There is one parameter group for each table, whose ``lr`` starts as that of the table's
    optimizer. The optimizer's state is part of the table, and is saved with it.

    Parameters
    ----------
    model
        A table module, or a module that contains some.
    process_group
        The ranks to average gradients over. All of them must make this optimizer, which gives their
        tables rank 0's rows, and must call ``step``. The default is the group of the
        ``DistributedDataParallel`` that a module ran in, if any.

    Examples
    --------
    >>> import dindex as dx, dindex.torch as dt
    >>> module = dt.Embedding(dx.Table([[1.0], [1.0]], optimizer=dx.optim.SGD(0.5)))
    >>> optimizer = dt.TableOptimizer(module)
    >>> module([1]).sum().backward()
    >>> optimizer.step()
    >>> module.table.lookup([0, 1]).tolist()
    [[1.0], [0.5]]
    """

    def __init__(self, model: nn.Module, *, process_group: ProcessGroup | None = None) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"TableOptimizer takes the model itself, not a {type(model).__name__}: "
                "the rows of a table are not among model.parameters()"
            )
        by_table: dict[str, list[TableModule]] = {}
        for module in dict.fromkeys(table_modules(model).values()):
            by_table.setdefault(identity(module.table), []).append(module)
        if not by_table:
            raise ValueError(f"the {type(model).__name__} contains no dindex table module")
        groups: list[dict[str, Any]] = [
            {
                "params": [_TableParameter(modules, process_group)],
                "lr": modules[0].table.optimizer.lr,
            }
            for modules in by_table.values()
        ]
        super().__init__(groups, {"lr": groups[0]["lr"]})
        if process_group is not None:
            sync_tables(self._gradients(), process_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Make one update of each table that has a gradient, and return the closure's result."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget all gradients of the tables since the last step."""
        for gradient in self._gradients():
            gradient.clear()

    def synchronize(self) -> None:
        """Average the gradients over the ranks now, so that they can be clipped before the step.

        ``DistributedDataParallel`` does this at the end of a backward.
        """
        synchronize(self._updates(), self._process_group)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Refuse any parameter but the tables that the optimizer was made with."""
        parameters = param_group["params"]
        if not (isinstance(parameters, list) and set(map(type, parameters)) == {_TableParameter}):
            raise TypeError("a TableOptimizer steps only tables: use another for dense parameters")
        super().add_param_group(param_group)

    @torch.compiler.disable
    def _step(self) -> None:
        for group in self.param_groups:
            if names := [name for name in _UNSUPPORTED if group.get(name)]:
                raise ValueError(
                    f"a table's parameter group takes only lr, not {names[0]}: "
                    "its other settings are those of the table's own optimizer"
                )
        step(self._updates(), self._process_group, can_unscale=True)

    @property
    def _process_group(self) -> ProcessGroup | None:
        return self.param_groups[0]["params"][0].process_group

    def _updates(self) -> list[Update]:
        return [
            Update(group["params"][0].gradients, float(group["lr"])) for group in self.param_groups
        ]

    def _gradients(self) -> list[TableGradient]:
        return [each for group in self.param_groups for each in group["params"][0].gradients]


class _TableParameter(nn.Parameter):
    """The empty parameter of a table's group. Its ``grad`` stands for that of all its modules."""

    modules: list[TableModule]
    process_group: ProcessGroup | None

    def __new__(
        cls, modules: list[TableModule], process_group: ProcessGroup | None
    ) -> _TableParameter:
        parameter = super().__new__(cls, torch.empty(0, dtype=torch.float32, device="cpu"))
        parameter.modules, parameter.process_group = modules, process_group
        return parameter

    @property
    def gradients(self) -> list[TableGradient]:
        if len({identity(module.table) for module in self.modules}) > 1:
            raise RuntimeError("modules no longer share their table: make a new TableOptimizer")
        return list(dict.fromkeys(module._gradient for module in self.modules))

    @property
    def grad(self) -> Tensor | None:
        """A proxy, even with no gradient: this rank must still take part in a scaler's check."""
        gradients = self.gradients
        device = gradients[0].device or gradients[0].anchor.device
        average = partial(synchronize, [Update(gradients)], self.process_group)
        return GradProxy.of(gradients, self.new_empty(0, device=device), average)

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            raise TypeError("the gradient of a table can only be set to None")
        for gradient in self.gradients:
            gradient.clear()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _TableParameter, (self.modules, self.process_group)

    def __deepcopy__(self, memo: dict[int, Any]) -> _TableParameter:
        return _TableParameter(copy.deepcopy(self.modules, memo), self.process_group)
