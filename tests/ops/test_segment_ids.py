"""``segment_ranges``, ``validate_segment_ids``, and the checks that every op makes of its ids."""

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_same, names, raises_at
from tests.ops.labelling import draw_labelling
from tests.trials import INTEGERS, for_all, slow_except


def check_ids(trial, name, case, ids, **options):
    """Give ``ids`` to the function called ``name``, with whatever else it needs."""
    function, n = getattr(dx, name), case.num_segments
    if name in ("validate_segment_ids", "segment_ranges"):
        return trial.run(function, ids, n, **options)
    if name == "embedding_bag":
        table = np.ones((2, 3), "float32")
        return trial.run(function, table, np.zeros(ids.size, int), ids.ravel(), n, **options)
    return trial.run(function, np.ones(case.shape, "float32"), ids, n, axis=case.axis, **options)


CHECKERS = [
    "validate_segment_ids",
    "segment_ranges",
    "segment_sum",
    "segment_softmax",
    "embedding_bag",
]


@for_all
def test_ranges_equal_the_oracle(trial):
    case = draw_labelling(trial)
    starts, lengths = trial.run(dx.segment_ranges, case.ids, case.num_segments, **case.promises)
    expected_starts, expected_lengths = oracle.segment_ranges(case.ids, case.num_segments)
    assert_same(starts, expected_starts)
    assert_same(lengths, expected_lengths)


@pytest.mark.parametrize("sorted", [False, True])
def test_ranges_of_runs_that_cross_chunks(place, sorted):
    starts, lengths = place.run(dx.segment_ranges, np.array([2, 2, 2, 5, 8, 8]), 9, sorted=sorted)
    assert_same(starts, [6, 6, 0, 6, 6, 3, 6, 6, 4])
    assert_same(lengths, [0, 0, 3, 0, 0, 1, 0, 0, 2])


@for_all
def test_good_ids_pass(trial):
    case = draw_labelling(trial, mode="raise")
    n = trial.pick(case.num_segments, None)
    assert trial.run(dx.validate_segment_ids, case.ids, n, sorted=case.promises["sorted"]) is None


@pytest.mark.parametrize("name", CHECKERS)
@for_all
def test_an_id_out_of_range_is_named(trial, name):
    case = draw_labelling(trial, empty=False, mode="raise", sorted=False)
    ids, value, position = trial.spoil(case.ids, case.num_segments, -1, 2**32)
    with raises_at(dx.IndexRangeError, value, position):
        check_ids(trial, name, case, ids)


@pytest.mark.parametrize("name", CHECKERS)
@for_all
def test_an_id_out_of_order_is_named(trial, name):
    case = draw_labelling(trial, empty=False, mode="raise", sorted=True)
    if case.ids.size == 1:
        case = case._replace(shape=(2,), ids=np.zeros(2, int), axis=0)
    # Two sorted runs, the first above the second: the order breaks in one place.
    position = trial.integer(1, case.ids.size - 1)
    ids = case.ids.astype(np.int64)
    ids.flat[:position] += case.num_segments
    case = case._replace(num_segments=2 * case.num_segments)
    with raises_at(dx.UnsortedIdsError, ids.flat[position], position):
        check_ids(trial, name, case, ids, sorted=True)


@pytest.mark.parametrize("chunks", [(2, 2), (2, 0, 0, 2), (1, 1, 1, 1), (4,)])
def test_order_is_checked_across_chunk_borders(lazy, chunks):
    ids = lazy.put(np.array([0, 5, 3, 6]), (chunks,))
    with raises_at(dx.UnsortedIdsError, 3, 2) as caught:
        dx.validate_segment_ids(ids, sorted=True)
    assert isinstance(caught.value, ValueError)
    with raises_at(dx.UnsortedIdsError, 3, 2):
        lazy.call(dx.segment_sum, lazy.put(np.ones(4, "float32")), ids, 7, sorted=True)


@pytest.mark.parametrize(("ids", "position"), [([0, 1, -1, 2], 2), ([0, 9, 8, 9], 2)])
def test_dropped_ids_must_be_in_order_too(local, ids, position):
    with raises_at(dx.UnsortedIdsError, ids[position], position):
        local.run(dx.segment_sum, np.ones(4, "float32"), np.array(ids), 3, sorted=True, mode="drop")


@pytest.mark.parametrize(("ids", "position"), [([-1, 0, 0, 1], 0), ([0, 0, 1, 2**30], 3)])
@pytest.mark.parametrize("sorted", [False, True])
def test_work_goes_on_after_an_id_far_out_of_range(place, ids, position, sorted):
    data = np.ones(4, "float32")
    with raises_at(dx.IndexRangeError, ids[position], position) as caught:
        place.run(dx.segment_sum, data, np.array(ids), 7, sorted=sorted)
    assert names(str(caught.value), 6) or names(str(caught.value), 7)
    assert_same(
        place.run(dx.segment_sum, data, np.array([0, 0, 1, 2]), 3, sorted=sorted), [2, 1, 1]
    )


def test_the_first_of_many_bad_ids_is_named(eager):
    ids = np.arange(100_000)
    with raises_at(dx.IndexRangeError, 777, 777):
        eager.run(dx.segment_sum, np.ones(ids.size, "float32"), ids, 777)
    ids[777:] = ids[:776:-1].copy()
    with raises_at(dx.UnsortedIdsError, 99_998, 778):
        eager.run(dx.segment_sum, np.ones(ids.size, "float32"), ids, ids.size, sorted=True)


def test_a_negative_id_is_bad_whatever_the_number_of_segments(local):
    with raises_at(dx.IndexRangeError, -4, 2):
        local.run(dx.validate_segment_ids, np.array([0, 10**12, -4]))


@pytest.mark.parametrize("dtype", slow_except(INTEGERS, "int8", "uint64"))
def test_ids_of_every_integer_type(local, dtype):
    top = np.iinfo(dtype).max
    data, ids = np.ones(4, "float32"), np.array([0, 127, 127, top], dtype)
    expected = oracle.segment_reduce(data, ids, 300, reduce="sum")
    assert_same(local.run(dx.segment_sum, data, ids, 300, mode="drop"), expected)
    with raises_at(dx.IndexRangeError, top, 1):
        local.run(dx.segment_sum, data[:2], ids[[0, 3]], 100)
    with raises_at(dx.UnsortedIdsError, 0, 1):
        local.run(dx.validate_segment_ids, ids[[3, 0]], sorted=True)


@pytest.mark.parametrize(("ids", "n"), [([1, 4, 1], 5), ([], 0), ([255], 256)])
def test_num_segments_is_one_more_than_the_largest_id(local, ids, n):
    ids = np.array(ids, np.uint8)
    data = local.put(np.ones(ids.size, "float32"))
    assert local.call(dx.segment_sum, data, local.xp.asarray(ids)).shape == (n,)
    assert dx.segment_ranges(local.xp.asarray(ids))[0].shape == (n,)
