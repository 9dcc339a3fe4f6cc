"""Taking labels in: arrays of any ordered dtype, and columns with strings or nulls."""

from typing import Any, NamedTuple

import numpy as np

from dindex._core import dtypes
from dindex._core.arrays import Array, concrete, is_lazy, on_gpu
from dindex._core.dtypes import INT64
from dindex._core.opdef import ArrayLike
from dindex._eager import strings
from dindex._eager.distinct import factorize
from dindex._eager.labels import LabelCoding, from_keys, to_keys
from dindex._interop import foreign


class Labels(NamedTuple):
    #: The labels, or their places in the dictionary of ``coding``, with -1 for a null.
    values: Array
    coding: LabelCoding


def labels_of(x: ArrayLike, name: str) -> Labels:
    if not on_gpu(x) and (column := foreign.arrow_column(x)) is not None:
        return _from_arrow(column, name)
    values = x if on_gpu(x) else foreign.adopt(x, name)
    if isinstance(x, list | tuple | range):
        if not values.size:
            values = values.astype(INT64)
        elif foreign.may_be_altered(x, values):
            values = np.array(x, object)
    dtype = values.dtype
    if dtype == strings.OBJECT and not is_lazy(values):
        flat, coding = _from_arrow(strings.inferred(values.ravel()), name)
        return Labels(flat.reshape(values.shape), coding)
    is_real = dtypes.is_number(dtype) and dtype.kind != "c"
    if not (is_real or dtype.kind in "mM" or strings.are_strings(dtype)):
        raise TypeError(f"{name} must be integers, bools, floats, dates or strings, not {dtype}")
    return Labels(values, LabelCoding(dtype if dtype.isnative else dtype.newbyteorder("=")))


def _from_arrow(column: Any, name: str) -> Labels:
    import pyarrow as pa

    column = foreign.unwrapped(column, name)
    kind = column.type
    if pa.types.is_dictionary(kind):
        places, dictionary = _encoded(_from_arrow(column.dictionary, name))
        return _coded(strings.renumbered(column.indices, places), dictionary)
    if strings.is_opaque(kind) or pa.types.is_null(kind):
        return _coded(*strings.encode(column))
    if column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
        found, dictionary = _encoded(_from_arrow(column.drop_null(), name))
        places = np.full(len(column), -1, INT64)
        places[column.is_valid().to_numpy(zero_copy_only=False)] = concrete(found)
        return _coded(places, dictionary)
    values = foreign.adopt(column, name)
    if values.dtype.hasobject:
        raise TypeError(f"{name} must be integers, bools, floats, dates or strings, not {kind}")
    return labels_of(values, name)


def _coded(places: Array, dictionary: Array) -> Labels:
    return Labels(places, LabelCoding(dictionary.dtype, dictionary))


def _encoded(labels: Labels) -> tuple[Array, Array]:
    values, coding = labels
    if coding.dictionary is not None:
        return values, coding.dictionary
    places, keys = factorize(to_keys(values, coding), coding.missing)
    return places, from_keys(keys, coding)
