"""``Segments`` and ``Bags`` as what an operator can take: tensors, and a few integers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, TypeAlias
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from dindex._core.arrays import Array, device_of
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.operands import Operands, describe_segments, with_csr
from dindex._core.programs import (
    NULL,
    Pointer,
    SegmentsArg,
    SegmentsMeta,
    program_for,
    size_class,
)
from dindex._core.segments import Csr, IndexCache, SegmentIndex
from dindex._interop.axes import indexes_of
from dindex._kernels import backend_on
from dindex._ops import dimensions, options
from dindex._ops.bag import prepared as bags
from dindex._ops.bag.programs import PatternOperands
from dindex._ops.segments import prepared as segments
from dindex._ops.segments.prepared import SEGMENT_MODES, SegmentMode
from dindex.torch._tensors import (
    INDEX_DTYPES,
    address_of,
    array_of,
    context_for,
    running_on,
    stream_of,
    tensor_like,
    tensor_of,
)

#: A spec says what some tensors stand for. It starts with one of these and the number of segments.
#: Ids then have ``sorted`` and whether they drop, and offsets may have ``rows``. Bags have
#: ``num_rows``, whether they drop, and the spec of their ids. Plain ids have an empty spec.
IDS, LENGTHS, OFFSETS, BAGS = range(4)
Spec: TypeAlias = Sequence[int]


class Prepared:
    """The base of ``Segments`` and ``Bags``: their own tensors, and the object for arrays."""

    #: The instances that were made outside compiled code, by the address of their first tensor.
    _alive: ClassVar[WeakValueDictionary[int, Prepared]] = WeakValueDictionary()

    #: The op's inputs that the tensors are passed as.
    _input_names: ClassVar[tuple[str, ...]]

    #: Stand-ins for the inputs that had pandas or xarray labels.
    _labelled: tuple[Any, ...] = (None, None)
    #: The ``dindex.Segments`` or ``dindex.Bags``, once that is made.
    _made: Any = None
    #: The CUDA streams on which the tensors are safe from being freed, by their handles.
    _streams: tuple[int, ...] = ()

    def __init__(self, tensors: tuple[Tensor, ...], spec: Spec) -> None:
        if not isinstance(spec, list):
            raise TypeError("make Segments with from_ids, from_lengths or from_offsets")
        self._tensors, self._spec = tensors, spec

    @property
    def num_segments(self) -> int:
        return self._spec[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Sending a tensor to another process moves it, so a copy is sent, and prepared anew."""
        return _restored, (tuple(x.clone() for x in self._tensors), self._spec)

    def _register(self) -> None:
        first = self._tensors[0]
        self._alive[first.data_ptr()] = self
        if first.is_cuda:
            self._streams = (stream_of(first),)

    def _for_arrays(self) -> Any:
        """Return the ``dindex.Segments`` or ``dindex.Bags``. Call it within ``running_on``."""
        if self._made is None:
            # Programs hold addresses within it, so a second thread must not replace it.
            vars(self).setdefault("_made", self._make())
        if self._streams and (stream := stream_of(self._tensors[0])) not in self._streams:
            self._streams += (stream,)
            for x in self._tensors:
                x.record_stream(torch.cuda.current_stream(x.device))
            if isinstance(self._made, segments.Segments):
                self._made._recorded()
        return self._made

    def _make(self) -> Any:
        return _prepare(self._tensors, self._spec)


