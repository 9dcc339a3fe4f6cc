"""A warm call with nothing to report never waits for the GPU, so a CUDA graph can hold it."""

from importlib import import_module

import numpy as np
import pytest

import dindex as dx
from tests.ops.calls import calls_with
from tests.ops.cases import (
    CUMSUM,
    INDEXED,
    SCATTERS,
    SEGMENTED,
    SEGMENTS,
    answer,
    each,
    ids_of,
    moved,
    with_segments,
)
from tests.places import Place

pytestmark = pytest.mark.gpu

# The larger size has a segment that is long enough to be summed in parts.
BOTH_SIZES = pytest.mark.parametrize(("rows", "width"), [(13, 4), (7001, 3)])
FORMS = ["unsorted", "dropping", "sorted", "lengths", "offsets", "sliced"]
BAGS = [case for case in SEGMENTED if "bag" in case.name]


@pytest.fixture
def cupy():
    cupy = import_module("cupy")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield cupy
        stream.synchronize()


def assert_replays(cupy, case, draw, place=lambda placed: placed):
    """Capture the call on ``draw(0)``. Its replay on the values of ``draw(1)`` is right."""
    placed = place(moved(draw(0), cupy.asarray))
    stream = cupy.cuda.get_current_stream()
    case.function(**placed)
    stream.begin_capture()
    try:
        result = case.function(**placed)
    finally:
        graph = stream.end_capture()
    # The first replay leaves its state in whatever the graph does not reset.
    for seed in (2, 1):
        given = draw(seed)
        for key, value in given.items():
            if isinstance(placed.get(key), cupy.ndarray):
                placed[key].set(np.ascontiguousarray(value))
        graph.launch(stream)
        stream.synchronize()
    case.check(Place(cupy).get(result), given)


def prepared(cupy, form, rows):
    """A ``Segments`` of this form, and each row's id."""
    if form in ("unsorted", "dropping"):
        low, mode = (-1, "drop") if form == "dropping" else (0, "raise")
        ids = np.random.default_rng(0).choice([low, 1, 1, 1, 2, 4], rows)
        return dx.Segments.from_ids(cupy.asarray(ids), SEGMENTS, mode=mode), ids
    margin = int(form == "sliced")
    offsets = np.array([margin, 3, 3, rows - 4, rows - 2, rows - margin])
    ids = ids_of(offsets, rows)
    if form == "sorted":
        return dx.Segments.from_ids(cupy.asarray(ids), SEGMENTS, sorted=True), ids
    if form == "lengths":
        return dx.Segments.from_lengths(cupy.asarray(np.diff(offsets))), ids
    return dx.Segments.from_offsets(cupy.asarray(offsets), rows=rows if margin else None), ids


@each([*INDEXED, *SEGMENTED])
@BOTH_SIZES
def test_plain_indices_and_ids(cupy, case, rows, width):
    assert_replays(cupy, case, lambda seed: case.arguments(seed, rows, width))


@pytest.mark.parametrize(
    ("case", "form"),
    [(case, form) for case in SEGMENTED for form in FORMS] + [(CUMSUM, form) for form in FORMS[2:]],
    ids=str,
)
@BOTH_SIZES
def test_segments(cupy, case, form, rows, width):
    segments, ids = prepared(cupy, form, rows)

    def draw(seed):
        given = case.arguments(seed, rows, width) | {"ids": ids, "num_segments": SEGMENTS}
        # Only a bag's indices still need a mode.
        return {k: v for k, v in given.items() if k != "mode" or "indices" in given}

    assert_replays(cupy, case, draw, lambda placed: with_segments(placed, segments))


@each(BAGS)
def test_bags_with_no_ids_and_weights_for_each_head(cupy, case):
    def draw(seed):
        given = case.arguments(seed, SEGMENTS * 6) | {"ids": None, "num_segments": None}
        given["indices"] = given["indices"].reshape(SEGMENTS, 6)
        if given["weights"] is not None:
            given["weights"] = given["weights"].reshape(SEGMENTS, 6, 1) * np.float32([1, 2, -1])
        return given

    assert_replays(cupy, case, draw)


@each([case for case in [*INDEXED, *SEGMENTED] if case.name in calls_with("out")])
def test_out_and_scatters_in_place(cupy, case):
    def with_out(placed):
        if case.name in SCATTERS:
            return placed | {"out": placed["x"]}
        return placed | {"out": cupy.asarray(np.ones_like(answer(case.name, case.arguments())))}

    assert_replays(cupy, case, case.arguments, with_out)
