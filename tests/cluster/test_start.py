"""Real clusters: started, joined and closed."""

import logging
import subprocess
import sys
import threading
import time

import dask.array as da
import psutil
import pytest
from distributed import Client, LocalCluster, Security, SpecCluster

import dindex as dx
from dindex._cli import session
from dindex._cluster import has_gpu_workers, joining, start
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


def test_a_cluster_starts_at_once_and_closes_with_its_client():
    before = listening(psutil.Process())
    client = dx.cluster("cpu", processes=False, n_workers=1)
    assert isinstance(client, Client) and Client.current() is client
    dx.cluster(client.scheduler.address, set_as_default=False).close()
    assert client.submit(abs, -2).result() == 2
    client.close()
    client.close()
    assert listening(psutil.Process()) == before


@pytest.mark.slow
def test_a_script_that_never_closes_its_cluster_ends_quietly():
    code = "import dindex as dx; print(dx.cluster('cpu', n_workers=1).submit(abs, -2).result())"
    job = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert (job.returncode, job.stdout) == (0, "2\n")
    assert "Traceback" not in job.stderr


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


@pytest.fixture
def filling():
    """The address of a cluster that has no worker yet, and gets two, one after the other."""
    with dx.cluster("cpu", processes=False, n_workers=1, dashboard_address=None) as client:
        client.cluster.scale(0)
        while client.nthreads():
            time.sleep(0.01)
        timers = [threading.Timer(0.3 * n, client.cluster.scale, [n]) for n in (1, 2)]
        for timer in timers:
            timer.start()
        yield client.scheduler.address
        for timer in timers:
            timer.join()


def test_joining_waits_for_the_workers_that_the_config_expects(filling):
    with dx.cluster(filling, n_workers=2) as client:
        assert len(client.nthreads()) == 2
    with pytest.raises(TimeoutError, match="only 2 of 3 workers joined"):
        dx.cluster(filling, n_workers=3, worker_timeout="100ms").__enter__()


def test_a_job_waits_while_workers_keep_joining(filling, monkeypatch):
    monkeypatch.setattr(joining, "JOIN_TIMEOUT_S", 1.0)
    with session.Session(filling, verbose=True) as own:
        assert len(own.connect().nthreads()) == 2


def test_env_is_added_to_what_dask_cuda_gives_a_worker(monkeypatch):
    class LikeDaskCuda(LocalCluster):
        def __init__(self, CUDA_VISIBLE_DEVICES=None, **options):
            self.devices = CUDA_VISIBLE_DEVICES

        def new_worker_spec(self):
            return {0: {"options": {"env": {"CUDA_VISIBLE_DEVICES": self.devices[::-1]}}}}

        def __del__(self):
            pass

    monkeypatch.setattr(start, "_cuda_cluster_class", lambda _: LikeDaskCuda)
    monkeypatch.setattr(start, "spilling_defaults", lambda _: {})
    started = start._start("cuda", {"env": {"MINE": 1, "CUDA_VISIBLE_DEVICES": "2,3"}})
    env = started.new_worker_spec()[0]["options"]["env"]
    assert env == {"MINE": 1, "CUDA_VISIBLE_DEVICES": "3,2"}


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
import os, sys, cupy, dask.array as da, dindex as dx
from dindex._cluster import has_gpu_workers

# A small pool, so that other tests can share the card.
small = {"rmm_maximum_pool_size": "512MiB"} if sys.argv[1] == "nvlink" else {}
env = {"env": {"MINE": 1}} if sys.argv[1] == "gpu" else {}
with dx.cluster(sys.argv[1], **small, **env) as client:
    assert has_gpu_workers(client)
    for seen in client.run(lambda: dict(os.environ)).values():
        assert seen["CUDA_VISIBLE_DEVICES"] and seen.get("MINE") == ("1" if env else None)
    x = da.from_array(cupy.arange(6.0), chunks=2)
    sums = dx.segment_sum(x, [0, 1, 0, 1, 0, 1], 2).compute()
    pool = client.run(lambda: "rmm" in repr(cupy.cuda.get_allocator())).popitem()[1]
    print(type(client.cluster).__name__, client.scheduler.address[:3], pool, sums.get())
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("name", "protocol"), [("auto", "tcp"), ("gpu", "tcp"), ("multi-gpu", "tcp"), ("nvlink", "ucx")]
)
def test_gpu_config_runs_a_job_and_exits(name, protocol):
    pytest.importorskip("distributed_ucxx" if protocol == "ucx" else "rmm")
    # UCX is set up once in a process, so each config gets its own.
    job = subprocess.run(
        [sys.executable, "-c", GPU_JOB, name], capture_output=True, text=True, timeout=90
    )
    assert job.returncode == 0, job.stderr
    assert f"LocalCUDACluster {protocol} True [6. 9.]" in job.stdout
