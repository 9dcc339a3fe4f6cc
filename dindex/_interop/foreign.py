"""Arrays of other libraries, as NumPy, CuPy or Dask arrays."""

import inspect
import sys
import traceback
import warnings
from collections.abc import Sequence
from functools import lru_cache, partial
from importlib import import_module
from itertools import chain, takewhile
from typing import Any, cast

import numpy as np

from dindex._core.arrays import Array, Shape, concrete, is_lazy, meta_of, require_plain
from dindex._core.devices import using_device
from dindex._eager.strings import inferred
from dindex._interop.axes import indexes_of, require_same_order
from dindex._interop.borrowed import borrowed

_DLPACK_CUDA = (2, 13)
_COLUMNS_AND_TABLES = {
    "pandas": ("Series", "Index", "DataFrame"),
    "pandas.api.extensions": ("ExtensionArray",),
    "pyarrow": ("Array", "ChunkedArray", "Table", "RecordBatch"),
    "polars": ("Series", "DataFrame"),
}


def adopt(x: Any, name: str) -> Array:
    """Return ``x`` as a NumPy, CuPy or Dask array, without a copy where that is possible."""
    if is_lazy(x):
        require_plain(meta_of(x), f"each chunk of {name}")
        return x
    if isinstance(x, np.ndarray):
        require_plain(x, name)
        return np.asarray(x)
    refuse_array_expressions(x, name)
    if hasattr(x, "__dask_graph__") and x.__dask_graph__() is not None:
        raise TypeError(
            f"{name} is a lazy {type(x).__name__}, not a Dask array: "
            "pass its .to_dask_array() or its .data"
        )
    for item in _one_of_each_type(x) if isinstance(x, list | tuple) else ():
        if is_lazy(item):
            raise TypeError(f"{name} is a list of Dask arrays: join them with dask.array.stack")
        if _is_columnar(item.__class__):
            _require_aligned_rows(x, name)
            return _stack([adopt(row, name) for row in x], 0, name)
        adopt(item, name)
    x = _without_names(x)
    if _is_columnar(x.__class__):
        return _from_columnar(x, name)
    if hasattr(x, "__dlpack_device__"):
        return _from_dlpack(x)
    if hasattr(x, "__cuda_array_interface__"):
        return borrowed(import_module("cupy").asarray(x), x)
    return np.asarray(x)


def refuse_array_expressions(x: Any, name: str) -> None:
    """Raise if ``x`` is, or wraps, an array expression of Dask or of the dask-array package."""
    if not hasattr(x, "__dask_graph__") or getattr(x, "chunks", None) is None:
        return
    x = x.data if _is_a(x, "xarray", "DataArray", "Variable") else x
    package = type(x).__module__.partition(".")[0]
    if package == "dask_array":
        raise TypeError(
            f"{name} is an array of the dask-array package, whose expressions dindex does not "
            "support: make it with dask.array instead, and for xarray do not register dask-array"
        )
    if package == "dask" and not is_lazy(x):
        raise TypeError(
            f"{name} is an array expression, which dindex does not support. Dask makes those "
            "because its setting array.query-planning is on: turn that off before dask.array is "
            "imported, for example with DASK_ARRAY__QUERY_PLANNING=False"
        )


def arrow_column(x: Any) -> Any:
    """Convert ``x`` to Arrow, if it is a column whose values or nulls NumPy may not hold."""
    x = _without_names(x)
    if not _is_columnar(x.__class__) or len(getattr(x, "shape", ())) > 1:
        return None
    if _is_a(x, "pyarrow", "Array", "ChunkedArray"):
        return x
    if _is_a(x, "polars", "Series"):
        return x.to_arrow()
    is_plain = _is_a(x, "pandas.arrays", "NumpyExtensionArray") or isinstance(x.dtype, np.dtype)
    if is_plain or _is_a(x.dtype, "pandas", "SparseDtype"):
        return inferred(values) if (values := np.asarray(x)).dtype.hasobject else None
    return import_module("pyarrow").array(x)


