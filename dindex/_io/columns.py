"""Arrow columns as NumPy arrays: their dtype, the shape of a row, and their values."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dindex._eager.strings import is_opaque
from dindex._interop.arrow import is_list, rows_to_numpy


def fields(schema: Iterable[pa.Field]) -> dict[str, tuple[tuple[str, ...], pa.DataType]]:
    """The path and type of each column, and of a struct's fields as ``a.b``."""
    found: dict[str, tuple[tuple[str, ...], pa.DataType]] = {}
    for field in schema:
        found[field.name] = (field.name,), field.type
        if pa.types.is_struct(field.type):
            for name, (path, inner) in fields(field.type).items():
                found.setdefault(f"{field.name}.{name}", ((field.name, *path), inner))
    return found


def select(table: pa.Table | pa.RecordBatch, path: Sequence[str]) -> Any:
    return pc.struct_field(table[path[0]], list(path[1:])) if path[1:] else table[path[0]]


def value_type(arrow_type: pa.DataType, exact: bool = False) -> pa.DataType:
    """The type that a column's single values are read as. ``exact`` keeps whole decimals so."""
    arrow_type = _innermost(arrow_type)
    if pa.types.is_decimal(arrow_type):
        return pa.int64() if exact and not arrow_type.scale else pa.float64()
    if pa.types.is_struct(arrow_type):
        raise TypeError(f"the column is {arrow_type}; add .FIELD for a field that is in no list")
    if not pa.types.is_null(arrow_type) and dtype_of(arrow_type).hasobject:
        hint = "; aggregate takes such keys" * (exact and is_opaque(arrow_type))
        raise TypeError(f"the column holds {arrow_type}, not numbers or dates{hint}")
    return arrow_type


def require_apart(arrow_type: pa.DataType, as_type: pa.DataType, hint: str) -> None:
    """Refuse decimals that could meet as floats. A cast of integers checks each value itself."""
    inner = _innermost(arrow_type)
    is_rounded = pa.types.is_decimal(inner) and pa.types.is_floating(as_type)
    if is_rounded and inner.precision > sys.float_info.dig:
        raise TypeError(f"float64 cannot keep all labels of {inner} apart; {hint}")


def _innermost(arrow_type: pa.DataType) -> pa.DataType:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return _innermost(arrow_type.storage_type)
    has_inner = is_list(arrow_type) or pa.types.is_dictionary(arrow_type)
    return _innermost(arrow_type.value_type) if has_inner else arrow_type


def common_type(types: Mapping[str, pa.DataType]) -> pa.DataType:
    """The type that holds the values of every file. Dates lose their time zone, and are UTC."""
    common, source = pa.null(), ""
    for file, other in types.items():
        other = pa.timestamp(other.unit) if pa.types.is_timestamp(other) else other
        schemas = [pa.schema({"x": common}), pa.schema({"x": other})]
        try:
            (wider,) = pa.unify_schemas(schemas, promote_options="permissive").types
        except pa.ArrowException:
            raise TypeError(f"the column is {common} in {source}, {other} in {file}") from None
        if wider != common:
            common, source = wider, file
    if pa.types.is_floating(common) and any(map(pa.types.is_decimal, types.values())):
        return pa.float64()
    for file, other in types.items():
        if pa.types.is_decimal(common) and pa.types.is_integer(other):
            # Arrow's choice can be a digit short of what its own cast of integers asks for.
            digits = len(str(np.iinfo(dtype_of(other)).max)) + common.scale
            if digits > 76:
                raise TypeError(f"no decimal holds both {common} and the {other} of {file}")
            if digits > common.precision:
                common = (pa.decimal128 if digits <= 38 else pa.decimal256)(digits, common.scale)
    return common


def dtype_of(arrow_type: pa.DataType) -> np.dtype:
    return pa.nulls(0, arrow_type).to_numpy(zero_copy_only=False).dtype


def decoded(arrow_type: pa.DataType) -> pa.DataType:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def is_text(arrow_type: pa.DataType) -> bool:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return is_text(arrow_type.storage_type)
    return decoded(arrow_type) in (pa.string(), pa.large_string(), pa.string_view())


