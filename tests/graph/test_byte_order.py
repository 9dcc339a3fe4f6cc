"""Chunks have the byte order that their array declares."""

import dask
import numpy as np
import pytest

from tests.ops.calls import CALLS, arguments, assert_as_in_numpy, function, results
from tests.places import chunked


def swapped(x):
    return x.astype(x.dtype.newbyteorder())


@pytest.mark.extended
@pytest.mark.parametrize("limit", [2**20, 32])
@pytest.mark.parametrize("name", [name for name in CALLS if name != "validate_segment_ids"])
def test_swapped_inputs_give_chunks_of_the_declared_dtype(name, limit):
    with dask.config.set({"dindex.max-task-bytes": limit, "scheduler": "synchronous"}):
        lazy = results(function(name)(**arguments(name, lambda x: chunked(swapped(x), 4))))
        for x in lazy:
            assert {block.dtype for block in dask.compute(*x.to_delayed().flat)} == {x.dtype}
        assert_as_in_numpy(name, tuple(np.asarray(x, x.dtype.newbyteorder("=")) for x in lazy))


def test_a_chunk_in_the_other_order_than_declared_is_put_right():
    x = chunked(np.arange(4.0), 4).map_blocks(swapped, meta=np.empty(0))
    (block,) = dask.compute(*function("gather")(x, [3, 1]).to_delayed(), scheduler="synchronous")
    assert (block.dtype, block.tolist()) == (np.dtype(float), [3, 1])
