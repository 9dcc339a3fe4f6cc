"""CuPy arrays on their way through the host."""

import ml_dtypes
import numpy as np
import pytest
from distributed.comm import tcp
from distributed.protocol import deserialize, serialize
from numpy.testing import assert_array_equal

import dindex as dx
from dindex._blocks import transport

MESSAGE = {"recipient": "a worker"}


@pytest.fixture(autouse=True)
def restored(monkeypatch):
    monkeypatch.setattr(tcp, "host_array", tcp.host_array)


@pytest.fixture
def cupy(monkeypatch):
    module = pytest.importorskip("cupy")
    monkeypatch.setattr(transport, "LEAST_PINNED", 1)
    transport.mend_transfers()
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
def test_pinned_buffers_come_back_and_stay_within_their_room(cupy):
    buffers = transport.PinnedBuffers(2048)
    first, view = buffers.take(1024), buffers.take(1024).data[5:]
    assert not is_pinned(cupy, buffers.take(1024))
    del view
    second = buffers.take(1024)
    assert is_pinned(cupy, second)
    assert not np.shares_memory(first, second)
    del first, second
    assert not is_pinned(cupy, buffers.take(512))  # This lets go of the two larger ones.
    assert is_pinned(cupy, buffers.take(512))
