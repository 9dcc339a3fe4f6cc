"""The forward's program of a direct call, paired with that of its backward."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from dindex._core import dtypes
from dindex._core.dtypes import FLOAT32, FLOAT64, Constant, DType
from dindex._core.operands import contiguous_rows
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
from dindex._core.reducers import LINEAR, REDUCERS, Grad, reducers_with
from dindex._kernels import backend_on
from dindex._ops import direct
from dindex._ops.bag.programs import BagGrad, plan_bag_grad
from dindex._ops.reduce.programs import plan_linear_grad
from dindex._ops.reduce.reductions import reduction_of
from dindex.torch._prepared import Segments, Spec
from dindex.torch._tensors import numpy_dtype

#: The reducers whose backward is a program. Their result has the dtype of float data.
DIRECT_REDUCERS = frozenset(
    reducers_with(lambda reducer: reducer.grad in (Grad.LINEAR, Grad.EXTREME))
)


@dataclass(slots=True)
class SavedCall:
    """What a backward needs of its forward, but for the saved tensors themselves."""

    programs: Any
    #: Autograd runs a backward on the stream of its forward.
    context: Context
    rows: RowsArg
    segments: SegmentsArg
    #: The shape of each input that may have a gradient.
    shapes: dict[str, torch.Size]
    #: The ``Segments`` that the pointers lead into, and any counts that the forward kept.
    prepared: Segments | None = None
    counts: Tensor | None = None
    spec: Spec = ()
    #: The names of the saved tensors, and their addresses while the pointers are good.
    names: tuple[str, ...] = ()
    addresses: tuple[int, ...] = ()

    def segments_for(self, program: SegmentProgram | BagGrad) -> SegmentsArg:
        if program.uses_csr and self.prepared:
            return self.prepared._with_csr(self.programs.device)
        return self.segments

    @property
    def counts_address(self) -> Pointer:
        return NULL if self.counts is None else Pointer(self.counts.data_ptr())


@dataclass(frozen=True)
class Differentiable:
    """The forward's program for some metadata, and the backward's once that is needed."""

    op: ClassVar[str]

    device: int | None
    rows: RowsMeta
    segments: SegmentsMeta
    #: The op's own options.
    options: dict[str, Any]
    forward: SegmentProgram

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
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
        return contiguous_rows(self.dtype, self.segments.size, self.rows.width)

    @property
    def dtype(self) -> DType:
        assert self.rows.dtype is not None
        return self.rows.dtype


@dataclass(frozen=True)
class DifferentiableReduce(Differentiable):
    op = "segment_reduce"

    saves_data: bool

    @cached_property
    def backward_program(self) -> SegmentProgram:
        name = self.options["reduce"]
        if not self.saves_data:
            return plan_linear_grad(self.device, name, self.g, self.checked)
        op = reduction_of(name, self.dtype).lead.op
        assert op is not None
        planner = backend_on(self.device).plan_extreme_grad
        return planner(op, True, self.dtype, self.rows, self.checked)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        program, result, given = (
            self.backward_program,
            g.new_empty(*call.shapes["data"]),
            g.data_ptr(),
        )
        segments, out = call.segments_for(program), Pointer(result.data_ptr())
        if self.saves_data:
            program(call.context, call.rows, segments, out, Pointer(given))
        else:
            rows = RowsArg(Pointer(given), segments.size, call.rows.column_stride)
            program(call.context, rows, segments, out, call.counts_address)
        return None, result


@dataclass(frozen=True)
class DifferentiableSoftmax(Differentiable):
    op = "segment_softmax"

    @cached_property
    def backward_program(self) -> SegmentProgram:
        wide = dtypes.widened(self.dtype)
        rows = self.rows._replace(misalignment=0, weights=wide, heads=self.rows.width)
        return backend_on(self.device).plan_softmax_grad(self.dtype, rows, self.checked)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        program, result, (_, length, stride, *_) = (
            self.backward_program,
            torch.empty_like(g),
            call.rows,
        )
        g = g if stride > 2 else g.float()
        rows = RowsArg(Pointer(call.addresses[1]), length, stride, NULL, Pointer(g.data_ptr()))
        program(call.context, rows, call.segments_for(program), Pointer(result.data_ptr()))
        return None, result


@dataclass(frozen=True)
class DifferentiableBag(Differentiable):
    op = "embedding_bag"

    @cached_property
    def backwards(self) -> dict[tuple[bool, ...], BagGrad]:
        """One for each set of inputs whose gradients have been wanted."""
        return {}

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        if (program := self.backwards.get(wanted)) is None:
            name, (_, of_table, *of_weights) = self.options["reduce"], wanted
            if self.dtype not in (FLOAT32, FLOAT64) or (self.rows.drop and REDUCERS[name].divides):
                return None
            program = self.backwards[wanted] = plan_bag_grad(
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
class DifferentiableGather:
    """The backward of a gather is a sum of the rows of ``g``, with the indices as their ids."""

    op: ClassVar[str] = "gather"

    device: int | None
    g: RowsMeta
    segments: SegmentsMeta
    options: dict[str, Any]
    gather: IndexProgram

    @cached_property
    def backward_program(self) -> SegmentProgram:
        assert self.g.dtype is not None
        planner = backend_on(self.device).plan_reduce
        return planner(reduction_of("sum", self.g.dtype), None, self.g, self.segments)

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        result, segments = g.new_empty(*call.shapes["x"]), call.segments
        rows = RowsArg(Pointer(g.data_ptr()), segments.rows, self.g.column_stride)
        self.backward_program(call.context, rows, segments, Pointer(result.data_ptr()))
        return None, result


def plan_reduce(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    segments: SegmentsMeta, reduce: str, fill: Constant | None,
) -> DifferentiableReduce:  # fmt: skip
    rows = contiguous_rows(numpy_dtype(dtype), length, width, misalignment)
    forward, _ = direct.plan_fold(device, reduce, fill, rows, segments)
    options = _options(segments, reduce=reduce)
    return DifferentiableReduce(device, rows, segments, options, forward, reduce not in LINEAR)


def plan_softmax(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    segments: SegmentsMeta,
) -> DifferentiableSoftmax:  # fmt: skip
    rows = contiguous_rows(own := numpy_dtype(dtype), length, width, misalignment)
    forward = backend_on(device).plan_softmax(own, rows, segments)
    return DifferentiableSoftmax(device, rows, segments, _options(segments), forward)


def plan_bags(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    indices: DType, heads: int, weights_misalignment: int, drop: bool, segments: SegmentsMeta,
    reduce: str, fill: Constant | None,
) -> DifferentiableBag | None:  # fmt: skip
    """With no weights there are 0 ``heads``."""
    own = numpy_dtype(dtype)
    if reduce not in LINEAR or (
        heads and (own.itemsize < 4 or misalignment or weights_misalignment)
    ):
        return None
    rows = contiguous_rows(own, length, width, misalignment)._replace(
        indices=indices, weights=own if heads else None, heads=heads or 1, drop=drop
    )
    options = _options(segments, reduce=reduce) | {"mode": "drop" if drop else "raise"}
    forward, _ = direct.plan_fold(device, reduce, fill, rows, segments)
    return DifferentiableBag(device, rows, segments, options, forward)


def plan_gather(
    device: int | None, dtype: torch.dtype, length: int, width: int, misalignment: int,
    indices: DType, count: int, index_misalignment: int, signed: bool,
) -> DifferentiableGather:  # fmt: skip
    own = numpy_dtype(dtype)
    gather = direct.plan_gather(device, own, length, width, misalignment, indices, count, signed)
    assert gather is not None
    segments = SegmentsMeta(indices, count, length, False, True, True, signed, index_misalignment)
    return DifferentiableGather(
        device, contiguous_rows(own, count, width), segments, {"wrap_negative": signed}, gather
    )


def _options(segments: SegmentsMeta, **more: Any) -> dict[str, Any]:
    return {"sorted": segments.sorted, "mode": "drop" if segments.drop else "raise", **more}
