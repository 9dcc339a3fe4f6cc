"""Sums of bags of a table's rows."""

import importlib
from functools import partial

import numpy as np

import dindex as dx
from benchmarks.harness import Array
from benchmarks.work.forms import (
    Work,
    ids_of_runs,
    jax_take,
    jnp,
    namespace,
    on_arrays,
    on_jax,
    on_torch,
    torch,
)
from benchmarks.work.segments import add_at, jax_sum, sum_tolerance


def torch_bag(table: Array, indices: Array, offsets: Array, weights: Array = None) -> Array:
    return torch.nn.functional.embedding_bag(
        indices, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def runs(table: Array, indices: Array, offsets: Array) -> Work:
    """Sum the rows at each run of ``indices``. The ``Segments`` is made beforehand."""
    size, ids = len(offsets) - 1, ids_of_runs(offsets, len(indices))

    def with_jax(table: Array, indices: Array, ids: Array) -> Array:
        return jax_sum(size, jnp.take(table, indices, 0, mode="clip"), ids, sorted=True)

    forms = [
        on_arrays("take, add.at", lambda: add_at(size, table.take(indices, 0), ids)),
        on_torch("embedding_bag", torch_bag, table, indices, offsets),
        on_jax("take, segment_sum", with_jax, table, indices, ids),
    ]
    call = partial(dx.embedding_bag, table, indices, dx.Segments.from_offsets(offsets))
    return Work(call, forms, atol=_tolerance(table, ids, size))


def graph(table: Array, sources: Array, targets: Array) -> Work:
    """Sum each node's neighbours. Both sides put the edges in CSR order beforehand."""
    xp, nodes = namespace(table), len(table)
    order = xp.argsort(targets * nodes + sources)
    offsets = xp.searchsorted(targets.take(order), xp.arange(nodes + 1)).astype("int32")
    indices, ones = sources.take(order).astype("int32"), xp.ones(len(sources), table.dtype)
    work, kept = runs(table, indices, offsets), []

    def product(table: Array, *parts: Array) -> Array:
        if not kept:  # The checked call makes the matrix, before the timing.
            kept.append(_torch_csr(table, *parts))
        return kept[0] @ table

    work.dindex = partial(dx.embedding_bag, table, dx.Bags(sources, targets, nodes, num_rows=nodes))
    work.forms.append(on_torch("CSR product", product, table, indices, offsets, ones))
    if xp is not np:
        sparse = importlib.import_module("cupyx.scipy.sparse")
        adjacency = sparse.csr_matrix((ones, indices, offsets), shape=(nodes, nodes))
        adjacency.has_canonical_format = True  # A repeated edge needs no merging for a product.
        work.forms.append(on_arrays("CSR product", lambda: adjacency @ table))
    return work


def weighted(table: Array, indices: Array, offsets: Array, weights: Array) -> Work:
    """Sum weighted rows between ``offsets``, which are new in each batch and so are timed."""
    size, arrays = len(offsets) - 1, (table, indices, offsets, weights)

    def with_dindex() -> Array:
        return dx.embedding_bag(table, indices, dx.Segments.from_offsets(offsets), weights=weights)

    def with_arrays() -> Array:
        rows = table.take(indices, 0)
        rows *= weights[:, None]
        return add_at(size, rows, ids_of_runs(offsets, len(indices)))

    def with_jax(table: Array, indices: Array, offsets: Array, weights: Array) -> Array:
        starts = jnp.zeros(len(indices), "int32").at[offsets[1:-1]].add(1, mode="drop")
        rows = jax_take(table, indices) * weights[:, None]
        return jax_sum(size, rows, starts.cumsum(dtype="int32"), sorted=True)

    forms = [
        on_arrays("take, add.at", with_arrays),
        on_torch("embedding_bag", torch_bag, *arrays),
        on_torch("CSR product", lambda table, *parts: _torch_csr(table, *parts) @ table, *arrays),
        on_jax("take, segment_sum", with_jax, *arrays),
    ]
    return Work(
        with_dindex, forms, atol=_tolerance(table, ids_of_runs(offsets, len(indices)), size)
    )


def _tolerance(table: Array, ids: Array, size: int) -> Array:
    # A row that a bag names many times makes its sum, and its rounding, grow beyond the usual.
    return 10 * sum_tolerance(table, ids, size)


def _torch_csr(table: Array, indices: Array, offsets: Array, values: Array) -> Array:
    shape = len(offsets) - 1, len(table)
    return torch.sparse_csr_tensor(offsets, indices, values, size=shape, check_invariants=False)
