"""Check the arguments of a table's methods, and move them and the results between devices."""

from dataclasses import replace

from dindex._core.arrays import Array, is_lazy, native, on_gpu, to_device_of, to_host
from dindex._core.opdef import ArrayLike, Ids
from dindex._eager.checks import as_int64, check_indices
from dindex._ops.bag.api import bag_operands, bag_reduction
from dindex._ops.bag.prepared import Bags
from dindex._ops.inputs import numbers
from dindex._ops.segments.prepared import Segments
from dindex._table.batches import BagBatch
from dindex._table.rows import Rows
from dindex._table.schema import Schema


def bag_batch(
    rows: Rows,
    schema: Schema,
    indices: ArrayLike,
    ids: Ids | None,
    num_segments: int | None,
    reduce: str,
    weights: ArrayLike | None,
    sorted: bool,
    mode: str,
) -> tuple[Array, BagBatch]:
    """Return the indices where the caller has them, and the batch beside the rows."""
    to_device, table = rows.to_device, schema.placeholder
    concrete_input(indices._like if isinstance(indices, Bags) else indices, "indices")
    concrete_input(ids._index.source if isinstance(ids, Segments) else ids, "ids")
    if weights is not None:
        real_input(weights, "weights")
    _, indices, weights, index, drop = bag_operands(
        table, indices, weights, ids, num_segments, sorted, mode
    )
    bag_reduction(reduce, table.dtype, None if weights is None else weights.dtype)
    given, indices = indices, to_device(indices)
    weights = None if weights is None else to_device(native(weights))
    if on_gpu(index.source) and not on_gpu(indices):
        ids, offsets = (x if x is None else to_device(x) for x in (index.given_ids, index.offsets))
        index = replace(index, given_ids=ids, offsets=offsets, prepared=None)
    return given, BagBatch(indices, index, weights, reduce, "drop" if drop else "raise")


def concrete_input(x: ArrayLike, name: str) -> ArrayLike:
    if is_lazy(x):
        raise TypeError(
            f"a table acts at once, so {name} cannot be a Dask array: compute it, "
            "or call the table from a task"
        )
    return x


def real_input(x: ArrayLike, name: str) -> Array:
    x = numbers(concrete_input(x, name), name)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} must be real, not {x.dtype}")
    return x


def flat_rows(indices: Array, size: int, mode: str) -> Array:
    if mode == "raise":
        check_indices(indices, size)
    return as_int64(indices)


def beside(result: Array, indices: Array) -> Array:
    return to_device_of(result, indices) if on_gpu(indices) else to_host(result)
