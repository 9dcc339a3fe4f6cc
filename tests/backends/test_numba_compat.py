"""Each internal of Numba that dindex uses is still where it was, and does what it did."""

import gc
from unittest.mock import Mock

import numba
import pytest

from dindex._kernels.cpu import numba_compat
from dindex._kernels.cpu.numba_compat import load_or_compile
from tests.test_imports import modules_after

SIGNATURE = (numba.int64,)


def doubled(x):
    return 2 * x


def test_a_stored_loop_is_loaded_under_the_compilers_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert load_or_compile(doubled, SIGNATURE)(4) == 8
    monkeypatch.setattr(numba, "njit", Mock(side_effect=AssertionError("compiled again")))
    locked, refresh = [], numba_compat._LoadingContext.refresh

    def watched(context):
        locked.append(numba_compat.global_compiler_lock.is_locked())
        refresh(context)

    monkeypatch.setattr(numba_compat._LoadingContext, "refresh", watched)
    loaded = load_or_compile(doubled, SIGNATURE)
    gc.collect()
    assert loaded(21) == 42
    assert locked == [True]


def test_a_loop_that_cannot_be_stored_is_compiled():
    with_no_file = eval("lambda x: 2 * x")
    assert load_or_compile(with_no_file, SIGNATURE)(21) == 42


@pytest.mark.slow
def test_a_new_process_runs_stored_loops_without_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import numpy as np, dindex as dx
x, ids = np.arange(8.0), np.arange(8) % 2
assert dx.segment_sum(x, ids, 2).tolist() == [12, 16]
assert dx.segment_reduce(x, ids, 2, reduce="sqrt_n").tolist() == [6, 8]
assert dx.segment_softmax(0 * x, ids, 2).tolist() == [0.25] * 8
"""
    assert "numba.np.linalg" in modules_after(code)
    assert "numba.np.linalg" not in modules_after(code)
    modules_after(f"{code}assert dx.segment_max(x, ids, 2).tolist() == [6, 7]")
