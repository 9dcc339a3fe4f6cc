"""The programs of a direct call, forward and backward, and the call's record for autograd."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import FLOAT32, FLOAT64, Constant, DType
from dindex._core.indexing import Lookup
from dindex._core.programs import (
    NULL,
    Context,
    IndexProgram,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentProgram,
    SegmentsArg,
    SegmentsMeta,
)
from dindex._core.reducers import LINEAR, REDUCERS, Grad
from dindex._eager.programs import row_address
from dindex._kernels import backend_on
from dindex._ops.bag.programs import BagGrad, plan_bag_grad
from dindex._ops.reduce.programs import plan_linear_grad
from dindex._ops.reduce.reductions import reduction_of
from dindex.torch._autograd import gradients
from dindex.torch._operators import OPERATORS
from dindex.torch._prepared import Form, Segments
from dindex.torch._tangents import refuse_forward_mode, require_no_tangent
from dindex.torch._tensors import address_of, numpy_dtype


@dataclass(slots=True)
class Call:
    """What a backward needs of its forward, but for the saved tensors themselves."""

    step: Any
    #: Autograd runs a backward on the stream of its forward.
    context: Context
    rows: RowsArg
    segments: SegmentsArg
    #: The shape of each input that may have a gradient.
    shapes: dict[str, torch.Size]
    #: The ``Segments`` that the pointers lead into, and any counts that the forward kept.
    prepared: Segments | None = None
    counts: Tensor | None = None
    form: Form = ()
    #: The names of the saved tensors, and their addresses while the pointers are good.
    names: tuple[str, ...] = ()
    addresses: tuple[int, ...] = ()

    def segments_for(self, program: SegmentProgram | BagGrad) -> SegmentsArg:
        if program.uses_csr and self.prepared:
            return self.prepared._with_csr(self.step.device)
        return self.segments

    @property
    def counts_address(self) -> Pointer:
        return NULL if self.counts is None else Pointer(self.counts.data_ptr())


@dataclass(frozen=True)
class Step:
    """The forward's program for some metadata, and the backward's once that is needed."""

    op: ClassVar[str]

    device: int | None
    rows: RowsMeta
    segments: SegmentsMeta
    #: The op's own options.
    options: dict[str, Any]
    forward: SegmentProgram

    def backward(self, call: Call, g: Tensor, wanted: Any) -> Any:
        """Return ``None`` and each input's gradient, or just ``None`` if it has no program."""
        raise NotImplementedError

    @cached_property
    def keeps_counts(self) -> bool:
        """Whether the forward can spare the backward two launches by keeping its counts."""
        divides = "reduce" in self.options and REDUCERS[self.options["reduce"]].divides
        segments = self.segments
        return divides and self.device is not None and not (segments.reused or segments.has_runs)

    @property
    def checked(self) -> SegmentsMeta:
        """The forward has checked the ids, so a backward has nothing to wait for."""
        return self.segments._replace(checked=True)

    @property
    def g(self) -> RowsMeta:
        """A gradient that has a row for each segment."""
        return _rows(self.dtype, self.segments.size, self.rows.width, 0)

    @property
    def dtype(self) -> DType:
        assert self.rows.dtype is not None
        return self.rows.dtype


@dataclass(frozen=True)
class ReduceStep(Step):
    op = "segment_reduce"

    saves_data: bool

    @cached_property
    def program(self) -> SegmentProgram:
        name = self.options["reduce"]
        if not self.saves_data:
            return plan_linear_grad(self.device, name, self.g, self.checked)
        op = reduction_of(name, self.dtype).lead.op
        assert op is not None
        planner = backend_on(self.device).plan_extreme_grad
        return planner(op, True, self.dtype, self.rows, self.checked)

    def backward(self, call: Call, g: Tensor, wanted: Any) -> Any:
        program, result, given = self.program, g.new_empty(*call.shapes["data"]), g.data_ptr()
        segments, out = call.segments_for(program), Pointer(result.data_ptr())
        if self.saves_data:
            program(call.context, call.rows, segments, out, Pointer(given))
        else:
            rows = RowsArg(Pointer(given), segments.size, call.rows.column_stride)
            program(call.context, rows, segments, out, call.counts_address)
        return None, result


