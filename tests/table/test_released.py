"""What commit a5984b3 stored still opens.

``released.tar.gz`` was written by that commit. It has a checkpoint after three updates for each
optimizer and dtype, the batches, the rows then and after three more, and a sharded table's pickle.
"""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same
from tests.table.reference import OPTIMIZERS, rows_of, slow_but


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(Path(__file__).with_name("released.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("xp", slow_but(["numpy", "cluster", "messages"], "numpy"), indirect=True)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_checkpoint_goes_on_with_the_same_bits(released, xp, name, dtype):
    with (
        np.load(released / "expected.npz") as expected,
        dx.Table.load(released / f"{name}-{dtype}") as table,
    ):
        assert (table.steps, table.optimizer) == (3, getattr(dx.optim, name)(0.1))
        assert_same(rows_of(table), expected[f"{name}-{dtype}-saved"])
        for step in range(3, 6):
            table.update(expected["indices"][step], expected["g"][step])
        continued = expected[f"{name}-{dtype}-continued"]
        if name == "RowwiseAdagrad":
            # A row's squares add in an order that depends on the processor and on Numba's version.
            eps = np.finfo(dtype).eps
            np.testing.assert_allclose(rows_of(table), continued, rtol=8 * eps, atol=8 * eps)
        else:
            assert_same(rows_of(table), continued)


def test_the_pickle_of_a_sharded_table_opens_and_points_to_its_checkpoint(released):
    table = pickle.loads((released / "sharded.pickle").read_bytes())
    assert (table.shape, table.optimizer) == ((7, 5), dx.optim.Adam(0.1))
    with pytest.raises(ValueError, match=r"earlier version.*Table\.load"):
        table.lookup([0])