class Segments(Prepared):
    """Segment ids that are checked and grouped once, as ``dindex.Segments``, made from tensors.

    Those that are made inside a compiled function are checked and grouped at each use.
    """

    __module__ = "dindex.torch"

    _input_names = ("ids",)
    _operands: Operands | None = None
    _groups: Csr | None = None
    _csr: SegmentsArg | None = None

    @classmethod
    def from_ids(
        cls,
        ids: Any,
        num_segments: int | None = None,
        *,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> Segments:
        """From each row's segment. The arguments are those of ``segment_reduce``."""
        options.choice(mode, "mode", SEGMENT_MODES)
        own = _copy(ids, "ids")
        if not torch.compiler.is_compiling():
            return _from_ids(own, ids, num_segments, bool(sorted), mode)
        if num_segments is None:
            return _from_ids_uncompiled(own, ids, None, bool(sorted), mode)
        return cls((own,), [IDS, num_segments, int(sorted), int(mode == "drop")])

    @classmethod
    def from_lengths(cls, lengths: Any) -> Segments:
        """From the lengths of back-to-back runs of rows."""
        return _from_runs(tensor_like(lengths, "lengths"), False, None)

    @classmethod
    def from_offsets(cls, offsets: Any, *, rows: int | None = None) -> Segments:
        """From where back-to-back runs start, followed by where the last one ends.

        With ``rows``, the data has that many, and those outside the offsets are dropped.
        """
        return _from_runs(tensor_like(offsets, "offsets"), True, rows)

    @property
    def lengths(self) -> Tensor:
        """The number of rows in each segment, as int64."""
        return self._part("lengths")

    @property
    def offsets(self) -> Tensor:
        """Where each segment starts in ``order``, followed by the length of that, as int64."""
        return self._part("offsets")

    @property
    def order(self) -> Tensor:
        """The flat positions of the rows by segment, stably and without dropped rows, as int64."""
        return self._part("order")

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments}, device='{self._tensors[0].device}')"

    @torch.compiler.disable(reason="the parts of Segments are read outside compiled functions")
    def _part(self, name: str) -> Tensor:
        with running_on(device := self._tensors[0].device):
            return tensor_of(getattr(self._for_arrays(), name), device, True)

    def _make(self) -> segments.Segments:
        if self._operands is None:
            return super()._make()
        return segments.Segments(_index_of(self._tensors[0], *self._operands))

    def _operands_on(self, device: int | None, stream: int) -> Operands | None:
        """Return the operands for a program, if the segments are flat and on ``device``."""
        (tensor,) = self._tensors
        if tensor.get_device() != (-1 if device is None else device):
            return None
        if self._operands is None or (device is not None and stream not in self._streams):
            if self._alive.get(tensor.data_ptr()) is not self or tensor.ndim != 1:
                return None
            with running_on(tensor.device):
                index = self._for_arrays()._index
                self._operands = describe_segments(index, backend_on(device).pointer)
        return self._operands

    def _with_csr(self, device: int | None) -> SegmentsArg:
        """Return the second operand for a program that ``uses_csr``."""
        if self._csr is not None:
            return self._csr
        with running_on(self._tensors[0].device):
            index, backend = self._for_arrays()._recorded(), backend_on(device)
            self._groups = backend.groups_of(index)
        assert self._operands is not None and index.prepared is not None
        csr = with_csr(self._operands[1], self._groups, backend.pointer)
        # Groups that are made during a graph's capture serve no other call.
        self._csr = None if index.prepared.groups is None else csr
        return csr


