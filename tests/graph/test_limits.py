"""A size that no graph could hold is refused at the call."""

import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same

HUGE = 10**14
X, IDS = da.ones(2), da.arange(2)
WIDE = da.ones((2, 1000), chunks=(2, 1))
CALLS = {
    "sum": lambda: dx.segment_sum(X, [0, 10**13]),
    "sum in given chunks": lambda: dx.segment_sum(X, IDS, HUGE, chunks=1000),
    "sum of many columns": lambda: dx.segment_sum(WIDE, IDS, 10**11),
    "ranges": lambda: dx.segment_ranges(IDS, HUGE),
    "softmax": lambda: dx.segment_softmax(X, IDS, HUGE),
    "bag": lambda: dx.embedding_bag(X, IDS, IDS, HUGE),
    "one-hot": lambda: dx.one_hot(IDS, HUGE),
    "one-hot of many rows": lambda: dx.one_hot(da.zeros(10**5, dtype=int), 10**10),
    "mask": lambda: dx.sequence_mask(IDS, HUGE),
    "pad": lambda: dx.pad(X, [1, 1], HUGE),
    "gather": lambda: dx.gather(WIDE, da.zeros(10**11, dtype=int, chunks=-1)),
    "scatter": lambda: dx.scatter(X, da.zeros(HUGE, dtype=int, chunks=-1), 1.0),
    "gradient": lambda: dx.grad.gather(X, IDS, (HUGE,)),
    "runs": lambda: dx.segment_sum(da.ones(HUGE, chunks=-1), dx.Segments.from_lengths([HUGE])),
}


@pytest.mark.parametrize("name", CALLS)
def test_too_many_chunks_are_refused(name):
    with pytest.raises(ValueError, match=r"at most 250,000.*factorize"):
        CALLS[name]()


def test_a_huge_result_in_few_chunks_is_built():
    assert dx.segment_sum(X, IDS, HUGE, chunks=HUGE // 4).numblocks == (4,)


def test_an_eager_call_has_no_chunks_to_limit():
    assert_same(dx.segment_sum(np.ones(2), [0, 10**6], chunks=1)[[0, 1, -1]], [1, 0, 1])
