"""What the forward of a direct call leaves for its backward."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from dindex._core.dtypes import DType
from dindex._core.operands import contiguous_rows
from dindex._core.programs import (
    NULL,
    Context,
    Pointer,
    RowsArg,
    RowsMeta,
    SegmentsArg,
    SegmentsMeta,
)
from dindex.torch._prepared import Spec

#: The types of fill value that can be part of a key as they are.
FILLS = frozenset([type(None), int, float])
#: Where a tensor that is known to be plain starts.
pointer = cast(Callable[[Tensor], Pointer], Tensor.data_ptr)


@dataclass(frozen=True)
class Differentiable:
    """An op's forward program for some metadata. Its backward is planned when first needed."""

    op: ClassVar[str]

    device: int | None
    rows: RowsMeta
    segments: SegmentsMeta
    #: The op's own options.
    options: dict[str, Any]

    def backward(self, call: SavedCall, g: Tensor, wanted: Any) -> Any:
        """Return what an autograd node returns, or ``None`` to leave the backward to the op.

        The result and ``wanted`` have an entry for the call itself, and then one for each input.
        """
        raise NotImplementedError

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


@dataclass(slots=True)
class SavedCall:
    """What a backward needs of its forward, but for the saved tensors themselves."""

    programs: Differentiable
    #: Autograd runs a backward on the stream of its forward.
    context: Context
    rows: RowsArg
    segments: SegmentsArg
    #: The shape of each input that may have a gradient.
    shapes: dict[str, torch.Size]
    #: The ``Segments`` or ``Bags`` that the pointers lead into, and any counts of the forward's.
    prepared: Any = None
    counts: Tensor | None = None
    #: What the saved tensors of ``prepared`` stand for.
    spec: Spec = ()
    #: The names of the saved tensors, and their addresses while the pointers are good.
    names: tuple[str, ...] = ()
    addresses: tuple[Pointer, ...] = ()

    def segments_for(self, uses_csr: bool) -> SegmentsArg:
        """Return the segments, with their CSR form for a program that ``uses_csr``."""
        return self.prepared._with_csr(self.programs.device) if uses_csr else self.segments

    @property
    def counts_address(self) -> Pointer:
        return NULL if self.counts is None else pointer(self.counts)
