"""Every operation as a plain loop over Python numbers, for valid NumPy inputs."""

import math
import operator
from collections import defaultdict

import numpy as np


def cast(value, dtype):
    """A Python number as ``dtype``: integers wrap, and floats overflow to infinity."""
    if np.dtype(dtype).kind in "iu":
        value = np.uint64(int(value) % 2**64)
    with np.errstate(over="ignore"):
        return np.asarray(value).astype(dtype)


# Reading and writing by index. Each way of indexing is the gather's shape and a function from a
# position in that shape to a position in ``x``, which holds a None if an index is out of range.


def resolve(index, n, mode, wrap_negative):
    index = int(index)
    if mode == "clip":
        return min(max(index, 0), n - 1)
    if mode == "wrap" or (-n if wrap_negative else 0) <= index < n:
        return index % n
    assert mode in ("fill", "drop")
    return None


def by_axis(shape, indices, axis, batch_dims, *rule):
    axis %= len(shape)
    end = axis + indices.ndim - batch_dims

    def source(at):
        index = indices[at[:batch_dims] + at[axis:end]]
        return (*at[:axis], resolve(index, shape[axis], *rule), *at[end:])

    return shape[:axis] + indices.shape[batch_dims:] + shape[axis + 1 :], source


def by_points(shape, indices, batch_dims, *rule):
    end = indices.ndim - 1

    def source(at):
        point = [resolve(i, shape[batch_dims + k], *rule) for k, i in enumerate(indices[at[:end]])]
        return (*at[:batch_dims], *point, *at[end:])

    return indices.shape[:-1] + shape[batch_dims + indices.shape[-1] :], source


def along_axis(shape, indices, axis, *rule):
    axis %= len(shape)
    result_shape = np.broadcast_shapes((*shape[:axis], 1, *shape[axis + 1 :]), indices.shape)
    indices = np.broadcast_to(indices, result_shape)

    def source(at):
        return tuple(
            resolve(indices[at], n, *rule) if k == axis else at[k] % n for k, n in enumerate(shape)
        )

    return result_shape, source


def read(x, shape, source, fill_value):
    out = np.empty(shape, x.dtype)
    for at in np.ndindex(shape):
        # The ellipsis copies bytes, where a scalar could change the bits of a NaN.
        out[(*at, ...)] = fill_value if None in source(at) else x[(*source(at), ...)]
    return out


def write(x, shape, source, updates, reduce):
    updates = np.broadcast_to(np.asarray(updates).astype(x.dtype), shape)
    arrivals = defaultdict(list)
    for at in np.ndindex(shape):
        if None not in source(at):
            arrivals[source(at)].append(updates[at])
    out = x.copy()
    for at, new in arrivals.items():
        values = [value.item() for value in (x[at], *new)]
        if reduce == "set":
            out[at] = new[-1]
        elif reduce == "mean" and x.dtype.kind in "iu":
            out[at] = sum(values) // len(values)
        else:
            out[at] = cast(REDUCERS[reduce](values), x.dtype)
    return out


def gather(x, indices, axis=0, *, batch_dims=0, mode="raise", fill_value=None, wrap_negative=True):
    way = by_axis(x.shape, np.asarray(indices), axis, batch_dims, mode, wrap_negative)
    return read(x, *way, fill_value)


def gather_nd(x, indices, *, batch_dims=0, mode="raise", fill_value=None, wrap_negative=True):
    return read(x, *by_points(x.shape, indices, batch_dims, mode, wrap_negative), fill_value)


def take_along_axis(x, indices, axis=-1, *, mode="raise", fill_value=None, wrap_negative=True):
    return read(x, *along_axis(x.shape, indices, axis, mode, wrap_negative), fill_value)


def scatter(x, indices, updates, axis=0, *, reduce="set", mode="raise", wrap_negative=True):
    way = by_axis(x.shape, np.asarray(indices), axis, 0, mode, wrap_negative)
    return write(x, *way, updates, reduce)


def scatter_nd(x, indices, updates, *, reduce="set", mode="raise", wrap_negative=True):
    return write(x, *by_points(x.shape, indices, 0, mode, wrap_negative), updates, reduce)


