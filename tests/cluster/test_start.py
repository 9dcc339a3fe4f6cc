"""Real clusters: started, joined and closed."""

import logging
import subprocess
import sys

import dask.array as da
import psutil
import pytest
from distributed import LocalCluster, Security, SpecCluster

import dindex as dx
from dindex._cluster import has_gpu_workers
from dindex._cluster.gpus import find_gpus

without_gpu = pytest.mark.skipif("find_gpus().visible", reason="needs a machine with no GPU")


def listening(process):
    return {c.laddr for c in process.net_connections() if c.status == psutil.CONN_LISTEN}


def test_yaml_cluster_stays_on_loopback_and_closes_after_an_error(tmp_path):
    (path := tmp_path / "c.yaml").write_text("type: cpu\nn_workers: '2'\nmemory_limit: 1 GiB")
    me = psutil.Process()
    before = listening(me)
    with pytest.raises(ValueError, match=r"^mine$"), dx.cluster(path) as client:
        limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        assert list(limits.values()) == [2**30, 2**30]
        assert not has_gpu_workers(client)
        workers = [psutil.Process(pid) for pid in client.run(lambda: psutil.Process().pid).values()]
        ports = set.union(listening(me) - before, *map(listening, workers))
        assert {port.ip for port in ports} == {"127.0.0.1"}
        raise ValueError("mine")
    assert not any(worker.is_running() for worker in workers)
    assert listening(me) == before


def test_threads_only_cluster_stays_on_loopback():
    before = listening(psutil.Process())
    with dx.cluster("cpu", processes=False, memory_limit="4GB") as client:
        assert {port.ip for port in listening(psutil.Process()) - before} == {"127.0.0.1"}
        assert da.arange(4).sum().compute() == 6
        assert client.run(lambda dask_worker: dask_worker.state.executed_count).popitem()[1] > 0


def test_warns_before_opening_a_port_to_the_network(monkeypatch):
    def never_listen(*args, **kwargs):
        raise InterruptedError

    monkeypatch.setattr(SpecCluster, "__init__", never_listen)
    monkeypatch.setattr(SpecCluster, "__del__", lambda self: None)
    warned = pytest.warns(UserWarning, match=r"without TLS \(host: 0.0.0.0\)")
    with warned, pytest.raises(InterruptedError), dx.cluster("cpu", host="0.0.0.0"):
        pass


def test_joining_by_address_leaves_the_cluster_running(dindex_client):
    with dx.cluster(dindex_client.scheduler.address) as client:
        assert client.nthreads() == dindex_client.nthreads()
    assert dindex_client.submit(abs, -2).result() == 2


def test_multi_node_joins_over_tls(tmp_path, monkeypatch):
    trustme = pytest.importorskip("trustme")

    def issue(folder):
        folder.mkdir()
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "cert.pem")
        authority.private_key_pem.write_to_path(folder / "key.pem")
        return folder

    ours, theirs = issue(tmp_path / "ours"), issue(tmp_path / "theirs")
    security = Security(
        tls_ca_file=str(ours / "cert.pem"),
        **{
            f"tls_{role}_{part}": str(ours / f"{part}.pem")
            for role in ("client", "scheduler", "worker")
            for part in ("cert", "key")
        },
    )
    file = str(ours / "scheduler.json")
    with dx.cluster(
        "cpu", processes=False, security=security, scheduler_kwargs={"scheduler_file": file}
    ):
        monkeypatch.setenv("DINDEX_CLUSTER_DIR", str(ours))
        with dx.cluster("multi-node") as client:
            assert client.scheduler.address.startswith("tls://127.0.0.1")
            assert client.submit(abs, -3).result() == 3
        monkeypatch.setenv("DINDEX_CLUSTER_DIR", str(theirs))
        with pytest.raises(OSError, match=r"TLS|certificate"):
            dx.cluster("multi-node", scheduler_file=file, timeout=1).__enter__()


def test_missing_scheduler_file_times_out(tmp_path):
    with pytest.raises(TimeoutError, match=r"no scheduler has written .*none\.json"):
        dx.cluster(
            "auto", type="remote", scheduler_file=tmp_path / "none.json", timeout=0.1
        ).__enter__()


@without_gpu
def test_auto_says_why_it_uses_the_cpu(caplog):
    with caplog.at_level(logging.INFO, "dindex"), dx.cluster("auto", processes=False) as client:
        assert type(client.cluster) is LocalCluster
    assert f"using the CPU: {find_gpus().problem}" in caplog.text


@without_gpu
@pytest.mark.parametrize("name", ["gpu", "multi-gpu", "nvlink"])
def test_gpu_configs_say_what_to_install(name):
    with pytest.raises(RuntimeError, match="install"), dx.cluster(name):
        pass


GPU_JOB = """
import sys, cupy, dask.array as da, dindex as dx
from dindex._cluster import has_gpu_workers
from dindex._cluster.config import load_config

# A small pool, so that other tests can share the card.
small = {"rmm_pool_size": "256MiB"} if "rmm_pool_size" in load_config(sys.argv[1]) else {}
with dx.cluster(sys.argv[1], **small) as client:
    assert has_gpu_workers(client)
    x = da.from_array(cupy.arange(6.0), chunks=2)
    sums = dx.segment_sum(x, [0, 1, 0, 1, 0, 1], 2).compute()
    pool = client.run(lambda: "rmm" in repr(cupy.cuda.get_allocator())).popitem()[1]
    print(type(client.cluster).__name__, client.scheduler.address[:3], pool, sums.get())
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "protocol", "pool"),
    [
        ("auto", "tcp", False),
        ("gpu", "tcp", False),
        ("multi-gpu", "tcp", True),
        ("nvlink", "ucx", True),
    ],
)
def test_gpu_config_runs_a_job_and_exits(name, protocol, pool):
    if pool:
        pytest.importorskip("distributed_ucxx" if protocol == "ucx" else "rmm")
    # UCX is set up once in a process, so each config gets its own.
    job = subprocess.run(
        [sys.executable, "-c", GPU_JOB, name], capture_output=True, text=True, timeout=90
    )
    assert job.returncode == 0, job.stderr
    assert f"LocalCUDACluster {protocol} {pool} [6. 9.]" in job.stdout
