"""Arrays of other libraries are read through DLPack, and give NumPy or CuPy results."""

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same
from tests.ops.calls import (
    CALLS,
    IDS,
    INDICES,
    X,
    arguments,
    assert_as_in_numpy,
    expected_of,
    function,
)
from tests.places import peak_bytes


class Foreign:
    """An array that offers DLPack and nothing else."""

    def __init__(self, array):
        self.array = array
        self.streams = []

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def from_torch(x, gpu):
    torch = pytest.importorskip("torch")
    if gpu and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return torch.tensor(x, device="cuda" if gpu else "cpu")


def from_jax(x, gpu):
    jax = pytest.importorskip("jax")
    if gpu and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax.device_put(x, jax.devices("gpu" if gpu else "cpu")[0])


@pytest.mark.parametrize("name", CALLS)
def test_every_input_may_be_foreign(name):
    assert_as_in_numpy(name, function(name)(**arguments(name, Foreign)))


def test_foreign_data_with_lazy_ids(lazy):
    result = lazy.call(dx.gather, Foreign(lazy.xp.asarray(X)), lazy.put(INDICES))
    assert_same(result, X[INDICES])


@pytest.mark.parametrize("make", [from_torch, from_jax])
def test_pytorch_and_jax(eager, make, monkeypatch):
    # JAX would otherwise take most of the GPU's memory for the rest of the run.
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    x, indices, ids = (make(a, gpu=eager.xp is not np) for a in (X, INDICES, IDS))
    assert_same(eager.call(dx.gather, x, indices), X[INDICES])
    assert_same(eager.call(dx.gather, x.T, indices, axis=1), X[INDICES].T)
    assert_same(eager.call(dx.segment_sum, x, ids), expected_of("segment_sum"))


def test_pytorch_views_that_negate_or_conjugate(eager):
    x = from_torch(np.array([1j, 2j]), gpu=eager.xp is not np).conj()
    assert_same(eager.call(dx.gather, x.imag, [1]), [-2])
    assert_close(eager.call(dx.gather, x, [1]), [-2j])


@pytest.mark.parametrize("make", [lambda x, gpu: Foreign(x), from_torch, from_jax])
def test_a_table_is_not_copied(make):
    table = make(np.ones((2**16, 16), "float32"), gpu=False)
    assert peak_bytes(np, lambda: dx.gather(table, INDICES)) < 2**18


@pytest.mark.gpu
def test_the_producer_is_told_the_current_stream():
    import cupy

    x = Foreign(cupy.asarray(X))
    with cupy.cuda.Stream(non_blocking=True) as stream:
        assert_same(dx.gather(x, INDICES).get(), X[INDICES])
    assert set(x.streams) == {stream.ptr}
