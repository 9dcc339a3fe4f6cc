"""Direct transfers on real CUDA, between two workers that share the first GPU."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import psutil
import pytest
from distributed import futures_of
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._cli.check import run_checks
from dindex._core import ipc
from dindex._dask import staging
from dindex._dask.direct_transfers import configure_transfers, links_within_machines
from dindex._dask.snapshot import budget_for
from tests.asserts import eventually
from tests.cluster.test_direct_transfers import (
    VALUES,
    assert_same,
    awkward_chunk,
    download,
    send,
    upload,
)

pytestmark = pytest.mark.gpu
LIMIT = "256MiB"


@pytest.fixture(scope="module")
def two_workers():
    """The first has the default asynchronous pool. The second is started by hand, with none."""
    import cupy

    with ExitStack() as stack:
        client = stack.enter_context(
            dx.cluster("gpu", device_memory_limit=LIMIT, set_as_default=False)
        )
        line = [sys.executable, "-m", "dask", "cuda", "worker", client.scheduler.address]
        line += ["--name", "second", "--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        line += ["--device-memory-limit", LIMIT, "--pre-import", "cupy"]
        first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
        env = {"CUDA_VISIBLE_DEVICES": first_gpu, "PYTHONPATH": os.pathsep.join(sys.path)}
        second = stack.enter_context(subprocess.Popen(line, env=os.environ | env))
        stack.callback(second.terminate)
        client.wait_for_workers(2, timeout=90)
        client.run(lambda: cupy.zeros(1).size)
        yield client


@pytest.fixture
def client(two_workers):
    two_workers.wait_for_workers(2, timeout=90)
    configure_transfers(two_workers)
    with two_workers.as_current():
        yield two_workers


def socket_bytes(client):
    """Return the bytes of chunks that workers have sent each other by sockets, and in all."""

    def totals(dask_worker):
        log = [sent for sent in dask_worker.transfer_outgoing_log if sent["who"]]
        return np.array([sum(sent[name] for sent in log) for name in ("compressed", "total")])

    return sum(client.run(totals).values())


def assert_direct(client):
    links = links_within_machines(client)
    assert [link.kind for link in links.values()] == ["CUDA IPC"] * 2, links


def test_both_links_pass_their_proof_and_plans_know(client):
    assert_direct(client)
    assert budget_for(upload()).direct == 1
    with dask.config.set({"dindex.gpu-ipc": False}):
        assert budget_for(upload()).direct == 0


@pytest.mark.parametrize("gpu_ipc", [True, False])
def test_awkward_chunks_arrive_by_either_route(client, gpu_ipc):
    with dask.config.set({"dindex.gpu-ipc": gpu_ipc}):
        configure_transfers(client)
    before = socket_bytes(client)
    assert_same(*send(client, awkward_chunk))
    eventually(lambda: (socket_bytes(client) > before).all())
    written, _ = socket_bytes(client) - before
    assert (written < VALUES.nbytes) == gpu_ipc, f"{written} bytes went through the socket"


def test_a_chunk_larger_than_the_staging_buffer_goes_directly(client):
    import cupy

    sender, receiver = client.nthreads()
    size, before = 2**24 + 1000, socket_bytes(client)  # The buffer has an eighth of LIMIT.
    chunk = client.submit(lambda: cupy.arange(size), workers=[sender])
    total = client.submit(lambda x: int(x.sum()), chunk, workers=[receiver])
    assert total.result(timeout=60) == size * (size - 1) // 2
    eventually(lambda: (socket_bytes(client) > before).all())
    written, _ = socket_bytes(client) - before
    assert written < 2**20, f"{written} bytes went through the socket"


@pytest.mark.parametrize("dtype", ["float32", ml_dtypes.bfloat16])
def test_a_gather_from_chunks_that_spill_is_right(client, dtype):
    import cupy

    def rows(first):
        return cupy.repeat((cupy.asarray(first) % 251).astype("float32")[:, None], 512, 1)

    count = 2**20 // np.dtype(dtype).itemsize * 2  # 1 GiB, twice what both workers keep.
    meta = cupy.empty((0, 0), "float32")
    table = da.arange(count, chunks=2**13).map_blocks(
        rows, new_axis=1, chunks=(2**13, 512), meta=meta
    )
    table = client.persist(table.astype(dtype))
    eventually(lambda: all(chunk.done() for chunk in futures_of(table)))
    ids = np.random.default_rng(0).integers(count, size=2**18)
    before = socket_bytes(client)
    result = client.persist(dx.gather(table, da.from_array(ids, 2**13)))
    ends = client.compute(result.astype("float32")[:, ::511]).result(timeout=90)
    assert_array_equal(ends.get(), np.repeat(ids[:, None] % 251, 2, 1))
    assert any(client.run(lambda dask_worker: len(dask_worker.data.host_buffer)).values())
    written, sent = socket_bytes(client) - before
    assert written < sent / 4, f"{written} of {sent} bytes went through the socket"


def kill_at_next_read(pid):
    def read(receiver, part, out):
        staging._read = real
        real(receiver, part, out)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda: not psutil.pid_exists(pid))
        return real(receiver, part, out)

    real, staging._read = staging._read, read


@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_killed_worker_changes_no_answer_and_its_memory_is_released(client, victim):
    import cupy

    assert_direct(client)
    sender, receiver = client.nthreads()
    pid = client.run(os.getpid)[sender if victim == "sender" else receiver]
    free = cupy.cuda.runtime.memGetInfo()[0]
    client.run(kill_at_next_read, pid, workers=[receiver])
    chunk = client.submit(
        lambda: cupy.asarray(VALUES), workers=[sender], allow_other_workers=True, pure=False
    )
    eventually(chunk.done)
    seen = client.submit(download, chunk, workers=[receiver], allow_other_workers=True)
    assert_same(seen.result(timeout=90), {"on the GPU": VALUES})
    eventually(lambda: len({*client.nthreads()} - {sender, receiver}) == 1)
    eventually(lambda: sum(link.is_direct for link in links_within_machines(client).values()) == 2)
    assert_direct(client)
    eventually(lambda: not any(client.run(lambda: len(ipc._mapped)).values()))
    # The replacement has taken about as much as the lost worker had. Other tests would take more.
    if "PYTEST_XDIST_WORKER" not in os.environ:
        eventually(lambda: cupy.cuda.runtime.memGetInfo()[0] > free - 2**28)


def test_check_passes_and_measures_both_links(client, capsys):
    passed = run_checks(client)
    print(report := capsys.readouterr().out)
    assert passed, report
    assert len(re.findall(r"link +ok .*CUDA IPC, [\d.]+ .iB/s", report)) == 2, report
