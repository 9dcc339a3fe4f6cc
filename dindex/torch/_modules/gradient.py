"""The gradient that a module has for its table, from one step to the next."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dindex.torch._modules.proxy import GradProxy, unsupported
from dindex.torch._modules.sparse import History, SparseGradient
from dindex.torch._tensors import torch_dtype

if TYPE_CHECKING:
    from torch.distributed import ProcessGroup

    from dindex._table import Table


class TableGradient:
    """The pending gradient of one module, kept in line with what happens to its anchor.

    PyTorch announces neither ``anchor.grad = None`` nor ``anchor.requires_grad_(False)``, so every
    use starts with ``refresh``. The anchor refers to this object only weakly, so that a table's
    memory is freed with its last user.
    """

    def __init__(self, table: Table, anchor: Tensor) -> None:
        self.table, self.anchor = table, anchor
        #: The parts that a parent's ``zero_grad`` discards.
        self.recent: list[SparseGradient] = []
        #: The parts that it leaves, as a dense optimizer has stepped since their backward.
        self.held: list[SparseGradient] = []
        #: Whether a parent's ``zero_grad`` has discarded a gradient since the last backward.
        self.discarded = False
        #: The device of the last backward.
        self.device: torch.device | None = None
        #: The results of a ``GradScaler``'s checks for a dense optimizer and for the table's.
        self.dense_overflow: Tensor | None = None
        self.table_overflow: Tensor | None = None
        #: The ranks that take part in a step, if the module has run inside DDP.
        self.group: ProcessGroup | None = None
        self.ran_in_ddp = False
        #: The ranks whose tables have been made equal.
        self.synced_with: ProcessGroup | None = None
        self._proxy: GradProxy | None = None
        self._staged: list[weakref.ref[GradientSink]] = []
        self._arrived: list[SparseGradient] = []
        self._register_hooks()

    def _register_hooks(self) -> None:
        anchor, trainable, this = self.anchor, self.anchor.requires_grad, weakref.ref(self)

        def on_gradient(_: Tensor) -> None:
            if (gradient := this()) is not None:
                gradient._collect()

        def on_accumulated(_: Tensor) -> None:
            if (gradient := this()) is not None:
                gradient._accumulate()

        anchor.requires_grad_(True)  # A frozen tensor takes no hooks, but keeps those that it has.
        anchor.register_hook(on_gradient)
        anchor.register_post_accumulate_grad_hook(on_accumulated)
        anchor.requires_grad_(trainable)

    @property
    def parts(self) -> list[SparseGradient]:
        return self.held + self.recent

    @property
    def dtype(self) -> torch.dtype:
        """The dtype in which the table takes gradients."""
        return torch.promote_types(torch_dtype(self.table.dtype), torch.float32)

    def refresh(self) -> None:
        """Drop the gradient if the anchor has been frozen, or its ``.grad`` set to ``None``."""
        if not self.anchor.requires_grad:
            self.clear()
        elif self._proxy is not None and (grad := self.anchor.grad) is not self._proxy:
            if grad is not None:
                raise unsupported("assigning another tensor to .grad")
            self._proxy = None
            self.discard()

    def discard(self) -> None:
        """Drop the recent gradient, for the ``zero_grad`` of a parent or a dense optimizer."""
        # A step that a GradScaler skipped is no mistake in the order of the calls.
        if self.recent and not (
            _has_overflowed(self.dense_overflow) or _has_overflowed(self.table_overflow)
        ):
            self.discarded = True
        self.recent.clear()

    def hold(self) -> None:
        """Keep the gradient so far from being discarded."""
        self.held += self.recent
        self.recent.clear()

    def clear(self) -> None:
        """Forget the whole gradient."""
        self.held.clear()
        self.recent.clear()
        self.discarded, self.dense_overflow, self.table_overflow = False, None, None
        self.anchor.grad = self._proxy = None

    def clear_if_skipped(self) -> None:
        """Forget a gradient whose step a ``GradScaler`` skipped, lest it spoil the next."""
        if _has_overflowed(self.table_overflow):
            self.clear()

    def show(self) -> None:
        """Make the anchor's ``.grad`` stand for the gradient, if there is one."""
        if self.held or self.recent:
            self.anchor.grad = self._proxy = GradProxy.of([self], self.anchor)

    def hide(self) -> None:
        """Take the anchor's ``.grad`` away, but keep the gradient."""
        self.refresh()
        self.anchor.grad = self._proxy = None

    def _collect(self) -> None:
        """Take the gradients from the sinks of this backward, before autograd sets ``.grad``."""
        staged, self._staged = [ref() for ref in self._staged], []
        self._arrived = [part for sink in staged if sink for part in sink.take()]
        self.refresh()

    def _accumulate(self) -> None:
        """Add the collected gradients to the pending one. ``torch.autograd.grad`` skips this."""
        arrived, self._arrived = self._arrived, []
        self.clear_if_skipped()
        if arrived:
            self.recent += arrived
            self.discarded, self.dense_overflow = False, None
            self.device = arrived[-1].values.device
        self.show()


class GradientSink:
    """Receives the sparse gradient of one forward, and passes it on to the module.

    An autograd function takes ``anchor`` as an input, and returns ``report(...)`` as its gradient.
    The autograd graph owns this object, so a backward that fails leaves nothing behind.
    """

    def __init__(self, gradient: TableGradient) -> None:
        #: The dtype in which the table takes gradients.
        self.dtype, self._history = gradient.dtype, History.LOCAL
        if any(
            torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) == torch.float16
            for kind in ("cpu", "cuda")
        ):
            self._history |= History.SCALED
        self._reported: list[SparseGradient] = []
        self._gradient, self._empty = weakref.ref(gradient), gradient.anchor.detach()

    def link(self, anchor: Tensor) -> Tensor:
        """Return a copy of the anchor, whose hook runs only if a backward reaches the anchor."""
        link, this, gradient = anchor.clone(), weakref.ref(self), self._gradient

        def stage(_: Tensor) -> None:
            if (owner := gradient()) is not None:
                owner._staged.append(this)

        link.register_hook(stage)
        return link

    def report(self, rows: Tensor, values: Tensor, distinct: bool = False) -> Tensor:
        """Take over the rows' gradient, which may be changed in place, and return the link's."""
        values = values if values.dtype == self.dtype else values.to(self.dtype)
        self._reported = [SparseGradient(rows, values, self._history, distinct)]
        return torch.empty_like(self._empty)

    def take(self) -> list[SparseGradient]:
        """Return the gradients that the last backward reported, and forget them."""
        reported, self._reported = self._reported, []
        return reported


def _has_overflowed(flag: Tensor | None) -> bool:
    return flag is not None and bool(flag.item())
