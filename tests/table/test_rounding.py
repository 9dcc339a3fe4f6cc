"""Half weights are rounded stochastically, so that small steps add up."""

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same
from tests.table.reference import OPTIMIZERS, normal, rows_of, threaded_cluster, train

pytestmark = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])


def stepped(make, weights, g):
    table = make(weights)
    table.update(np.arange(len(weights)), np.broadcast_to(np.asarray(g, "f4"), weights.shape))
    return rows_of(table)


@pytest.mark.slow
def test_a_step_of_zero_keeps_every_value(make, dtype):
    weights = np.arange(2**16, dtype="u2").view(dtype).reshape(-1, 64)
    rows, number = stepped(make, weights, 0), ~np.isnan(weights.astype("f4"))
    assert_same(rows.view("u2")[number], weights.view("u2")[number])
    assert np.isnan(rows.astype("f4")[~number]).all()


def test_the_result_is_a_neighbour_and_right_on_average(make, dtype):
    info, draws = ml_dtypes.finfo(dtype), 20_000
    starts = np.array([0, info.smallest_subnormal, info.smallest_normal, 1, 300, info.max], dtype)
    # The neighbour towards 0, or above 0 itself.
    others = np.where(starts == 0, 1, starts.view("u2") - 1).astype("u2").view(dtype)
    starts, others = (np.concatenate([x, -x]).astype(float)[:, None] for x in (starts, others))
    for share in 1 / 64, 0.25, 0.875:
        table = make(np.repeat(starts, draws, axis=1).astype(dtype))
        for row, gap in enumerate((starts - others)[:, 0]):
            table.update(row, np.full(draws, share * np.sign(gap)), lr=abs(gap))
        rows = rows_of(table).astype(float)
        assert ((rows == starts) | (rows == others)).all()
        error = np.abs((rows == others).mean(axis=1) - share)
        assert (error < 5 * np.sqrt(share * (1 - share) / draws)).all()


def test_chance_never_makes_a_weight_infinite(make, dtype):
    largest = np.array(ml_dtypes.finfo(dtype).max, dtype)
    spacing = float(largest) - float((largest.view("u2") - 1).view(dtype))
    weights = np.repeat([[1], [-1], [1], [-1], [1], [1]], 999, axis=1).astype(dtype) * largest
    g = np.array([-0.49, 0.49, -0.51, 0.9, np.inf, np.nan])[:, None] * spacing
    expected = np.array([largest, -largest, np.inf, -np.inf, -np.inf, np.nan], dtype)
    assert_same(stepped(make, weights, g), np.repeat(expected[:, None], 999, axis=1))


@pytest.mark.slow
def test_steps_below_the_spacing_add_up_in_every_weight(make, dtype):
    table, spacing = make(np.ones((16, 64), dtype)), float(ml_dtypes.finfo(dtype).eps)
    for _ in range(100):
        table.update(np.arange(16), np.full((16, 64), -spacing / 4))
    moves = (rows_of(table).astype(float) - 1) / spacing
    # Binomial, with a deviation of 4.3, if steps, rows and columns all draw independently.
    assert abs(moves.mean() - 25) < 0.7
    assert 3.5 < moves.std(axis=0).mean() < 5
    assert 3.5 < moves.std(axis=1).mean() < 5


@pytest.mark.extended
def test_any_number_free_on_workers_resumes_with_the_same_bits(dtype, tmp_path):
    weights, adam = normal(23, 4, dtype=dtype), OPTIMIZERS["Adam"]
    train(whole := dx.Table(weights, adam), range(12))
    with threaded_cluster(2), dx.Table(weights, adam) as table:
        train(table, range(6))
        table.save(tmp_path / "saved")
    with threaded_cluster(3), dx.Table.load(tmp_path / "saved") as table:
        train(table, range(6, 12))
        assert_same(rows_of(table), rows_of(whole))


@pytest.mark.gpu
def test_a_gpu_draws_the_bits_of_the_cpu(dtype):
    import cupy

    weights, g = normal(50, 70, dtype=dtype), normal(50, 70, seed=1) / 1000
    on_gpu = stepped(lambda x: dx.Table(cupy.asarray(x)), weights, g)
    assert_same(on_gpu, stepped(dx.Table, weights, g))
