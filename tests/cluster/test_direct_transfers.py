"""Chunks between two worker processes by CUDA IPC: on a GPU, and on the CPU with a stand-in."""

import os
import re
import signal
from collections import namedtuple
from contextlib import ExitStack
from importlib import import_module

import dask
import ml_dtypes
import numpy as np
import pytest
from distributed import Client, LocalCluster, Security
from numpy.testing import assert_array_equal

from dindex._core import ipc
from dindex._core.arrays import on_gpu
from dindex._dask import direct_transfers
from dindex._dask.budget import gpu_ipc_enabled
from dindex._dask.direct_transfers import (
    DirectTransfers,
    configure_transfers,
    links_within_machines,
    share_of_direct_links,
)
from tests.asserts import eventually
from tests.cluster.fake_cupy import STATE, CUDARuntimeError, FakeCupy

pytestmark = pytest.mark.extended

VALUES = np.random.default_rng(0).random((300, 70))
Pair = namedtuple("Pair", ["ids", "rows"])


def start(stack, folder, **options):
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 60}
    cluster = stack.enter_context(
        LocalCluster(n_workers=2, threads_per_worker=1, **local, **options)
    )
    client = stack.enter_context(Client(cluster, set_as_default=False))
    client.register_plugin(FakeCupy(folder))
    return client


@pytest.fixture(scope="module")
def two_workers(tmp_path_factory):
    with ExitStack() as stack:
        yield start(stack, tmp_path_factory.mktemp("gpu"))


def set_state(**values):
    vars(STATE).update(values)


def state(name):
    value = getattr(STATE, name)
    return len(value) if isinstance(value, dict) else value


@pytest.fixture
def client(two_workers):
    """Two workers that have not proved their links yet."""
    two_workers.wait_for_workers(2, timeout=60)
    two_workers.run(set_state, free=2**28, through_host=0, on_open=None, on_copy=None)
    two_workers.register_plugin(DirectTransfers())
    yield two_workers
    with dask.config.set({"dindex.gpu-ipc": False}):
        configure_transfers(two_workers)


def upload(values=VALUES):
    return import_module("cupy").asarray(values)


def download(value):
    """Replace CuPy arrays by what they hold, in a way that no NumPy array could pass for."""
    if on_gpu(value):
        return {"on the GPU": import_module("cupy").asnumpy(value)}
    if isinstance(value, dict):
        return {key: download(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [type(value).__name__, *map(download, value)]
    return value


def send(client, make=upload):
    """Make a chunk on the first worker, and return it as each of the two sees it."""
    sender, receiver = client.nthreads()
    chunk = client.submit(make, workers=[sender], pure=False)
    seen = [client.submit(download, chunk, workers=[w], pure=False) for w in (sender, receiver)]
    return [future.result(timeout=60) for future in seen]


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, np.ndarray):
        assert_array_equal(actual, expected, strict=True)
    elif isinstance(expected, dict):
        assert_same([*actual], [*expected])
        assert_same([*actual.values()], [*expected.values()])
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    else:
        assert actual == expected


def bytes_through_host(client):
    """Send ``VALUES``, check what arrives, and return how much went through the host."""
    client.run(set_state, through_host=0)
    assert_same(send(client)[1], {"on the GPU": VALUES})
    return sum(client.run(state, "through_host").values())


def awkward_chunk():
    x = upload()
    return {
        "views": (x[::2, 1::3], x[::-1], x[7:9], x[:, :1]),
        "fortran": upload(np.asfortranarray(VALUES)),
        "empty": [x[:0], upload(np.ones((3, 0), "int8"))],
        "dtypes": [upload(VALUES[0, :7].astype(t)) for t in (ml_dtypes.bfloat16, "?", "c8", "f2")],
        "scalar": upload(np.array(2.5)),
        "nested": (None, Pair(np.arange(5), (x, x)), "text"),
    }


def test_views_empty_arrays_and_every_dtype_arrive_without_the_host(client):
    sent, arrived = send(client, awkward_chunk)
    assert_same(arrived, sent)
    assert_same(arrived["views"][1], {"on the GPU": VALUES[::2, 1::3]})
    assert not any(client.run(state, "through_host").values())


def test_each_pair_is_proved_and_plans_see_the_result(client):
    first, second = workers = list(client.nthreads())
    links = links_within_machines(client)
    assert {pair: link.kind for pair, link in links.items()} == {
        (first, second): "CUDA IPC",
        (second, first): "CUDA IPC",
    }
    assert share_of_direct_links(client, workers) == 1


def test_plans_wait_for_a_worker_that_is_still_setting_up(client):
    async def set_up_late(dask_worker):
        plugin = dask_worker.plugins[DirectTransfers.name]
        await dask_worker.plugin_remove(plugin.name)
        dask_worker.loop.call_later(0.2, dask_worker.plugin_add, plugin, plugin.name)

    workers = list(client.nthreads())
    client.run(set_up_late, workers=workers[:1])
    assert share_of_direct_links(client, workers) == 1


def test_a_value_that_holds_itself_still_arrives(client):
    def cycle():
        value = ["text", upload()]
        value.append(value)
        return {"name": "cycle", "value": value}

    sender, receiver = client.nthreads()
    chunk = client.submit(cycle, workers=[sender])
    seen = client.submit(lambda x: download(x["value"][2][1]), chunk, workers=[receiver])
    assert_same(seen.result(timeout=30), {"on the GPU": VALUES})


def test_a_receiver_that_has_no_room_at_first_fetches_again(client):
    def fail_once():
        def empty(*_):
            cupy.empty = real
            raise MemoryError

        cupy = import_module("cupy")
        real, cupy.empty = cupy.empty, empty

    links_within_machines(client)
    client.run(fail_once, workers=list(client.nthreads())[1:])
    assert bytes_through_host(client) == 0


def refuse():
    raise CUDARuntimeError("cudaErrorPeerAccessUnsupported")


def flip_a_byte(copied):
    if copied.size > 1000:
        copied[-1] ^= 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"on_open": refuse}, "cudaErrorPeerAccessUnsupported"),
        ({"on_copy": flip_a_byte}, "wrong bytes"),
        ({"on_copy": lambda copied: copied.fill(0)}, "does not hold the bytes"),
    ],
    ids=["no peer access", "one wrong byte", "zeros"],
)
def test_a_pair_that_fails_its_proof_uses_the_host(client, fault, cause):
    sender, receiver = workers = list(client.nthreads())
    client.run(set_state, **fault, workers=[receiver])
    assert bytes_through_host(client) == VALUES.nbytes
    assert cause in links_within_machines(client)[sender, receiver].cause
    assert share_of_direct_links(client, workers) == 0.5