def unwrapped(column: Any, name: str) -> Any:
    """Decode an Arrow column's runs and extension type, and join a dictionary's chunks."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if isinstance(kind := column.type, pa.BaseExtensionType):
        if kind.extension_name.startswith("pandas."):
            raise TypeError(f"{name} holds {kind.extension_name}s, which NumPy has no dtype for")
        if not isinstance(kind, pa.FixedShapeTensorType):
            column = column.cast(
                pa.bool_() if isinstance(kind, pa.Bool8Type) else kind.storage_type
            )
    if isinstance(column, pa.ChunkedArray) and pa.types.is_dictionary(kind := column.type):
        # Arrow cannot unite dictionaries that hold a null, or outgrow their indices.
        if any(chunk.dictionary.null_count for chunk in column.chunks):
            return column.cast(kind.value_type)
        return column.cast(pa.dictionary(pa.int32(), kind.value_type)).combine_chunks()
    return column


def may_be_altered(items: Sequence[Any], converted: Array) -> bool:
    """Return whether NumPy may have changed a list's values in converting it.

    It turns anything in a list of strings into a string, and rounds integers beside floats.
    """
    if converted.dtype.kind == "f":
        return any(isinstance(item, int | np.integer) for item in _one_of_each_type(items))
    return converted.dtype.kind in "SU"


def _require_aligned_rows(rows: Sequence[Any], name: str) -> None:
    """Refuse to stack pandas objects whose labels are in different orders."""
    labelled = [(f"{name}[{k}]", own) for k, row in enumerate(rows) if (own := indexes_of(row))]
    for other, own in labelled[1:]:
        require_same_order(labelled[0][1], own, (labelled[0][0], other))


def _without_names(x: Any) -> Any:
    """Unwrap the column of a ``DataArray`` that has a pandas dtype."""
    is_column = _is_a(x, "xarray", "DataArray", "Variable") and not isinstance(x.dtype, np.dtype)
    return x.data if is_column else x


def _one_of_each_type(items: Sequence[Any]) -> list[Any]:
    """Return one item of each type that occurs in nested lists, at any depth."""
    found = dict(zip(map(type, items), items, strict=True)).values()
    leaves = [item for item in found if not isinstance(item, list | tuple)]
    if len(leaves) == len(found):
        return leaves
    rows = (item for item in items if isinstance(item, list | tuple)) if leaves else items
    return leaves + _one_of_each_type([*chain.from_iterable(rows)])


def _from_dlpack(x: Any) -> Array:
    """Return a view of ``x``. CuPy makes the current stream wait for the one that wrote it."""
    if hasattr(x, "resolve_neg"):
        # PyTorch negates and conjugates lazily, by flags that DLPack does not carry.
        x = x.resolve_conj().resolve_neg()
    kind, device = x.__dlpack_device__()
    if kind in _DLPACK_CUDA:
        cupy = import_module("cupy")
        with using_device(device):
            return borrowed(cupy.from_dlpack(x), x)
    # NumPy's side of DLPack has no bfloat16.
    dtype = str(getattr(x, "dtype", ""))
    if dtype == "torch.bfloat16":
        bits = np.from_dlpack(x.view(sys.modules["torch"].int16))
        return bits.view(import_module("ml_dtypes").bfloat16)
    view: np.ndarray[Any, Any] = np.asarray(x) if dtype == "bfloat16" else np.from_dlpack(x)
    return view


def _is_a(x: object, module: str, *classes: str) -> bool:
    """Test ``isinstance`` without an import, which another thread may be half-way through."""
    found = sys.modules.get(module)
    return found is not None and any(isinstance(x, getattr(found, c, ())) for c in classes)


@lru_cache
def _is_columnar(cls: Any) -> bool:
    return any(
        issubclass(cls, getattr(sys.modules.get(module), name, ()))
        for module, names in _COLUMNS_AND_TABLES.items()
        for name in names
    )


def _from_columnar(x: Any, name: str) -> Array:
    """Convert a column or a table to NumPy.

    ``np.asarray`` would round integers, drop time zones and misread some nulls.
    """
    if _is_a(x, "polars", "Series", "DataFrame"):
        converted = _from_columnar(x.to_arrow(), name)
        return np.asarray(x) if converted.dtype.hasobject else converted
    if _is_a(x, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(x, name)
    if _is_a(x, "pyarrow", "Table", "RecordBatch"):
        columns = [_from_arrow(column, name) for column in x.columns]
        return _stack(columns, 1, name) if columns else np.asarray(x)
    if _is_a(x, "pandas", "DataFrame"):
        if x.dtypes.nunique() <= 1 and all(isinstance(dtype, np.dtype) for dtype in x.dtypes):
            return np.asarray(x)
        return _stack([_from_columnar(column, name) for _, column in x.items()], 1, name)
    if isinstance(x.dtype, np.dtype) or _is_a(x.dtype, "pandas", "SparseDtype"):
        return np.asarray(x)
    kind = getattr(x.dtype, "categories", x).dtype.kind
    if kind in "biuM" or _is_a(x.dtype, "pandas", "ArrowDtype"):
        return _from_arrow(import_module("pyarrow").array(x), name)
    return np.asarray(x)


def _from_arrow(x: Any, name: str) -> Array:
    import pyarrow as pa
    import pyarrow.compute as pc

    from dindex._interop.arrow import row_shape, rows_to_numpy

    if isinstance(x, pa.ChunkedArray):
        x = x.chunk(0) if x.num_chunks == 1 else x.combine_chunks()
    if pa.types.is_run_end_encoded(x.type):
        x = pc.run_end_decode(x)
    if pa.types.is_dictionary(x.type):
        x = x.dictionary_decode()
    # Lists that do not state their length stay objects.
    if shape := cast(Shape, tuple(takewhile(lambda n: n is not None, row_shape(x.type)))):
        convert, check = partial(_from_arrow, name=name), partial(_refuse_null_rows, name=name)
        return rows_to_numpy(x, shape, convert, check)
    if isinstance(x, pa.ExtensionArray):
        x = x.cast(pa.bool_()) if isinstance(x.type, pa.Bool8Type) else x.storage
    if x.null_count and (pa.types.is_boolean(x.type) or pa.types.is_null(x.type)):
        raise has_null(name, f"its type, {x.type}, has no NaN for")
    if x.null_count and pa.types.is_integer(x.type) and (lost := _rounded(x.drop_null())):
        raise has_null(name, f"would be NaN in float64, and that would round {lost}")
    if pa.types.is_timestamp(x.type) and x.type.tz:
        _warn(f"{name} has the time zone {x.type.tz}, which NumPy cannot hold: it is read as UTC")
    return x.to_numpy(zero_copy_only=False)


def _refuse_null_rows(rows: Any, name: str) -> None:
    if _is_a(rows, "pyarrow", "FixedShapeTensorArray"):
        if rows.null_count or rows.storage.flatten().null_count:
            raise has_null(name, "a tensor cannot hold")
    elif rows.null_count:
        raise has_null(name, "stands for a whole row")


def _stack(parts: list[Array], axis: int, name: str) -> Array:
    """Stack columns or rows in their common dtype, which must hold every value."""
    kinds = {"f" if part.dtype.kind in "biuc" else part.dtype.kind for part in parts}
    if len(kinds) > 1 and "O" not in kinds:
        mixed = " and ".join(sorted({str(part.dtype) for part in parts}))
        raise TypeError(f"{name} mixes {mixed}: pass its parts one at a time")
    whole = np.stack([*map(concrete, parts)], axis)
    for part in parts:
        if whole.dtype.kind in "fc" and part.dtype.kind in "iu" and (lost := _rounded(part)):
            raise TypeError(
                f"{name} has parts of several dtypes, or with nulls, and {whole.dtype} would round "
                f"{lost}: fill any nulls and cast the parts to one dtype, or pass one at a time"
            )
    return whole


def _rounded(integers: Any) -> int | None:
    """Return the first of these integers that float64 cannot hold, if there is one."""
    exact = np.asarray(integers)
    floats = exact.astype(np.float64)
    # The largest integers round up to a float that their own dtype does not hold.
    back = np.where(floats < np.iinfo(exact.dtype).max + 1.0, floats, 0).astype(exact.dtype)
    return next(map(int, exact[back != exact]), None)


def has_null(name: str, why: str, then: str = "") -> TypeError:
    return TypeError(
        f"{name} has a null, which {why}: fill or drop the nulls first "
        f"(fillna or dropna in pandas, fill_null or drop_null in Arrow){then}"
    )


def _warn(message: str) -> None:
    """Warn at the line that called dindex."""
    frames = traceback.walk_stack(inspect.currentframe())
    ours = [frame.f_globals.get("__name__", "").startswith("dindex.") for frame, _ in frames]
    warnings.warn(message, stacklevel=[*ours, False].index(False) + 1)
