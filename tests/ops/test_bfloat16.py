import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.calls import IDS, INDICES, X

BFLOAT16 = np.dtype(pytest.importorskip("ml_dtypes").bfloat16)
HALVES = X.astype(BFLOAT16)


def test_gather_moves_every_bit_pattern(local):
    x, indices = np.arange(2**16, dtype=np.uint16).view(BFLOAT16), np.arange(2**16)[::-1].copy()
    assert_same(local.call(dx.gather, local.put(x, 2**15), local.put(indices, 2**15)), x[::-1])


def test_fill_values_and_one_hot(local):
    result = local.run(dx.gather, HALVES, np.array([1, 9]), mode="fill", fill_value=-0.5)
    assert_same(result, np.array([[3, 4], [-0.5, -0.5]], BFLOAT16))
    rows = local.run(dx.one_hot, IDS, 4, smoothing=0.5, dtype=BFLOAT16)
    assert_same(rows, (np.eye(4)[IDS] / 2 + 0.125).astype(BFLOAT16))
    assert_same(local.run(dx.one_hot_to_index, rows, mode="argmax"), IDS)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max", "argmax", "var"])
def test_reductions(local, reduce):
    expected = oracle.segment_reduce(X, IDS, 4, reduce=reduce)
    assert_close(
        local.run(dx.segment_reduce, HALVES, IDS, 4, reduce=reduce),
        expected if reduce == "argmax" else expected.astype(BFLOAT16),
    )


def test_sums_accumulate_in_float32(local):
    data, ids = local.put(np.ones(1024, BFLOAT16), 300), np.zeros(1024, np.int64)
    assert_same(local.call(dx.segment_sum, data, ids), np.array([1024], BFLOAT16))


def test_the_dtype_survives_the_way_between_workers(cluster, dindex_client):
    rows = dx.gather(cluster.put(HALVES), cluster.put(INDICES)).persist()
    # Copies every chunk to every worker, where the cluster has several.
    dindex_client.replicate(rows)
    assert_same(cluster.get(rows), HALVES[INDICES])
    expected = oracle.segment_reduce(X[INDICES], IDS, 4, reduce="sum").astype(BFLOAT16)
    assert_same(cluster.call(dx.segment_sum, rows, cluster.put(IDS, 3), 4), expected)


def test_fills_scatters_and_reproducible_sums_keep_the_dtype(local):
    x, ids = np.array([[1, 2], [3, 4]], BFLOAT16), np.array([1, 1])
    expected = np.array([[7, 7], [4, 6]], BFLOAT16)
    assert_same(local.run(dx.segment_sum, x, ids, 2, fill_value=7, reproducible=True), expected)
    assert_same(local.run(dx.scatter, x, ids, x), x)