@dataclass(frozen=True)
class SoftmaxStep(Step):
    op = "segment_softmax"

    @cached_property
    def program(self) -> SegmentProgram:
        wide = dtypes.widened(self.dtype)
        rows = self.rows._replace(misalignment=0, weights=wide, heads=self.rows.width)
        return backend_on(self.device).plan_softmax_grad(self.dtype, rows, self.checked)

    def backward(self, call: Call, g: Tensor, wanted: Any) -> Any:
        program, result, (_, length, stride, *_) = self.program, torch.empty_like(g), call.rows
        g = g if stride > 2 else g.float()
        rows = RowsArg(Pointer(call.addresses[1]), length, stride, NULL, Pointer(g.data_ptr()))
        program(call.context, rows, call.segments_for(program), Pointer(result.data_ptr()))
        return None, result


@dataclass(frozen=True)
class BagStep(Step):
    op = "embedding_bag"

    @cached_property
    def programs(self) -> dict[tuple[bool, ...], BagGrad]:
        """One for each set of inputs whose gradients have been wanted."""
        return {}

    def backward(self, call: Call, g: Tensor, wanted: Any) -> Any:
        if (program := self.programs.get(wanted)) is None:
            name, (_, of_table, *of_weights) = self.options["reduce"], wanted
            if self.dtype not in (FLOAT32, FLOAT64) or (self.rows.drop and REDUCERS[name].divides):
                return None
            program = self.programs[wanted] = plan_bag_grad(
                self.device, name, of_table, any(of_weights), self.rows, self.checked
            )
        table = g.new_empty(*call.shapes["table"]) if program.of_table else None
        weights = g.new_empty(*call.shapes["weights"]) if program.of_weights else None
        program(
            call.context, call.rows, call.segments_for(program), Pointer(g.data_ptr()),
            NULL if table is None else Pointer(table.data_ptr()),
            NULL if weights is None else Pointer(weights.data_ptr()), call.counts_address,
        )  # fmt: skip
        return (None, table, weights)[: len(wanted)]


@dataclass(frozen=True)
class GatherStep:
    """The backward of a gather is a sum of the rows of ``g``, with the indices as their ids."""

    op: ClassVar[str] = "gather"

    device: int | None
    g: RowsMeta
    segments: SegmentsMeta
    options: dict[str, Any]
    gather: IndexProgram

    @cached_property
    def program(self) -> SegmentProgram:
        assert self.g.dtype is not None
        planner = backend_on(self.device).plan_reduce
        return planner(reduction_of("sum", self.g.dtype), None, self.g, self.segments)

    def backward(self, call: Call, g: Tensor, wanted: Any) -> Any:
        result, segments = g.new_empty(*call.shapes["x"]), call.segments
        rows = RowsArg(Pointer(g.data_ptr()), segments.rows, self.g.column_stride)
        self.program(call.context, rows, segments, Pointer(result.data_ptr()))
        return None, result


def plan_reduce(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    segments: SegmentsMeta, reduce: str, fill: Constant | None,
) -> ReduceStep | None:  # fmt: skip
    if reduce not in REDUCERS or REDUCERS[reduce].grad not in (Grad.LINEAR, Grad.EXTREME):
        return None
    rows = _rows(numpy_dtype(dtype), length, width, misalignment)
    forward = _plan_fold(device, reduce, fill, rows, segments)
    options = _options(segments, reduce=reduce)
    return ReduceStep(device, rows, segments, options, forward, reduce not in LINEAR)


def plan_softmax(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    segments: SegmentsMeta,
) -> SoftmaxStep:  # fmt: skip
    rows = _rows(own := numpy_dtype(dtype), length, width, misalignment)
    forward = backend_on(device).plan_softmax(own, rows, segments)
    return SoftmaxStep(device, rows, segments, _options(segments), forward)


def plan_bags(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    indices: DType, heads: int, weights_misalignment: int, drop: bool, segments: SegmentsMeta,
    reduce: str, fill: Constant | None,
) -> BagStep | None:  # fmt: skip
    """With no weights there are 0 ``heads``."""
    own = numpy_dtype(dtype)
    if reduce not in LINEAR or (
        heads and (own.itemsize < 4 or misalignment or weights_misalignment)
    ):
        return None
    rows = _rows(own, length, width, misalignment)._replace(
        indices=indices, weights=own if heads else None, heads=heads or 1, drop=drop
    )
    options = _options(segments, reduce=reduce) | {"mode": "drop" if drop else "raise"}
    return BagStep(
        device, rows, segments, options, _plan_fold(device, reduce, fill, rows, segments)
    )


