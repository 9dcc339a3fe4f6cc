"""The autograd functions that reduce bags of a table's rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from dindex import _api as dx
from dindex import grad
from dindex._core.arrays import Array, Scalar, device_of, namespace
from dindex._core.opdef import no_second_derivative
from dindex._core.operands import contiguous_rows, describe_segments
from dindex._core.programs import Context, Pointer, RowsArg, program_for
from dindex._core.reducers import LINEAR
from dindex._core.segments import SegmentIndex
from dindex._eager.bags import kept_ids
from dindex._eager.checks import bag_rows, checked
from dindex._eager.index import by_ids, placed
from dindex._eager.reading import copy_rows
from dindex._kernels import backend_on
from dindex._ops.bag.api import bag_operands
from dindex._ops.reduce.programs import plan_linear_grad
from dindex._ops.segments.prepared import SegmentMode
from dindex.torch._modules.features import Features, feature_entries, pointer_to
from dindex.torch._prepared import Bags, Segments
from dindex.torch._tensors import (
    FLOAT_DTYPES,
    address_of,
    array_of,
    running_on,
    stream_of,
    tensor_of,
    torch_dtype,
)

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
    #: The indices as a flat tensor, if they are checked and a copy that the caller cannot change. A
    #: dropped entry then has the table's length as its row, and no bag ``in_result``.
    rows: Tensor | None = None
    #: For each bag of the result, which of the ``segments`` it is, if they are in another order.
    order: Array | None = None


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

    def result(self, bags: Array, entries: _Entries) -> Tensor:
        return tensor_of(bags, self.device, True)


class FeaturesCall(NamedTuple):
    """The arguments of an ``EmbeddingBagCollection``, except for the weights, and its features."""

    device: torch.device
    values: Tensor
    lengths: Tensor
    mode: SegmentMode
    features: Features

    def entries(self, table: Table, weights: Array | None) -> _Entries:
        drop = self.mode == "drop"
        rows, view, runs, ids, order = feature_entries(
            self.values, self.lengths, self.features, drop
        )
        return _Entries(view, runs, ids, drop, rows, order)

    def result(self, bags: Array, entries: _Entries) -> Tensor:
        assert entries.order is not None
        (features, samples), dtype = self.lengths.shape, torch_dtype(bags.dtype)
        result = self.values.new_empty(samples, features, bags.shape[1], dtype=dtype)
        copy_rows(bags, entries.order, pointer_to(result, "values"))
        return result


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
            entries = call.entries(table, factors := _array_or_none(weights))
            # A second check would wait for a GPU again. The CPU's costs nothing.
            drop = entries.drop or (entries.rows is not None and device.type != "cpu")
            bags = table.bag(
                entries.indices, dx.Segments(entries.segments), reduce=reduce,
                weights=factors, mode="drop" if drop else "raise", fill_value=fill_value,
                in_order=True,
            )  # fmt: skip
            if sink is not None:
                size, width = table.shape
                nbytes = entries.indices.size * width * sink.dtype.itemsize
                by_row = nbytes > UNCOALESCED_BYTES[device.type]
                if entries.rows is None:
                    entries = _kept_for_backward(entries, size, device, by_row)
                ctx.kept = sink, entries, size, reduce, by_row
                ctx.save_for_backward(weights)
            return call.result(bags, entries)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (g,), (weights,) = gradients, ctx.saved_tensors
        sink, entries, size, reduce, by_row = ctx.kept
        if g.dtype != sink.dtype:
            g = g.detach().to(torch.promote_types(g.dtype, sink.dtype))
        weights = None if weights is None else weights.detach().to(g.dtype)
        gradient = _gradient_by_row if by_row else _gradient_by_entry
        return sink.report(*gradient(entries, size, g, weights, reduce), by_row), None, None


def _kept_for_backward(
    entries: _Entries, size: int, device: torch.device, by_row: bool
) -> _Entries:
    """Copy the indices, which the caller may change, into the form that the backward takes."""
    rows = bag_rows(entries.indices, size, True, 0)
    if by_row:
        return entries._replace(indices=rows.reshape(entries.indices.shape))
    index = checked(placed(entries.in_result, rows))
    if entries.drop or index.drop:
        # Prepared segments would keep their ids, and wait until every stream can read them.
        ids = kept_ids(by_ids(replace(index, prepared=None), rows).ids, index.size, rows, size)
        index = SegmentIndex(ids, index.size, drop=True, checked=True)
        rows = namespace(rows).where(ids < 0, size, rows)
    return _Entries(rows, index, index, index.drop, tensor_of(rows, device, False))


def _gradient_by_entry(
    entries: _Entries, size: int, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return each entry's row and gradient, without waiting for a GPU. A dropped one gets zeros."""
    rows, index, count, width = entries.rows, entries.in_result, entries.indices.size, g.shape[-1]
    assert rows is not None
    if not (count and index.size):
        return rows, g.new_zeros(count, width)
    if not g.is_contiguous() or g.is_neg() or address_of(g) & 15:
        g = g.detach().clone(memory_format=torch.contiguous_format)
    device, values = device_of(entries.indices), g.new_empty(count, width)
    meta, segments = describe_segments(index, backend_on(device).pointer)
    dtype = FLOAT_DTYPES[g.dtype]
    bags = contiguous_rows(dtype, meta.size, width)
    # To count a mean's entries takes fewer launches than to group them.
    meta = meta._replace(reused=False) if meta.reused else meta
    # Autograd has selected the device and the stream of the forward.
    context = Context(partial(_allocate, values), 0 if device is None else stream_of(g))
    program_for(device, plan_linear_grad, device, reduce, bags, meta)(
        context, RowsArg(pointer_to(g, "g"), index.size, dtype.itemsize), segments,
        Pointer(values.data_ptr()),
    )  # fmt: skip
    if weights is not None:
        weights = weights.reshape(count, -1)
        values.mul_(weights.masked_fill((rows == size)[:, None], 0) if entries.drop else weights)
    return rows, values


def _allocate(like: Tensor, nbytes: int) -> tuple[Tensor, Pointer]:
    return (memory := like.new_empty(nbytes, dtype=torch.uint8)), Pointer(memory.data_ptr())


def _gradient_by_row(
    entries: _Entries, size: int, g: Tensor, weights: Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    """Return the distinct rows and their gradients."""
    # The gradient needs only the table's shape, so this takes no memory.
    table = array_of(g.new_empty_strided((size, g.shape[-1]), (0, 0)), "g")
    with running_on(g.device):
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
            indices, index, in_result, drop, *_ = entries = call.entries(table, factors)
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
            return call.result(bags, entries)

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
