"""Sparse labels, and sequences of different lengths."""

from __future__ import annotations

from dindex._ops import layout, options, runs
from dindex._ops.inputs import ArrayLike, array, engine, integers
from dindex._ops.masks import expanded, longest, one_and_zero
from dindex._spec import dtypes
from dindex._spec.arrays import Array, Scalar, is_lazy, namespace, require_known
from dindex._spec.dtypes import BOOL, INT64
from dindex._spec.errors import UNBOUNDED
from dindex._spec.indexing import Here, Lookup


def factorize(labels: ArrayLike) -> tuple[Array, Array]:
    """Turn sparse labels, such as user ids or hashes, into dense segment ids.

    Parameters
    ----------
    labels
        Integers, of any shape.

    Returns
    -------
    ids
        int64, of the shape of ``labels``: each one's position in ``uniques``.
    uniques
        The distinct labels, ascending. With Dask, their number is unknown until computed.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.factorize([30, 999, 30, -4])
    (array([1, 2, 1, 0]), array([ -4,  30, 999]))
    """
    labels = integers(labels, "labels")
    axes = range(labels.ndim)
    with engine(labels) as e:
        ids, uniques = e.factorize(e.to_rows(labels, axes))
        return e.from_rows(ids, labels.shape, axes), uniques


def pad(
    values: ArrayLike, lengths: ArrayLike, maxlen: int | None = None, *, fill_value: Scalar = 0
) -> Array:
    """Turn back-to-back sequences into a batch of equally long ones.

    Parameters
    ----------
    values
        The rows of all sequences, end to end.
    lengths
        The rows in each sequence. They must add up to those of ``values``.
    maxlen
        The length to fill or cut each to: by default the greatest. Required with Dask lengths.
    fill_value
        The padding.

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
    """
    values, lengths = array(values, "values", 1), runs.vector(lengths, "lengths")
    lookup = Lookup("fill", dtypes.scalar(fill_value, values.dtype, "fill_value"))
    with engine(lengths) as e:
        width, sequences = longest(e, lengths, maxlen), runs.from_lengths(lengths)

    def reach(start: int, stop: int) -> tuple[int, int]:
        first, last = start // width, (stop - 1) // width
        return int(sequences.ends[first] - sequences.lengths[first]), int(sequences.ends[last]) - 1

    with engine(values, lengths) as e:
        ends, counts = (
            e.beside(x, values) for x in (sequences.covering(e, values), sequences.lengths)
        )
        rows = e.widen(_padded_rows, INT64, width, ends, counts, Here.COLUMNS)
        return e.take(values, rows, 0, lookup, None if is_lazy(lengths) else reach)


def unpad(padded: ArrayLike, lengths: ArrayLike) -> Array:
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
    padded, lengths = array(padded, "padded", 2), runs.vector(lengths, "lengths")
    options.require_shape(lengths.shape, padded.shape[:1], "lengths", "the batch")
    require_known(width := padded.shape[1])
    sequences = runs.from_lengths(lengths, width)

    def kept_before(position: int) -> int:
        if position == lengths.size * width:
            return int(sequences.total)
        sequence, place = divmod(position, width)
        return int(sequences.ends[sequence]) - max(int(sequences.lengths[sequence]) - place, 0)

    with engine(padded, lengths) as e:
        mask = expanded(
            e, e.beside(sequences.lengths, padded), width, one_and_zero(BOOL), "prefix", 1
        )
        count = None if is_lazy(lengths) else kept_before
        return e.compress(e.to_rows(padded, (0, 1)), e.to_rows(mask, (0, 1)), count)


def reverse_sequence(
    x: ArrayLike, lengths: ArrayLike, *, seq_axis: int = 1, batch_axis: int = 0
) -> Array:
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
    x, lengths = array(x, "x", 2), runs.vector(lengths, "lengths")
    axes = (
        options.axis_of(batch_axis, x.ndim, "batch_axis"),
        options.axis_of(seq_axis, x.ndim, "seq_axis"),
    )
    if axes[0] == axes[1]:
        raise ValueError(f"seq_axis and batch_axis must differ, but both are axis {axes[0]}")
    batch, width = shape = x.shape[axes[0]], x.shape[axes[1]]
    require_known(*shape, lengths.size)
    options.require_shape(lengths.shape, (batch,), "lengths", "the batch")
    lengths, reach = runs.checked_lengths(lengths, width), layout.batch_reach(width, width)
    with engine(x, lengths) as e:
        rows = e.widen(
            _reversed_rows, INT64, width, e.beside(lengths, x), width, Here.COLUMNS, Here.FIRST
        )
        result = e.take(e.to_rows(x, axes), e.to_rows(rows, (0, 1)), 0, Lookup(), reach)
        return e.from_rows(result, shape, axes)


def _padded_rows(ends: Array, lengths: Array, columns: range) -> Array:
    xp = namespace(ends)
    place = xp.arange(columns.start, columns.stop)
    return xp.where(place < lengths[:, None], (ends - lengths)[:, None] + place, UNBOUNDED)


def _reversed_rows(lengths: Array, width: int, columns: range, first: int) -> Array:
    xp, length = namespace(lengths), lengths[:, None]
    place = xp.arange(columns.start, columns.stop)
    starts = xp.arange(first, first + len(lengths))[:, None] * width
    return starts + xp.where(place < length, length - 1 - place, place)
