"""A ``Table`` as a module. Its rows are no parameters: ``step`` trains them."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dindex._blocks.checks import bag_rows, resolve
from dindex._ops import options
from dindex._ops.bags import BAG_REDUCERS, BagReducer
from dindex._ops.gathers import ReadMode
from dindex._ops.gradients import embedding_bag as bag_gradient
from dindex._ops.index import SEGMENT_MODES, SegmentMode
from dindex._ops.inputs import integers
from dindex._ops.keys import factorize
from dindex._spec.arrays import Scalar
from dindex._spec.indexing import Lookup
from dindex.torch._functions import function_of
from dindex.torch._rules import refuse_second_derivative
from dindex.torch._segments import Segments, prepared
from dindex.torch._tensors import array_of, running_on, tensor_like, tensor_of

if TYPE_CHECKING:
    from dindex._table import Table

#: Flat rows, and a gradient for each.
_Gradients = list[tuple[Tensor, Tensor]]

_embedding_bag = function_of("embedding_bag")


class _OfTable(torch.nn.Module):
    def __init__(self, table: Table) -> None:
        super().__init__()
        self.table = table
        self._pending: _Gradients = []

    def step(self, *, lr: float | None = None) -> None:
        """Apply all gradients since the last step, if there are any, as one update of the table."""
        pending = self._pending[:]
        if pending:
            rows, g = (torch.cat(parts) for parts in zip(*pending, strict=True))
            with running_on(g.device):
                self.table.update(array_of(rows, "rows"), array_of(g, "g"), lr=lr, mode="drop")
            del self._pending[: len(pending)]

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradients since the last step. A parent module's call does not come here."""
        self._pending.clear()

    def __getstate__(self) -> dict[str, Any]:
        """A copy refers to the same rows, so it must not apply the same gradients again."""
        return {**super().__getstate__(), "_pending": []}

    def _anchor(self) -> tuple[Tensor, _Gradients]:
        """A leaf that stands for the table, and where a backward puts the table's gradient.

        That counts only if the leaf gets its own, which ``torch.autograd.grad`` never gives it.
        """
        anchor = torch.empty(0, requires_grad=True)
        latest: _Gradients = []
        anchor.register_post_accumulate_grad_hook(lambda _: self._pending.append(latest.pop()))
        return anchor, latest

    def extra_repr(self) -> str:
        return repr(self.table)


class Embedding(_OfTable):
    """Rows of a ``dindex.Table``. Call it as ``Table.lookup``, and ``step`` after a backward."""

    @torch.compiler.disable
    def forward(
        self, indices: Any, *, mode: ReadMode = "raise", fill_value: Scalar | None = None
    ) -> Tensor:
        return _Lookup.apply(
            *self._anchor(), self.table, tensor_like(indices, "indices"), mode, fill_value
        )


class EmbeddingBag(_OfTable):
    """Bags of a ``dindex.Table``. Call it as ``Table.bag``, and ``step`` after a backward."""

    def __init__(self, table: Table, reduce: BagReducer = "sum") -> None:
        super().__init__(table)
        options.choice(reduce, "reduce", BAG_REDUCERS)
        self.reduce = reduce

    @torch.compiler.disable
    def forward(
        self,
        indices: Any,
        ids: Any = None,
        num_segments: int | None = None,
        *,
        weights: Any = None,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> Tensor:
        options.choice(mode, "mode", SEGMENT_MODES)
        indices = tensor_like(indices, "indices")
        weights = None if weights is None else tensor_like(weights, "weights", indices.device)
        if ids is not None and not isinstance(ids, Segments):
            ids = Segments.from_ids(ids, num_segments, sorted=sorted, mode=mode)
        return _Bag.apply(
            *self._anchor(), weights, self, indices, ids, num_segments, sorted, mode == "drop"
        )


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        _: Tensor,
        latest: _Gradients,
        table: Table,
        indices: Tensor,
        mode: ReadMode,
        fill: Any,
    ) -> Tensor:
        with running_on(indices.device):
            given = array_of(indices, "indices")
            rows = table.lookup(given, mode=mode, fill_value=fill)
            read = resolve(given, table.shape[0], Lookup(mode, None, False))
            ctx.latest, ctx.read = latest, tensor_of(read.copy(), indices.device, False)
            return tensor_of(rows, indices.device, True)

    @staticmethod
    def backward(ctx: Any, *g: Tensor) -> tuple[Tensor | None, ...]:
        ctx.latest[:] = [(ctx.read, g[0].detach().reshape(len(ctx.read), g[0].shape[-1]).clone())]
        return torch.empty(0), *(None,) * 5


class _Bag(torch.autograd.Function):
    """The distinct rows of the batch are looked up, and serve as its table in both directions."""

    @staticmethod
    def forward(
        ctx: Any, _: Tensor, latest: _Gradients, weights: Tensor | None, module: EmbeddingBag,
        indices: Tensor, ids: Segments | None, num_segments: int | None, sorted: bool, drop: bool,
    ) -> Tensor:  # fmt: skip
        device, size = indices.device, module.table.shape[0]
        with running_on(device):
            given = integers(array_of(indices, "indices"), "indices")
            # A dropped entry gets the last place, which is past the rows that are looked up.
            places, read = factorize(bag_rows(given, size, drop, 0).reshape(given.shape))
            read = read[read < size]
            arrays = module.table.lookup(read), places, read
            rows, ctx.places, ctx.read = (tensor_of(x, device, False) for x in arrays)
        ctx.latest, ctx.reduce, ctx.ids, ctx.rows = latest, module.reduce, ids, rows
        ctx.save_for_backward(weights)
        more = {"reduce": module.reduce, "weights": weights, "sorted": sorted, "mode": "drop"}
        return _embedding_bag(rows, ctx.places, ids, num_segments, **more)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), slopes = gradients, ctx.saved_tensors, None
        if torch.is_grad_enabled() and ctx.needs_input_grad[2]:
            refuse_second_derivative()
        with running_on(g.device):
            gradient = partial(
                bag_gradient,
                array_of(g, "g"),
                array_of(ctx.rows, "table"),
                array_of(ctx.places, "indices"),
                ctx.ids and prepared(ctx.ids._tensor, ctx.ids._form),
                reduce=ctx.reduce,
                weights=None if weights is None else array_of(weights, "weights"),
                mode="drop",
            )
            used, values = (tensor_of(x, g.device, False) for x in gradient(sparse=True))
            if ctx.needs_input_grad[2]:
                slopes = tensor_of(gradient(wrt="weights"), g.device, False).to(weights)
        ctx.latest[:] = [(ctx.read[used], values)]
        return torch.empty(0), None, slopes, *(None,) * 6
