"""``wrap_negative=False``. The property tests of gathers and scatters draw it too."""

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same, names, raises_at
from tests.ops.calls import CALLS, calls_with, function
from tests.ops.cases import GATHERS, INDEXED, SCATTERS, each


@each([case for case in INDEXED if case.name in (*GATHERS, *SCATTERS)])
def test_fill_and_drop_take_a_negative_index_as_bad_and_clip_and_wrap_do_not(local, case):
    for wrap_negative in (True, False):
        given = case.arguments() | {"wrap_negative": wrap_negative}
        given["indices"].flat[0] = -1
        case.check(local.run(case.function, **given), given)


@pytest.mark.parametrize("name", calls_with("wrap_negative"))
def test_a_negative_index_is_named(place, name):
    indices = CALLS[name]["indices"].copy()
    indices.flat[4] = -1
    with raises_at(dx.IndexRangeError, -1, 4) as caught:
        place.run(function(name), **CALLS[name] | {"indices": indices}, wrap_negative=False)
    assert not names(str(caught.value), -6)


@pytest.mark.parametrize("indices", [-1, [-1]])
def test_so_is_one_in_a_list_or_alone(local, indices):
    with raises_at(dx.IndexRangeError, -1, 0):
        local.run(dx.gather, np.arange(3), indices, wrap_negative=False)


def test_the_argmax_of_an_empty_segment_reads_nothing(local):
    def best(data, ids):
        rows = dx.segment_reduce(data, ids, 3, reduce="argmax")
        return dx.gather(data, rows, mode="fill", fill_value=0, wrap_negative=False)

    assert_same(local.run(best, np.float32([3, 5, 8]), np.array([0, 0, 2])), [5, 0, 8])
