"""Reductions of chunks that are made as they are needed hold few of them at a time."""

import logging

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close
from tests.places import peak_bytes


@pytest.fixture(autouse=True)
def _small_batches(monkeypatch):
    monkeypatch.setattr("dindex._dask.plans.streams.BATCH_BYTES", 1)
    with dask.config.set(scheduler="synchronous", num_workers=1):
        yield


def made(values, rows):
    return da.from_array(values, (rows, -1), name=False).map_blocks(np.copy)


@pytest.mark.parametrize(("rows", "plan"), [(3, "like ids"), (12, "dense partial results")])
@pytest.mark.parametrize("chunks", [None, 5])
def test_the_answers_do_not_depend_on_the_order_of_folding(monkeypatch, caplog, rows, plan, chunks):
    monkeypatch.setattr("dindex._dask.plans.streams.WIDE_BYTES", 1)
    values = np.random.default_rng(0).integers(0, 9, (1300, 2)).astype("f4")
    ids, names = np.arange(1300) % 13 - 1, ("mean", "argmax", "first", "last")
    with caplog.at_level(logging.DEBUG, "dindex"):
        results = dx.segment_reduce(
            made(values, rows), ids, 14, reduce=names, mode="drop", chunks=chunks
        )
    assert plan in caplog.text
    for name, result in zip(names, dask.compute(*results), strict=True):
        assert_close(result, oracle.segment_reduce(values, ids, 14, reduce=name))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "results"), [(4, 7), (20, 20)])
def test_a_climatology_holds_a_few_results_and_not_its_data(rows, results):
    values, days = np.ones((60 * 20, 16384), "f4"), np.arange(60 * 20) % 20
    means = dx.segment_mean(made(values, rows), days)
    assert peak_bytes(np, means.compute) < results * means.nbytes