def test_workers_on_different_machines_use_the_host_and_allocate_nothing(client):
    def move(name):
        vars(ipc).setdefault("real_machine_id", ipc.machine_id)
        ipc.machine_id = (lambda: name) if name else vars(ipc).pop("real_machine_id")

    sender, receiver = client.nthreads()
    before = client.run(state, "allocated")
    client.run(move, "elsewhere", workers=[receiver])
    try:
        assert bytes_through_host(client) == VALUES.nbytes
        assert client.run(state, "allocated")[sender] <= before[sender]
        assert share_of_direct_links(client, [sender, receiver]) == 0
    finally:
        client.run(move, None, workers=[receiver])


def test_the_setting_turns_direct_transfers_off_and_on(client):
    with dask.config.set({"dindex.gpu-ipc": False}):
        configure_transfers(client)
        assert all("gpu-ipc" in link.cause for link in links_within_machines(client).values())
    assert bytes_through_host(client) == VALUES.nbytes
    configure_transfers(client)
    assert bytes_through_host(client) == 0


def test_a_worker_whose_own_setting_is_off_uses_the_host(client):
    def turn(on):
        dask.config.set({"dindex.gpu-ipc": on})

    client.run(turn, "false", workers=[list(client.nthreads())[1]])
    try:
        assert bytes_through_host(client) == VALUES.nbytes
    finally:
        client.run(turn, True)


def test_a_wrong_setting_is_refused():
    with dask.config.set({"dindex.gpu-ipc": "maybe"}), pytest.raises(ValueError, match="gpu-ipc"):
        gpu_ipc_enabled()


@pytest.mark.parametrize("direct", [False, True], ids=["by the scheduler", "from the worker"])
def test_a_client_gets_bytes_and_never_a_handle(client, direct):
    links_within_machines(client)
    chunk = client.submit(upload, pure=False)
    assert_array_equal(client.gather(chunk, direct=direct).values, VALUES)
    assert sum(client.run(state, "through_host").values()) == VALUES.nbytes


@pytest.mark.parametrize(("free", "direct"), [(2**28, True), (2**24, False)])
def test_a_chunk_beyond_the_buffer_is_staged_alone_if_memory_is_free(client, free, direct):
    client.run(set_state, free=2**25)  # The buffer takes 2 MiB.
    links_within_machines(client)
    client.run(set_state, free=free)
    before = client.run(state, "allocated")
    assert_same(*send(client, lambda: upload(np.arange(2**19))))
    assert sum(client.run(state, "through_host").values()) == (0 if direct else 2**22)
    eventually(lambda: all(n <= before[w] for w, n in client.run(state, "allocated").items()))


