"""Launching the kernels that number distinct labels."""

import cupy

from dindex._backends.cuda import structs
from dindex._backends.cuda.grouping import order_dtype
from dindex._backends.cuda.launch import Kernels, at
from dindex._backends.cuda.policy import IN_FLIGHT
from dindex._spec.arrays import Array, concrete, contiguous
from dindex._spec.dtypes import INT64


def kernels_for(labels: Array) -> Kernels:
    row = order_dtype(labels.size + 1)
    return Kernels("distinct", {"Label": labels.dtype, "Row": row, "IN_FLIGHT": IN_FLIGHT})


def unique(labels: Array) -> tuple[Array, Array]:
    labels, count = contiguous(labels), labels.size
    row, slots, kernels = order_dtype(count + 1), 2 * count, kernels_for(labels)
    # The leaders, after their number, follow the hash table.
    table, out = cupy.zeros(slots + 1 + count, row), cupy.empty(count, INT64)
    elect = kernels.launcher(count, structs.numbers(count, slots), 4, entry="elect")
    elect(at(labels), at(table), at(table[slots:]), at(out))

    leaders = table[slots + 1 :][: int(table[slots])]
    distinct = concrete(labels).take(leaders)
    order = distinct.argsort()
    rank = kernels.launcher(len(order), structs.numbers(len(order)), 3, entry="rank")
    rank(at(leaders), at(order), at(table))
    follow = kernels.launcher(-(-count // IN_FLIGHT), structs.numbers(count), 2, entry="follow")
    follow(at(table), at(out))
    return distinct.take(order), out
