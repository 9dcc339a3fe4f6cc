"""The modules for rows and for bags of a table."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dindex._core import indexing
from dindex._core.arrays import Scalar
from dindex._core.opdef import no_second_derivative
from dindex._eager.checks import bag_rows, resolve
from dindex._ops import options
from dindex._ops.bag.api import BAG_REDUCERS, BagReducer
from dindex._ops.bag.grad import embedding_bag as bag_gradient
from dindex._ops.gather.api import ReadMode
from dindex._ops.inputs import integers
from dindex._ops.keys.api import factorize
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode
from dindex.torch._functions import function_of
from dindex.torch._modules.base import TableModule
from dindex.torch._prepared import Segments
from dindex.torch._tensors import array_of, running_on, tensor_like, tensor_of

if TYPE_CHECKING:
    from dindex._table import Table
    from dindex.torch._modules.gradient import GradientSink

_embedding_bag = function_of("embedding_bag")


class Embedding(TableModule):
    """Rows of a ``dindex.Table``, as ``nn.Embedding`` gives them. Call it as ``Table.lookup``.

    After a backward, the module's ``step`` or a ``TableOptimizer`` updates the table.
    """

    @torch.compiler.disable
    def forward(
        self, indices: Any, *, mode: ReadMode = "raise", fill_value: Scalar | None = None
    ) -> Tensor:
        indices = tensor_like(indices, "indices")
        rows = _LookUpRows.apply(*self._open_sink(), self.table, indices, mode, fill_value)
        return self._in_module_dtype(rows)


class EmbeddingBag(TableModule):
    """Bags of a ``dindex.Table``, as ``nn.EmbeddingBag`` gives them. Call it as ``Table.bag``.

    After a backward, the module's ``step`` or a ``TableOptimizer`` updates the table.

    Parameters
    ----------
    table
        The rows to pick from.
    reduce
        The reducer of a bag.
    fill_value
        The value of an empty bag. ``None`` leaves it to the reducer, so that a mean is NaN.
    """

    #: The value for pickles that have none.
    fill_value: Scalar | None = 0

    def __init__(
        self, table: Table, reduce: BagReducer = "sum", *, fill_value: Scalar | None = 0
    ) -> None:
        super().__init__(table)
        options.choice(reduce, "reduce", BAG_REDUCERS)
        self.reduce, self.fill_value = reduce, fill_value

    @torch.compiler.disable
    def forward(
        self,
        indices: Any,
        ids: Any = None,
        num_segments: int | None = None,
        *,
        offsets: Any = None,
        weights: Any = None,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> Tensor:
        """Reduce the bags. In place of ``ids``, ``offsets`` may give the start of each."""
        options.choice(mode, "mode", SEGMENT_MODES)
        indices = tensor_like(indices, "indices")
        weights = None if weights is None else tensor_like(weights, "weights", indices.device)
        if offsets is not None:
            if ids is not None:
                raise TypeError("give ids or offsets, not both")
            ids = _segments_from_starts(tensor_like(offsets, "offsets", indices.device), indices)
        elif ids is not None and not isinstance(ids, Segments):
            ids = Segments.from_ids(ids, num_segments, sorted=sorted, mode=mode)
        # An empty sum is 0 already, and a fill value would make it count its entries.
        fill = None if (self.reduce, self.fill_value) == ("sum", 0) else self.fill_value
        settings = {"reduce": self.reduce, "sorted": sorted, "fill_value": fill}
        bags = _PoolDistinctRows.apply(
            *self._open_sink(), weights, self.table, indices, ids, num_segments, mode, settings
        )
        return self._in_module_dtype(bags)


def _segments_from_starts(starts: Tensor, indices: Tensor) -> Segments:
    if indices.ndim != 1 or starts.ndim != 1:
        raise ValueError(
            "with offsets, both indices and offsets have one axis, "
            f"not the shapes {tuple(indices.shape)} and {tuple(starts.shape)}"
        )
    if starts.is_floating_point() or starts.is_complex() or starts.dtype == torch.bool:
        raise TypeError(f"offsets must be integers, not {starts.dtype}")
    starts = starts.long()
    return Segments.from_offsets(torch.cat([starts, starts.new_full((1,), len(indices))]))


class _LookUpRows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        link: Tensor | None,
        sink: GradientSink | None,
        table: Table,
        indices: Tensor,
        mode: ReadMode,
        fill: Any,
    ) -> Tensor:
        size = table.shape[0]
        with running_on(indices.device):
            given = array_of(indices, "indices")
            rows = table.lookup(given, mode=mode, fill_value=fill)
            if sink is not None:
                read = resolve(given, size, indexing.Lookup(mode, None, False))
                ctx.sink, ctx.read = sink, tensor_of(read.copy(), indices.device, False)
                ctx.kept = ctx.read < size if mode == "fill" else slice(None)
            return tensor_of(rows, indices.device, True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        g = gradients[0].reshape(len(ctx.read), gradients[0].shape[-1])
        return ctx.sink.report(ctx.read[ctx.kept], g[ctx.kept]), *(None,) * 5


class _PoolDistinctRows(torch.autograd.Function):
    """The distinct rows of the batch are looked up, and serve as its table in both directions."""

    @staticmethod
    def forward(
        ctx: Any,
        link: Tensor | None,
        sink: GradientSink | None,
        weights: Tensor | None,
        table: Table,
        indices: Tensor,
        ids: Segments | None,
        num_segments: int | None,
        mode: SegmentMode,
        settings: dict[str, Any],
    ) -> Tensor:
        device, size = indices.device, table.shape[0]
        with running_on(device):
            given = integers(array_of(indices, "indices"), "indices")
            # A dropped entry gets the last place, which is past the rows that are looked up.
            places, read = factorize(bag_rows(given, size, mode == "drop", 0).reshape(given.shape))
            read = read[read < size]
            arrays = table.lookup(read), places, read
            ctx.rows, ctx.places, ctx.read = (tensor_of(x, device, False) for x in arrays)
        ctx.sink, ctx.reduce, ctx.ids = sink, settings["reduce"], ids
        ctx.save_for_backward(weights)
        return _embedding_bag(
            ctx.rows, ctx.places, ids, num_segments, weights=weights, mode="drop", **settings
        )

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), of_link, of_weights = gradients, ctx.saved_tensors, None, None
        if torch.is_grad_enabled() and ctx.needs_input_grad[2]:
            no_second_derivative()
        with running_on(g.device):
            gradient = partial(
                bag_gradient,
                array_of(g, "g"),
                array_of(ctx.rows, "table"),
                array_of(ctx.places, "indices"),
                ctx.ids and ctx.ids._for_arrays(),
                reduce=ctx.reduce,
                weights=None if weights is None else array_of(weights, "weights"),
                mode="drop",
            )
            if ctx.sink is not None:
                used, values = (tensor_of(x, g.device, False) for x in gradient(sparse=True))
                of_link = ctx.sink.report(ctx.read[used], values, distinct=True)
            if ctx.needs_input_grad[2]:
                of_weights = tensor_of(gradient(wrt="weights"), g.device, False).to(weights)
        return of_link, None, of_weights, *(None,) * 6