def plan_gather(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    indices: DType, count: int, index_misalignment: int, signed: bool,
) -> GatherStep:  # fmt: skip
    own = numpy_dtype(dtype)
    where = row_address(
        Lookup("raise", None, signed), own, (width,), None, length, indices, indices.itemsize,
        count, None, misalignment,
    )  # fmt: skip
    segments = SegmentsMeta(indices, count, length, False, True, True, signed, index_misalignment)
    gather = backend_on(device).plan_gather(where)
    return GatherStep(
        device, _rows(own, count, width, 0), segments, {"wrap_negative": signed}, gather
    )


def record(result: Tensor, call: Call, saved: dict[str, Tensor], *inputs: Tensor) -> Tensor:
    """Return ``result``, with a backward to ``inputs`` if one of them needs a gradient."""
    if (inputs[0].requires_grad or inputs[-1].requires_grad) and torch.is_grad_enabled():
        return _apply((result, call, saved), *inputs)
    for x in inputs:
        require_no_tangent(x)
    return result


class DirectCall(torch.autograd.Function):
    """The node of a call that has already run."""

    @staticmethod
    def forward(ctx: Any, done: tuple[Tensor, Call, dict[str, Tensor]], *inputs: Tensor) -> Tensor:
        result, call, saved = done
        if call.prepared:
            call.form, (saved["ids"],) = call.prepared._form, call.prepared._tensors
        ctx.call, call.names, call.addresses = call, (*saved,), (*map(_data_ptr, saved.values()),)
        ctx.save_for_backward(*saved.values())
        return result

    @staticmethod
    def backward(ctx: Any, *given: Tensor) -> Any:
        (g,), call, saved, found = given, ctx.call, ctx.saved_tensors, None
        is_direct = not (torch.compiler.is_compiling() or torch.is_grad_enabled())
        # A hook may have moved a saved tensor, and a transform may have wrapped g.
        if is_direct and (start := address_of(g)) and (*map(address_of, saved),) == call.addresses:
            require_no_tangent(g)
            if start & 15 or not g.is_contiguous() or g.is_neg():
                g = g.clone(memory_format=torch.contiguous_format)
            found = call.step.backward(call, g, ctx.needs_input_grad)
        # A graph can outlive its backward, and must not keep memory alive then.
        if call.prepared:
            call.addresses = ()
        call.prepared = call.counts = None
        return found or _by_rule(call, saved, g, ctx.needs_input_grad)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> None:
        refuse_forward_mode()


#: ``Function.apply`` only adds the unwrapping of transformed tensors, which never come this way.
_apply = cast(Any, super(torch.autograd.Function, DirectCall)).apply
_data_ptr = Tensor.data_ptr


def _by_rule(call: Call, saved: tuple[Tensor, ...], g: Tensor, wanted: Any) -> Any:
    """Run the backward that the op defines, which autograd can differentiate and compile."""
    operator, shapes = OPERATORS[call.step.op], call.shapes
    arguments = {name: value for name, value in operator.defaults.items() if name not in shapes}
    arguments |= call.step.options | dict(zip(call.names, saved, strict=True))
    arguments |= {"num_segments": call.segments.size, "form": call.form}
    arguments["wanted"] = [name for name, needed in zip(shapes, wanted[1:], strict=True) if needed]
    metas = {name: (shape, g.dtype, g.device) for name, shape in shapes.items()}
    return None, *map(gradients(operator, arguments, metas, g).get, shapes)


def _rows(dtype: DType, length: int, width: int, misalignment: int) -> RowsMeta:
    return RowsMeta(dtype, length, width, width * dtype.itemsize, dtype.itemsize, misalignment)


def _options(segments: SegmentsMeta, **more: Any) -> dict[str, Any]:
    return {"sorted": segments.sorted, "mode": "drop" if segments.drop else "raise", **more}


def _plan_fold(
    device: int | None, reduce: str, fill: Constant | None, rows: RowsMeta, segments: SegmentsMeta
) -> SegmentProgram:
    assert rows.dtype is not None
    reduction = reduction_of(reduce, rows.dtype, counted=fill is not None)
    return backend_on(device).plan_reduce(reduction, fill, rows, segments)
