"""CuPy arrays on their way through the host."""

import ml_dtypes
import numpy as np
import pytest
from distributed.protocol import deserialize, serialize
from numpy.testing import assert_array_equal

from dindex._blocks.transport import PinnedBuffers, mend_transfers

pytestmark = pytest.mark.gpu


@pytest.fixture
def cupy():
    module = pytest.importorskip("cupy")
    mend_transfers()
    return module


def is_pinned(cupy, frame):
    return cupy.cuda.runtime.pointerGetAttributes(frame.obj.ctypes.data).type == 1


@pytest.mark.parametrize("context", [None, {"recipient": "a worker"}], ids=["spilled", "sent"])
def test_only_messages_are_pinned_and_each_has_its_own_buffer(cupy, context):
    x = cupy.arange(24.0).reshape(4, 6)
    arrays = [x, x.T, x[::2, 1::2], -x, x[1, 1]]
    messages = [serialize(array, ["dask"], "raise", context) for array in arrays]
    for array, (header, frames) in zip(arrays, messages, strict=True):
        assert is_pinned(cupy, frames[0]) == bool(context)
        assert_array_equal(deserialize(header, frames).get(), array.get(), strict=True)


def test_empty_and_bfloat16_arrays_arrive(cupy):
    for x in np.ones((0, 3), "float32"), np.arange(3).astype(ml_dtypes.bfloat16):
        message = serialize(cupy.asarray(x), ["dask", "pickle"], "raise", {"recipient": "a worker"})
        assert_array_equal(deserialize(*message).get(), x, strict=True)


def test_pinned_buffers_come_back_and_stay_within_their_room(cupy):
    buffers = PinnedBuffers(2048)
    first, view = buffers.take(1024), buffers.take(1024).data[5:]
    assert buffers.take(1024) is None
    del view
    assert buffers.take(1024).ctypes.data != first.ctypes.data
    del first
    assert buffers.take(2048) is None  # This lets go of the two smaller ones.
    assert buffers.take(2048).size == 2048
