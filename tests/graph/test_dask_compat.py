"""Each internal of Dask that dindex uses is still where it was, and does what it did."""

import pickle
import subprocess
import sys
import threading
from collections import Counter
from contextlib import asynccontextmanager
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import psutil
import pytest
from dask.task_spec import Task
from dask.tokenize import tokenize
from distributed import Event, Future, SchedulerPlugin, Security, WorkerPlugin, get_worker
from distributed.comm import tcp
from distributed.protocol import dumps, to_serialize
from distributed.stealing import fast_tasks

import dindex as dx
from dindex._core import dask_compat
from tests.asserts import eventually


@pytest.fixture(scope="module")
def client():
    options = {"processes": False, "n_workers": 2, "dashboard_address": None}
    with dx.cluster("cpu", set_as_default=False, memory_limit="64GiB", **options) as client:
        yield client


@pytest.fixture
def worker(client):
    return client.cluster.workers[0]


def test_importing_the_module_does_not_import_dask():
    code = "import sys, dindex._core.dask_compat; assert 'dask' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("options", [{}, {"dtype": float}])
def test_meta_inference_is_told_from_a_real_call(options):
    def record(block):
        seen.append((block.size == 5, dask_compat.in_meta_inference()))
        return block

    seen = []
    da.ones(5).map_blocks(record, name="record", **options).compute(scheduler="sync")
    assert set(seen) == {(False, True), (True, False)}


def test_each_call_of_tokenize_has_a_scope_of_its_own():
    class Counted:
        def __dask_tokenize__(self):
            scope = dask_compat.tokenize_scope()
            scope["count"] = scope.get("count", 0) + 1
            counts.append(scope["count"])

    counts = []
    tokenize(Counted(), Counted())
    tokenize(Counted())
    assert counts == [1, 2, 1]
    assert dask_compat.tokenize_scope() is None


def test_stored_blocks_are_told_from_tasks(client):
    x = da.arange(4, chunks=2) + 1
    assert dask_compat.stored_block(x, 1) is None
    assert dask_compat.stored_block(x[::-1], 1) is None
    assert dask_compat.stored_block(x.persist(scheduler="sync"), 1).tolist() == [3, 4]
    assert isinstance(dask_compat.stored_block(client.persist(x), 1), Future)


class Unfused(dask_compat.Unfused, Task):
    pass


@pytest.mark.parametrize(("kind", "is_fused"), [(Task, True), (Unfused, False)])
def test_a_task_can_be_kept_from_fusion(kind, is_fused):
    first = pickle.loads(pickle.dumps(kind(("first", 0), np.ones, 3)))
    graph = {first.key: first, ("last", 0): Task(("last", 0), abs, first.ref())}
    (x,) = dask.optimize(da.Array(graph, "last", ((3,),), float))
    assert (first.key not in x.dask) == is_fused
    assert x.compute(scheduler="sync").tolist() == [1, 1, 1]


def test_work_stealing_skips_the_prefix():
    assert dask_compat.NO_STEAL_PREFIX in fast_tasks


def test_workers_are_listed(client):
    assert dask_compat.workers_of(client).keys() == client.nthreads().keys()
    assert dask_compat.worker_states(client.cluster.scheduler).keys() == client.nthreads().keys()


def test_this_process_lists_its_clients_and_workers(client, worker):
    assert (client, client.cluster.scheduler.id) in dask_compat.running_clients()
    assert worker in dask_compat.running_workers()


def test_a_worker_states_its_limits(worker):
    assert 0 < dask_compat.process_memory_limit() <= psutil.virtual_memory().total
    assert dask_compat.memory_limit(worker) == min(2**36, dask_compat.process_memory_limit())
    assert dask_compat.pause_limit(worker) == int(0.8 * dask_compat.memory_limit(worker))


