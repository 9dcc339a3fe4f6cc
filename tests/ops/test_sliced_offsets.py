"""``Segments.from_offsets(rows=)``: rows outside the offsets belong to no segment."""

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.cases import CUMSUM, SEGMENTED, SEGMENTS, each, ids_of, moved, with_segments
from tests.trials import for_all

ROWS = 13
SLICED = np.array([3, 5, 5, 6, 10, 10])


@each([*SEGMENTED, CUMSUM])
def test_every_op_leaves_out_the_rows_outside(local, case):
    for offsets in (SLICED, np.full(SEGMENTS + 1, 4)):
        given = case.arguments(rows=ROWS) | {"ids": ids_of(offsets, ROWS), "num_segments": SEGMENTS}
        for key in ("data", "weights"):
            if given.get(key) is not None:
                given[key][: offsets[0]] = given[key][offsets[-1] :] = np.nan
        segments = dx.Segments.from_offsets(local.put(offsets, 4), rows=ROWS)
        placed = with_segments(moved(given, lambda x: local.put(x, 5)), segments)
        if "indices" not in placed:
            placed.pop("mode", None)
        case.check(local.call(case.function, **placed), given)


@pytest.mark.extended
@for_all
def test_any_slice_on_any_axis(trial):
    rows, before = trial.rows(), trial.shape(0, 1)
    offsets = trial.ids((trial.rows() + 1,), 0, rows + 1, sorted=True)
    data = trial.numbers((*before, rows, *trial.shape(0, 1)), "float32", extremes=True)
    options = {"reduce": trial.pick("sum", "mean", "max", "argmax", "last"), "axis": len(before)}

    def reduce(data, offsets):
        return dx.segment_reduce(data, dx.Segments.from_offsets(offsets, rows=rows), **options)

    expected = oracle.segment_reduce(data, ids_of(offsets, rows), offsets.size - 1, **options)
    assert_close(trial.run(reduce, data, offsets), expected)


@pytest.mark.extended
def test_persisted_and_validated(place):
    segments = dx.Segments.from_offsets(place.put(SLICED), rows=ROWS).persist()
    assert place.call(dx.validate_segment_ids, segments) is None
    table, indices = place.put(np.float32([[1], [10]])), place.put(np.arange(ROWS) % 2)
    assert_same(
        place.call(dx.embedding_bag, table, indices, segments), [[11], [0], [10], [22], [0]]
    )


@pytest.mark.parametrize(
    ("offsets", "rows"),
    [
        ([1, 6], 5),
        ([6], 5),
        ([-1, 3], 5),
        ([1, 4, 2], 5),
        ([], 5),
        ([1, 3], 4),
        ([1, 3], 6),
        ([0], -1),
    ],
)
def test_offsets_must_lie_within_rows_and_the_data_must_have_that_many(local, offsets, rows):
    def total(data, offsets):
        return dx.segment_sum(data, dx.Segments.from_offsets(offsets, rows=rows))

    with pytest.raises(ValueError, match=r"offset|rows|shape"):
        local.run(total, np.ones(5, "float32"), np.array(offsets, np.int64))


@pytest.mark.parametrize("rows", [5.0, True])
def test_rows_is_an_integer(rows):
    with pytest.raises(TypeError, match="rows"):
        dx.Segments.from_offsets([0, 1], rows=rows)
