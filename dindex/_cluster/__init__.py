"""Start or join a Dask cluster that a YAML config describes.

The names load on first use, so that reading a config or counting GPUs does not import distributed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dindex._cluster.start import cluster, has_gpu_workers, is_gpu_worker

__all__ = ["cluster", "has_gpu_workers", "is_gpu_worker"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.start"), name)
