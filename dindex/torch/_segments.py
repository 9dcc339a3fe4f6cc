"""``Segments`` as what an operator can take: a tensor and a few integers."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from dindex import _ops
from dindex._ops import options
from dindex._ops.index import SEGMENT_MODES, SegmentMode
from dindex._spec.dimensions import indexes_of
from dindex.torch._tensors import array_of, running_on, tensor_like

#: A form starts with one of these and the number of segments. Ids then have ``sorted`` and whether
#: they drop, and offsets may have ``rows``. Plain ids have an empty form.
IDS, LENGTHS, OFFSETS = range(3)

#: An operator finds here what was worked out about its tensor. A tensor can move, as it does
#: when it is sent to another process, so each find is checked.
_alive: WeakValueDictionary[Hashable, Segments] = WeakValueDictionary()


class Segments:
    """Segment ids that are checked and grouped once, as ``dindex.Segments``, made from tensors.

    Those that are made inside a compiled function are checked and grouped at each use.
    """

    def __init__(self, tensor: Tensor, form: Sequence[int]) -> None:
        if not isinstance(form, list):
            raise TypeError("make Segments with from_ids, from_lengths or from_offsets")
        self._tensor, self._form = tensor, form
        self._prepared: _ops.Segments | None = None
        #: The ids as a pandas or xarray object, if they came as one, for their labels.
        self._labelled: Any = None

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
        given, ids = ids, _own(ids, "ids")
        if torch.compiler.is_compiling() and num_segments is not None:
            options.choice(mode, "mode", SEGMENT_MODES)
            return cls(ids, [IDS, num_segments, int(sorted), int(mode == "drop")])
        segments: Segments = _from_ids(ids, num_segments, sorted, mode)
        if not isinstance(given, Tensor) and indexes_of(given):
            segments._labelled = given.copy(deep=False)
        return segments

    @classmethod
    def from_lengths(cls, lengths: Any) -> Segments:
        """From the lengths of back-to-back runs of rows."""
        lengths = _own(lengths, "lengths")
        return _made(lengths, [LENGTHS, lengths.numel()])

    @classmethod
    def from_offsets(cls, offsets: Any, *, rows: int | None = None) -> Segments:
        """From where back-to-back runs start, followed by where the last one ends.

        With ``rows``, the data has that many, and those outside the offsets are dropped.
        """
        offsets = _own(offsets, "offsets")
        return _made(offsets, [OFFSETS, offsets.numel() - 1, *([] if rows is None else [rows])])

    @property
    def num_segments(self) -> int:
        return self._form[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is grouped anew, at its first use."""
        return _kept, (self._tensor, self._form, None)

    def __repr__(self) -> str:
        return f"Segments(num_segments={self.num_segments}, device='{self._tensor.device}')"


def prepared(tensor: Tensor, form: Sequence[int]) -> _ops.Segments:
    """Those of a ``Segments`` that is still alive, or else new ones."""
    found = _alive.get(key := _key(tensor, form))
    if found is None or (found._tensor is not tensor and _key(found._tensor, found._form) != key):
        return _prepare(tensor, form)
    found._prepared = found._prepared or _prepare(tensor, form)
    return found._prepared


def _prepare(tensor: Tensor, form: Sequence[int]) -> _ops.Segments:
    kind, size, *more = form
    if kind == LENGTHS:
        return _ops.Segments.from_lengths(array_of(tensor, "lengths"))
    if kind == OFFSETS:
        rows = more[0] if more else None
        return _ops.Segments.from_offsets(array_of(tensor, "offsets"), rows=rows)
    mode: SegmentMode = "drop" if more[1] else "raise"
    return _ops.Segments.from_ids(array_of(tensor, "ids"), size, sorted=bool(more[0]), mode=mode)


def _own(given: Any, name: str) -> Tensor:
    if torch.compiler.is_compiling():
        return tensor_like(given, name).clone()
    # Autograd could never save an inference tensor.
    with torch.inference_mode(False):
        return tensor_like(given, name).clone()


@torch.compiler.disable(reason="Segments.from_ids needs num_segments in a compiled function")
def _from_ids(ids: Tensor, size: int | None, sorted: bool, mode: SegmentMode) -> Segments:
    with running_on(ids.device):
        made = _ops.Segments.from_ids(array_of(ids, "ids"), size, sorted=sorted, mode=mode)
    return _kept(ids, [IDS, made.num_segments, int(sorted), int(mode == "drop")], made)


def _made(tensor: Tensor, form: list[int]) -> Segments:
    if torch.compiler.is_compiling():
        return Segments(tensor, form)
    with running_on(tensor.device):
        return _kept(tensor, form, _prepare(tensor, form))


def _kept(tensor: Tensor, form: list[int], made: _ops.Segments | None) -> Segments:
    segments = _alive[_key(tensor, form)] = Segments(tensor, form)
    segments._prepared = made
    return segments


def _key(tensor: Tensor, form: Sequence[int]) -> Hashable:
    return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride(), *form
