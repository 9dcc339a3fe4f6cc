"""Ragged batches, masks and one-hot rows."""

from functools import partial
from typing import Any

import dindex as dx
from benchmarks.harness import Array
from benchmarks.work.forms import (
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


def pad(values: Array, lengths: Array, maxlen: int) -> Work:
    """Lay back-to-back sequences out as a batch that is ``maxlen`` long, which cuts none."""
    xp, shape = namespace(values), (len(lengths), maxlen, values.shape[1])
    steps = xp.arange(maxlen)

    def assign() -> Array:
        out = xp.zeros((len(lengths) * maxlen, shape[2]), values.dtype)
        out[xp.flatnonzero(steps < lengths[:, None])] = values
        return out.reshape(shape)

    def jagged(x: Array, lengths: Array) -> Array:
        return torch.ops.aten._jagged_to_padded_dense_forward(x, _offsets(lengths), [maxlen])

    def masked(x: Array, lengths: Array, steps: Array) -> Array:
        out = x.new_zeros(shape)
        out[steps < lengths[:, None]] = x
        return out

    def with_jax(x: Array, lengths: Array) -> Array:
        steps, starts = jnp.arange(maxlen), lengths.cumsum() - lengths
        rows = jnp.take(x, starts[:, None] + steps, 0, mode="clip")
        return jnp.where((steps < lengths[:, None])[..., None], rows, 0)

    forms = [
        on_arrays("assign", assign),
        on_torch("jagged", jagged, values, lengths),
        on_torch("mask", masked, values, lengths, steps),
        on_jax("take, where", with_jax, values, lengths),
    ]
    return Work(partial(dx.pad, values, lengths, maxlen), forms)


def unpad(padded: Array, lengths: Array) -> Work:
    """Put a batch's sequences back to back. Neither side is told the result's length."""
    xp = namespace(padded)
    steps, rows = xp.arange(padded.shape[1]), padded.reshape(-1, padded.shape[2])

    def jagged(x: Array, lengths: Array) -> Array:
        return torch.ops.aten._padded_dense_to_jagged_forward(x, _offsets(lengths))

    def select(rows: Array, lengths: Array, steps: Array) -> Array:
        return rows.index_select(0, (steps < lengths[:, None]).view(-1).nonzero().flatten())

    forms = [
        on_arrays("take", lambda: rows.take(xp.flatnonzero(steps < lengths[:, None]), 0)),
        on_torch("jagged", jagged, padded, lengths),
        on_torch("index_select", select, rows, lengths, steps),
    ]
    return Work(partial(dx.unpad, padded, lengths), forms)


def reverse(padded: Array, lengths: Array) -> Work:
    xp, (count, maxlen, width) = namespace(padded), padded.shape
    steps, sequences = xp.arange(maxlen), xp.arange(count)[:, None]
    rows, starts = padded.reshape(-1, width), sequences * maxlen

    def mirrored(library: Any, lengths: Array, steps: Array) -> Array:
        back = lengths[:, None] - 1 - steps
        return library.where(back >= 0, back, steps)

    def index(x: Array, lengths: Array, steps: Array, sequences: Array) -> Array:
        return x[sequences, mirrored(torch, lengths, steps)]

    def select(rows: Array, lengths: Array, steps: Array, starts: Array) -> Array:
        places = mirrored(torch, lengths, steps).add_(starts)
        return rows.index_select(0, places.flatten()).view(count, maxlen, width)

    def with_jax(x: Array, lengths: Array) -> Array:
        return jax.vmap(jax_take)(x, mirrored(jnp, lengths, jnp.arange(maxlen)))

    forms = [
        on_arrays("take", lambda: rows.take(starts + mirrored(xp, lengths, steps), 0)),
        on_torch("index", index, padded, lengths, steps, sequences),
        on_torch("index_select", select, rows, lengths, steps, starts),
        on_jax("take", with_jax, padded, lengths),
    ]
    return Work(partial(dx.reverse_sequence, padded, lengths), forms)


def mask(lengths: Array, maxlen: int) -> Work:
    columns = namespace(lengths).arange(maxlen, dtype=lengths.dtype)
    forms = [
        on_arrays("less", lambda: columns < lengths[:, None]),
        on_torch("lt", lambda columns, lengths: columns < lengths[:, None], columns, lengths),
        on_jax("less", lambda lengths: jnp.arange(maxlen) < lengths[:, None], lengths),
    ]
    return Work(partial(dx.sequence_mask, lengths, maxlen, dtype="bool"), forms)


def one_hot(ids: Array, depth: int) -> Work:
    xp, shape = namespace(ids), (len(ids), depth)
    columns, rows = xp.arange(depth, dtype=ids.dtype), xp.arange(len(ids))

    def assign() -> Array:
        out = xp.zeros(shape, "float32")
        out[rows, ids] = 1
        return out

    def scatter(hot: Array) -> Array:
        return hot.new_zeros(shape, dtype=torch.float32).scatter_(1, hot, 1)

    def equal(columns: Array, ids: Array) -> Array:
        return torch.eq(columns, ids[:, None], out=ids.new_empty(shape, dtype=torch.float32))

    forms = [
        on_arrays("assign", assign),
        on_arrays("equal", lambda: xp.equal(columns, ids[:, None], out=xp.empty(shape, "float32"))),
        on_torch("scatter_", scatter, ids.astype("int64").reshape(-1, 1)),
        on_torch("eq", equal, columns, ids),
        on_jax("one_hot", lambda ids: jax.nn.one_hot(ids, depth, dtype="float32"), ids),
    ]
    if depth <= 64:
        identity = xp.eye(depth, dtype="float32")
        forms.append(on_arrays("take from eye", lambda: identity.take(ids, 0)))
    return Work(partial(dx.one_hot, ids, depth, dtype="float32"), forms)


def one_hot_to_index(ids: Array, depth: int) -> Work:
    x = (namespace(ids).arange(depth, dtype=ids.dtype) == ids[:, None]).astype("float32")
    forms = [on("argmax", lambda x: x.argmax(1), x) for on in (on_arrays, on_torch, on_jax)]
    return Work(partial(dx.one_hot_to_index, x), forms, lambda: ids)


def _offsets(lengths: Array) -> list[Array]:
    return [torch.nn.functional.pad(lengths.cumsum(0), (1, 0))]