def scatter_along_axis(
    x, indices, updates, axis=-1, *, reduce="set", mode="raise", wrap_negative=True
):
    return write(x, *along_axis(x.shape, indices, axis, mode, wrap_negative), updates, reduce)


# Masks and labels


def sequence_mask(lengths, maxlen, *, dtype=bool):
    out = np.zeros((*lengths.shape, maxlen), dtype)
    for at in np.ndindex(out.shape):
        out[at] = at[-1] < int(lengths[at[:-1]])
    return out


def one_hot(indices, depth, *, on_value=1, off_value=0, axis=-1, dtype="float32"):
    out = np.zeros((*indices.shape, depth), dtype)
    for at in np.ndindex(out.shape):
        out[at] = on_value if at[-1] == int(indices[at[:-1]]) else off_value
    return np.moveaxis(out, -1, axis)


def one_hot_to_index(x, *, axis=-1, mode="raise", fill_value=-1):
    rows = np.moveaxis(x, axis, -1)
    out = np.empty(rows.shape[:-1], np.int64)
    for at in np.ndindex(out.shape):
        hot = [k for k, value in enumerate(rows[at]) if value != 0]
        if mode == "argmax":
            out[at] = position_of(max, rows[at].tolist())
        else:
            out[at] = hot[0] if len(hot) == 1 else fill_value
    return out


# Reducers, each of a list that is not empty


def is_nan(value):
    return value != value


def position_of(best, values):
    """Where the first NaN is, or else the first smallest or largest value."""
    nans = [k for k, value in enumerate(values) if is_nan(value)]
    return nans[0] if nans else values.index(best(values))


def extreme(best, values):
    if any(map(is_nan, values)):
        return math.nan
    return best(values, key=lambda value: (value, math.copysign(1, value)))


def total(values, weights=None):
    return sum(values if weights is None else map(operator.mul, values, weights))


def mean(values, weights=None):
    mass = len(values) if weights is None else sum(weights)
    return total(values, weights) / mass if mass > 0 else math.nan


def variance(values, ddof, weights=None):
    centre, mass = mean(values, weights), len(values) if weights is None else sum(weights)
    squares = total([abs(value - centre) ** 2 for value in values], weights)
    return squares / (mass - ddof) if mass > ddof else math.nan


def logsumexp(values):
    top = extreme(max, values)
    if not math.isfinite(top):
        return top
    return top + math.log(sum(math.exp(value - top) for value in values))


REDUCERS = {
    "sum": total,
    "prod": math.prod,
    "mean": mean,
    "sqrt_n": lambda values: sum(values) / math.sqrt(len(values)),
    "var": variance,
    "std": lambda values, **options: math.sqrt(variance(values, **options)),
    "min": lambda values: extreme(min, values),
    "max": lambda values: extreme(max, values),
    "argmin": lambda values: position_of(min, values),
    "argmax": lambda values: position_of(max, values),
    "first": lambda values: values[0],
    "last": lambda values: values[-1],
    "any": any,
    "all": all,
    "logsumexp": logsumexp,
    "count": len,
}


def result_dtype(reduce, dtype):
    if reduce in ("sum", "prod"):
        return np.ones(1, dtype).sum().dtype
    if reduce in ("min", "max", "first", "last"):
        return np.dtype(dtype)
    if reduce in ("argmin", "argmax", "count"):
        return np.dtype(np.int64)
    if reduce in ("any", "all"):
        return np.dtype(bool)
    mean = np.ones(1, dtype).mean()
    return (mean.real if reduce in ("var", "std") else mean).dtype


def empty_value(reduce, dtype):
    low, high = -math.inf, math.inf
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if dtype.kind == "b":
        low, high = False, True
    return {
        **dict.fromkeys(["sum", "sqrt_n", "first", "last", "any", "count"], 0),
        **dict.fromkeys(["prod", "all"], 1),
        **dict.fromkeys(["mean", "var", "std"], math.nan),
        **dict.fromkeys(["argmin", "argmax"], -1),
        "min": high,
        "max": low,
        "logsumexp": -math.inf,
    }[reduce]


