"""The autograd functions that reduce bags of a table's rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dindex import _api as dx
from dindex import grad
from dindex._core.arrays import Array, Scalar, namespace
from dindex._core.opdef import no_second_derivative
from dindex._core.reducers import LINEAR
from dindex._core.segments import SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows
from dindex._eager.index import by_ids
from dindex._ops.bag.api import BagOperands, bag_operands
from dindex._ops.segments.prepared import SegmentMode
from dindex.torch._prepared import Bags, Segments
from dindex.torch._tensors import array_of, running_on, tensor_of

if TYPE_CHECKING:
    from dindex._table import Table
    from dindex.torch._modules.gradient import GradientSink

#: A gradient of up to this many bytes has a row for each entry, and the step adds up equal rows. A
#: larger one is coalesced in the backward, which saves memory but makes a GPU wait to count rows.
UNCOALESCED_BYTES = {"cpu": 0, "cuda": 512 << 20}


class BagCall(NamedTuple):
    """The arguments of a module's bags, except for the weights."""

    indices: Tensor | Bags
    ids: Segments | None
    num_segments: int | None
    sorted: bool
    mode: SegmentMode
    reduce: str
    fill_value: Scalar | None

    @property
    def device(self) -> torch.device:
        return (self.indices._tensors[0] if isinstance(self.indices, Bags) else self.indices).device

    def operands(self, table: Table, weights: Tensor | None) -> BagOperands:
        """Return the inputs as arrays whose shapes are checked. Call it within ``running_on``."""
        given = self.indices
        return bag_operands(
            np.broadcast_to(np.zeros((), table.dtype), table.shape),
            given._for_arrays() if isinstance(given, Bags) else array_of(given, "indices"),
            _array_or_none(weights), self.ids and self.ids._for_arrays(), self.num_segments,
            self.sorted, self.mode,
        )  # fmt: skip


def pool(
    link: Tensor | None, sink: GradientSink | None, weights: Tensor | None, table: Table,
    call: BagCall,
) -> Tensor:  # fmt: skip
    """Return the bags. On the CPU they are in NumPy's memory."""
    trains_weights = weights is not None and weights.requires_grad and torch.is_grad_enabled()
    needs_rows = trains_weights or (sink is not None and call.reduce not in LINEAR)
    function = _PoolDistinctRows if needs_rows else _PoolInTable
    return function.apply(link, sink, weights, table, call)


class _PoolInTable(torch.autograd.Function):
    """Lets the table reduce the bags, for a backward that does not depend on the rows' values."""

    @staticmethod
    def forward(
        ctx: Any, link: Tensor | None, sink: GradientSink | None, weights: Tensor | None,
        table: Table, call: BagCall,
    ) -> Tensor:  # fmt: skip
        with running_on(device := call.device):
            _, indices, factors, index, drop = call.operands(table, weights)
            bags = table.bag(
                indices, dx.Segments(index), reduce=call.reduce, weights=factors,
                mode="drop" if drop else "raise", fill_value=call.fill_value, in_order=True,
            )  # fmt: skip
            if sink is not None:
                # This makes a copy, so the caller may change the indices before the backward.
                rows = bag_rows(indices, table.shape[0], True, 0).reshape(indices.shape)
                ctx.sink, ctx.entries = sink, _BagEntries(rows, index, drop, table.shape[0])
                ctx.reduce = call.reduce
                ctx.save_for_backward(weights)
            return tensor_of(bags, device, False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), entries = gradients, ctx.saved_tensors, ctx.entries
        g = g.detach().to(torch.promote_types(g.dtype, ctx.sink.dtype))
        weights = None if weights is None else weights.detach().to(g.dtype)
        nbytes = entries.rows.size * g.shape[1] * g.element_size()
        coalesces = nbytes > UNCOALESCED_BYTES[g.device.type]
        with running_on(g.device):
            gradient = _gradient_by_row if coalesces else _gradient_by_entry
            rows, values = gradient(entries, g, weights, ctx.reduce)
        return ctx.sink.report(rows, values, distinct=coalesces), *(None,) * 4


