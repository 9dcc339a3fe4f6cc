"""Quantiles, top-k, sorting, scans and padding as plain loops, for flat ids and valid inputs."""

import warnings

import numpy as np


def is_nan(x):
    return x != x


def members(ids, num_segments):
    return [np.flatnonzero(ids == segment) for segment in range(num_segments)]


def lines(data, ids, num_segments, skipna=False):
    """Each segment and column, with the values and the positions of its rows."""
    for segment, rows in enumerate(members(ids, num_segments)):
        for column in np.ndindex(data.shape[1:]):
            line = data[(slice(None), *column)]
            yield segment, column, line, rows[~is_nan(line[rows])] if skipna else rows


def by_value(line, rows, descending):
    """NaN is the largest, and Python's sort keeps ties in their order even in reverse."""
    numbers = line.astype("i8" if line.dtype.kind in "mM" else line.dtype).tolist()
    nans = is_nan(line).tolist()
    return sorted(rows, key=lambda i: (1, 0) if nans[i] else (0, numbers[i]), reverse=descending)


def empty_value(dtype, of_max):
    if dtype.kind in "mM":
        return "NaT"
    if dtype.kind in "iu":
        return np.iinfo(dtype).min if of_max else np.iinfo(dtype).max
    return not of_max if dtype.kind == "b" else -np.inf if of_max else np.inf


def segment_quantile(data, ids, num_segments, *, q, skipna=False, fill_value=None):
    shape = (*np.shape(q), num_segments, *data.shape[1:])
    out = np.full(shape, np.nan if fill_value is None else fill_value, "f8")
    for segment, column, line, rows in lines(data, ids, num_segments, skipna):
        if len(rows):
            with warnings.catch_warnings(action="ignore"):
                out[(..., segment, *column)] = np.quantile(line[rows].astype("f8"), q)
    return out if data.dtype.kind in "biu" else out.astype(data.dtype)


def segment_topk(data, ids, num_segments, *, k, largest=True, skipna=False, fill_value=None):
    shape = (num_segments, k, *data.shape[1:])
    fill = empty_value(data.dtype, largest) if fill_value is None else fill_value
    values, positions = np.full(shape, fill, data.dtype), np.full(shape, -1)
    for segment, column, line, rows in lines(data, ids, num_segments, skipna):
        for place, row in enumerate(by_value(line, rows, largest)[:k]):
            values[segment, place, *column], positions[segment, place, *column] = line[row], row
    return values, positions


def segment_argsort(data, ids, num_segments, *, descending=False):
    kept = [row for rows in members(ids, num_segments) for row in by_value(data, rows, descending)]
    return np.array([*kept, *np.flatnonzero((ids < 0) | (ids >= num_segments))], "i8")


def nunique(data, ids, num_segments, *, skipna=False):
    out = np.zeros((num_segments, *data.shape[1:]), "i8")
    for segment, column, line, rows in lines(data, ids, num_segments, skipna):
        out[segment, *column] = len({None if is_nan(x) else x.item() for x in line[rows]})
    return out


def segment_scan(data, ids, num_segments, *, reduce="sum", skipna=False, reverse=False):
    dtype = np.dtype("i8") if reduce == "count" else data.dtype
    if reduce in ("sum", "prod"):
        dtype = {"b": np.dtype("i8"), "i": np.dtype("i8"), "u": np.dtype("u8")}.get(
            dtype.kind, dtype
        )
    out = np.full(data.shape, "NaT" if dtype.kind in "mM" else 0, dtype)
    wide = {"f": "f8", "V": "f8", "c": "c16"}.get(dtype.kind, dtype)
    for _, column, line, rows in lines(data, ids, num_segments):
        seen = []
        for row in rows[::-1] if reverse else rows:
            seen += [] if skipna and is_nan(line[row]) else [row]
            if reduce == "count":
                answer = len(seen)
            elif reduce == "last":
                answer = line[seen[-1] if seen else row]
            elif seen or reduce in ("sum", "prod"):
                with np.errstate(all="ignore"):
                    answer = getattr(np, reduce)(line[seen].astype(wide)).astype(dtype)
            else:
                answer = empty_value(dtype, reduce == "max")
            out[row, *column] = answer
    return out


def pad_by_ids(values, ids, num_segments, maxlen, *, fill_value=0, keep="first"):
    out = np.full((num_segments, maxlen, *values.shape[1:]), fill_value, values.dtype)
    for segment, rows in enumerate(members(ids, num_segments)):
        kept = rows[:maxlen] if keep == "first" else rows[max(len(rows) - maxlen, 0) :]
        out[segment, : len(kept)] = values[kept]
    return out
