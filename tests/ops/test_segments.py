"""``Segments``, in every place that takes ids."""

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops.labelling import draw_labelling
from tests.trials import for_all

DATA = np.array([[1, 2], [3, 4], [5, 6], [7, 9], [2, 1]], "float32")
IDS = np.array([0, 0, 2, 2, 2])
MAKERS = {
    "ids": lambda put: dx.Segments.from_ids(put(IDS), 4, sorted=True),
    "lengths": lambda put: dx.Segments.from_lengths(put(np.array([2, 0, 3, 0]))),
    "offsets": lambda put: dx.Segments.from_offsets(put(np.array([0, 2, 2, 5, 5]))),
}
USES = {
    "mean": lambda x, *ids: dx.segment_mean(x, *ids),
    "softmax": lambda x, *ids: dx.segment_softmax(x, *ids),
    "cumsum": lambda x, ids, *_: dx.segment_cumsum(x, ids),
    "bag": lambda x, *ids: dx.embedding_bag(x, [4, 0, 1, 1, 3], *ids),
    "grad": lambda x, *ids: dx.grad.segment_reduce(x[:4], x, *ids, reduce="max"),
    "bag-grad": lambda x, *ids: dx.grad.embedding_bag(x[:4], x, [4, 0, 1, 1, 3], *ids),
}
REDUCERS = ["sum", "mean", "max", "argmax", "last"]


@for_all
def test_from_ids_knows_its_order_and_dropped_rows(trial):
    case = draw_labelling(trial)
    data = trial.numbers(case.shape, "float32")
    options = {"reduce": trial.pick(*REDUCERS), "axis": case.axis}

    def reduce(data, ids):
        segments = dx.Segments.from_ids(ids, case.num_segments, **case.promises)
        return dx.segment_reduce(data, segments, **options)

    expected = oracle.segment_reduce(data, case.ids, case.num_segments, **options)
    assert_close(trial.run(reduce, data, case.ids), expected)


@pytest.mark.parametrize("as_offsets", [False, True])
@for_all
def test_runs_equal_their_ids(trial, as_offsets):
    lengths = trial.ids((trial.rows(),), 0, 4)
    ids = np.arange(lengths.size).repeat(lengths.astype(int))
    before = trial.shape(0, 1)
    data = trial.numbers((*before, ids.size, *trial.shape(0, 1)), "float32")
    options = {"reduce": trial.pick(*REDUCERS), "axis": len(before)}

    def reduce(data, lengths):
        make = dx.Segments.from_offsets if as_offsets else dx.Segments.from_lengths
        return dx.segment_reduce(data, make(lengths), **options)

    runs = np.insert(lengths, 0, 0).cumsum(dtype=lengths.dtype) if as_offsets else lengths
    expected = oracle.segment_reduce(data, ids, lengths.size, **options)
    assert_close(trial.run(reduce, data, runs), expected)


@pytest.mark.parametrize("maker", MAKERS)
@pytest.mark.parametrize("use", USES)
def test_accepted_wherever_ids_are(local, maker, use):
    result = local.call(lambda: USES[use](local.put(DATA), MAKERS[maker](local.put)))
    assert_close(result, USES[use](DATA, IDS, 4))


@pytest.mark.parametrize("maker", MAKERS)
def test_ranges_and_validation(local, maker):
    segments = MAKERS[maker](local.put)
    starts, lengths = local.call(dx.segment_ranges, segments)
    assert_same(starts, [0, 5, 2, 5])
    assert_same(lengths, [2, 0, 3, 0])
    assert local.call(dx.validate_segment_ids, segments) is None


def test_persisted_segments_compute_their_ids_once(lazy):
    computed = []

    def record(block):
        computed.append(block)
        return block

    ids = lazy.put(IDS[::-1].copy()).map_blocks(record, meta=lazy.xp.asarray(IDS))
    segments = dx.Segments.from_ids(ids, 4).persist()
    for reduce in ("sum", "max"):
        result = lazy.call(dx.segment_reduce, lazy.put(DATA), segments, reduce=reduce)
        assert_close(result, oracle.segment_reduce(DATA, IDS[::-1], 4, reduce=reduce))
    assert len(computed) == ids.npartitions


@pytest.mark.parametrize("maker", MAKERS)
def test_persist_works_everywhere(place, maker):
    segments = MAKERS[maker](place.put).persist()
    result = place.call(dx.segment_sum, place.put(DATA), segments, 4)
    assert_same(result, [[4, 6], [0, 0], [14, 16], [0, 0]])


@pytest.mark.parametrize("maker", MAKERS)
def test_another_num_segments_is_refused(local, maker):
    with pytest.raises(ValueError, match="num_segments"):
        dx.segment_sum(local.put(DATA), MAKERS[maker](local.put), 5)


@pytest.mark.parametrize(
    ("make", "runs"),
    [
        ("from_lengths", [2, 2]),
        ("from_lengths", [2, 4]),
        ("from_lengths", [6, -1]),
        ("from_lengths", []),
        ("from_lengths", [2**63 - 1, 2**63 - 1, 7]),
        ("from_offsets", [0, 2, 4]),
        ("from_offsets", [0, 2, 6]),
        ("from_offsets", [1, 2, 5]),
        ("from_offsets", [1, 2, 6]),
        ("from_offsets", [0, 4, 2, 5]),
        ("from_offsets", []),
    ],
)
def test_runs_must_cover_the_rows(local, make, runs):
    make, runs = getattr(dx.Segments, make), np.array(runs, np.int64)
    with pytest.raises(ValueError):
        local.run(lambda data, runs: dx.segment_sum(data, make(runs)), DATA, runs)


def test_bag_offsets_that_end_before_the_last_index_are_an_error(place):
    def bags(table, indices, offsets):
        return dx.embedding_bag(table, indices, dx.Segments.from_offsets(offsets))

    with pytest.raises(ValueError):
        place.run(bags, DATA, np.array([0, 1, 2, 3]), np.array([0, 2, 3]))


def test_narrow_lengths_add_up_past_their_type(local):
    segments = dx.Segments.from_lengths(local.put(np.array([200, 200], np.uint8)))
    data = local.put(np.ones(400, "float32"), 150)
    assert_same(local.call(dx.segment_sum, data, segments), [200, 200])


def test_from_ids_checks_them(local):
    def total(data, ids, **options):
        return dx.segment_sum(data, dx.Segments.from_ids(ids, 4, **options))

    with raises_at(dx.IndexRangeError, 4, 3):
        local.run(total, DATA, np.array([1, 0, 2, 4, 0]))
    with raises_at(dx.UnsortedIdsError, 1, 4):
        local.run(total, DATA, np.array([0, 0, 2, 3, 1]), sorted=True)


def test_cumsum_refuses_segments_that_are_out_of_order(local):
    with pytest.raises(ValueError):
        local.run(lambda x, ids: dx.segment_cumsum(x, dx.Segments.from_ids(ids, 4)), DATA, 2 - IDS)