class _BagEntries(NamedTuple):
    """The checked entries of some bags, as arrays."""

    #: In the shape of the indices. An entry whose index was out of range has the row ``size``.
    rows: Array
    segments: SegmentIndex
    drop: bool
    size: int


def _gradient_by_entry(
    entries: _BagEntries, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return each entry's row and gradient, without waiting for a GPU. A dropped one gets zeros."""
    (rows, index, drop, size), count, width = entries, entries.rows.size, g.shape[1]
    rows, dropped = rows.ravel(), None
    if drop or index.drop:
        # Prepared segments would keep their ids, and wait until every stream can read them.
        ids = kept_ids(by_ids(replace(index, prepared=None), rows).ids, index.size, rows, size)
        index, dropped = SegmentIndex(ids, index.size, drop=True), ids < 0
        rows = namespace(rows).where(dropped, size, rows)
    data = _placeholder(g, *index.labelled, width)
    found = grad.segment_reduce(array_of(g, "g"), data, dx.Segments(index), reduce=reduce)
    values = tensor_of(found, g.device, False).view(count, width)
    if weights is not None and count:
        weights = weights.reshape(count, -1)
        if dropped is not None:
            weights = weights.masked_fill(tensor_of(dropped, g.device, False)[:, None], 0)
        values.mul_(weights)
    return tensor_of(rows, g.device, False), values


def _gradient_by_row(
    entries: _BagEntries, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their gradients."""
    rows, values = grad.embedding_bag(
        array_of(g, "g"), _placeholder(g, entries.size, g.shape[1]), entries.rows,
        dx.Segments(entries.segments), reduce=reduce, weights=_array_or_none(weights),
        mode="drop" if entries.drop else "raise", sparse=True,
    )  # fmt: skip
    return tensor_of(rows, g.device, False), tensor_of(values, g.device, False)


class _PoolDistinctRows(torch.autograd.Function):
    """Looks up the batch's distinct rows, which serve as its table in both directions.

    The gradient of a weight, a minimum or a maximum depends on the rows as the forward saw them.
    """

    @staticmethod
    def forward(
        ctx: Any, link: Tensor | None, sink: GradientSink | None, weights: Tensor | None,
        table: Table, call: BagCall,
    ) -> Tensor:  # fmt: skip
        with running_on(device := call.device):
            (_, indices, factors, index, drop), size = call.operands(table, weights), table.shape[0]
            # A dropped entry gets the last place, which is past the rows that are looked up.
            places, read = dx.factorize(bag_rows(indices, size, drop, 0).reshape(indices.shape))
            ctx.sink, ctx.read = sink, read[read < size]
            ctx.inputs = table.lookup(ctx.read), places, dx.Segments(index)
            ctx.options = {"reduce": call.reduce, "mode": "drop"}
            ctx.save_for_backward(weights)
            bags = dx.embedding_bag(
                *ctx.inputs, weights=factors, fill_value=call.fill_value, **ctx.options
            )
            return tensor_of(bags, device, False)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), of_link, of_weights = gradients, ctx.saved_tensors, None, None
        if torch.is_grad_enabled() and ctx.needs_input_grad[2]:
            no_second_derivative()
        with running_on(g.device):
            gradient = partial(
                grad.embedding_bag, array_of(g, "g"), *ctx.inputs,
                weights=_array_or_none(weights), **ctx.options,
            )  # fmt: skip
            if ctx.sink is not None:
                used, sums = gradient(sparse=True)
                rows, values = (tensor_of(x, g.device, False) for x in (ctx.read[used], sums))
                of_link = ctx.sink.report(rows, values, distinct=True)
            if ctx.needs_input_grad[2]:
                of_weights = tensor_of(gradient(wrt="weights"), g.device, False).to(weights)
        return of_link, None, of_weights, None, None


def _array_or_none(weights: Tensor | None) -> Array | None:
    return None if weights is None else array_of(weights, "weights")


def _placeholder(like: Tensor, *shape: int) -> Array:
    """Return an array that takes no memory, for a gradient that needs only its input's shape."""
    return array_of(like.new_empty_strided(shape, (0,) * len(shape)), "g")