class Bags(Prepared):
    """A sparse pattern that is checked and put in CSR order once, as ``dindex.Bags``, for tensors.

    Those that are made inside a compiled function are checked and sorted at each use.
    """

    __module__ = "dindex.torch"

    _input_names = "indices", "ids"

    def __init__(
        self,
        indices: Any,
        ids: Any = None,
        num_segments: int | None = None,
        *,
        num_rows: int,
        sorted: bool = False,
        mode: SegmentMode = "raise",
    ) -> None:
        options.choice(mode, "mode", SEGMENT_MODES)
        own = _copy(indices, "indices")
        if ids is not None and not isinstance(ids, Segments):
            given = ids.to(own.device) if isinstance(ids, Tensor) and ids.is_cpu else ids
            ids = Segments.from_ids(given, num_segments, sorted=sorted, mode=mode)
        size = ids.num_segments if ids else own.shape[0] if own.ndim else 0
        spec = [BAGS, size, num_rows, int(mode == "drop"), *(ids._spec if ids else ())]
        super().__init__((own, ids._tensors[0].to(own.device)) if ids else (own,), spec)
        if not torch.compiler.is_compiling():
            self._labelled = _labels_of(indices), ids and ids._labelled[0]
            dimensions.paired(*self._labelled, ("indices", "ids"))
            with running_on(own.device):
                self._made = bags.Bags(
                    array_of(own, "indices"), ids and ids._for_arrays(), num_segments,
                    num_rows=num_rows, sorted=sorted, mode=mode,
                )  # fmt: skip
            spec[2] = self._made.num_rows
            self._register()

    @property
    def num_rows(self) -> int:
        return self._spec[2]

    def persist(self) -> Bags:
        """Return these bags. Tensors are never lazy, so there is nothing to compute."""
        return self

    def __repr__(self) -> str:
        sizes = f"num_segments={self.num_segments}, num_rows={self.num_rows}"
        return f"Bags({sizes}, device='{self._tensors[0].device}')"

    @cached_property
    def _described(self) -> dict[tuple[int, bags.PatternPart], PatternOperands]:
        """The operands of the parts that are safe to read on each stream."""
        return {}

    def _pattern_on(self, stream: int, part: bags.PatternPart) -> PatternOperands | None:
        """Return the operands for a program, if there are entries and they lie with the tensors."""
        if (pattern := self._described.get((stream, part))) is None:
            if self._alive.get((first := self._tensors[0]).data_ptr()) is not self:
                return None
            with running_on(first.device):
                made = self._for_arrays()
                if device_of(made._like) != first.device.index:
                    return None
                pattern = self._described[stream, part] = made._operands(part)
        return pattern if pattern.segments.rows else None


def from_parts(tensors: tuple[Tensor, ...], spec: Spec) -> Prepared:
    """Return ``Segments`` or ``Bags`` that have done no work, to pass arguments on."""
    prepared = object.__new__(Bags if spec[0] == BAGS else Segments)
    Prepared.__init__(prepared, tensors, list(spec))
    return prepared


def for_arrays(tensors: tuple[Tensor, ...], spec: Spec) -> Any:
    """Return the ``dindex`` object of a ``Prepared`` that is still alive, or else a new one."""
    found = Prepared._alive.get(tensors[0].data_ptr())
    if found is None or _identity(found._tensors, found._spec) != _identity(tensors, spec):
        return _prepare(tensors, spec)
    return found._for_arrays()


def _identity(tensors: tuple[Tensor, ...], spec: Spec) -> Hashable:
    return *((x.data_ptr(), x.device, x.dtype, x.shape, x.stride()) for x in tensors), *spec


def _prepare(tensors: tuple[Tensor, ...], spec: Spec) -> Any:
    (kind, size, *more), first = spec, tensors[0]
    if kind == LENGTHS:
        return segments.Segments.from_lengths(array_of(first, "lengths"))
    if kind == OFFSETS:
        rows = more[0] if more else None
        return segments.Segments.from_offsets(array_of(first, "offsets"), rows=rows)
    mode: SegmentMode = "drop" if more[1] else "raise"
    if kind == IDS:
        ids = array_of(first, "ids")
        return segments.Segments.from_ids(ids, size, sorted=bool(more[0]), mode=mode)
    own = for_arrays(tensors[1:], more[2:]) if more[2:] else None
    return bags.Bags(array_of(first, "indices"), own, num_rows=more[0], mode=mode)


def _restored(tensors: tuple[Tensor, ...], spec: Spec) -> Prepared:
    prepared = from_parts(tensors, spec)
    prepared._register()
    return prepared


def _copy(given: Any, name: str) -> Tensor:
    if torch.compiler.is_compiling() or not torch.is_inference_mode_enabled():
        return tensor_like(given, name).clone(memory_format=torch.contiguous_format)
    # Autograd could never save an inference tensor.
    with torch.inference_mode(False):
        return _copy(given, name)


def _labels_of(given: Any) -> Any:
    return None if isinstance(given, Tensor) or not indexes_of(given) else given.copy(deep=False)


