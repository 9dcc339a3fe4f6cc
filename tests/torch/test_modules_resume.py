"""A run on the CPU goes on from a checkpoint with the same bits on any number of workers."""

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from tests.table.reference import threaded_cluster
from tests.torch.tables import dt, torch

ROWS, WIDTH, ENTRIES = 301, 5, 400


def train(table, seeds):
    """Step each kind of module on each batch, and return the bits of all rows."""
    model = torch.nn.ModuleList(
        [
            dt.Embedding(table),
            dt.EmbeddingBag(table, "mean"),
            dt.EmbeddingBagCollection(table, {"user": 101, "item": ROWS - 101}),
        ]
    )
    optimizer, (rows, bags, features) = dt.TableOptimizer(model), model
    for seed in seeds:
        random = np.random.default_rng(seed)
        values, ids = random.integers(-2, 104, ENTRIES), random.integers(0, 9, ENTRIES)
        lengths = random.multinomial(ENTRIES, [1 / 8] * 8).reshape(2, 4)
        results = (
            rows(values, mode="fill", fill_value=0),
            bags(3 * values, ids, 10, mode="drop"),
            bags(values.clip(0).reshape(8, -1)),
            features(values, lengths, random.random(ENTRIES, np.float32), mode="drop"),
        )
        sum(x.float().sin().sum() for x in results).backward()
        optimizer.step()
    return table.lookup(range(ROWS)).view(np.uint8)


@pytest.mark.parametrize(
    ("dtype", "workers", "mapped"),
    [
        (np.float32, 2, False),
        pytest.param(np.float32, 3, True, marks=pytest.mark.slow),
        pytest.param(np.float64, 3, False, marks=pytest.mark.slow),
        pytest.param(ml_dtypes.bfloat16, 3, False, marks=pytest.mark.slow),
        pytest.param(np.float16, 2, True, marks=pytest.mark.slow),
    ],
)
def test_modules_resume_with_the_same_bits(dtype, workers, mapped, tmp_path, monkeypatch):
    weights = np.random.default_rng(0).normal(size=(ROWS, WIDTH)).astype(dtype)
    with dx.Table(weights, dx.optim.Adam(0.1)) as table:
        train(table, [1])
        table.save(tmp_path / "table.zarr")
        expected = train(table, [2, 3])
    if not mapped:
        monkeypatch.setattr("dindex._table.mappings.map_table", lambda *args: None)
    with threaded_cluster(workers), dx.Table.load(tmp_path / "table.zarr") as table:
        np.testing.assert_array_equal(train(table, [2, 3]), expected)
