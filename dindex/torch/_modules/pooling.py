"""The autograd functions that reduce bags of a table's rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from dindex import _api as dx
from dindex import grad
from dindex._core.arrays import Array, Scalar, device_of, namespace
from dindex._core.opdef import no_second_derivative
from dindex._core.reducers import LINEAR
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows, checked
from dindex._eager.features import feature_entries
from dindex._eager.index import by_ids, placed
from dindex._eager.programs import run_over_segments
from dindex._eager.rows import aligned
from dindex._kernels import backend_of
from dindex._ops.bag.api import bag_operands
from dindex._ops.reduce.programs import plan_linear_grad
from dindex._ops.segments.prepared import SegmentMode
from dindex.torch._prepared import Bags, Segments
from dindex.torch._tensors import array_of, running_on, tensor_of

if TYPE_CHECKING:
    from dindex._table import Table
    from dindex.torch._modules.gradient import GradientSink

#: A gradient of up to this many bytes has a row for each entry, and the step adds up equal rows. A
#: larger one is coalesced in the backward, which saves memory but makes a GPU wait to count rows.
UNCOALESCED_BYTES = {"cpu": 0, "cuda": 512 << 20}


class _Entries(NamedTuple):
    """The entries of some bags, as arrays whose shapes are checked."""

    indices: Array
    segments: SegmentIndex
    #: The same bags, numbered as they stand in the module's result.
    in_result: SegmentIndex
    #: Whether an entry whose index is out of range is skipped.
    drop: bool
    #: Whether the indices are checked, and a copy that the caller cannot change. A dropped entry
    #: then has the table's length as its index, and no bag ``in_result``.
    resolved: bool = False


class BagCall(NamedTuple):
    """The arguments of an ``EmbeddingBag``, except for the weights."""

    indices: Tensor | Bags
    ids: Segments | None
    num_segments: int | None
    sorted: bool
    mode: SegmentMode

    @property
    def device(self) -> torch.device:
        return (self.indices._tensors[0] if isinstance(self.indices, Bags) else self.indices).device

    def entries(self, table: Table, weights: Array | None) -> _Entries:
        given = self.indices
        _, indices, _, index, drop = bag_operands(
            table._schema.placeholder,
            given._for_arrays() if isinstance(given, Bags) else array_of(given, "indices"),
            weights, self.ids and self.ids._for_arrays(), self.num_segments, self.sorted, self.mode,
        )  # fmt: skip
        return _Entries(indices, index, index, drop)

    def result(self, bags: Array) -> Tensor:
        return tensor_of(bags, self.device, True)


class FeaturesCall(NamedTuple):
    """The arguments of an ``EmbeddingBagCollection``, except for the weights, and its features."""

    device: torch.device
    values: Tensor
    lengths: Tensor
    mode: SegmentMode
    edges: Array
    names: Sequence[str]

    def entries(self, table: Table, weights: Array | None) -> _Entries:
        values, lengths = array_of(self.values, "values"), array_of(self.lengths, "lengths")
        drop = self.mode == "drop"
        return _Entries(*feature_entries(values, lengths, self.edges, self.names, drop), drop, True)

    def result(self, bags: Array) -> Tensor:
        by_feature = tensor_of(bags.reshape(*self.lengths.shape, bags.shape[1]), self.device, False)
        return by_feature.transpose(0, 1).clone(memory_format=torch.contiguous_format)


def pool(
    link: Tensor | None, sink: GradientSink | None, weights: Tensor | None, table: Table,
    call: BagCall | FeaturesCall, reduce: str, fill_value: Scalar | None,
) -> Tensor:  # fmt: skip
    """Return the bags, as the call arranges them."""
    trains_weights = weights is not None and weights.requires_grad and torch.is_grad_enabled()
    needs_rows = trains_weights or (sink is not None and reduce not in LINEAR)
    function = _PoolDistinctRows if needs_rows else _PoolInTable
    return function.apply(link, weights, (sink, table, call, reduce, fill_value))


class _PoolInTable(torch.autograd.Function):
    """Lets the table reduce the bags, for a backward that does not depend on the rows' values."""

    @staticmethod
    def forward(ctx: Any, link: Tensor | None, weights: Tensor | None, others: Any) -> Tensor:
        sink, table, call, reduce, fill_value = others
        with running_on(device := call.device):
            entries, size = call.entries(table, factors := _array_or_none(weights)), table.shape[0]
            # A second check would wait for a GPU again. The CPU's costs nothing.
            drop = entries.drop or (entries.resolved and device.type != "cpu")
            bags = table.bag(
                indices := entries.indices, dx.Segments(entries.segments), reduce=reduce,
                weights=factors, mode="drop" if drop else "raise", fill_value=fill_value,
                in_order=True,
            )  # fmt: skip
            if sink is not None:
                if not entries.resolved:
                    # This makes a copy, so the caller may change the indices before the backward.
                    rows = bag_rows(indices, size, True, 0).reshape(indices.shape)
                    entries = entries._replace(indices=rows)
                ctx.kept = sink, entries, size, reduce
                ctx.save_for_backward(weights)
            return call.result(bags)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), (sink, entries, size, reduce) = gradients, ctx.saved_tensors, ctx.kept
        if g.dtype != sink.dtype:
            g = g.detach().to(torch.promote_types(g.dtype, sink.dtype))
        weights = None if weights is None else weights.detach().to(g.dtype)
        nbytes = entries.indices.size * g.shape[-1] * g.element_size()
        coalesces = nbytes > UNCOALESCED_BYTES[(device := g.device).type]
        with running_on(device):
            gradient = _gradient_by_row if coalesces else _gradient_by_entry
            rows, values = gradient(entries, size, g, weights, reduce)
        return sink.report(rows, values, distinct=coalesces), None, None


