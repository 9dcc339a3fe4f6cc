"""Inputs that are converted to tensors are refused where the array functions refuse them."""

import pytest

from tests.asserts import assert_close
from tests.ops.calls import CALLS, IDS, X, answer, results
from tests.ops.test_index_labels import PAIRS, REFUSED, in_pandas
from tests.torch.tables import dt, torch


@pytest.mark.parametrize(
    ("name", "first", "second", "axis", "changes"), [p for p in PAIRS if "grad." not in p[0]]
)
def test_index_labels_in_different_orders(name, first, second, axis, changes):
    plain = CALLS[name] | changes
    given = {k: torch.tensor(x) if hasattr(x, "shape") else x for k, x in plain.items()}
    given[first] = in_pandas(plain[first], axis)
    with pytest.raises(ValueError, match=REFUSED):
        getattr(dt, name)(**given | {second: in_pandas(plain[second])})
    found = getattr(dt, name)(**given | {second: in_pandas(plain[second], axis)})
    for actual, wanted in zip(results(found), results(answer(name, plain)), strict=True):
        assert_close(actual.numpy(), wanted)


def test_segments_and_keys():
    data, ids = in_pandas(X[:, 0]), in_pandas(IDS, 0)
    segments = dt.Segments.from_ids(ids)
    for function, second in (dt.segment_sum, segments), (dt.pad, segments), (dt.factorize, ids):
        with pytest.raises(ValueError, match=REFUSED):
            function(data, second)
    assert dt.segment_sum(data.reindex(ids.index), segments).tolist() == [10, 15, 0, 1]


def test_a_tuple_of_coordinate_tensors_is_refused():
    x, coordinates = torch.arange(4).view(2, 2), (torch.tensor([0, 0]), torch.tensor([1, 0]))
    with pytest.raises(TypeError, match="stack"):
        dt.gather_nd(x, coordinates)
    with pytest.raises(TypeError, match="stack"):
        dt.scatter_nd(x, coordinates, 9)
    assert dt.gather_nd(x, torch.stack(coordinates, -1)).tolist() == [1, 0]
    assert dt.gather_nd(x, (1, 0)).item() == 2
