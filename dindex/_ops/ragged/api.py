"""Sequences of different lengths."""

from __future__ import annotations

from typing import Any, Literal, Protocol, TypeAlias

from dindex._core import dtypes
from dindex._core.arrays import Array, Scalar, is_lazy, require_known
from dindex._core.dtypes import Constant
from dindex._core.opdef import (
    ArrayLike,
    ArrayMeta,
    Backward,
    Call,
    Ids,
    Result,
    Run,
    Size,
    Unknown,
    named,
    op,
)
from dindex._core.segments import SegmentIndex
from dindex._eager.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.inputs import array, engine, is_lazy_call, on_device_of, vector
from dindex._ops.masks.api import longest
from dindex._ops.ragged import eager
from dindex._ops.segments.prepared import Segments, labelled_axes, segment_index

Keep: TypeAlias = Literal["first", "last"]


class RaggedEngine(Protocol):
    """What ``eager.py`` and ``lazy.py`` of this folder both offer."""

    def pad(self, values: Array, lengths: Array, places: int, last: bool, fill: Constant) -> Array:
        """Pad sequences into a batch. With ``last``, one that is too long loses its first rows."""

    def pad_segments(
        self, values: Array, index: SegmentIndex, places: int, last: bool, fill: Constant
    ) -> Array: ...

    def unpad(self, padded: Array, lengths: Array) -> Array: ...

    def reverse(self, x: Array, lengths: Array, axes: tuple[int, int]) -> Array:
        """Reverse each sequence. ``axes`` are those of the batch and of its sequences."""


def _padded(values: ArrayMeta, lengths: ArrayMeta, maxlen: Any) -> list[ArrayMeta]:
    batch, axes = (
        (lengths.shape, 1) if lengths.segments is None else ((lengths.segments,), lengths.ndim)
    )
    return [ArrayMeta((*batch, named(maxlen, "position"), *values.shape[axes:]), values.dtype)]


def _pad_backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    shape = tuple(c.values.shape)
    return {"values": run("grad.pad", g=g, lengths=c.lengths, values_shape=shape, keep=c.keep)}


def _unpad_backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    return {"padded": run("pad", values=g, lengths=c.lengths, maxlen=c.padded.shape[1])}


def _reverse_backward(run: Run, c: Call, g: Result) -> dict[str, Result]:
    axes = {"seq_axis": c.seq_axis, "batch_axis": c.batch_axis}
    return {"x": run("reverse_sequence", x=g, lengths=c.lengths, **axes)}


def _pair_rows(values: Any, lengths: Any) -> None:
    if isinstance(lengths, Segments):
        dimensions.paired(values, lengths, ("values", "lengths"))


def _pair_batch(padded: Any, lengths: Any) -> None:
    dimensions.paired(padded, lengths, ("padded", "lengths"))


def _pair_batch_axis(x: Any, lengths: Any, batch_axis: int) -> None:
    dimensions.along(x, lengths, batch_axis, ("x", "lengths"), "batch_axis")


@op(_padded, gradient=Backward(_pad_backward), pairing_rule=_pair_rows)
def pad(
    values: ArrayLike,
    lengths: Ids,
    maxlen: Size | None = None,
    *,
    fill_value: Scalar = 0,
    keep: Keep = "first",
) -> Result:
    """Turn back-to-back sequences into a batch of equally long ones.

    Parameters
    ----------
    values
        The rows of all sequences, end to end.
    lengths
        The rows in each sequence. They must add up to those of ``values``. Or ``Segments``, whose
        rows may stand in any order, and keep it.
    maxlen
        The length to fill or cut each to: by default the greatest.

        Required with Dask lengths or ids.
    fill_value
        The padding.
    keep
        Which rows a sequence that is cut keeps. Either way they start at place 0.

    Returns
    -------
    padded
        Of shape ``(len(lengths), maxlen) + values.shape[1:]``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.pad([1, 2, 3], [1, 2])
    array([[1, 0],
           [2, 3]])
    >>> dx.pad([1, 2, 3, 4], dx.Segments.from_ids([0, 1, 0, 0]), 2, keep="last")
    array([[3, 4],
           [2, 0]])
    """
    options.choice(keep, "keep", ("first", "last"))
    _pair_rows(values, lengths)
    values, last = array(values, "values", 1), keep == "last"
    fill = options.fill_for(fill_value, values.dtype) or dtypes.scalar(
        None, values.dtype, "fill_value"
    )
    if isinstance(lengths, Segments):
        return _pad_segments(values, lengths, maxlen, last, fill)
    lengths = vector(lengths, "lengths")
    places = options.size(longest(lengths) if maxlen is None else maxlen, "maxlen")
    with on_device_of(values):
        return _engine(values, lengths).pad(values, lengths, places, last, fill)


