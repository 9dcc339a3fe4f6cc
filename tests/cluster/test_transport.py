"""CuPy arrays on their way through the host."""

import asyncio
import sys

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from distributed.comm import connect, listen, tcp
from distributed.protocol import (
    dask_deserialize,
    dask_serialize,
    deserialize,
    serialize,
    to_serialize,
)
from distributed.protocol.serialize import ToPickle
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._eager import pinned, transport

MESSAGE = {"recipient": "a worker"}


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(tcp, "host_array", tcp.host_array)
    monkeypatch.setattr(tcp, "from_frames", tcp.from_frames)


@pytest.fixture
def cupy(monkeypatch):
    module = pytest.importorskip("cupy")
    monkeypatch.setattr(pinned, "MIN_PINNED_BYTES", 1)
    transport.register_cupy_serializers()
    return module


def is_pinned(cupy, buffer):
    return cupy.cuda.runtime.pointerGetAttributes(np.asarray(buffer).ctypes.data).type == 1


def test_dask_still_receives_where_it_is_told():
    def take(size):
        taken.append(np.empty(size, np.uint8))
        return taken[-1]

    taken = []
    transport.receive_into(take)
    with dx.cluster("cpu", processes=False, n_workers=1, dashboard_address=None) as client:
        received = client.submit(np.arange, 10**5).result()
    assert any(np.shares_memory(received, buffer) for buffer in taken)


class OnGpu:
    """Stands for a CuPy array, but keeps the very buffer that it arrived in."""

    def __init__(self, buffer):
        self.buffer = buffer


dask_serialize.register(OnGpu, lambda x: ({}, [x.buffer.data]))
dask_deserialize.register(OnGpu, lambda header, frames: OnGpu(np.asarray(frames[0])))


def over_tcp(message):
    async def send():
        async def receive(comm):
            await arrived.put(await comm.read())
            await comm.close()

        arrived = asyncio.Queue()
        async with listen("tcp://127.0.0.1", receive) as listener:
            comm = await connect(listener.contact_address)
            await comm.write(message)
            received = await asyncio.wait_for(arrived.get(), 60)
            await comm.close()
        return received

    return asyncio.run(send())


@pytest.mark.parametrize("size", [10, 10**5], ids=["joined", "sharded"])
@pytest.mark.parametrize("first", range(4))
def test_only_gpu_arrays_are_read_from_the_pool(monkeypatch, size, first):
    def take(size):
        pool.append(bytearray(size))
        return np.frombuffer(pool[-1], np.uint8)

    def in_pool(array):
        return any(np.shares_memory(array, np.frombuffer(buffer, np.uint8)) for buffer in pool)

    pool, x = [], np.arange(size)
    on_gpu = OnGpu(np.arange(size, dtype=np.uint8))
    parts = [
        ("array", to_serialize(x)),
        ("gpu", to_serialize(on_gpu)),
        ("graph", ToPickle([x + 1])),
        ("mixed", to_serialize((x + 2, {"a": on_gpu, "b": pd.Series(x + 3)}, x[:0], None))),
    ]
    monkeypatch.setattr(tcp.TCP, "max_shard_size", 300_000)
    monkeypatch.setattr(
        sys.modules["distributed.protocol.serialize"],
        "typename",
        lambda kind: "cupy.ndarray" if kind is OnGpu else kind.__name__,
    )
    transport.receive_into(take)
    got = over_tcp(dict(parts[first:] + parts[:first]))
    mixed = got["mixed"]
    for k, array in enumerate([got["array"], got["graph"][0], mixed[0], mixed[1]["b"].to_numpy()]):
        assert_array_equal(array, x + k, strict=True)
        assert not in_pool(array)
    assert got["array"].flags.writeable
    for arrived in got["gpu"], mixed[1]["a"]:
        assert_array_equal(arrived.buffer, on_gpu.buffer, strict=True)
        assert in_pool(arrived.buffer)


@pytest.mark.gpu
def test_a_numpy_array_after_a_cupy_one_is_not_pinned(cupy, monkeypatch):
    x, copied, copy = np.arange(2**18), [], transport._copied
    monkeypatch.setattr(transport, "_copied", lambda shards: copied.append(1) or copy(shards))
    for _ in range(2):  # The first one turns pinning on.
        assert_array_equal(over_tcp([to_serialize(cupy.asarray(x))])[0].get(), x)
    assert is_pinned(cupy, tcp.host_array(x.nbytes))
    assert not copied
    (arrived,) = over_tcp([to_serialize(x)])
    assert_array_equal(arrived, x)
    assert not is_pinned(cupy, arrived)


@pytest.mark.gpu
@pytest.mark.parametrize("context", [None, MESSAGE], ids=["spilled", "sent"])
def test_only_messages_are_pinned_and_each_has_its_own_buffer(cupy, context):
    x = cupy.arange(24.0).reshape(4, 6)
    arrays = [x, x.T, x[::2, 1::2], -x, x[1, 1]]
    messages = [serialize(array, ["dask"], "raise", context) for array in arrays]
    for array, (header, frames) in zip(arrays, messages, strict=True):
        assert is_pinned(cupy, frames[0]) == bool(context)
        assert_array_equal(deserialize(header, frames).get(), array.get(), strict=True)


@pytest.mark.gpu
def test_a_buffer_is_free_once_its_array_has_arrived_and_the_next_is_pinned(cupy):
    header, frames = serialize(cupy.ones(2**27, "uint8"), ["dask"], "raise", MESSAGE)
    arrived = deserialize(header, frames)
    frames[0][-1] = 0
    assert arrived.all()
    assert is_pinned(cupy, tcp.host_array(100))


@pytest.mark.gpu
def test_empty_and_bfloat16_arrays_arrive(cupy):
    for x in np.ones((0, 3), "float32"), np.arange(3).astype(ml_dtypes.bfloat16):
        message = serialize(cupy.asarray(x), ["dask", "pickle"], "raise", MESSAGE)
        assert_array_equal(deserialize(*message).get(), x, strict=True)


@pytest.mark.gpu
def test_pinned_buffers_come_back_and_stay_within_their_capacity(cupy):
    buffers = pinned.PinnedBuffers(2048)
    first, view = buffers.take(1024), buffers.take(1024).data[5:]
    assert not is_pinned(cupy, buffers.take(1024))
    del view
    second = buffers.take(1024)
    assert is_pinned(cupy, second)
    assert not np.shares_memory(first, second)
    del first, second
    assert not is_pinned(cupy, buffers.take(512))  # This lets go of the two larger ones.
    assert is_pinned(cupy, buffers.take(512))
