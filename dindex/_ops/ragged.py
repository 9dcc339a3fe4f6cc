"""Sequences of different lengths."""

from __future__ import annotations

from typing import Literal, TypeAlias

from dindex._blocks.context import working_on
from dindex._ops import dimensions, options
from dindex._ops.index import Segments, labelled_axes, segment_index
from dindex._ops.inputs import ArrayLike, Result, array, engine, vector
from dindex._ops.masks import longest
from dindex._ops.segments import segment_ranges
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, is_lazy, require_known
from dindex._spec.steps import Exact, Step, exact, run

Keep: TypeAlias = Literal["first", "last"]


def pad(
    values: ArrayLike,
    lengths: ArrayLike | Segments,
    maxlen: int | None = None,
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
        The length to fill or cut each to: by default the greatest. Required with Dask lengths
        or ids.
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
    last = keep == "last"
    if isinstance(lengths, Segments):
        dimensions.paired(values, lengths, ("values", "lengths"))
        return _pad_segments(array(values, "values", 1), lengths, maxlen, last, fill_value)
    values, lengths = array(values, "values", 1), vector(lengths, "lengths")
    maxlen = longest(lengths) if maxlen is None else maxlen
    return run(_plan_pad, (values, lengths), maxlen, last, exact(fill_value))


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
    dimensions.paired(padded, lengths, ("padded", "lengths"))
    return run(_plan_unpad, (array(padded, "padded", 2), vector(lengths, "lengths")))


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
    dimensions.along(x, lengths, batch_axis, ("x", "lengths"), "batch_axis")
    return run(_plan_reverse, (array(x, "x", 2), vector(lengths, "lengths")), batch_axis, seq_axis)


def _pad_segments(
    values: Array, segments: Segments, maxlen: int | None, last: bool, fill_value: Scalar
) -> Array:
    index = segment_index(segments, None, False, "raise")
    e, axes = engine(values, index.source), labelled_axes(index, values, 0)
    fill = dtypes.scalar(fill_value, values.dtype, "fill_value")
    if maxlen is None and is_lazy(index.source):
        formula = "int(dindex.segment_ranges(segments)[1].max().compute())"
        raise options.needs_size("maxlen", "with lazy Segments", formula)
    maxlen = longest(segment_ranges(segments)[1]) if maxlen is None else maxlen
    places = options.size(maxlen, "maxlen")
    with working_on(values):
        return e.pad_segments(e.to_rows(values, axes), index, places, last, fill)


def _plan_pad(
    operands: tuple[Array, Array], maxlen: int, last: bool, fill_value: Exact | None
) -> Step:
    fill = dtypes.scalar(fill_value and fill_value.value, operands[0].dtype, "fill_value")
    e, places = engine(*operands), options.size(maxlen, "maxlen")
    return lambda values, lengths: e.pad(values, lengths, places, last, fill)


def _plan_unpad(operands: tuple[Array, Array]) -> Step:
    padded, lengths = operands
    options.require_shape(lengths.shape, padded.shape[:1], "lengths", "the batch")
    return engine(padded, lengths).unpad


def _plan_reverse(operands: tuple[Array, Array], batch_axis: int, seq_axis: int) -> Step:
    (x, lengths), e = operands, engine(*operands)
    axes = (
        options.axis_of(batch_axis, x.ndim, "batch_axis"),
        options.axis_of(seq_axis, x.ndim, "seq_axis"),
    )
    if axes[0] == axes[1]:
        raise ValueError(f"seq_axis and batch_axis must differ, but both are axis {axes[0]}")
    require_known(x.shape[axes[0]], x.shape[axes[1]], lengths.size)
    options.require_shape(lengths.shape, (x.shape[axes[0]],), "lengths", "the batch")
    return lambda x, lengths: e.reverse(x, lengths, axes)
