"""Labels of any kind as dense ids."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Protocol, cast

import numpy as np

from dindex import _eager
from dindex._core import dtypes
from dindex._core.arrays import Array, is_lazy, meta_of, on_gpu
from dindex._core.dtypes import INT64, DType
from dindex._core.engine import Engine
from dindex._core.indexing import BlockInfo
from dindex._core.opdef import ArrayLike, ArrayMeta, Result, Unknown, op
from dindex._eager import labels as keying
from dindex._eager.context import run, working_on
from dindex._eager.labels import MINUS_ONE, LabelCoding
from dindex._eager.strings import OBJECT, are_strings
from dindex._interop.labels import Labels, labels_of
from dindex._ops import dimensions, options
from dindex._ops.inputs import engine
from dindex._ops.keys import eager


class KeyEngine(Protocol):
    """What ``eager.py`` and ``lazy.py`` of this folder both offer.

    Keys are flat integers or strings. ``missing`` is an integer below all others that is no key.
    """

    def factorize(self, labels: Array, missing: int | None = None) -> tuple[Array, Array]: ...

    def factorize_together(
        self, columns: Sequence[Array], missing: Sequence[int | None], /
    ) -> tuple[Array, tuple[Array, ...]]: ...

    def index_of(self, labels: Array, vocabulary: Array, missing: int | None, /) -> Array:
        """Return each label's position in a vocabulary of its dtype, or -1."""


def _factorized(labels: ArrayMeta, more: Sequence[ArrayMeta] = ()) -> list[ArrayMeta]:
    uniques = (ArrayMeta((Unknown("segment"),), x.dtype) for x in (labels, *more))
    return [ArrayMeta(labels.shape, INT64), *uniques]


@op(_factorized, results=("ids", "uniques"))
def factorize(labels: ArrayLike, *more: ArrayLike) -> tuple[Result, Result]:
    """Turn labels, such as user ids, names or days, into dense segment ids.

    Parameters
    ----------
    labels
        Integers, bools, floats, dates or strings, of any shape.
    more
        Further labels of that shape. A key is then their combination.

    Returns
    -------
    ids
        int64, of the shape of ``labels``: each key's position in ``uniques``, or -1 if it or a
        part of it is missing (NaN, NaT, ``None`` or a null).
    uniques
        The keys that occur, ascending; with ``more``, a tuple with an array for each part.
        With Dask, their number is unknown until computed.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.factorize([30, 999, 30, -4])
    (array([1, 2, 1, 0]), array([ -4,  30, 999]))
    >>> dx.factorize(["b", "a", None, "b"], [7, 9, 7, 5])
    (array([ 2,  0, -1,  1]), (array(['a', 'b', 'b'], dtype=object), array([9, 5, 7])))
    """
    columns = [labels_of(labels, "labels")]
    shape = columns[0].values.shape
    for k, other in enumerate(more):
        for before in labels, *more[:k]:
            dimensions.paired(before, other, ("labels", f"more[{k}]"))
        columns.append(labels_of(other, f"more[{k}]"))
        options.require_shape(columns[-1].values.shape, shape, f"more[{k}]", "labels")
    e, lead = _engine(columns)
    with working_on(lead):
        keys = [_keys(_flat(column), lead) for column in columns]
        missing = [column.coding.missing for column in columns]
        if more:
            ids, distinct = _keys_of(e).factorize_together(keys, missing)
            uniques: Result = tuple(map(_decoded, distinct, (c.coding for c in columns)))
        else:
            ids, own = _keys_of(e).factorize(keys[0], missing[0])
            uniques = _decoded(own, columns[0].coding)
        return e.from_rows(ids, shape, range(len(shape))), uniques


@op(lambda labels: [ArrayMeta(labels.shape, INT64)])
def index_of(
    labels: ArrayLike,
    vocabulary: ArrayLike,
    *,
    mode: Literal["raise", "fill"] = "raise",
    fill_value: int = -1,
) -> Result:
    """Return the position of each label in a vocabulary.

    Parameters
    ----------
    labels
        Integers, bools, floats, dates or strings, of any shape.
    vocabulary
        Distinct values along one axis, in any order. They are compared with the labels exactly,
        whatever the two dtypes.
    mode
        What an unknown or missing label does: raise ``KeyError``, or give ``fill_value``.
    fill_value
        For ``mode="fill"``.

    Returns
    -------
    positions
        int64, of the shape of ``labels``.

    Examples
    --------
    >>> import dindex as dx
    >>> dx.index_of(["to", "be", "or"], ["be", "not", "to"], mode="fill")
    array([ 2,  0, -1])
    """
    options.choice(mode, "mode", ("raise", "fill"))
    fill = options.integer(fill_value, "fill_value")
    dtypes.scalar(fill, INT64, "fill_value")
    given, known = labels_of(labels, "labels"), labels_of(vocabulary, "vocabulary")
    if known.values.ndim != 1:
        raise ValueError(f"vocabulary must have one axis, but has shape {known.values.shape}")
    (e, lead), shape = _engine([given, known]), given.values.shape
    with working_on(lead):
        flat = _flat(given)
        found = _positions(flat, known, lead)
        if mode == "raise":
            found = e.rowwise(keying.require_known, INT64, found, *flat, BlockInfo.FIRST)
        elif fill != -1:
            found = e.rowwise(keying.fill_unknown, INT64, found, fill)
        return e.from_rows(found, shape, range(len(shape)))


