"""What graphs cost, in counts of tasks and of bytes."""

import pickle

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split

import dindex as dx
from benchmarks.harness.memory import largest_task
from tests.trials import slow_except

pytestmark = pytest.mark.extended


def tasks(*results):
    """The tasks that these need."""
    keys = [list(dask.core.flatten(x.__dask_keys__())) for x in results]
    return {k for x, own in zip(results, keys, strict=True) for k in x.dask.cull(set(own))}


def inputs(chunks, rows):
    table = da.ones((chunks * rows, 32), dtype="float32", chunks=(rows, 32))
    return table, da.zeros(chunks * rows, dtype="int64", chunks=rows)


JOBS = {
    "gather": lambda x, ids: [dx.gather(x, ids)],
    "sum": lambda x, ids: [dx.segment_sum(x, ids, len(x) // 2)],
    "sorted sum": lambda x, ids: [dx.segment_sum(x, ids, len(x) // 2, sorted=True)],
    "ranges": lambda x, ids: dx.segment_ranges(ids, len(x) // 2),
    "bag": lambda x, ids: [dx.embedding_bag(x, ids, ids, len(x) // 2)],
    "scatter": lambda x, ids: [dx.scatter(x, ids, x, reduce="sum")],
    "factorize": lambda x, ids: dx.factorize(ids),
    "softmax": lambda x, ids: [dx.segment_softmax(x, ids, len(x) // 2)],
    "quantile": lambda x, ids: [dx.segment_quantile(x[:, 0], ids, len(x) // 2, q=0.5)],
    "topk": lambda x, ids: dx.segment_topk(x, ids, 1000, k=3),
    "argsort": lambda x, ids: [dx.segment_argsort(ids, ids, len(x) // 2)],
    "scan": lambda x, ids: [dx.segment_scan(ids, ids, len(x) // 2)],
    "scan of few": lambda x, ids: [dx.segment_scan(x, ids, 12)],
    "pad": lambda x, ids: [dx.pad(x, dx.Segments.from_ids(ids, len(x) // 8), 8)],
}
#: Large graphs take long to build, so one job stands for all that sort.
EACH_JOB = slow_except(JOBS, *JOBS.keys() - {"quantile", "topk", "scan", "scan of few", "pad"})


@pytest.mark.parametrize("job", EACH_JOB)
def test_at_most_eight_tasks_a_chunk(job):
    assert len(tasks(*JOBS[job](*inputs(200, 10_000)))) <= 8 * 200


@pytest.mark.parametrize("job", EACH_JOB)
def test_tasks_grow_as_n_log_n(job):
    with dask.config.set({"dindex.max-fan-out": 4}):
        small, large = (len(tasks(*JOBS[job](*inputs(n, 2**22)))) for n in (64, 256))
    assert large <= 8 * small


@pytest.mark.parametrize("job", EACH_JOB)
def test_ten_times_the_small_chunks_take_at_most_fifteen_times_the_tasks(job):
    small, large = (len(tasks(*JOBS[job](*inputs(n, 10_000)))) for n in (100, 1000))
    assert large <= 15 * small


def test_a_gather_from_256_gib():
    table, _ = inputs(1024, 2**21)
    assert len(tasks(dx.gather(table, da.zeros(2**30, dtype="int64", chunks=2**20)))) <= 150_000


def test_a_small_job_has_a_task_for_each_chunk_and_one_to_join():
    x, ids = inputs(4, 10)
    assert len(tasks(dx.gather(x, ids)) - tasks(x, ids)) == 4 + 1
    assert len(tasks(dx.segment_sum(x, ids, 5)) - tasks(x, ids)) == 2


@pytest.mark.parametrize("job", ["gather", "sum", "scatter"])
@pytest.mark.parametrize("limit", ["1 GiB", "1 MiB"])
def test_concrete_ids_enter_the_graph_once(job, limit):
    x, _ = inputs(50, 2000)
    ids = np.random.default_rng(0).integers(0, len(x) // 2, len(x), np.int32)
    with dask.config.set({"dindex.max-task-bytes": limit}):
        (result,) = JOBS[job](x, ids)
    assert ids.nbytes <= len(pickle.dumps(dict(result.dask))) <= 2.5 * ids.nbytes


def test_concrete_sorted_ids_send_each_run_to_its_own_chunk():
    x, _ = inputs(64, 1000)
    with dask.config.set({"dindex.max-task-bytes": "512 KiB"}):
        result = dx.segment_sum(x, np.arange(len(x)) // 2, sorted=True)
    assert result.numblocks[0] >= 30
    assert len(tasks(result)) <= 8 * 64
    assert len(tasks(result[:5]) & tasks(x)) <= 4


def test_a_slice_of_a_gather_culls_the_rest():
    x, ids = inputs(200, 10_000)
    for limit in ("1 GiB", "32 MiB"):
        with dask.config.set({"dindex.max-task-bytes": limit}):
            assert len(tasks(dx.gather(x, ids)[:10]) & tasks(ids)) <= 25


def test_a_few_concrete_indices_read_only_their_chunks():
    x, _ = inputs(1000, 2**20)
    assert len(tasks(dx.gather(x, [5, -5, 2**25])) & tasks(x)) == 3
    assert len(tasks(dx.gather_nd(x, [[5, 0], [-5, 1]])) & tasks(x)) == 2


def test_batches_read_only_their_own_rows():
    x = da.ones((400, 2**20), dtype="float32", chunks=(4, 2**20))
    result = dx.take_along_axis(x, da.zeros(x.shape, dtype="int32", chunks=x.chunks))
    assert len(tasks(result)) <= 8 * x.npartitions
    assert len(tasks(result[0]) & tasks(x)) == 1


def test_tasks_are_named_after_their_op_and_step():
    with dask.config.set({"dindex.max-task-bytes": "32 MiB"}):
        x, ids = inputs(200, 10_000)
        names = set(map(key_split, tasks(dx.gather(x, ids)) - tasks(x, ids)))
    assert {"gather", "gather-request", "gather-read", "gather-collect"} <= names


HEAVY = JOBS | {
    "var": lambda x, ids: [dx.segment_reduce(x, ids, len(x) // 2, reduce="var")],
    "skewed sum": lambda x, ids: [dx.segment_sum(x, ids % 4096, len(x) // 2)],
    "topk": lambda x, ids: JOBS["topk"](x, ids % 1000),
    "scan of few": lambda x, ids: JOBS["scan of few"](x, ids % 12),
    "pad": lambda x, ids: JOBS["pad"](x, ids // 4),
    "scatter one value": lambda x, ids: [dx.scatter(x, ids.rechunk(-1), 0.0)],
    "narrow gather": lambda x, ids: [
        dx.gather(x.ravel(), da.tile(ids, 3).astype("i4").rechunk(-1))
    ],
}


@pytest.mark.parametrize("job", HEAVY)
@pytest.mark.slow
def test_a_task_holds_at_most_three_times_the_limit(job):
    limit, (x, _) = 2**21, inputs(48, 2048)
    x = x.map_blocks(np.ascontiguousarray)
    ids = da.random.default_rng(0).integers(0, len(x) // 2, len(x), chunks=x.chunks[0])
    ids = da.arange(len(x), chunks=x.chunks[0]) // 2 if "sorted" in job else ids
    with dask.config.set({"dindex.max-task-bytes": limit}):
        result = HEAVY[job](x, ids.persist())[0]
    result.compute(scheduler="synchronous")  # compiles, which takes memory of its own
    peak, task = largest_task(lambda: result.persist(scheduler="synchronous"))
    assert peak <= 3 * limit, task
