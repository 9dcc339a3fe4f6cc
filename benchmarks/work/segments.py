"""Reductions of the rows of 1-d or 2-d data by ids."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import dindex as dx
from benchmarks.harness import Array
from benchmarks.work.forms import (
    UNCHECKED,
    Form,
    Work,
    ids_of_runs,
    jax,
    jax_take,
    jnp,
    namespace,
    on_arrays,
    on_jax,
    on_torch,
    torch,
)

#: The allowed error of a sum of unit-variance values, per square root of their count. That leaves
#: room for rounding in any order, and is far less than one lost row.
_SUM_ERROR = {"float32": 1e-3, "float64": 1e-9}
#: The allowed relative error of a float32 sum of up to a million positive terms.
_DRIFT = 5e-3
_ROUNDING = 1e-5


def add_at(size: int, data: Array, ids: Array) -> Array:
    xp = namespace(data)
    out = xp.zeros((size, *data.shape[1:]), data.dtype)
    xp.add.at(out, ids, data)
    return out


def max_at(size: int, data: Array, ids: Array) -> Array:
    xp = namespace(data)
    out = xp.full((size, *data.shape[1:]), -math.inf, data.dtype)
    xp.maximum.at(out, ids, data)
    return out


def index_add(size: int, data: Array, ids: Array) -> Array:
    return data.new_zeros((size, *data.shape[1:])).index_add_(0, ids, data)


def scatter_add(size: int, data: Array, ids: Array) -> Array:
    return data.new_zeros((size, *data.shape[1:])).scatter_add_(0, expand(ids, data), data)


def scatter_max(size: int, data: Array, ids: Array) -> Array:
    out = data.new_full((size, *data.shape[1:]), -math.inf)
    return out.scatter_reduce_(0, expand(ids, data), data, "amax")


def expand(ids: Array, data: Array) -> Array:
    """Return a view of a tensor with an id for each value of ``data``."""
    return ids if data.ndim == 1 else ids.unsqueeze(1).expand_as(data)


def jax_sum(size: int, data: Array, ids: Array, sorted: bool = False) -> Array:
    return jax.ops.segment_sum(data, ids, size, indices_are_sorted=sorted, mode=UNCHECKED)


def jax_max(size: int, data: Array, ids: Array) -> Array:
    return jax.ops.segment_max(data, ids, size, mode=UNCHECKED)


def sum_tolerance(data: Array, ids: Array, size: int) -> Array:
    """Return how far each segment's sum may be from another order's."""
    roots = _lengths(ids, size) ** 0.5 * _SUM_ERROR[data.dtype.name]
    return roots.reshape(-1, *[1] * (data.ndim - 1))


def sum_forms(data: Array, ids: Array, size: int) -> list[Form]:
    """Return the ways to add up rows by ids in any order."""
    forms = [
        on_arrays("add.at", partial(add_at, size), data, ids),
        on_torch("index_add_", partial(index_add, size), data, ids),
        on_torch("scatter_add_", partial(scatter_add, size), data, ids.astype("i8", copy=False)),
        on_jax("segment_sum", partial(jax_sum, size), data, ids),
    ]
    if data.ndim == 1:
        forms.append(on_torch("bincount", lambda x, ids: ids.bincount(x, size), data, ids))
        if namespace(data) is np:
            forms.append(on_arrays("bincount", partial(np.bincount, ids, data, size)))
    return forms


def total(data: Array, ids: Array, size: int, **options: Any) -> Work:
    """Sum each segment. ``options`` are dindex's; the peers get ``sorted`` and ``reproducible``."""
    forms = sum_forms(data, ids, size)
    if options.get("reproducible"):
        # This is what index_add_ runs on a GPU under torch.use_deterministic_algorithms.
        def index_put(x: Array, ids: Array) -> Array:
            return x.new_zeros((size, *x.shape[1:])).index_put_((ids,), x, True)

        forms = [on_torch("index_put_", index_put, data, ids.astype("i8"))]
    elif options.get("sorted"):

        def bisect(x: Array, ids: Array, borders: Array) -> Array:
            return _torch_sum_runs(x, torch.searchsorted(ids, borders))

        borders = namespace(ids).arange(size + 1, dtype=ids.dtype)
        forms += [
            on_torch("segment_reduce", bisect, data, ids, borders, bisects=True),
            on_jax("segment_sum, sorted", partial(jax_sum, size, sorted=True), data, ids),
        ]
    call = partial(dx.segment_reduce, data, ids, size, reduce="sum", **options)
    return Work(call, forms, partial(add_at, size, data, ids), atol=sum_tolerance(data, ids, size))


