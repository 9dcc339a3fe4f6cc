"""Gather, scatter and segment operations for NumPy, CuPy and chunked Dask arrays.

Names load on first use, so importing dindex costs nothing.
"""

from importlib import import_module as _import
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from dindex import grad, optim
    from dindex._api import *  # noqa: F403
    from dindex._cluster import cluster
    from dindex._table import Table, TableLostError

__version__ = "0.1.0"

# ruff: noqa: F405, RUF022
__all__ = [
    # Reading and writing by index
    "gather", "gather_nd", "take_along_axis", "scatter", "scatter_nd", "scatter_along_axis",
    # Masks and labels
    "sequence_mask", "one_hot", "one_hot_to_index",
    # Segments
    "Segments", "validate_segment_ids", "segment_ranges", "segment_reduce",
    "segment_sum", "segment_prod", "segment_mean", "segment_min", "segment_max",
    "segment_softmax", "segment_cumsum", "Bags", "embedding_bag", "gather_dot",
    # Order within segments
    "segment_quantile", "segment_topk", "segment_argsort", "segment_scan",
    # Keys
    "factorize", "index_of",
    # Ragged data
    "pad", "unpad", "reverse_sequence",
    # A table that trains
    "Table", "optim", "TableLostError",
    # The rest
    "grad", "cluster", "IndexRangeError", "UnsortedIdsError",
]  # fmt: skip

_HOMES = {"cluster": "_cluster", "Table": "_table", "TableLostError": "_table"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'dindex' has no attribute {name!r}")
    if name in ("grad", "optim"):
        return _import(f"dindex.{name}")
    globals()[name] = getattr(_import(f"dindex.{_HOMES.get(name, '_api')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
