"""Fused operations hold nothing the size of their data, other than their result."""

import numpy as np
import pytest

import dindex as dx
from tests.ops.cases import case, each, moved, with_segments
from tests.places import peak_bytes

pytestmark = pytest.mark.extended

ROWS, WIDTH, SEGMENTS = 8191, 255, 50
DATA_BYTES = ROWS * WIDTH * 4
FUSED = [
    *(case("segment_reduce", reduce=r) for r in ("var", "std", "logsumexp", "argmin", "argmax")),
    case("segment_softmax"),
    case("grad.segment_softmax"),
    *(case("grad.segment_reduce", reduce=reduce) for reduce in ("min", "max")),
    *(case("embedding_bag", reduce=reduce) for reduce in ("sum", "mean", "max")),
    case("grad.embedding_bag"),
]


def wide_arguments(name, ids):
    rng = np.random.default_rng(0)
    g = np.ones((SEGMENTS, WIDTH), "float32")
    if "bag" in name:
        given = {"table": g, "indices": ids[::-1].copy(), "weights": rng.random(ROWS, "float32")}
    elif name == "grad.segment_softmax":
        given = {"result": (g := rng.random((ROWS, WIDTH), "float32"))}
    else:
        given = {"data": rng.random((ROWS, WIDTH), "float32")}
    return given | {"ids": ids, "num_segments": SEGMENTS} | ({"g": g} if "grad" in name else {})


def assert_no_temporary(xp, call):
    assert peak_bytes(xp, call) - call().nbytes < DATA_BYTES / 4


@each(FUSED)
@pytest.mark.parametrize("form", ["unsorted", "sorted", "lengths"])
def test_wide_rows(eager, case, form):
    ids = np.arange(ROWS) % SEGMENTS
    given = moved(wide_arguments(case.name, ids if form == "unsorted" else np.sort(ids)), eager.put)
    if form == "lengths":
        given = with_segments(given, dx.Segments.from_lengths(eager.put(np.bincount(ids))))
    assert_no_temporary(
        eager.xp, lambda: case.function(**given, **case.options, sorted=form == "sorted")
    )


def test_heads_and_dots(eager):
    table = eager.put(np.ones((SEGMENTS, 3, WIDTH // 3), "float32"))
    ids, weights = eager.put(np.arange(ROWS) % SEGMENTS), eager.put(np.ones((ROWS, 3), "float32"))
    bags = table, ids, ids, SEGMENTS
    assert_no_temporary(eager.xp, lambda: dx.embedding_bag(*bags, weights=weights))
    assert_no_temporary(eager.xp, lambda: dx.grad.embedding_bag(table, *bags, weights=weights))
    assert_no_temporary(eager.xp, lambda: dx.gather_dot(table, ids, table, ids))
