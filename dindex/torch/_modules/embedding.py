"""The modules for rows and for bags of a table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from dindex._core.arrays import Scalar
from dindex._core.indexing import Lookup
from dindex._eager.checks import resolve
from dindex._ops import options
from dindex._ops.bag.api import BAG_REDUCERS, BagReducer
from dindex._ops.gather.api import ReadMode
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode
from dindex.torch._modules.base import TableModule
from dindex.torch._modules.pooling import BagCall, FeaturesCall, pool
from dindex.torch._prepared import Bags, Segments
from dindex.torch._tensors import INDEX_DTYPES, array_of, running_on, tensor_like, tensor_of

if TYPE_CHECKING:
    from dindex._table import Table
    from dindex.torch._modules.gradient import GradientSink


class Embedding(TableModule):
    """Looks up rows of a ``dindex.Table``, as ``nn.Embedding`` does. Call it as ``Table.lookup``.

    After a backward, the module's ``step`` or a ``TableOptimizer`` updates the table.
    """

    @torch.compiler.disable
    def forward(
        self, indices: Any, *, mode: ReadMode = "raise", fill_value: Scalar | None = None
    ) -> Tensor:
        if isinstance(indices, Bags):
            raise TypeError("an Embedding looks up plain indices: give Bags to an EmbeddingBag")
        indices = tensor_like(indices, "indices")
        rows = _LookUpRows.apply(*self._open_sink(), self.table, indices, mode, fill_value)
        return self._in_module_dtype(rows)


class BagModule(TableModule):
    """The base class of the modules that reduce bags."""

    #: The value for pickles that have none.
    fill_value: Scalar | None = 0

    def __init__(
        self, table: Table, reduce: BagReducer = "sum", *, fill_value: Scalar | None = 0
    ) -> None:
        super().__init__(table)
        options.choice(reduce, "reduce", BAG_REDUCERS)
        self.reduce, self.fill_value = reduce, fill_value

    def _pool(self, call: BagCall | FeaturesCall, weights: Any) -> Tensor:
        # An empty sum is 0 already, and a fill value would make it count its entries.
        fill = None if (self.reduce, self.fill_value) == ("sum", 0) else self.fill_value
        weights = None if weights is None else tensor_like(weights, "weights").to(call.device)
        bags = pool(*self._open_sink(), weights, self.table, call, self.reduce, fill)
        return self._in_module_dtype(bags)


class EmbeddingBag(BagModule):
    """Reduces bags of a ``dindex.Table``, as ``nn.EmbeddingBag`` does. Call it as ``Table.bag``.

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
        if not isinstance(indices, Bags):
            indices = tensor_like(indices, "indices")
        elif ids is not None or offsets is not None:
            raise TypeError(
                "Bags have their own ids, so ids or offsets cannot be given beside them"
            )
        if offsets is not None:
            if ids is not None:
                raise TypeError("give ids or offsets, not both")
            ids = _segments_from_starts(integer_tensor(offsets, "offsets"), indices)
        elif ids is not None and not isinstance(ids, Segments):
            ids = Segments.from_ids(ids, num_segments, sorted=sorted, mode=mode)
        call = BagCall(indices, ids, num_segments, sorted, mode)
        if ids and not (source := ids._tensors[0]).is_cpu and source.device != call.device:
            raise TypeError(f"indices is on {call.device}, but ids is on {source.device}")
        return self._pool(call, weights)


def integer_tensor(given: Any, name: str) -> Tensor:
    """Return an input as a tensor of integers, or raise ``TypeError``."""
    x = tensor_like(given, name)
    if x.dtype in INDEX_DTYPES:
        return x
    if x.numel() or isinstance(given, Tensor):
        raise TypeError(f"{name} must be integers, not {x.dtype}")
    return x.long()


def _segments_from_starts(starts: Tensor, indices: Tensor) -> Segments:
    if indices.ndim != 1 or starts.ndim != 1:
        raise ValueError(
            "with offsets, both indices and offsets have one axis, "
            f"not the shapes {tuple(indices.shape)} and {tuple(starts.shape)}"
        )
    starts = starts.to(indices.device, torch.int64)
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
                # The lookup has checked the indices, and "fill" copies them with no other check.
                read = resolve(
                    given, size, Lookup("fill" if mode == "raise" else mode, None, False)
                )
                ctx.sink, ctx.read = sink, tensor_of(read, indices.device, False)
                ctx.filled = ctx.read == size if mode == "fill" else None
            return tensor_of(rows, indices.device, True)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        g = gradients[0].detach()
        values = g.to(ctx.sink.dtype, copy=True, memory_format=torch.contiguous_format)
        values = values.view(len(ctx.read), g.shape[-1])
        if ctx.filled is not None:
            values.masked_fill_(ctx.filled[:, None], 0)
        return ctx.sink.report(ctx.read, values), *(None,) * 5
