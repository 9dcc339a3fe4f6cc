"""A gradient for some rows of a table, and the sum of several."""

from __future__ import annotations

import enum
import operator
from collections.abc import Iterable, Sequence
from functools import reduce

import torch
from torch import Tensor

from dindex import grad
from dindex.torch._tensors import array_of, running_on, tensor_of


class History(enum.IntFlag):
    """Records what was done to a gradient, so that a step can refuse a wrong one."""

    NONE = 0
    #: It has not been averaged over any ranks.
    LOCAL = enum.auto()
    #: It may include the factor of a ``GradScaler``.
    SCALED = enum.auto()
    #: Its norm was taken before it was averaged.
    MEASURED_LOCALLY = enum.auto()
    #: It was clipped, by norm or by value, before it was averaged.
    CLIPPED_LOCALLY = enum.auto()
    #: It was clipped by value.
    CLAMPED = enum.auto()


class SparseGradient:
    """Holds flat int64 rows, and the gradient of each.

    Unless they are ``distinct``, rows may repeat, and the table's length stands for no row. Such an
    entry has zeros, and is left in because removing it would wait for a GPU.
    """

    def __init__(
        self, rows: Tensor, values: Tensor, history: History, distinct: bool = False
    ) -> None:
        self.rows, self.values, self.history, self.distinct = rows, values, history, distinct
        self._stream = _current_stream(values) if values.is_cuda else None

    def on_current_stream(self) -> SparseGradient:
        """Make the tensors safe to use on the current stream, and return this gradient.

        A backward runs on the stream of its forward, and autograd orders only the tensors that it
        accumulates itself.
        """
        if self._stream is not None:
            stream = _current_stream(self.values)
            if stream.stream_id != self._stream.stream_id:
                stream.wait_stream(self._stream)
                self.rows.record_stream(stream)
                self.values.record_stream(stream)
                self._stream = stream
        return self


def _current_stream(x: Tensor) -> torch.Stream:
    return torch.accelerator.current_stream(x.get_device())  # torch.cuda's own call is slower.


def history_of(parts: Iterable[SparseGradient]) -> History:
    """Return all that has happened to any of the parts."""
    return reduce(operator.or_, [part.history for part in parts] or [History.NONE])


def concatenate(parts: Sequence[SparseGradient]) -> SparseGradient:
    """Return the sum of one or more parts, with repeated rows, on the device of the first."""
    if len(parts) == 1:
        return parts[0].on_current_stream()
    device = parts[0].values.device
    rows = torch.cat([part.on_current_stream().rows.to(device) for part in parts])
    values = torch.cat([part.values.to(device) for part in parts])
    return SparseGradient(rows, values, history_of(parts))


def coalesce(parts: Sequence[SparseGradient], shape: tuple[int, int]) -> SparseGradient:
    """Return the sum of one or more parts, with each row once.

    Ranks that add the same parts get the same bits. The CPU's plain sum has a fixed order already.
    """
    whole = concatenate(parts)
    if whole.distinct:
        return whole
    device = whole.values.device
    with running_on(device):
        values, rows = array_of(whole.values, "g"), array_of(whole.rows, "rows")
        summed = grad.gather(
            values, rows, shape, mode="fill", sparse=True, reproducible=device.type != "cpu"
        )
        distinct, sums = (tensor_of(x, device, False) for x in summed)
    return SparseGradient(distinct, sums, whole.history, distinct=True)
