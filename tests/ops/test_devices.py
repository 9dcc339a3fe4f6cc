"""Results stay on the data's GPU and are made on the current stream."""

from importlib import import_module

import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same, raises_at
from tests.ops.calls import (
    CALLS,
    INTEGER_ARGUMENTS,
    arguments,
    arrays_of,
    assert_as_in_numpy,
    function,
    results,
)
from tests.places import Place, chunked

pytestmark = pytest.mark.gpu

WITH_DATA_AND_IDS = [
    name
    for name in CALLS
    if len(arrays_of(name)) > 1 and INTEGER_ARGUMENTS.intersection(CALLS[name])
]
SPIN = """
extern "C" __global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {}
}
"""


@pytest.fixture
def cupy():
    return import_module("cupy")


@pytest.mark.parametrize("name", WITH_DATA_AND_IDS)
def test_ids_on_the_gpu_do_not_follow_data_to_the_host(cupy, name):
    for key in INTEGER_ARGUMENTS.intersection(CALLS[name]):
        ids = cupy.asarray(CALLS[name][key])
        for value in (ids, chunked(ids, 2)):
            with pytest.raises(TypeError, match=r"asarray|to_backend"):
                function(name)(**CALLS[name] | {key: value})


@pytest.mark.parametrize("name", WITH_DATA_AND_IDS)
def test_ids_on_the_host_follow_data_to_the_gpu(cupy, name):
    given = arguments(name, cupy.asarray, set(arrays_of(name)) - INTEGER_ARGUMENTS)
    assert_as_in_numpy(name, Place(cupy).call(function(name), **given))


@pytest.mark.parametrize("name", ["gather", "scatter", "sequence_mask", "segment_sum"])
def test_work_waits_for_the_current_stream(cupy, name):
    ready, late = arguments(name, cupy.asarray), arguments(name, lambda x: cupy.asarray(0 * x))
    # Compiling would give the stream time to catch up.
    function(name)(**ready)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        cupy.RawKernel(SPIN, "spin")((1,), (1,), (np.int64(10**8),))
        for key in arrays_of(name):
            late[key].data.copy_from_device_async(ready[key].data, ready[key].nbytes)
        result = function(name)(**late).get()
    assert_as_in_numpy(name, result)


@pytest.mark.gpu(2)
@pytest.mark.parametrize("name", CALLS)
def test_arrays_on_a_device_that_is_not_the_current_one(cupy, name):
    with cupy.cuda.Device(1):
        given = arguments(name, cupy.asarray)
    with cupy.cuda.Device(0):
        arrays = results(function(name)(**given))
        assert cupy.cuda.Device().id == 0
    assert all(x.device.id == 1 for x in arrays)
    assert_as_in_numpy(name, tuple(x.get() for x in arrays))


@pytest.mark.gpu(2)
def test_a_job_across_two_gpus(cupy):
    rng = np.random.default_rng(0)
    table, indices = rng.integers(-9, 10, (4000, 8)).astype("float32"), rng.permutation(4000)
    with dx.cluster("gpu", n_workers=2) as client:
        x, ids = (da.from_array(a, 500).to_backend("cupy").persist() for a in (table, indices))
        client.replicate(x)
        assert sum(map(bool, client.has_what().values())) == 2
        with raises_at(dx.IndexRangeError, 4000, indices.argmax()):
            dx.gather(x, ids + 1).compute()
        result = dx.segment_sum(dx.gather(x, ids), ids, 4000).compute()
    assert_same(result.get(), table)