def _keys_of(e: Engine) -> KeyEngine:
    if e is _eager:
        return eager
    from dindex._ops.keys import lazy

    return lazy


def _engine(columns: list[Labels]) -> tuple[Engine, Array]:
    """Return the engine, and the array whose device does the work: a GPU, if any is on one."""
    arrays = [column.values for column in columns]
    lead = max(arrays, key=lambda x: on_gpu(meta_of(x)))
    return engine(lead, *arrays), lead


def _flat(labels: Labels) -> Labels:
    x = labels.values
    return labels._replace(values=engine(x).to_rows(x, range(x.ndim)))


def _keys(labels: Labels, lead: Array, dtype: DType | None = None) -> Array:
    """Return the keys of flat labels, cast to any ``dtype``.

    All but strings move to the device of ``lead``.
    """
    x, own = labels
    coding, e = own if dtype is None else LabelCoding(dtype), engine(x)
    if coding.dtype != own.dtype:
        x = e.rowwise(keying.cast_to_keys, coding.key_dtype, x, coding)
    elif x.dtype != coding.key_dtype:
        x = e.rowwise(keying.to_keys, coding.key_dtype, x, coding)
    return x if are_strings(x.dtype) else e.to_device_of(x, lead)


def _decoded(keys: Array, coding: LabelCoding) -> Array:
    if coding.dictionary is None and keys.dtype == coding.dtype:
        return keys
    if not is_lazy(keys):
        return keying.from_keys(keys, coding)
    from dindex._dask.tokens import token

    # The chunks may leave the GPU, which those of ``rowwise`` never do.
    meta, name = keying.from_keys(meta_of(keys), coding), f"from-keys-{token(keys, coding)}"
    return cast(Any, keys).map_blocks(partial(run, keying.from_keys), coding, meta=meta, name=name)


def _positions(labels: Labels, known: Labels, lead: Array) -> Array:
    """Return each label's position, or -1. For coded labels, only the dictionary is looked up."""
    e = engine(lead, labels.values, known.values)
    if (dictionary := labels.coding.dictionary) is not None:
        found = _positions(Labels(dictionary, LabelCoding(dictionary.dtype)), known, lead)
        return e.take(found, labels.values, 0, MINUS_ONE)
    if (dictionary := known.coding.dictionary) is not None:
        found = _positions(labels, Labels(dictionary, LabelCoding(dictionary.dtype)), lead)
        places = eager.index_of(np.arange(dictionary.size), known.values, -1)
        return e.take(e.to_device_of(places, found), found, 0, MINUS_ONE)

    labels, known = _like(labels, known), _like(known, labels)
    dtype = _compared_as(labels.coding.dtype, known.coding.dtype)
    keys = _keys(labels, lead, dtype), _keys(known, lead, dtype)
    found = _keys_of(e).index_of(*keys, LabelCoding(dtype).missing)
    if labels.coding.dtype == dtype or dtype == OBJECT:
        return found
    return e.rowwise(keying.unless_lost, INT64, found, labels.values, dtype)


def _like(labels: Labels, other: Labels) -> Labels:
    """Give the type of ``other`` to an empty list or a column of nulls, which have none."""
    if labels.values.size or is_lazy(labels.values) or on_gpu(labels.values):
        return labels
    return Labels(np.empty(0, other.coding.dtype), other.coding)


def _compared_as(labels: DType, vocabulary: DType) -> DType:
    kinds = ["n" if dtypes.is_number(x) else x.kind.replace("T", "U") for x in (labels, vocabulary)]
    if are_strings(labels) and are_strings(vocabulary) and {*kinds} != {"S", "U"}:
        return vocabulary if labels == vocabulary else OBJECT
    if kinds[0] != kinds[1]:
        raise TypeError(f"labels of dtype {labels} cannot be in a vocabulary of dtype {vocabulary}")
    return vocabulary
