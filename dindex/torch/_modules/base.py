"""The base class of the modules over a table."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from dindex._table import Table, TableLostError
from dindex._table.state import is_local
from dindex.torch._modules import ddp, dense_optimizers, state
from dindex.torch._modules.gradient import GradientSink, TableGradient
from dindex.torch._modules.step import Update, step
from dindex.torch._tensors import torch_dtype

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup


class TableModule(nn.Module):
    """A module that reads a table and collects its gradient.

    A subclass's ``forward`` gives the result of ``_open_sink`` to an autograd function, and
    passes that function's result through ``_in_module_dtype``.
    """

    #: A ``state_dict`` of version 1 has no entries for the table.
    _version = 2

    def __init__(self, table: Table) -> None:
        if not isinstance(table, Table):
            raise TypeError(f"table must be a dindex.Table, not a {type(table).__name__}")
        super().__init__()
        #: The dtype that the module was converted to, if it is not the table's.
        self._dtype: torch.dtype | None = None
        self._attach(table)

    def _attach(self, table: Table) -> None:
        _install_hooks()
        if "anchor" not in self._parameters:
            # No state_dict would move an anchor off the meta device.
            device = "cpu" if torch.get_default_device().type == "meta" else None
            self.anchor = nn.Parameter(torch.empty(0, device=device))
        self._gradient = TableGradient(table, self.anchor)

    @property
    def table(self) -> Table:
        """The table. Setting another one drops the pending gradient."""
        return self._gradient.table

    @table.setter
    def table(self, table: Table) -> None:
        self._check_table(table)
        self._gradient.clear()
        self._gradient.table, self._gradient.synced_with = table, None

    def step(self, *, lr: float | None = None, process_group: ProcessGroup | None = None) -> None:
        """Apply all gradients since the last step, if there are any, as one update of the table.

        Parameters
        ----------
        lr
            The learning rate of this step, in place of that of the table's optimizer.
        process_group
            The ranks to average the gradient over, all of which must call ``step``. The default
            is the group of the ``DistributedDataParallel`` that the module ran in, if any.
        """
        step([Update([self._gradient], lr)], process_group, can_unscale=False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget all gradients since the last step."""
        self._gradient.clear()
        super().zero_grad(set_to_none)

    def extra_repr(self) -> str:
        return repr(self.table)

    def _check_table(self, table: Table) -> None:
        """Raise if a table does not fit the module. By default, any does."""

    def _layout(self) -> dict[str, Any]:
        """Return plain values that say what the rows mean, for a ``state_dict``'s metadata."""
        return {}

    def _check_layout(self, metadata: dict[str, Any]) -> None:
        """Raise ``ValueError`` if rows that were saved with this metadata mean something else."""

    def _open_sink(self) -> tuple[Tensor | None, GradientSink | None]:
        """Return a link to the anchor and its ``GradientSink``, if the table needs a gradient."""
        gradient = self._gradient
        if not gradient.anchor.requires_grad:
            gradient.clear()
        elif torch.is_grad_enabled():
            ddp.note_forward(gradient)
            sink = GradientSink(gradient)
            return sink.link(gradient.anchor), sink
        return None, None

    def _in_module_dtype(self, result: Tensor) -> Tensor:
        """Return a result in the dtype that ``half()`` or ``to()`` asked for."""
        return result if self._dtype is None else result.to(self._dtype)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Implement ``to()`` and its relatives. The rows keep their device and dtype."""
        gradient, anchor, own = self._gradient, self.anchor, torch_dtype(self.table.dtype)
        probe = fn(torch.zeros(1, dtype=self._dtype or own, device=anchor.device))
        if probe.is_cpu and probe.is_shared() and is_local(self.table):
            raise RuntimeError(
                "a table in this process cannot be shared with others: make it on a cluster"
            )
        self._dtype = None if probe.dtype == own else probe.dtype
        gradient.hide()
        # PyTorch may replace a parameter that it converts, and the anchor would lose its hooks.
        self._parameters["anchor"] = None
        try:
            super()._apply(fn, recurse)
        finally:
            self._parameters["anchor"] = anchor
        if not probe.is_meta:
            anchor.data = fn(anchor.data)
        gradient.show()
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        del destination[prefix + "anchor"]
        try:
            _ = self.table.steps
        except (ValueError, TableLostError) as error:
            # The rest of the model is still worth saving.
            warnings.warn(
                f"the state_dict has no rows for {_describe_table(prefix)}: {error}", stacklevel=3
            )
            getattr(destination, "_metadata", {}).pop(prefix[:-1], None)
        else:
            state.save(self.table, destination, prefix)
            getattr(destination, "_metadata", {}).get(prefix[:-1], {}).update(self._layout())

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        # This runs the hooks that rename keys. The anchor is not saved, and the table is no tensor.
        missing: list[str] = []
        unexpected: list[str] = []
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing, unexpected, error_msgs
        )
        saved = {key: state_dict[prefix + key] for key in state.KEYS if prefix + key in state_dict}
        missing_keys += [key for key in missing if key != prefix + "anchor"]
        unexpected_keys += [key for key in unexpected if key.removeprefix(prefix) not in saved]
        if not saved and local_metadata.get("version", 1) < 2:
            warnings.warn(
                f"the state_dict has no rows for {_describe_table(prefix)}, which stays as it is. "
                "Restore it with Table.load",
                stacklevel=3,
            )
            return
        try:
            self._check_layout(local_metadata)
            missing, unexpected = state.load(self.table, saved)
        except ValueError as error:
            error_msgs.append(f"While loading {_describe_table(prefix)}: {error}.")
        else:
            missing_keys += [prefix + key for key in missing]
            unexpected_keys += [prefix + key for key in unexpected]

    def __getstate__(self) -> dict[str, Any]:
        """Leave the gradient out of a pickle or a deep copy, as a parameter does."""
        attributes = super().__getstate__()
        del attributes["_gradient"]
        return attributes | {"table": state.TableCopier.of(self.table)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        attributes = {"_dtype": None} | attributes
        table = attributes.pop("table")
        super().__setstate__(attributes)
        self._attach(table)

    def __copy__(self) -> Self:
        """Share the table, the anchor and the gradient."""
        copy = type(self).__new__(type(self))
        copy.__dict__.update(self.__dict__)
        return copy


def table_modules(model: nn.Module) -> dict[str, TableModule]:
    """Return the table modules in a model, under each of their names."""
    named = model.named_modules(remove_duplicate=False)
    return {name: module for name, module in named if isinstance(module, TableModule)}


@cache
def _install_hooks() -> None:
    """Install PyTorch's global hooks, which a program with no table module does without."""
    dense_optimizers.install_hooks()
    ddp.install_hook(table_modules)


def _describe_table(prefix: str) -> str:
    return f'the table of "{prefix[:-1]}"' if prefix else "the table"