@op(
    lambda padded: [ArrayMeta((Unknown(), *padded.shape[2:]), padded.dtype)],
    gradient=Backward(_unpad_backward),
    pairing_rule=_pair_batch,
)
def unpad(padded: ArrayLike, lengths: ArrayLike) -> Result:
    """Put the sequences of a padded batch back to back: the inverse of ``pad``.

    Parameters
    ----------
    padded
        A batch, with the sequences along its second axis.
    lengths
        The rows to keep of each sequence.

    Returns
    -------
    values
        Of shape ``(sum(lengths),) + padded.shape[2:]``; of unknown length with Dask lengths.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.unpad([[1, 0], [2, 3]], [1, 2])
    array([1, 2, 3])
    """
    _pair_batch(padded, lengths)
    padded, lengths = array(padded, "padded", 2), vector(lengths, "lengths")
    options.require_shape(lengths.shape, padded.shape[:1], "lengths", "the batch")
    with on_device_of(padded):
        return _engine(padded, lengths).unpad(padded, lengths)


@op(lambda x: [x], gradient=Backward(_reverse_backward), pairing_rule=_pair_batch_axis)
def reverse_sequence(
    x: ArrayLike, lengths: ArrayLike, *, seq_axis: int = 1, batch_axis: int = 0
) -> Result:
    """Reverse the start of each sequence in a padded batch, and leave its padding in place.

    Parameters
    ----------
    x
        A batch of sequences.
    lengths
        The rows to reverse in each sequence.
    seq_axis
        The axis that the sequences lie along.
    batch_axis
        The axis that ``lengths`` runs along.

    Returns
    -------
    result
        Of the shape and dtype of ``x``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.reverse_sequence([[1, 2, 0], [3, 4, 5]], [2, 3])
    array([[2, 1, 0],
           [5, 4, 3]])
    """
    _pair_batch_axis(x, lengths, batch_axis)
    x, lengths = array(x, "x", 2), vector(lengths, "lengths")
    axes = (
        options.axis_of(batch_axis, x.ndim, "batch_axis"),
        options.axis_of(seq_axis, x.ndim, "seq_axis"),
    )
    if axes[0] == axes[1]:
        raise ValueError(f"seq_axis and batch_axis must differ, but both are axis {axes[0]}")
    require_known(x.shape[axes[0]], x.shape[axes[1]], lengths.size)
    options.require_shape(lengths.shape, (x.shape[axes[0]],), "lengths", "the batch")
    with on_device_of(x):
        return _engine(x, lengths).reverse(x, lengths, axes)


def _pad_segments(
    values: Array, segments: Segments, maxlen: int | None, last: bool, fill: Constant
) -> Array:
    index = segment_index(segments, None, False, "raise")
    e, axes = engine(values, index.source), labelled_axes(index, values, 0)
    if maxlen is None and is_lazy(index.source):
        raise options.needs_size(
            "maxlen", "with lazy Segments", "int(segments.lengths.max().compute())"
        )
    places = options.size(longest(segments.lengths) if maxlen is None else maxlen, "maxlen")
    with working_on(values):
        return _engine(values, index.source).pad_segments(
            e.to_rows(values, axes), index, places, last, fill
        )


def _engine(data: Array, lengths: Array | None) -> RaggedEngine:
    if not is_lazy_call(data, lengths):
        return eager
    from dindex._ops.ragged import lazy

    return lazy
