"""An option that is changed in place counts with the value that it has at each call."""

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.ops.calls import CALLS, IDS, X, answer, function, results

SQUARE = np.array([[1, 0, 2], [2, 2, 0], [0, 1, 1]])
HOLES = np.where(X == 4, np.nan, X)
# The call, the option, its two values, and other changes to the call.
CHANGES = [
    ("sequence_mask", "maxlen", (2, 3), {}),
    ("pad", "maxlen", (2, 3), {}),
    ("one_hot", "depth", (4, 5), {}),
    ("one_hot", "axis", (0, 1), {}),
    ("one_hot", "on_value", (1.0, 1.00001), {}),
    ("gather", "axis", (0, 1), {"x": SQUARE, "indices": np.array([2, 0])}),
    ("gather", "batch_dims", (0, 1), {"x": SQUARE, "indices": SQUARE, "axis": 1}),
    ("scatter", "axis", (0, 1), {"x": SQUARE, "indices": np.array([0]), "updates": 7}),
    ("segment_sum", "axis", (0, 1), {"data": SQUARE, "ids": IDS[1:4]}),
    ("segment_sum", "num_segments", (4, 5), {}),
    ("segment_sum", "fill_value", (1.0, 1.00001), {}),
    ("segment_sum", "skipna", (False, True), {"data": HOLES}),
    ("segment_scan", "skipna", (False, True), {"data": HOLES}),
    ("segment_reduce", "ddof", (0, 1), {"reduce": "var", "weights": None}),
    ("segment_topk", "k", (1, 2), {}),
    ("segment_quantile", "q", (0.25, 0.5), {}),
]


@pytest.fixture(params=["array", "tensor"])
def holder(request):
    return np.array if request.param == "array" else pytest.importorskip("torch").tensor


@pytest.mark.parametrize(("name", "option", "values", "changes"), CHANGES)
def test_an_option_that_is_changed_in_place(local, holder, name, option, values, changes):
    held, given = holder(values[0]), CALLS[name] | changes
    given = {key: value for key, value in given.items() if value is not None}
    for value in values:
        held[...] = value
        found = local.call(
            function(name),
            **{k: local.put(x) if isinstance(x, np.ndarray) else x for k, x in given.items()}
            | {option: held},
        )
        wanted = answer(name, given | {option: value})
        for actual, expected in zip(results(found), results(wanted), strict=True):
            assert_close(actual, expected, 1e-6)


def test_a_shape_and_a_count_of_rows(holder):
    n = holder(3)
    for value in 3, 4:
        n[...] = value
        assert_same(dx.grad.gather([1.0], [0], (n,)), [1] + [0] * (value - 1))
        assert_same(dx.segment_sum(np.ones(value), dx.Segments.from_offsets([0, 2], rows=n)), [2])


def test_a_lazy_result_keeps_the_value_that_it_was_built_with(lazy, holder):
    ddof = holder(0)
    result = dx.segment_reduce(lazy.put(np.array([1.0, 3.0])), [0, 0], reduce="var", ddof=ddof)
    ddof += 1
    assert_same(lazy.get(result), [1])


def test_any_object_that_stands_for_an_integer():
    class Counter:
        value = 1

        def __index__(self):
            return self.value

    counter = Counter()
    for counter.value in 1, 2:
        assert dx.sequence_mask([1], counter).shape == (1, counter.value)
