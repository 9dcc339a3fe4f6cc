"""Keep our dependencies from importing large packages that a job on the CPU never uses.

Dask and Numba import SciPy, and Arrow imports pandas, whenever those are installed. That takes
longer than a small job's work, and each of them runs as well without. Any other code, such as a
Zarr codec or a cluster's dashboard, may need them, and gets them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder
from importlib.util import find_spec
from inspect import currentframe
from traceback import walk_stack

#: Arrow's compiled code has no frames, so its imports seem to be those of its caller, dindex.
_DOING_WITHOUT = ("dask.array.", "dask.sizeof.", "numba.", "pyarrow.", "dindex.")


class _HidingFinder(MetaPathFinder):
    """``None`` in ``sys.modules`` would not do, as Arrow's Cython code takes it for the module."""

    def find_spec(self, fullname: str, *_: object) -> None:
        if fullname in ("scipy", "pandas") and f"{_importer()}.".startswith(_DOING_WITHOUT):
            raise ModuleNotFoundError(f"dindex run does not load {fullname}", name=fullname)


def _importer() -> str:
    """Return the name of the module whose import is being looked up."""
    names = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(currentframe()))
    return next((x for x in names if x != __name__ and "importlib" not in x), "")


@contextmanager
def unused_packages_hidden(cluster: str) -> Iterator[None]:
    """Make those imports fail in the block, if the job will use local CPUs."""
    # `auto` imports dask-cuda, and with it pandas, to see whether it works.
    if cluster != "cpu" and (cluster != "auto" or find_spec("cupy")):
        yield
        return
    sys.meta_path.insert(0, finder := _HidingFinder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