def total_of_runs(data: Array, offsets: Array) -> Work:
    """Sum the rows between each two offsets. The ``Segments`` is made beforehand."""
    xp, size, ids = namespace(data), len(offsets) - 1, ids_of_runs(offsets, len(data))

    def reduceat() -> Array:
        # reduceat gives an empty run the next row in place of zero.
        filled = xp.flatnonzero(offsets[1:] != offsets[:-1])
        out = xp.zeros((size, *data.shape[1:]), data.dtype)
        out[filled] = xp.add.reduceat(data, offsets[filled], axis=0)
        return out

    forms = [
        on_arrays("reduceat", reduceat),
        on_torch("segment_reduce", _torch_sum_runs, data, offsets),
        on_jax("segment_sum", partial(jax_sum, size, sorted=True), data, ids),
    ]
    call = partial(dx.segment_sum, data, dx.Segments.from_offsets(offsets))
    return Work(call, forms, partial(add_at, size, data, ids), atol=sum_tolerance(data, ids, size))


def maximum(data: Array, ids: Array, size: int) -> Work:
    forms = [
        on_arrays("maximum.at", partial(max_at, size), data, ids),
        on_torch("scatter_reduce_", partial(scatter_max, size), data, ids.astype("i8", copy=False)),
        on_jax("segment_max", partial(jax_max, size), data, ids),
    ]
    return Work(partial(dx.segment_reduce, data, ids, size, reduce="max"), forms)


def mean(data: Array, ids: Array, size: int) -> Work:
    def steps(add: Callable[..., Array], x: Array, ids: Array, ones: Array) -> Array:
        sums = add(size, x, ids)
        sums /= add(size, ones, ids)[:, None]
        return sums

    ones = namespace(data).ones(len(ids), data.dtype)
    forms = [
        on_arrays("steps", partial(steps, add_at), data, ids, ones),
        *_with_each_add(steps, data, ids, ones),
        on_jax("steps", partial(_jax_mean, size), data, ids),
    ]
    atol = _SUM_ERROR["float32"] / (_lengths(ids, size)[:, None] + 1) ** 0.5
    return Work(partial(dx.segment_reduce, data, ids, size, reduce="mean"), forms, atol=atol)


def variance(data: Array, ids: Array, size: int) -> Work:
    def with_arrays(ones: Array) -> Array:
        counts = add_at(size, ones, ids)[:, None]
        errors = (add_at(size, data, ids) / counts).take(ids, 0)
        errors -= data
        errors *= errors
        return add_at(size, errors, ids) / counts

    def with_torch(add: Callable[..., Array], x: Array, ids: Array, ones: Array) -> Array:
        counts = add(size, ones, ids)[:, None]
        errors = add(size, x, ids).div_(counts).index_select(0, ids).sub_(x)
        return add(size, errors.mul_(errors), ids).div_(counts)

    def with_jax(x: Array, ids: Array) -> Array:
        return _jax_mean(size, jnp.square(x - jax_take(_jax_mean(size, x, ids), ids)), ids)

    ones = namespace(data).ones(len(ids), data.dtype)
    forms = [
        on_arrays("steps", with_arrays, ones),
        *_with_each_add(with_torch, data, ids, ones),
        on_jax("steps", with_jax, data, ids),
    ]
    call = partial(dx.segment_reduce, data, ids, size, reduce="var")
    return Work(call, forms, rtol=_DRIFT, atol=_ROUNDING)


def softmax(data: Array, ids: Array, size: int) -> Work:
    xp = namespace(data)

    def with_arrays() -> Array:
        powers = xp.exp(data - max_at(size, data, ids).take(ids, 0))
        return powers / add_at(size, powers, ids).take(ids, 0)

    def with_torch(add: Callable[..., Array], x: Array, ids: Array) -> Array:
        powers = (x - scatter_max(size, x, ids).index_select(0, ids)).exp_()
        return powers.div_(add(size, powers, ids).index_select(0, ids))

    def with_jax(x: Array, ids: Array) -> Array:
        powers = jnp.exp(x - jax_take(jax_max(size, x, ids), ids))
        return powers / jax_take(jax_sum(size, powers, ids), ids)

    forms = [
        on_arrays("steps", with_arrays),
        *_with_each_add(with_torch, data, ids),
        on_jax("steps", with_jax, data, ids),
    ]
    return Work(partial(dx.segment_softmax, data, ids, size), forms, rtol=_DRIFT)