# Segments. An id outside 0 ... num_segments - 1 belongs to no segment, as under mode="drop".


def members(ids, segment):
    return [row for row, label in enumerate(ids.flat) if int(label) == segment]


def columns(data, ids, axis):
    """``data`` with its labelled axes made one, and moved to the end."""
    axis %= data.ndim
    shape = (*data.shape[:axis], ids.size, *data.shape[axis + ids.ndim :])
    return np.moveaxis(data.reshape(shape), axis, -1)


def segment_ranges(ids, num_segments):
    rows = [members(ids, segment) for segment in range(num_segments)]
    starts = [min(found, default=ids.size) for found in rows]
    return np.array(starts, np.int64), np.array([len(found) for found in rows], np.int64)


def segment_reduce(
    data, ids, num_segments, *, reduce, axis=0, fill_value=None, skipna=False, ddof=0, weights=None
):
    if reduce not in ("sum", "mean", "var", "std"):
        weights = None
    if weights is not None:
        data = data.astype(np.result_type(data, weights))
    source = columns(data, ids, axis)
    out = np.empty((*source.shape[:-1], num_segments), result_dtype(reduce, data.dtype))
    empty = empty_value(reduce, out.dtype) if fill_value is None else fill_value
    options = {"ddof": ddof} if reduce in ("var", "std") else {}
    for at in np.ndindex(out.shape):
        column = source[at[:-1]].tolist()
        rows = [row for row in members(ids, at[-1]) if not (skipna and is_nan(column[row]))]
        if weights is not None:
            options["weights"] = weights.ravel()[rows].tolist()
        answer = REDUCERS[reduce]([column[row] for row in rows], **options) if rows else empty
        if rows and reduce in ("argmin", "argmax"):
            answer = rows[answer]
        out[at] = cast(answer, out.dtype)
    return np.moveaxis(out, -1, axis % data.ndim)


def segment_softmax(data, ids, num_segments, *, axis=0):
    source = columns(data, ids, axis)
    out = np.zeros(source.shape, result_dtype("mean", data.dtype))
    for at in np.ndindex(source.shape[:-1]):
        column = source[at].tolist()
        for segment in range(num_segments):
            rows = members(ids, segment)
            total = logsumexp([column[row] for row in rows]) if rows else None
            for row in rows:
                out[at][row] = math.exp(column[row] - total)
    return np.moveaxis(out, -1, axis % data.ndim).reshape(data.shape)


def segment_cumsum(data, ids, num_segments=math.inf, *, axis=0):
    source = columns(data, ids, axis)
    out = np.zeros(source.shape, result_dtype("sum", data.dtype))
    for at in np.ndindex(source.shape[:-1]):
        totals = defaultdict(int)
        for row, value in enumerate(source[at].tolist()):
            if 0 <= (segment := int(ids.flat[row])) < num_segments:
                totals[segment] += value
                out[at][row] = cast(totals[segment], out.dtype)
    return np.moveaxis(out, -1, axis % data.ndim).reshape(data.shape)


def entries(table, indices, ids, num_segments, weights):
    """The indices and ids that are in range, the number of bags, and weights that fit the rows."""
    if ids is None:
        ids, num_segments = np.indices(indices.shape)[0], len(indices)
    if weights is None:
        weights = np.ones(indices.shape, table.dtype)
    heads = weights.shape[indices.ndim :]
    weights = weights.reshape(indices.size, *heads, *[1] * (table.ndim - 1 - len(heads)))
    kept = [
        k
        for k in range(indices.size)
        if 0 <= int(indices.flat[k]) < len(table) and 0 <= int(ids.flat[k]) < num_segments
    ]
    return indices.ravel()[kept], ids.ravel()[kept], num_segments, weights[kept]


