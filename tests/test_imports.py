"""Heavy packages are imported only once they are needed."""

import subprocess
import sys
from pathlib import Path

import pytest

HEAVY = {"cupy", "numba", "distributed", "dask_cuda", "torch", "jax", "zarr", "pyarrow"}


def modules_after(code):
    code = f"import sys\n{code}\nprint(*(k for k, v in sys.modules.items() if v))"
    out = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[1], text=True
    )
    return set(out.split())


def test_importing_dindex_loads_nothing_heavy():
    assert not HEAVY & modules_after("import dindex; dindex.gather, dindex.grad.gather")
    assert not HEAVY & modules_after("import dindex; dindex.Table, dindex.optim.SGD")


@pytest.mark.slow
def test_a_stored_loop_is_loaded_without_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = """
import numpy as np, dindex as dx
x, ids = np.arange(6.0), np.array([1, 0, 1, 0, 1, 0])
assert dx.segment_sum(x, ids, 2).tolist() == [9, 6]
"""
    assert "numba.np.linalg" in modules_after(code)
    assert "numba.np.linalg" not in modules_after(code)
    modules_after(f"{code}assert dx.segment_max(x, ids, 2).tolist() == [5, 4]")


def test_the_cpu_needs_no_cupy():
    code = """
sys.modules["cupy"] = None
import dask.array as da, dindex as dx
assert dx.gather(da.arange(4.0, chunks=2), [3, 0]).compute().tolist() == [3, 0]
"""
    assert "numba" in modules_after(code)