def _from_ids(ids: Tensor, given: Any, size: Any, sorted: bool, mode: SegmentMode) -> Segments:
    made, drop = None, mode == "drop"
    if not (operands := _check_ids(ids, size, sorted, drop)):
        with running_on(ids.device):
            made = segments.Segments.from_ids(array_of(ids, "ids"), size, sorted=sorted, mode=mode)
        size = made.num_segments
    result = Segments((ids,), [IDS, size, int(sorted), int(drop)])
    if operands:
        result._operands = operands
    else:
        result._made = made
    if (labelled := _labels_of(given)) is not None:
        result._labelled = segments.labels_only(labelled), None
    result._register()
    return result


_from_ids_uncompiled = torch.compiler.disable(
    _from_ids, reason="Segments.from_ids needs num_segments in a compiled function"
)


def _check_ids(ids: Tensor, size: Any, sorted: bool, drop: bool) -> Operands | None:
    """Run the check on a pointer. ``None`` leaves the ids to ``dindex``, which names any fault."""
    dtype = INDEX_DTYPES.get(ids.dtype)
    if drop or type(size) is not int or not 0 < size <= UNBOUNDED or ids.ndim != 1 or dtype is None:
        return None
    if not (place := context_for(ids)):
        return None
    (device, context), count, address = place, ids.numel(), Pointer(ids.data_ptr())
    meta = SegmentsMeta(dtype, size_class(count), size_class(size), sorted, reused=True)
    argument = SegmentsArg(count, size, address)
    try:
        program_for(device, backend_on(device).plan_id_check, meta)(context, argument)
    except Rejected:
        return None
    return meta._replace(checked=True), argument


def _from_runs(given: Tensor, are_offsets: bool, rows: Any) -> Segments:
    compiling = torch.compiler.is_compiling()
    if compiling or not (result := _check_runs(given, are_offsets, rows)):
        kind, name = (OFFSETS, "offsets") if are_offsets else (LENGTHS, "lengths")
        spec = [kind, given.numel() - are_offsets, *([] if rows is None else [rows])]
        result = Segments((_copy(given, name),), spec)
        if compiling:
            return result
        with running_on(given.device):
            index = result._for_arrays()._index
        spec[2:] = [] if rows is None else [index.rows]
    result._register()
    return result


def _check_runs(given: Tensor, are_offsets: bool, rows: Any) -> Segments | None:
    """Make checked offsets on pointers. ``None`` leaves it to ``dindex``, which names any fault."""
    dtype, size = INDEX_DTYPES.get(given.dtype), given.numel() - are_offsets
    if dtype is None or given.ndim != 1 or size < 1 or torch.is_inference_mode_enabled():
        return None
    if not (place := context_for(given)):
        return None
    (device, context), offsets = place, given.new_empty(size + 1, dtype=torch.int64)
    program = program_for(device, backend_on(device).plan_offsets, dtype, are_offsets)
    source, address = Pointer(given.data_ptr()), address_of(offsets)
    if not address:
        return None
    try:
        start, stop, longest = program(context, source, dtype.itemsize, size, UNBOUNDED, address)
    except Rejected:
        return None
    if start if rows is None else type(rows) is not int or not stop <= rows <= UNBOUNDED:
        return None
    result = Segments((offsets,), [OFFSETS, size] if rows is None else [OFFSETS, size, rows])
    rows = stop if rows is None else rows
    meta = SegmentsMeta(
        None, size_class(rows), size_class(size), True, start > 0 or stop < rows, True, False, 0,
        True, longest == 1, True,
    )  # fmt: skip
    result._operands = meta, SegmentsArg(rows, size, NULL, address, NULL, 0, longest)
    return result


def _index_of(tensor: Tensor, meta: SegmentsMeta, argument: SegmentsArg) -> SegmentIndex:
    """Return the index that checked operands describe, as a view of their tensor."""
    source: Array = array_of(tensor, "ids")
    index = SegmentIndex(
        source, argument.size, meta.sorted, meta.drop, True, (argument.rows,),
        longest=argument.longest, prepared=IndexCache(source),
    )  # fmt: skip
    return replace(index, given_ids=None, offsets=source) if meta.ids is None else index