def embedding_bag(
    table, indices, ids=None, num_segments=None, *, reduce="sum", weights=None, **options
):
    if weights is not None and {table.dtype.kind, weights.dtype.kind} <= {*"iu"}:
        product = np.result_type(table, weights)
        weights = weights.astype(
            result_dtype("mean" if reduce in ("mean", "sqrt_n") else "sum", product)
        )
    indices, ids, num_segments, weights = entries(table, indices, ids, num_segments, weights)
    return segment_reduce(table[indices] * weights, ids, num_segments, reduce=reduce, **options)


def gather_dot(a, i, b, j):
    out = np.zeros(i.shape + a.shape[1:-1], result_dtype("sum", np.result_type(a, b)))
    for at in np.ndindex(i.shape):
        if 0 <= int(i[at]) < len(a) and 0 <= int(j[at]) < len(b):
            out[at] = (a[i[at]] * b[j[at]]).sum(-1)
    return out


# Ragged data


def index_of(labels, vocabulary, *, fill_value=-1):
    known = vocabulary.tolist()
    places = [
        known.index(label) if label in known else fill_value for label in labels.ravel().tolist()
    ]
    return np.array(places, "int64").reshape(labels.shape)


def factorize(labels):
    uniques = sorted(set(labels.ravel().tolist()))
    ids = [uniques.index(label) for label in labels.ravel().tolist()]
    return np.array(ids, np.int64).reshape(labels.shape), np.array(uniques, labels.dtype)


def pad(values, lengths, maxlen, *, fill_value=0):
    out = np.full((len(lengths), maxlen, *values.shape[1:]), fill_value, values.dtype)
    start = 0
    for row, length in enumerate(lengths.tolist()):
        kept = min(length, maxlen)
        out[row, :kept] = values[start : start + kept]
        start += length
    return out


def unpad(padded, lengths):
    nothing = np.empty((0, *padded.shape[2:]), padded.dtype)
    return np.concatenate([nothing, *(padded[row, :n] for row, n in enumerate(lengths.tolist()))])


def reverse_sequence(x, lengths, *, seq_axis=1, batch_axis=0):
    out = x.copy()
    source, target = (np.moveaxis(a, (batch_axis, seq_axis), (0, 1)) for a in (x, out))
    for row, length in enumerate(lengths.tolist()):
        target[row, :length] = source[row, :length][::-1]
    return out


# Gradients, of floats along axis 0


def grad_gather(g, indices, x_shape, *, mode="raise"):
    out = np.zeros(x_shape, g.dtype)
    for at in np.ndindex(indices.shape):
        if (row := resolve(indices[at], len(out), mode, True)) is not None:
            out[row] += g[at]
    return out


def grad_segment_reduce(g, data, ids, num_segments, *, reduce, ties="split"):
    out = np.zeros_like(data)
    for segment in range(num_segments):
        if not (rows := members(ids, segment)):
            continue
        values = data[rows].astype(float)
        if reduce == "prod":
            slopes = np.array([np.delete(values, k, 0).prod(0) for k in range(len(rows))])
        elif reduce in ("min", "max"):
            hits = values == getattr(values, reduce)(0)
            slopes = hits / hits.sum(0) if ties == "split" else hits
        else:
            slopes = len(rows) ** {"sum": 0, "mean": -1, "sqrt_n": -0.5}[reduce]
        out[rows] = g[segment] * slopes
    return out


def grad_segment_softmax(g, result, ids, num_segments):
    out = np.zeros_like(result)
    for segment in range(num_segments):
        rows = members(ids, segment)
        mean = sum(g[k] * result[k] for k in rows)
        for row in rows:
            out[row] = (g[row] - mean) * result[row]
    return out


def grad_embedding_bag(
    g, table, indices, ids=None, num_segments=None, *, reduce="sum", weights=None
):
    indices, ids, num_segments, weights = entries(table, indices, ids, num_segments, weights)
    slopes = grad_segment_reduce(g, table[indices] * weights, ids, num_segments, reduce=reduce)
    return grad_gather(slopes * weights, indices, table.shape)


def slope(function, x, g, direction, step=1e-7):
    """The slope of ``sum(g * function(x))`` along ``direction``, by central differences."""
    rise = function(x + step * direction) - function(x - step * direction)
    return np.sum(g * rise) / (2 * step)