def overlapping_messages():
    from dindex._dask.staging import StagingBuffer

    buffer, rng, held = StagingBuffer(), np.random.default_rng(1), []
    for _ in range(40):
        if len(held) == 6:
            held.pop(rng.integers(6))[0].release(delivered=True)
        values = rng.integers(256, size=rng.integers(1, 2**21), dtype="uint8")
        held.append((buffer.stage([upload(values)], "anyone"), values))
        for message, expected in held:
            assert_array_equal(message._memory.values[256:][:99], expected[:99])
            assert message._memory.values[256 + expected.size - 1] == expected[-1]
    return len(STATE.allocated)


def test_messages_in_flight_never_share_staging_memory(client):
    assert client.submit(overlapping_messages).result() >= 1


def test_a_link_that_breaks_after_its_proof_gives_no_wrong_bytes(client):
    links_within_machines(client)
    client.run(set_state, on_copy=lambda copied: copied.fill(0))
    assert bytes_through_host(client) == VALUES.nbytes


@pytest.mark.slow
def test_transfers_that_keep_failing_end_on_the_host_though_proofs_pass(client):
    def fail(copied):
        if copied.size == VALUES.nbytes:
            raise CUDARuntimeError("cudaErrorUnknown")

    client.run(set_state, on_copy=fail)
    assert bytes_through_host(client) == VALUES.nbytes
    causes = [link.cause for link in links_within_machines(client).values()]
    assert f"{direct_transfers.MAX_FAILURES} direct transfers in a row failed" in causes


@pytest.mark.slow
def test_check_prints_each_link_with_its_rate_and_finds_wrong_values(client, monkeypatch, capsys):
    from dindex._cli import check  # Workers import this module, which should be quick.

    def spoil_chunks(copied):
        if copied.size == 2**16:
            copied[5] ^= 1

    monkeypatch.setattr(check, "is_gpu_worker", lambda dask_worker: True)
    monkeypatch.setattr(check, "LINK_BYTES", 2**16)
    first, second = client.nthreads()
    client.run(set_state, on_open=refuse, workers=[first])
    assert check._check_links(client) == [True, True]
    lines = capsys.readouterr().out
    assert re.search(r"ok  worker \d -> \d: CUDA IPC, [\d.]+ \w+/s\n", lines)
    assert re.search(r"ok  worker \d -> \d: host, [\d.]+ \w+/s \(.*PeerAccessUnsupported", lines)
    client.run(set_state, on_copy=spoil_chunks, workers=[second])
    assert sorted(check._check_links(client)) == [False, True]
    assert "CUDA IPC: a chunk arrived with wrong values" in capsys.readouterr().out


def test_an_idle_mapping_is_closed(client):
    assert bytes_through_host(client) == 0
    eventually(lambda: not any(client.run(state, "mapped").values()))


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["sender", "receiver"])
def test_a_worker_that_is_killed_in_a_transfer_changes_no_answer(client, victim):
    sender, receiver = client.nthreads()
    pid = client.run(os.getpid)[sender if victim == "sender" else receiver]

    def kill(copied):
        set_state(on_copy=None)
        os.kill(pid, signal.SIGKILL)

    links_within_machines(client)
    client.run(set_state, on_copy=kill, workers=[receiver])
    chunk = client.submit(upload, workers=[sender], allow_other_workers=True, pure=False)
    eventually(chunk.done)
    seen = client.submit(download, chunk, workers=[receiver], allow_other_workers=True)
    assert_same(seen.result(timeout=60), {"on the GPU": VALUES})
    eventually(lambda: len({*client.nthreads()} - {sender, receiver}) == 1)
    eventually(lambda: not any(client.run(state, "mapped").values()))
    assert pid not in client.run(os.getpid).values()
    eventually(lambda: all(link.is_direct for link in links_within_machines(client).values()))
    assert bytes_through_host(client) == 0


@pytest.mark.slow
def test_workers_of_a_tls_cluster_transfer_directly(tmp_path):
    pytest.importorskip("cryptography")
    with ExitStack() as stack:
        client = start(stack, tmp_path, security=Security.temporary())
        configure_transfers(client)
        assert all(address.startswith("tls://") for address in client.nthreads())
        assert bytes_through_host(client) == 0
