"""Gathers and scatters."""

from functools import partial

import numpy as np

import dindex as dx
from benchmarks.harness import Array
from benchmarks.work.forms import (
    UNCHECKED,
    Work,
    jax,
    jax_take,
    jnp,
    namespace,
    on_arrays,
    on_jax,
    on_torch,
    torch,
)
from benchmarks.work.segments import expand, sum_forms, sum_tolerance


def gather(x: Array, ids: Array) -> Work:
    forms = [
        on_arrays("take", lambda: x.take(ids, 0)),
        on_torch("index_select", lambda x, ids: x.index_select(0, ids), x, ids),
        on_torch("index", lambda x, ids: x[ids], x, ids.astype("i8", copy=False)),
        on_jax("take", lambda x, ids: jnp.take(x, ids, 0, mode="clip"), x, ids),
    ]
    if namespace(x) is np:
        forms.append(on_arrays("index", lambda: x[ids]))
    return Work(partial(dx.gather, x, ids, 0), forms)


def gather_gradient(g: Array, ids: Array, rows: int) -> Work:
    """Return the dense gradient of a table that was read at ``ids``."""

    def backward(g: Array, ids: Array) -> Array:
        return torch.ops.aten.embedding_dense_backward(g, ids, rows, -1, False)

    forms = [*sum_forms(g, ids, rows), on_torch("embedding backward", backward, g, ids)]
    call = partial(dx.grad.gather, g, ids, (rows, g.shape[1]))
    return Work(call, forms, atol=sum_tolerance(g, ids, rows))


def scatter(x: Array, ids: Array, updates: Array, reduce: str) -> Work:
    """Add rows to a copy of ``x``, or set them in it at distinct ``ids``."""
    arrays, call = (x, ids, updates), partial(dx.scatter, x, ids, updates, reduce=reduce)
    if reduce == "sum":
        forms = [
            on_arrays("add.at", _added, *arrays),
            on_torch("index_add", lambda x, i, u: x.index_add(0, i, u), *arrays),
            on_torch("scatter_add", lambda x, i, u: x.scatter_add(0, expand(i, u), u), *arrays),
            on_jax("add", _jax_added, *arrays),
        ]
        return Work(call, forms, atol=sum_tolerance(updates, ids, len(x)))

    def assigned() -> Array:
        out = x.copy()
        out[ids] = updates
        return out

    forms = [
        on_arrays("assign", assigned),
        on_torch("index_copy", lambda x, i, u: x.index_copy(0, i, u), *arrays),
        on_torch("index_put", lambda x, i, u: x.index_put((i,), u), *arrays),
        on_jax("set", lambda x, i, u: x.at[i].set(u, mode=UNCHECKED, unique_indices=True), *arrays),
    ]
    return Work(call, forms)


def take_along(x: Array, indices: Array) -> Work:
    xp = namespace(x)
    starts = xp.arange(len(x))[:, None] * x.shape[1]
    forms = [
        on_arrays("take_along_axis", lambda: xp.take_along_axis(x, indices, 1)),
        on_arrays("flat take", lambda: x.take(starts + indices)),
        on_torch("gather", lambda x, i: x.gather(1, i), x, indices),
        on_jax("take", lambda x, i: jnp.take_along_axis(x, i, 1, mode=UNCHECKED), x, indices),
    ]
    return Work(partial(dx.take_along_axis, x, indices, 1), forms)


def scatter_along(x: Array, indices: Array, updates: Array) -> Work:
    lines, arrays = namespace(x).arange(len(x))[:, None], (x, indices, updates)
    forms = [
        on_arrays("add.at", _added, x, (lines, indices), updates),
        on_torch("scatter_add", lambda x, i, u: x.scatter_add(1, i, u), *arrays),
        on_jax("add", lambda *arrays: jax.vmap(_jax_added)(*arrays), *arrays),
    ]
    return Work(partial(dx.scatter_along_axis, *arrays, 1, reduce="sum"), forms, atol=1e-4)


def gather_points(x: Array, points: Array) -> Work:
    """Read the channels of a batch of images at ``points`` of (image, y, x)."""

    def select(x: Array, points: Array) -> Array:
        image, row, column = points.unbind(1)
        flat = column.add(row.add(image, alpha=x.shape[1]), alpha=x.shape[2])
        return x.flatten(0, 2).index_select(0, flat)

    forms = [
        on_arrays("index", lambda: x[points[:, 0], points[:, 1], points[:, 2]]),
        on_torch("index", lambda x, points: x[points.unbind(1)], x, points),
        on_torch("index_select", select, x, points),
        on_jax("index", lambda x, points: jax_take(x, tuple(points.T)), x, points),
    ]
    return Work(partial(dx.gather_nd, x, points), forms)


def _added(x: Array, index: Array, updates: Array) -> Array:
    out = x.copy()
    namespace(x).add.at(out, index, updates)
    return out


def _jax_added(x: Array, index: Array, updates: Array) -> Array:
    return x.at[index].add(updates, mode=UNCHECKED)
