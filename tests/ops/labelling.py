"""Drawn segment ids, with the shape of the data that they label."""

from typing import NamedTuple

import numpy as np


class Labelling(NamedTuple):
    shape: tuple
    ids: np.ndarray
    num_segments: int
    axis: int
    # The options that say what is known of the ids: ``sorted`` and ``mode``.
    promises: dict


def draw_labelling(trial, *, empty=True, mode=None, sorted=None, flat=False):
    mode = mode or trial.pick("raise", "raise", "drop")
    sorted = trial.flag() if sorted is None else sorted
    num_segments = trial.pick(3, 1, 2, 6, 17, 0 if empty and mode == "drop" else 4)
    margin = 2 if mode == "drop" else 0
    labelled = (trial.rows(empty),) if flat else trial.ids_shape(empty)
    ids = trial.ids(labelled, -margin, num_segments + margin, sorted)
    before, after = trial.shape(0, 1, empty), trial.shape(0, 3 - len(labelled), empty)
    shape = before + labelled + after
    axis = trial.axis(len(before), len(shape))
    return Labelling(shape, ids, num_segments, axis, {"sorted": sorted, "mode": mode})


def draw_bags(trial, rows, *, empty=True):
    """A labelling with flat ids, and an index into a table of ``rows`` for each id."""
    case = draw_labelling(trial, empty=empty, flat=True)
    margin = 2 if case.promises["mode"] == "drop" else 0
    return case, trial.ids(case.ids.shape, -margin, rows + margin)