def _gradient_by_entry(
    entries: _Entries, size: int, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return each entry's row and gradient, without waiting for a GPU. A dropped one gets zeros."""
    rows, index, count = entries.indices, entries.in_result, entries.indices.size
    drops = entries.drop or index.drop
    if not entries.resolved:
        index = checked(placed(index, rows := rows.ravel()))
        if drops:
            # Prepared segments would keep their ids, and wait until every stream can read them.
            ids = kept_ids(by_ids(replace(index, prepared=None), rows).ids, index.size, rows, size)
            index = SegmentIndex(ids, index.size, drop=True, checked=True)
            rows = namespace(rows).where(ids < 0, size, rows)
    named = tensor_of(rows, g.device, False)
    if not (count and index.size):
        return named, g.new_zeros(count, g.shape[-1])
    values, source = g.new_empty(count, g.shape[-1]), RowSource(aligned(_bags_of(g)))
    options, out = (device_of(rows), reduce), array_of(values, "g")
    run_over_segments(backend_of(rows), plan_linear_grad, options, source, index, out)
    if weights is not None:
        weights = weights.reshape(count, -1)
        values.mul_(weights.masked_fill((named == size)[:, None], 0) if drops else weights)
    return named, values


def _gradient_by_row(
    entries: _Entries, size: int, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their gradients."""
    # The gradient needs only the table's shape, so this takes no memory.
    table = array_of(g.new_empty_strided((size, g.shape[-1]), (0, 0)), "g")
    rows, values = grad.embedding_bag(
        _bags_of(g), table, entries.indices, dx.Segments(entries.in_result), reduce=reduce,
        weights=_array_or_none(weights), mode="drop" if entries.drop else "raise", sparse=True,
    )  # fmt: skip
    return tensor_of(rows, g.device, False), tensor_of(values, g.device, False)


class _PoolDistinctRows(torch.autograd.Function):
    """Looks up the batch's distinct rows, which serve as its table in both directions.

    The gradient of a weight, a minimum or a maximum depends on the rows as the forward saw them.
    """

    @staticmethod
    def forward(ctx: Any, link: Tensor | None, weights: Tensor | None, others: Any) -> Tensor:
        sink, table, call, reduce, fill_value = others
        with running_on(call.device):
            factors, size = _array_or_none(weights), table.shape[0]
            indices, index, in_result, drop, _ = call.entries(table, factors)
            # A dropped entry gets the last place, which is past the rows that are looked up.
            places, read = dx.factorize(bag_rows(indices, size, drop, 0).reshape(indices.shape))
            ctx.sink, ctx.read = sink, read[read < size]
            ctx.inputs = (rows := table.lookup(ctx.read)), places, dx.Segments(in_result)
            ctx.options = {"reduce": reduce, "mode": "drop"}
            ctx.save_for_backward(weights)
            bags = dx.embedding_bag(
                rows, places, dx.Segments(index), weights=factors, fill_value=fill_value,
                **ctx.options,
            )  # fmt: skip
            return call.result(bags)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,), of_link, of_weights = gradients, ctx.saved_tensors, None, None
        if torch.is_grad_enabled() and ctx.needs_input_grad[1]:
            no_second_derivative()
        with running_on(g.device):
            gradient = partial(
                grad.embedding_bag, _bags_of(g), *ctx.inputs,
                weights=_array_or_none(weights), **ctx.options,
            )  # fmt: skip
            if ctx.sink is not None:
                used, sums = gradient(sparse=True)
                rows, values = (tensor_of(x, g.device, False) for x in (ctx.read[used], sums))
                of_link = ctx.sink.report(rows, values, distinct=True)
            if ctx.needs_input_grad[1]:
                of_weights = tensor_of(gradient(wrt="weights"), g.device, False).to(weights)
        return of_link, of_weights, None


def _array_or_none(weights: Tensor | None) -> Array | None:
    return None if weights is None else array_of(weights, "weights")


def _bags_of(g: Tensor) -> Array:
    """Return the gradient of a module's result, with a row for each bag."""
    return array_of(g, "g").reshape(-1, g.shape[-1])