def max_gradient(data: Array, ids: Array, size: int, g: Array) -> Work:
    """Share ``g`` among the rows that hold each maximum, which both sides must find again."""
    xp = namespace(data)

    def with_arrays() -> Array:
        wins = max_at(size, data, ids).take(ids, 0)
        xp.equal(wins, data, out=wins)
        wins *= (g / add_at(size, wins, ids)).take(ids, 0)
        return wins

    def with_torch(add: Callable[..., Array], x: Array, ids: Array, g: Array) -> Array:
        wins = scatter_max(size, x, ids).index_select(0, ids).eq_(x)
        return wins.mul_((g / add(size, wins, ids)).index_select(0, ids))

    def with_jax(x: Array, ids: Array, g: Array) -> Array:
        wins = x == jax_take(jax_max(size, x, ids), ids)
        return jnp.where(wins, jax_take(g / jax_sum(size, wins.astype(g.dtype), ids), ids), 0)

    forms = [
        on_arrays("steps", with_arrays),
        *_with_each_add(with_torch, data, ids, g),
        on_jax("steps", with_jax, data, ids, g),
    ]
    call = partial(dx.grad.segment_reduce, g, data, ids, size, reduce="max")
    return Work(call, forms, atol=_ROUNDING)


def counts(ids: Array, size: int) -> Work:
    """Count each id, as a sum of ones."""
    ones = namespace(ids).ones(len(ids), "int64")
    forms = [
        # CuPy's atomics add 64-bit integers only as unsigned.
        on_arrays("add.at", lambda bits: add_at(size, bits, ids).view("i8"), ones.view("u8")),
        on_torch("bincount", lambda ids: ids.bincount(minlength=size), ids),
        on_torch("scatter_add_", partial(scatter_add, size), ones, ids),
        on_jax("segment_sum", partial(jax_sum, size), ones, ids),
    ]
    return Work(partial(dx.segment_sum, ones, ids, size), forms)


def ranges(ids: Array, size: int) -> Work:
    """Find the start and length of each run of sorted ids. The peers give only the lengths."""
    xp = namespace(ids)
    # CuPy's bincount calls CUB's histogram, which is not built for millions of bins.
    ones = xp.broadcast_to(xp.ones((), "int32"), ids.shape)
    borders = xp.arange(size + 1, dtype=ids.dtype)

    def reference() -> tuple[Array, Array]:
        offsets = xp.searchsorted(ids, borders)
        return xp.where(xp.diff(offsets) > 0, offsets[:-1], len(ids)), xp.diff(offsets)

    forms = [
        on_arrays("add.at", partial(add_at, size), ones, ids),
        on_arrays("searchsorted", lambda: xp.diff(xp.searchsorted(ids, borders)), bisects=True),
        on_torch("bincount", lambda ids: ids.bincount(minlength=size), ids),
        on_torch(
            "searchsorted", lambda *x: torch.searchsorted(*x).diff(), ids, borders, bisects=True
        ),
        on_jax("bincount", lambda ids: jnp.bincount(ids, length=size), ids),
    ]
    return Work(partial(dx.segment_ranges, ids, size, sorted=True), forms, reference)


def factorize(labels: Array) -> Work:
    """JAX has no form: the values decide the result's shape, so each batch would compile anew."""
    unique = namespace(labels).unique
    forms = [
        on_arrays("unique", lambda: unique(labels, return_inverse=True)[::-1]),
        on_torch("unique", lambda x: x.unique(return_inverse=True)[::-1], labels),
    ]
    return Work(partial(dx.factorize, labels), forms)


def _with_each_add(steps: Callable[..., Array], *arrays: Array) -> list[Form]:
    adds = index_add, scatter_add
    return [on_torch(f"with {add.__name__}_", partial(steps, add), *arrays) for add in adds]


def _lengths(ids: Array, size: int) -> Array:
    xp = namespace(ids)
    lengths = xp.zeros(size, "float64")
    xp.add.at(lengths, ids, 1.0)
    return lengths


def _torch_sum_runs(data: Array, offsets: Array) -> Array:
    return torch.segment_reduce(data, "sum", offsets=offsets, unsafe=True)


def _jax_mean(size: int, x: Array, ids: Array) -> Array:
    return jax_sum(size, x, ids) / jax_sum(size, jnp.ones(len(ids), x.dtype), ids)[:, None]
