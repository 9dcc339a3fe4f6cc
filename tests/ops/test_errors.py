"""Wrong calls fail at the call; wrong values fail at compute, and the error arrives whole."""

import copy
import pickle

import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same, raises_at
from tests.ops.calls import CALLS, IDS, INDICES, LENGTHS, PAIRS, X, calls_with, function
from tests.places import chunked, forbid_computing

WRONG = [
    ("gather", {"mode": "fill"}),
    ("gather", {"mode": "drop"}),
    ("gather", {"mode": "fill", "fill_value": [1, 2, 3]}),
    ("gather", {"x": IDS, "mode": "fill", "fill_value": np.nan}),
    ("gather", {"x": np.array(1.0)}),
    ("gather", {"batch_dims": 1}),
    ("gather", {"batch_dims": 2, "axis": 1}),
    ("gather", {"batch_dims": 1, "axis": 1, "indices": IDS[:5]}),
    ("gather_nd", {"indices": np.zeros((4, 3), int)}),
    ("gather_nd", {"indices": np.array(0)}),
    ("gather_nd", {"batch_dims": 1}),
    ("take_along_axis", {"indices": INDICES}),
    ("take_along_axis", {"indices": np.zeros((6, 3), int)}),
    ("scatter", {"mode": "fill"}),
    ("scatter", {"reduce": "var"}),
    ("scatter", {"updates": X[:5]}),
    ("scatter", {"updates": np.stack([X, X])}),
    ("scatter_nd", {"updates": X}),
    ("scatter_along_axis", {"updates": X[:5]}),
    ("sequence_mask", {"maxlen": -1}),
    ("one_hot", {"depth": -1}),
    ("one_hot", {"mode": "drop"}),
    ("one_hot", {"smoothing": 1.5}),
    ("one_hot", {"smoothing": 0.1, "on_value": 2}),
    ("one_hot", {"smoothing": 0.1, "off_value": 0}),
    ("one_hot", {"smoothing": 0.1, "dtype": "int32"}),
    ("one_hot", {"on_value": 300, "dtype": "uint8"}),
    ("one_hot_to_index", {"mode": "clip"}),
    ("validate_segment_ids", {"num_segments": -1}),
    ("segment_ranges", {"num_segments": -1}),
    ("segment_sum", {"mode": "clip"}),
    ("segment_sum", {"ids": IDS[:5]}),
    ("segment_sum", {"ids": PAIRS.T}),
    ("segment_sum", {"ids": PAIRS, "axis": 1}),
    ("segment_max", {"reproducible": True}),
    ("segment_softmax", {"ids": IDS[:5]}),
    ("segment_cumsum", {"ids": IDS[:5]}),
    ("embedding_bag", {"reduce": "var"}),
    ("embedding_bag", {"indices": INDICES[:5]}),
    ("embedding_bag", {"weights": X[:5, 0]}),
    ("embedding_bag", {"weights": np.ones((6, 3), "float32")}),
    ("embedding_bag", {"weights": np.ones((6, 2, 1), "float32")}),
    ("embedding_bag", {"ids": None, "num_segments": None}),
    ("embedding_bag", {"ids": None, "num_segments": 5, "indices": PAIRS, "weights": None}),
    ("gather_dot", {"j": IDS[:5]}),
    ("gather_dot", {"b": np.ones((4, 3), "float32")}),
    ("gather_dot", {"mode": "clip"}),
    ("pad", {"maxlen": -1}),
    ("pad", {"lengths": LENGTHS.reshape(2, 3)}),
    ("unpad", {"lengths": LENGTHS[:5]}),
    ("unpad", {"padded": X[:, 0]}),
    ("reverse_sequence", {"lengths": LENGTHS[:5]}),
    ("reverse_sequence", {"seq_axis": 0}),
    ("grad.gather", {"g": X[:5]}),
    ("grad.segment_reduce", {"g": X[:3]}),
    ("grad.segment_reduce", {"reduce": "argmax"}),
    ("grad.embedding_bag", {"g": X[:3]}),
    ("grad.embedding_bag", {"ids": None, "num_segments": None, "indices": PAIRS, "weights": None}),
    ("grad.embedding_bag", {"weights": np.ones((6, 3), "float32")}),
]


def assert_refused(name, changes, kind=ValueError, match=None):
    whole = CALLS[name] | changes
    lazy = {k: chunked(v, 2) if isinstance(v, np.ndarray) else v for k, v in whole.items()}
    for given in (whole, lazy):
        with forbid_computing(), pytest.raises(kind, match=match):
            function(name)(**given)


@pytest.mark.parametrize(("name", "changes"), WRONG, ids=[f"{n}-{'-'.join(c)}" for n, c in WRONG])
def test_bad_shapes_and_options(name, changes):
    assert_refused(name, changes)


@pytest.mark.parametrize("option", ["mode", "reduce", "ties"])
def test_an_unknown_option_is_named(option):
    for name in calls_with(option):
        assert_refused(name, {option: "typical"}, match=f"{option}.*typical")


@pytest.mark.parametrize("option", ["axis", "seq_axis", "batch_axis"])
@pytest.mark.parametrize("axis", [2, -3])
def test_an_axis_out_of_range(option, axis):
    for name in calls_with(option):
        assert_refused(name, {option: axis}, match="axis")


@pytest.mark.parametrize("size", ["num_segments", "maxlen", "depth", "axis"])
def test_sizes_and_axes_are_integers(size):
    for name in calls_with(size):
        assert_refused(name, {size: 4.0}, TypeError)


@pytest.mark.parametrize("clone", [copy.copy, lambda error: pickle.loads(pickle.dumps(error))])
@pytest.mark.parametrize(
    ("kind", "ids"), [(dx.IndexRangeError, [0, 1, 9]), (dx.UnsortedIdsError, [0, 3, 1])]
)
def test_errors_survive_pickling(clone, kind, ids):
    with raises_at(kind, ids[2], 2) as caught:
        dx.validate_segment_ids(ids, 4, sorted=True)
    error = clone(caught.value)
    assert (type(error), str(error)) == (kind, str(caught.value))
    assert (error.value, error.position) == (ids[2], 2)
    assert type(error.value) is type(error.position) is int


def test_compute_on_a_cluster_raises_the_error_itself(cluster):
    result = dx.segment_sum(cluster.put(X), cluster.put(IDS[::-1] // 3), 4, sorted=True)
    with raises_at(dx.UnsortedIdsError, 0, 1):
        result.compute()


@pytest.mark.parametrize("call", [lambda ids: dx.gather(X, ids), lambda ids: dx.one_hot(ids, 6)])
def test_only_the_chunks_that_are_computed_raise(call):
    ids = np.array([1, 0, 5, 2, 3, 77])
    result = call(chunked(ids, 2))
    assert_same(result[:2].compute(), call(ids[:2]))
    with raises_at(dx.IndexRangeError, 77, 5):
        result[4:].compute()


def test_a_position_past_32_bits():
    ids = da.concatenate([da.zeros(2**32, dtype="int8", chunks=2**25), np.int8([0, 9])])
    with raises_at(dx.IndexRangeError, 9, 2**32 + 1):
        dx.one_hot(ids, 2, dtype=bool)[-2:].compute()


def test_ids_are_checked_where_the_rows_are_empty(local):
    empty, ids = np.zeros((3, 0), "float32"), np.array([0, 1, 7])
    with raises_at(dx.IndexRangeError, 7, 2):
        local.run(dx.gather, empty, ids)
    with raises_at(dx.IndexRangeError, 7, 2):
        local.run(dx.segment_sum, empty, ids, 3)