def test_a_worker_is_stuck_when_it_has_paused_and_runs_no_task(client, worker, monkeypatch):
    def loads():
        client.sync(worker.heartbeat)
        return dask_compat.worker_loads(client)

    def stuck():
        return sum(load.is_stuck for load in loads())

    held = client.scatter(np.ones(1000), workers=[worker.address])
    assert max(load.managed_bytes for load in loads()) >= 8000
    assert all(0 < load.process_bytes < load.memory_limit for load in loads())
    started, go = Event("started", client), Event("go", client)
    task = client.submit(lambda _: (started.set(), go.wait(30)), held, workers=[worker.address])
    assert started.wait(30)
    with monkeypatch.context() as patch:
        patch.setattr(worker.memory_manager, "memory_pause_fraction", 1e-9)
        eventually(lambda: len(client.cluster.scheduler.running) == 1)
        assert stuck() == 0
        go.set()
        task.result()
        assert stuck() == 1
    eventually(lambda: stuck() == 0)


def test_the_idle_time_starts_anew(client):
    scheduler = client.cluster.scheduler

    async def idle_since():
        scheduler.check_idle()
        return scheduler.check_idle()

    eventually(lambda: client.sync(idle_since))
    before = client.sync(idle_since)
    dask_compat.reset_idle_time(scheduler)
    assert client.sync(idle_since) > before


def test_a_worker_calls_a_handler_of_the_scheduler(client, worker):
    def knows(key):
        return client.sync(dask_compat.call_scheduler, worker, "knows", key=key)

    scheduler, future = client.cluster.scheduler, client.submit(abs, -1, key=("known", 0))
    dask_compat.add_handlers(scheduler, knows=lambda key: dask_compat.has_task(scheduler, key))
    future.result()
    assert knows(("known", 0))
    future.release()
    eventually(lambda: not knows(("known", 0)))


class Marker(WorkerPlugin):
    def setup(self, worker):
        self.address = worker.address


def test_a_plugin_is_added_to_one_worker(client, worker):
    client.sync(dask_compat.add_worker_plugin, worker, Marker(), "marker")
    assert worker.plugins["marker"].address == worker.address
    assert "marker" not in client.cluster.workers[1].plugins


def test_security_takes_the_options_that_are_listed():
    options = dask_compat.security_options()
    assert {"require_encryption", "tls_ca_file", "tls_client_key"} <= set(options)
    assert Security(**dict.fromkeys(options)).tls_ca_file is None


class Redirect(SchedulerPlugin):
    def __init__(self, address):
        self.address, self.inputs = address, []

    async def start(self, scheduler):
        self.scheduler = scheduler

    def transition(self, key, start, finish, *args, **kwargs):
        for task in dask_compat.newly_ready(self.scheduler, key, finish, "redirected"):
            self.inputs.append(dask_compat.input_bytes(task))
            dask_compat.prefer_workers(task, {self.address})


def test_a_plugin_can_place_a_task_that_is_ready(client, worker):
    other = client.cluster.workers[1].address
    client.sync(dask_compat.register_scheduler_plugin, worker, Redirect(other), "redirect")
    x = client.submit(np.zeros, 2**20, workers=[worker.address])
    assert client.submit(lambda _: get_worker().address, x, key="redirected").result() == other
    inputs = client.cluster.scheduler.plugins["redirect"].inputs
    assert inputs == [(2**23, Counter({worker.address: 2**23}))]


def test_a_task_knows_its_key(client):
    assert client.submit(dask_compat.current_task_run, key="mine").result()[0] == "mine"
    assert dask_compat.current_task_run() is None


class Inverter:
    def invert(self, x):
        return 1 / x, dask_compat.current_task_run()


def test_an_actor_is_called_directly(client, worker):
    future = client.submit(Inverter, actor=True, workers=[worker.address])
    future.result()

    def invert(key, x):
        return client.sync(dask_compat.call_actor, client, worker.address, key, "invert", x)

    assert isinstance(dask_compat.local_actor(worker, future.key), Inverter)
    state = dask_compat.worker_states(client.cluster.scheduler)[worker.address]
    assert dask_compat.actor_keys(state) == [future.key]
    assert invert(future.key, 4) == (0.25, None)
    assert isinstance(invert(future.key, 0), ZeroDivisionError)
    with pytest.raises(KeyError):
        invert("absent", 1)


def test_a_worker_stores_a_value_for_a_client(client, worker):
    before, future = dask_compat.spillable_bytes(worker), Future("stored", client)
    client.sync(dask_compat.store_for_client, worker, "stored", np.ones(2**22), client.id)
    assert future.result().sum() == 2**22
    assert list(client.sync(dask_compat.who_has, client, ["stored"])["stored"]) == [worker.address]
    assert dask_compat.spillable_bytes(worker) > before
    assert dask_compat.device_memory_limit(worker) == 0


