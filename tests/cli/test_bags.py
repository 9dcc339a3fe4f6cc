"""``embedding-bag`` takes a Parquet column of lists as bags of any length."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from tests.cli.files import DATA, save

RNG = np.random.default_rng(0)
BAGS = [RNG.integers(40, size=n).tolist() for n in RNG.integers(9, size=50)]
BAGS[3] = BAGS[49] = None
BAGS[14:28] = [[], None] * 7
WEIGHTS = [bag and RNG.integers(1, 5, len(bag)).astype(float).tolist() for bag in BAGS]
LINE = "embedding-bag table.npy log.parquet:items -o out.npy"


@pytest.fixture(autouse=True)
def table(dindex):
    save(table=DATA)


def write(path="log.parquet", rows=7, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=rows)


def pooled(bags, weights=None, mean=False):
    result = np.zeros((len(bags), 3))
    for row, bag in enumerate(bags):
        kept = [(k, item) for k, item in enumerate(bag or []) if item is not None]
        for k, item in kept:
            result[row] += DATA[item] * (weights[row][k] if weights else 1) / len(kept) ** mean
    return result


@pytest.mark.parametrize("kind", [pa.list_(pa.int64()), pa.large_list(pa.uint8())], ids=str)
def test_a_bag_for_each_row_and_none_in_a_null_list(quick, kind):
    write(items=pa.array([[1, 2], *BAGS], kind)[1:])
    quick(LINE)
    assert_allclose(np.load("out.npy"), pooled(BAGS))


@pytest.mark.extended
def test_files_of_several_types_on_workers(run):
    Path("log").mkdir()
    write("log/part.2.parquet", items=pa.array(BAGS, pa.list_(pa.int32())))
    write("log/part.9.parquet", items=pa.nulls(3))
    write("log/part.10.parquet", items=pa.array([[1, 2], [3, 3]], pa.list_(pa.int64(), 2)))
    run("embedding-bag table.npy log:items -o out.npy")
    assert_allclose(np.load("out.npy"), pooled([*BAGS, *[None] * 3, [1, 2], [3, 3]]))


@pytest.mark.parametrize("bags", [[], [[], None]])
def test_no_items_at_all(quick, bags):
    write(items=pa.array(bags, pa.list_(pa.int64())))
    quick(LINE)
    assert_allclose(np.load("out.npy"), pooled(bags))


def test_null_items_are_dropped_or_refused(quick):
    write(items=(bags := [[1, None, 2], [None], [3], [5, 6, 7, None]]))
    assert "it has nulls in log.parquet" in quick(LINE, status=1).err
    quick(f"{LINE} --mode drop --reduce mean --fill-value 0")
    assert_allclose(np.load("out.npy"), pooled(bags, mean=True))


def test_weights_in_other_row_groups(quick):
    write(items=BAGS)
    write("w.parquet", rows=11, w=[own or [] for own in WEIGHTS])
    quick(f"{LINE} --weights w.parquet:w")
    assert_allclose(np.load("out.npy"), pooled(BAGS, WEIGHTS))


def test_weights_for_each_head(quick):
    write(items=[[1], [], [2, 3]], w=[[[1.0, 2, 3]], [], [[0.0, 1, 0], [2.0, 2, 2]]])
    quick(f"{LINE} --weights log.parquet:w")
    expected = [DATA[1] * [1, 2, 3], [0, 0, 0], DATA[2] * [0, 1, 0] + DATA[3] * 2]
    assert_allclose(np.load("out.npy"), expected)


def test_lists_of_one_length_still_take_an_array_of_weights(quick):
    write(items=(bags := [[1, 2], [3, 4]]))
    save(w=np.array(weights := [[1.0, 2.0], [3.0, 4.0]]))
    quick(f"{LINE} --weights w.npy")
    assert_allclose(np.load("out.npy"), pooled(bags, weights))


def test_the_gradient_of_the_table(quick):
    write(items=BAGS)
    save(g=(g := np.arange(150, dtype="float32").reshape(50, 3)))
    quick("grad.embedding-bag g.npy table.npy log.parquet:items -o out.npy")
    expected = np.zeros_like(DATA)
    for row, bag in enumerate(BAGS):
        np.add.at(expected, bag or [], g[row])
    assert_allclose(np.load("out.npy"), expected)


@pytest.mark.parametrize(
    ("items", "weights", "options", "cause"),
    [
        ([[1], [2, 3]], [[1.0, 2.0], [3.0]], "", "row 0 differ in length: 1 indices, 2 weights"),
        ([[1], [2, 3]], [[1.0]], "", "indices has 2 lists, but weights has 1"),
        ([[1], [2, 3]], [[1.0], [2.0, 3.0]], "--num-segments 3", "indices has 2 rows"),
        ([[1], [2, 40]], [[1.0], [2.0, 3.0]], "", "40"),
        ([[1.5], [2, 3]], [[1.0], [2.0, 3.0]], "", "integer"),
    ],
)
def test_bad_bags_are_refused(quick, items, weights, options, cause):
    write(items=items)
    write("w.parquet", w=weights)
    assert cause in quick(f"{LINE} --weights w.parquet:w {options}", status=1).err
    assert not Path("out.npy").exists()
