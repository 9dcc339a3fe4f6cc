"""Arrays are paired by position, so the same index labels in another order are refused."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.ops.calls import CALLS, IDS, NAMED_FORMS, ORDERING, X, answer, function, results

BY_IDS = [*NAMED_FORMS, *ORDERING, "segment_reduce", "segment_softmax", "segment_cumsum"]
# A call, two inputs, the axis of each that is paired with the other's, and changes to the call.
PAIRS = [
    *[(name, "data", "ids", 0, {}) for name in [*BY_IDS, "grad.segment_reduce"]],
    ("segment_reduce", "data", "weights", 0, {}),
    ("segment_reduce", "ids", "weights", 0, {}),
    *[
        (name, *pair, 0, {})
        for name in ("embedding_bag", "grad.embedding_bag")
        for pair in (("indices", "ids"), ("indices", "weights"), ("ids", "weights"))
    ],
    ("embedding_bag", "table", "weights", 1, {"weights": -X}),
    ("grad.embedding_bag", "table", "g", 1, {}),
    ("gather", "x", "indices", 0, {"indices": IDS % 2, "axis": 1, "batch_dims": 1}),
    ("gather_nd", "x", "indices", 0, {"indices": IDS[:, None] % 2, "batch_dims": 1}),
    ("take_along_axis", "x", "indices", 1, {}),
    *[(name, "indices", "updates", 0, {}) for name in ("scatter", "scatter_nd")],
    ("scatter", "x", "updates", 1, {}),
    ("scatter_nd", "x", "updates", 1, {"indices": IDS[:, None], "updates": -X}),
    ("scatter_along_axis", "indices", "updates", 0, {}),
    ("scatter_along_axis", "x", "indices", 1, {}),
    ("scatter_along_axis", "x", "updates", 1, {}),
    ("gather_dot", "i", "j", 0, {}),
    ("gather_dot", "a", "b", 1, {}),
    ("unpad", "padded", "lengths", 0, {}),
    ("reverse_sequence", "x", "lengths", 0, {}),
    ("grad.gather", "g", "indices", 0, {}),
    ("grad.segment_reduce", "g", "data", 1, {}),
    ("grad.segment_softmax", "g", "result", 0, {}),
    ("grad.segment_softmax", "g", "ids", 0, {}),
    ("grad.segment_softmax", "result", "ids", 0, {}),
]
REFUSED = "different orders.*reindex.*to_numpy"


def in_pandas(x, flipped=None):
    """Return ``x`` with default labels, which descend along the axis ``flipped``."""
    labels = [np.arange(n)[:: -1 if k == flipped else 1] for k, n in enumerate(x.shape)]
    return pd.Series(x, *labels) if x.ndim == 1 else pd.DataFrame(x, *labels)


def in_xarray(x, flipped=None):
    return xr.DataArray(in_pandas(x, flipped))


@pytest.mark.parametrize("label", [in_pandas, in_xarray])
@pytest.mark.parametrize(("name", "first", "second", "axis", "changes"), PAIRS)
def test_paired_axes(label, name, first, second, axis, changes):
    plain = CALLS[name] | changes
    given = plain | {first: label(plain[first], axis)}
    with pytest.raises(ValueError, match=REFUSED):
        function(name)(**given | {second: label(plain[second])})
    found = function(name)(**given | {second: label(plain[second], axis)})
    for actual, wanted in zip(results(found), results(answer(name, plain)), strict=True):
        assert_close(actual, wanted)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *[(name, "indices") for name in ("gather", "gather_nd", "take_along_axis")],
        *[(name, "x") for name in ("scatter", "scatter_nd", "scatter_along_axis")],
        ("embedding_bag", "table"),
        ("gather_dot", "a"),
        ("index_of", "vocabulary"),
        ("pad", "lengths"),
    ],
)
def test_rows_that_are_not_paired_may_be_in_any_order(name, key):
    given = {
        k: in_pandas(x, 0 if k == key else None) if isinstance(x, np.ndarray) else x
        for k, x in CALLS[name].items()
    }
    assert_close(function(name)(**given), answer(name, CALLS[name]))


def test_segments_keys_and_lists_of_rows():
    data, ids = in_pandas(X[:, 0]), in_pandas(IDS, 0)
    segments = dx.Segments.from_ids(ids)
    for call in (
        lambda: dx.segment_sum(data, segments),
        lambda: dx.segment_sum(data, dx.Segments.from_ids(segments)),
        lambda: dx.segment_sum(in_xarray(X), segments),
        lambda: dx.pad(data, segments),
        lambda: dx.factorize(data, IDS, ids),
        lambda: dx.gather([data, ids], 0),
    ):
        with pytest.raises(ValueError, match=REFUSED):
            call()
    assert_same(dx.segment_sum(data.reindex(ids.index), segments), [10, 15, 0, 1])


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["a", "b", "c"]),
        pd.Index(["a", "a", "c"]),
        pd.Index([1.0, 2.0, np.nan]),
        pd.CategoricalIndex(["a", "b", "c"]),
        pd.date_range("2024", periods=3, tz="UTC"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    ],
)
def test_kinds_of_index(index):
    data = pd.Series([1, 2, 4], index)
    for same in index.copy(), index.astype(object):
        assert_same(dx.segment_sum(data, pd.Series([0, 0, 1], same)), [3, 4])
        with pytest.raises(ValueError, match=REFUSED):
            dx.segment_sum(data, pd.Series([0, 0, 1], same[::-1]))
    # Other labels say nothing about how the rows belong together.
    assert_same(dx.segment_sum(data, pd.Series([0, 0, 1])), [3, 4])


def test_a_column_of_lists_has_further_axes():
    rows = pd.Series([[1, 2], [3, 4]], dtype=pd.ArrowDtype(pa.list_(pa.int64(), 2)))
    ids = pd.Series([0, 0], [1, 0])
    assert_same(dx.segment_sum(rows, ids, axis=1), [[3], [7]])
    with pytest.raises(ValueError, match=REFUSED):
        dx.scatter(np.zeros((2, 2), int), ids, rows)
