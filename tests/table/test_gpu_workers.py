"""Shards on real CUDA, mapped through IPC by this process and by tasks."""

import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._table.changes import Step
from tests.asserts import assert_close, assert_same, raises_at
from tests.cluster.test_two_gpu_workers import client, two_workers  # noqa: F401
from tests.places import to_numpy
from tests.table.reference import OPTIMIZERS, Reference, batch, normal, rows_of, train
from tests.table.test_mapped import is_mapped

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("client")]
W = normal(23, 5)


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("name", ["RowwiseAdagrad", "Adam"])
def test_this_process_and_tasks_train_mapped_shards(two_workers, cupy, name):  # noqa: F811
    reference = Reference(W, OPTIMIZERS[name])
    with dx.Table(cupy.asarray(W), OPTIMIZERS[name]) as table:
        assert is_mapped(table)
        table.update(*map(cupy.asarray, batch(0, *W.shape)))
        for step, address in enumerate(two_workers.nthreads(), 1):
            assert two_workers.submit(is_mapped, table, workers=address).result()
            two_workers.submit(train, table, [step], workers=address).result()
        for step in range(3):
            reference.update(*batch(step, *W.shape))
        table.update_bags([[1, 2]], None, W[:1])
        reference.update([1, 2], W[[0, 0]])
        table.assign([4, 23, 7, 4], W[:4], mode="drop")
        reference.w[[7, 4]] = W[2:4]
        assert table.steps == 4
        assert_close(table.lookup(cupy.arange(23)).get(), reference.weights)
        assert_close(to_numpy(table.to_dask().compute()), reference.weights)
        assert_close(table.bag([[1, 4, 4]])[0], reference.weights[[1, 4, 4]].sum(0))
        with raises_at(dx.IndexRangeError, 23, 1):
            table.lookup([0, 23])


def test_a_half_table_in_mapped_shards(cupy):
    weights = W.astype(ml_dtypes.bfloat16)
    with dx.Table(cupy.asarray(weights)) as table:
        assert_same(rows_of(table), weights)
        assert_same(table.bag([[1, 4]], reduce="max")[0], weights[[1, 4]].max(0))


def test_half_a_step_is_undone_on_the_gpu(cupy, monkeypatch):
    def failing(*args):
        apply(*args)
        raise MemoryError

    apply = Step.apply
    with dx.Table(cupy.asarray(W), OPTIMIZERS["Adam"]) as table:
        with monkeypatch.context() as patch, pytest.raises(MemoryError):
            patch.setattr(Step, "apply", failing)
            train(table, [0])
        assert_same(rows_of(table), W)
        assert table.steps == 0


def test_rows_count_towards_the_device_memory_limit(two_workers, cupy):  # noqa: F811
    def buffers(dask_worker):
        buffer = dask_worker.data.device_buffer
        return buffer.offset, buffer.offset + buffer.fast.total_weight <= buffer.n

    # Each worker has 150 MiB of rows, and a limit of 256 MiB.
    weights = da.ones((300 * 4096, 64), dtype="f4", chunks=(2**16, 64)).map_blocks(cupy.asarray)
    with dx.Table(weights) as table:
        snapshot = table.to_dask()
        assert [*two_workers.run(buffers).values()] == [(150 << 20, True)] * 2
        assert_same(to_numpy(snapshot[-1].compute()), np.ones(64, "f4"))
    assert [*two_workers.run(buffers).values()] == [(0, True)] * 2