def test_tcp_receives_through_the_hooks(client, monkeypatch):
    monkeypatch.setattr(tcp, "host_array", tcp.host_array)
    monkeypatch.setattr(tcp, "from_frames", tcp.from_frames)

    def allocate(size):
        buffers.append(np.empty(size, np.uint8))
        return buffers[-1].data

    buffers, messages = [], []
    dask_compat.hook_tcp_receive(allocate, messages.append)
    received = client.submit(np.arange, 10**5).result()
    assert messages
    assert any(np.shares_memory(received, buffer) for buffer in buffers)


def test_a_worker_calls_a_handler_of_another(client, worker):
    other = client.cluster.workers[1]
    dask_compat.add_handlers(other, doubled=lambda x: 2 * x)
    assert client.sync(dask_compat.call_handler, worker, other.address, "doubled", x=4) == 8
    assert client.sync(dask_compat.call_handler, worker, other.address, "absent") is None


EVENTS = []


def record(event):
    EVENTS.append(event)
    return event


class Recorded:
    def __init__(self, event):
        self.event = event

    def __reduce__(self):
        return record, (self.event,)


def test_a_rewritten_reply_is_held_until_the_other_worker_has_read_it(client, worker):
    @asynccontextmanager
    async def rewrite(peer, values):
        yield dict.fromkeys(values, Recorded(peer)), Recorded("trailer")
        record("answered")
        done.set()

    other, done = client.cluster.workers[1].address, threading.Event()
    undo = dask_compat.intercept_get_data(worker, rewrite)
    x = client.submit(abs, -7, workers=[worker.address])
    assert client.submit(str, x, workers=[other]).result() == other
    assert done.wait(30)
    assert [other, "trailer", "answered"] == EVENTS
    undo()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"memory_limit": "700MB", "nthreads": 2}, (700_000_000, 2)),
        ({"memory": "24GB", "cores": 12}, (2_000_000_000, 1)),
        ({"memory_limit": 0.5}, None),
        ({"memory_limit": "auto"}, None),
        ({}, None),
    ],
)
def test_a_cluster_says_what_workers_it_will_start(options, expected):
    cluster = SimpleNamespace(new_spec={"options": options})
    assert dask_compat.specified_worker(cluster, gpu=False) == expected
    assert dask_compat.specified_worker(cluster, gpu=True) is None


def test_the_buffers_of_a_message_are_found():
    x = np.arange(100, dtype=np.uint8)
    frames = dumps({"data": to_serialize([x, x[:7]])}, frame_split_size=64)
    found = [(kind, b"".join(frames[at])) for kind, at in dask_compat.message_buffers(frames)]
    assert found == [("numpy.ndarray", x.tobytes()), ("numpy.ndarray", x[:7].tobytes())]


@pytest.mark.gpu
def test_dask_has_serializers_for_cupy():
    cupy = pytest.importorskip("cupy")
    dump, load = dask_compat.serializers_of(cupy.ndarray)
    header, frames = dump(cupy.arange(3))
    assert load(header, [frame.get().data for frame in frames]).tolist() == [0, 1, 2]


@pytest.mark.gpu
def test_dask_cuda_states_its_limit(tmp_path):
    files = pytest.importorskip("dask_cuda.device_host_file")

    class GpuWorker:
        data = files.DeviceHostFile(str(tmp_path), device_memory_limit=12345, memory_limit=10**6)

    assert dask_compat.device_memory_limit(GpuWorker) == 12345
    dask_compat.reserve_device_memory(GpuWorker, 345)
    assert dask_compat.device_memory_limit(GpuWorker) == 12000


@pytest.mark.gpu
def test_dask_cuda_reads_gpus_and_sizes():
    pytest.importorskip("dask_cuda")
    assert dask_compat.gpus_in_order_of_workers(["3", "1"]) == [1, 3]
    assert dask_compat.parse_device_bytes("1 GiB") == 2**30
    assert dask_compat.parse_device_bytes(None) is None
