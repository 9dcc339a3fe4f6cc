"""Drawn arguments for the three ways of indexing, which gathers and scatters share."""

from typing import NamedTuple

import numpy as np


class Indexing(NamedTuple):
    shape: tuple
    indices: np.ndarray
    options: dict
    # The length of the axis that each index points into, broadcast against the indices.
    bounds: np.ndarray | int


def draw_indices(trial, shape, n, mode):
    reach = n if mode == "raise" else 2 * n + 2
    return trial.ids(shape, -reach, reach)


def indexed_length(trial, mode, empty):
    """An empty axis has no valid index, and none to clip or wrap to."""
    return trial.rows(empty and mode in ("fill", "drop"))


def by_axis(trial, mode, batched=False, empty=True):
    batch = trial.shape(0, 2, empty) if batched else ()
    before, after = trial.shape(0, 1, empty), trial.shape(0, 1 if batch else 2, empty)
    n = indexed_length(trial, mode, empty)
    shape = (*batch, *before, n, *after)
    picks = trial.shape(0, 2, empty) if trial.flag() else (trial.rows(empty),)
    options = {"axis": trial.axis(len(batch + before), len(shape))}
    if batched:
        options["batch_dims"] = len(batch)
    return Indexing(shape, draw_indices(trial, batch + picks, n, mode), options, n)


def by_points(trial, mode, batched=False, empty=True):
    batch = trial.shape(0, 2, empty) if batched else ()
    indexed = (indexed_length(trial, mode, empty), *trial.shape(0, 2, empty=False))
    picks = trial.shape(0, 2, empty) if trial.flag() else (trial.rows(empty),)
    points = np.stack([draw_indices(trial, batch + picks, n, mode) for n in indexed], axis=-1)
    shape = batch + indexed + trial.shape(0, 1, empty)
    return Indexing(shape, points, {"batch_dims": len(batch)} if batched else {}, np.array(indexed))


def along_axis(trial, mode, batched=False, empty=True):
    others = trial.shape(0, 2, empty)
    axis = trial.integer(0, len(others))
    n = indexed_length(trial, mode, empty)

    def with_axis(length):
        sides = [trial.pick(side, side, side, 1) for side in others]
        return (*sides[:axis], length, *sides[axis:])

    indices = draw_indices(trial, with_axis(trial.rows(empty)), n, mode)
    return Indexing(with_axis(n), indices, {"axis": trial.axis(axis, len(others) + 1)}, n)


def spoil(trial, case):
    """Indices with one that is just out of range, its value, and its flat position."""
    position = trial.integer(0, case.indices.size - 1)
    n = int(np.broadcast_to(case.bounds, case.indices.shape).flat[position])
    indices = case.indices.astype(np.int64, order="C")
    indices.flat[position] = value = trial.pick(n, -n - 1, 2**40, -(2**63))
    return indices, value, position
