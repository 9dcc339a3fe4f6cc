"""A round over persisted ``Bags`` moves rows only, within the limit of a task."""

import logging
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import Client, futures_of, wait

import dindex as dx
from benchmarks.harness.memory import largest_task
from tests.asserts import assert_close, assert_same
from tests.graph.test_workers import bytes_sent, persisted, start


def product(table, sources, targets, weights=1):
    out = np.zeros_like(table)
    np.add.at(out, targets, (table[sources].T * weights).T)
    return out


def graph_of(nodes, edges, width):
    """Return a table, and edges of which a third go to one node."""
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(nodes, size=(2, edges))
    targets[::3] = nodes // 3
    return rng.integers(0, 4, (nodes, width)).astype("float32"), sources, targets


@pytest.mark.parametrize("lazy_ids", [True, False])
def test_a_round_has_one_task_for_each_block(lazy, caplog, lazy_ids):
    x, sources, _ = graph_of(50, 400, 2)
    targets = np.arange(400) % 50
    with dask.config.set({"dindex.max-task-bytes": 64 * 200, "num_workers": 2}):
        ids = (lazy.put(x, 70) if lazy_ids else x for x in (sources, targets))
        bags, table = dx.Bags(*ids, 50, num_rows=50).persist(), lazy.put(x, 20)
        with caplog.at_level(logging.INFO, "dindex"):
            forward = dx.embedding_bag(table, bags)
            backward = dx.grad.embedding_bag(table, table, bags)
    assert caplog.text.count("4 prepared blocks its rows from the table's chunks") == 2
    for result in forward, backward:
        graph = result.dask.cull(set(dask.core.flatten(result.__dask_keys__())))
        tasks = [key_split(key) for key, value in graph.items() if dask.core.istask(value)]
        assert tasks == ["embedding-bag"] * 4
    assert_same(lazy.get(forward), product(x, sources, targets))
    assert_same(lazy.get(backward), product(x, targets, sources))


def test_blocks_that_pass_a_lowered_limit_are_not_used(lazy, caplog):
    x, sources, targets = graph_of(50, 400, 2)
    bags = dx.Bags(lazy.put(sources, 70), targets, 50, num_rows=50).persist()
    with dask.config.set({"dindex.max-task-bytes": 4000}), caplog.at_level(logging.INFO, "dindex"):
        result = lazy.call(dx.embedding_bag, lazy.put(x, 20), bags)
    assert "prepared blocks" not in caplog.text
    assert_same(result, product(x, sources, targets))


def test_a_huge_table_has_no_offset_for_each_row():
    bags = dx.Bags(da.from_array([5, 2**40, 5]), [0, 0, 1], num_rows=2**41).persist()
    assert len(pickle.dumps(bags)) < 2**20


@pytest.mark.slow
@pytest.mark.parametrize(("nodes", "width"), [(200, 1), (40_000, 8), (2000, 128)])
def test_a_task_holds_at_most_thrice_the_limit(monkeypatch, nodes, width):
    monkeypatch.setattr("dindex._kernels.cpu.policy.BLOCK_VALUES", 2**12)
    limit, (x, sources, targets) = 2**19, graph_of(nodes, 30_000, width)
    weights, results = np.arange(len(sources), dtype="float32") % 3, []

    def run():
        bags = dx.Bags(*ids, nodes, num_rows=nodes).persist()
        forward = dx.embedding_bag(table, bags, weights=factors)
        backward = dx.grad.embedding_bag(table, table, bags, weights=factors)
        results[:] = dask.persist(forward, backward)

    with dask.config.set({"dindex.max-task-bytes": limit, "scheduler": "synchronous"}):
        table = da.from_array(x, (limit // 4 // x[0].nbytes, width)).persist()
        factors, *ids = (da.from_array(x, 8000).persist() for x in (weights, sources, targets))
        run()  # Compiling takes memory of its own.
        peak, task = largest_task(run)
    assert peak <= 3 * limit, task
    assert_same(results[0].compute(), product(x, sources, targets, weights))
    assert_same(results[1].compute(), product(x, targets, sources, weights))


@pytest.mark.slow
def test_rounds_on_workers_move_rows_only_and_outlive_a_worker():
    nodes, rng = 1600, np.random.default_rng(0)
    sources, targets = rng.integers(nodes, size=(2, 320_000))
    x = rng.random((nodes, 4))
    with start(n_workers=2, processes=False) as cluster, Client(cluster) as client:
        ids = (da.from_array(x, 80_000) for x in (sources, targets))
        bags = dx.Bags(*ids, nodes, num_rows=nodes).persist()
        table, before = persisted(client, x), bytes_sent(client)
        for _ in range(3):
            table = dx.embedding_bag(table, bags).persist()
            wait(table := dx.grad.embedding_bag(table, table, bags).persist())
            assert len({*map(min, client.who_has(futures_of(table)).values())}) == 2
        assert bytes_sent(client) - before <= 6 * 1.5 * x.nbytes
        expected = x
        for _ in range(3):
            expected = product(product(expected, sources, targets), targets, sources)
        assert_close(table.compute(), expected)

        client.sync(cluster.workers[0].close)
        after = dx.embedding_bag(da.from_array(x, 800), bags).compute()
    assert_close(after, product(x, sources, targets))
