"""Keep other libraries from importing large packages that a job on the CPU never uses.

Dask and Numba import SciPy, and Arrow imports pandas, whenever those are installed. That takes
longer than a small job's work, and each of them runs as well without.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.util import find_spec


class _HidingFinder(MetaPathFinder):
    """``None`` in ``sys.modules`` would not do, as Arrow's Cython code takes it for the module."""

    def find_spec(self, fullname: str, *_: object) -> None:
        if fullname in ("scipy", "pandas"):
            raise ModuleNotFoundError(f"dindex run does not load {fullname}", name=fullname)


_FINDER = _HidingFinder()


@contextmanager
def unused_packages_hidden(cluster: str) -> Iterator[None]:
    """Make new imports of those packages fail in the block, if the job will use local CPUs."""
    # dask-cuda imports pandas, and `auto` imports dask-cuda to see whether it works.
    if cluster == "cpu" or (cluster == "auto" and not find_spec("cupy")):
        sys.meta_path.insert(0, _FINDER)
    try:
        yield
    finally:
        reveal_unused_packages()


def reveal_unused_packages() -> None:
    """Allow those imports again, as a cluster's dashboard needs them."""
    if _FINDER in sys.meta_path:
        sys.meta_path.remove(_FINDER)
