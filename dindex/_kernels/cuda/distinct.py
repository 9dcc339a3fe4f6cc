"""Launching the kernels that number distinct labels."""

import cupy

from dindex._core.arrays import Array, concrete, contiguous
from dindex._core.dtypes import INT64
from dindex._kernels.cuda import signatures
from dindex._kernels.cuda.grouping import order_dtype
from dindex._kernels.cuda.launch import context, load, pointer
from dindex._kernels.cuda.policy import IN_FLIGHT


def unique(labels: Array) -> tuple[Array, Array]:
    labels, count, stream = contiguous(labels), labels.size, context().stream
    row, slots = order_dtype(count + 1), 2 * count
    settings = {"Label": labels.dtype, "Row": row, "IN_FLIGHT": IN_FLIGHT}
    # The leaders, after their number, follow the hash table.
    table, out = cupy.zeros(slots + 1 + count, row), cupy.empty(count, INT64)
    hashed, ids = pointer(table), pointer(out)
    elect = load(signatures.elect, settings)
    elect(stream, count, count, slots, pointer(labels), hashed, pointer(table[slots:]), ids)

    leaders = table[slots + 1 :][: int(table[slots])]
    distinct = concrete(labels).take(leaders)
    order = distinct.argsort()
    rank = load(signatures.rank, settings)
    rank(stream, len(order), len(order), pointer(leaders), pointer(order), hashed)
    load(signatures.follow, settings)(stream, -(-count // IN_FLIGHT), count, hashed, ids)
    return distinct.take(order), out
