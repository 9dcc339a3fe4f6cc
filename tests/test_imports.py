"""Heavy packages are imported only once they are needed."""

import subprocess
import sys
from pathlib import Path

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


def test_the_cpu_needs_no_cupy():
    code = """
sys.modules["cupy"] = None
import dask.array as da, dindex as dx
assert dx.gather(da.arange(4.0, chunks=2), [3, 0]).compute().tolist() == [3, 0]
"""
    assert "numba" in modules_after(code)
