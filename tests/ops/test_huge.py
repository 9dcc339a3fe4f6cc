"""Arrays of more than 2^32 elements, where a 32-bit offset or count would wrap."""

import gc
from importlib import import_module

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same, raises_at

N = 2**32 + 1000
ROWS, WIDTH = 2**20 + 3, 2**12 + 1
BOTH_ORDERS = pytest.mark.parametrize("sorted", [False, True])


@pytest.fixture
def cupy():
    cupy = import_module("cupy")
    pool = cupy.get_default_memory_pool()
    gc.collect()  # An earlier test's error may still hold its arrays.
    pool.free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    yield cupy
    pool.free_all_blocks()


def zeros_ending_in(xp, tail, dtype):
    x = xp.zeros(N, dtype)
    x[-len(tail) :] = xp.asarray(np.array(tail, dtype))
    return x


@pytest.mark.parametrize("module", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_gather_from_the_far_end(module, request):
    # NumPy's zeros take no memory until they are written to.
    xp = np if module == "numpy" else request.getfixturevalue("cupy")
    x = zeros_ending_in(xp, [1, 2, 3, 4], "uint8")
    assert dx.gather(x, [N - 1, 999, -2]).tolist() == [4, 0, 3]
    assert dx.gather(x.reshape(-1, 4), [N // 4 - 1, 249]).tolist() == [[1, 2, 3, 4], [0] * 4]
    with raises_at(dx.IndexRangeError, N, 0):
        dx.gather(x, [N])


@pytest.mark.gpu
def test_gather_into_a_huge_result(cupy):
    table = np.random.default_rng(0).integers(1, 256, (7, WIDTH), np.uint8)
    indices = np.arange(ROWS) % 7
    result = dx.gather(cupy.asarray(table), indices)
    assert_same(result[:300].get(), table[indices[:300]])
    assert_same(result[-300:].get(), table[indices[-300:]])


@pytest.mark.gpu
def test_mask(cupy):
    lengths = np.arange(ROWS) * 17 % WIDTH
    mask = dx.sequence_mask(cupy.asarray(lengths), WIDTH)
    assert_same(mask[-300:].get(), np.arange(WIDTH) < lengths[-300:, None])
    assert_same(mask.sum(axis=1).get(), lengths)


@pytest.mark.gpu
@BOTH_ORDERS
def test_ranges_and_sums(cupy, sorted):
    ids = zeros_ending_in(cupy, [1, 1, 3], "int8")
    starts, lengths = dx.segment_ranges(ids, 4, sorted=sorted)
    assert starts.tolist() == [0, N - 3, N, N - 1]
    assert lengths.tolist() == [N - 3, 2, 0, 1]
    data = cupy.ones(N, "int8")
    data[-1] = 5
    assert dx.segment_sum(data, ids, 4, sorted=sorted).tolist() == [N - 3, 2, 0, 5]
    with raises_at(dx.IndexRangeError, 3, N - 1):
        dx.segment_sum(data, ids, 3, sorted=sorted)