def label_form(arrow_type: pa.DataType) -> pa.DataType:
    """A type with the same bits and order, which ``factorize`` takes: for times, integers."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return label_form(arrow_type.storage_type)
    if pa.types.is_nested(arrow_type):
        raise TypeError(f"it is {arrow_type}, but each row must have one value")
    if pa.types.is_temporal(arrow_type):
        return pa.int32() if arrow_type.bit_width == 32 else pa.int64()
    return arrow_type


def label_dtype(arrow_type: pa.DataType) -> np.dtype:
    return dtype_of(label_form(arrow_type))


def needs_ids(arrow_type: pa.DataType) -> bool:
    """Whether its values have an order, but no NumPy dtype that holds them exactly."""
    return is_opaque(label_form(arrow_type))


def to_labels(values: pa.Array, as_type: pa.DataType) -> pa.Array:
    """In the ``label_form`` of a type. Strings become, or stay, a dictionary."""
    form = label_form(as_type)
    if pa.types.is_dictionary(values.type):
        if is_opaque(form):
            return _cast(values, pa.dictionary(pa.int32(), form))
        values = values.dictionary_decode()
    values = _cast(values, as_type).view(form)
    return values.dictionary_encode() if is_opaque(form) else values


def to_ticks(values: pa.Array, as_type: pa.DataType) -> np.ndarray:
    """Convert dates, times or durations to masked int64. A stored NaT is masked like a null."""
    nat = np.iinfo(np.int64).min
    ticks = to_labels(values, as_type).cast(pa.int64()).fill_null(nat).to_numpy()
    return np.ma.masked_array(ticks, ticks == nat)


def to_limbs(values: pa.Array, as_type: pa.DataType, dtype: np.dtype) -> np.ndarray:
    """Split decimals into rows of unsigned limbs, lowest first, and a sign bit. A null is 0."""
    values = _cast(values, as_type).fill_null(pa.scalar(0, as_type))
    width = as_type.byte_width // dtype.itemsize
    start = values.offset * as_type.byte_width
    limbs = np.frombuffer(values.buffers()[1], dtype, len(values) * width, start).reshape(-1, width)
    return np.hstack([limbs, limbs[:, -1:] >> (dtype.itemsize * 8 - 1)])


def from_numpy(values: np.ndarray, nulls: np.ndarray | None, as_type: pa.DataType) -> pa.Array:
    """From the dtype of ``to_numpy``, or of ``to_labels``. NaN and NaT are null too."""
    if values.dtype.kind in "fmM":
        nulls = np.isnan(values) if nulls is None else nulls | np.isnan(values)
    if values.dtype.kind in "mM":
        values = values.view(np.int64)
    if values.dtype.kind == "i":
        values = values.astype(label_dtype(as_type), copy=False)
    return pa.array(values, label_form(as_type), mask=nulls).view(as_type)


def flat(values: pa.Array) -> pa.Array:
    return flat(values.flatten()) if is_list(values.type) else values


def to_numpy(values: pa.Array, as_type: pa.DataType, shape: tuple[int, ...]) -> np.ndarray:
    """Rows of ``shape``. A null is NaN or NaT, as pandas stores those; any other is masked."""
    return rows_to_numpy(values, shape, partial(_single_values, as_type))


def _cast(values: pa.Array, as_type: pa.DataType) -> pa.Array:
    if pa.types.is_decimal(values.type) and not pa.types.is_decimal(as_type):
        # Arrow's direct cast is often one bit off the nearest float.
        values = values.cast(pa.string())
    try:
        return values.cast(as_type)
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"a value does not fit {as_type}, the type that the column is read as ({error})"
        ) from error


def _single_values(as_type: pa.DataType, values: pa.Array) -> np.ndarray:
    values = _cast(values.storage if isinstance(values, pa.ExtensionArray) else values, as_type)
    if not values.null_count or dtype_of(values.type).kind not in "biu":
        return values.to_numpy(zero_copy_only=False)
    filled = values.fill_null(pa.scalar(0).cast(values.type))
    return np.ma.masked_array(
        *(x.to_numpy(zero_copy_only=False) for x in (filled, values.is_null()))
    )
