"""Finding out whether this process can use GPUs, and what to install if it cannot."""

from __future__ import annotations

import functools
import importlib.util
import logging
from typing import NamedTuple

INSTALL = (
    "install dindex with the extra for your driver's CUDA version, "
    'as in pip install ".[cuda13]" or ".[cuda12]"'
)


class Gpus(NamedTuple):
    visible: int
    problem: str | None = None


@functools.cache
def find_gpus() -> Gpus:
    """Count the GPUs that CuPy sees, without making a CUDA context."""
    if problem := _import_problem("cupy", "CuPy"):
        return Gpus(0, problem)
    from cupy.cuda import runtime

    try:
        return Gpus(runtime.getDeviceCount())
    except runtime.CUDARuntimeError as error:
        return Gpus(0, f"CuPy finds no GPU ({error}); install or update the NVIDIA driver")


def cuda_cluster_problem() -> str | None:
    """Return why a ``LocalCUDACluster`` cannot work here, or None if it can."""
    if problem := find_gpus().problem or _import_problem("dask_cuda", "dask-cuda"):
        return problem
    if not any(map(importlib.util.find_spec, ["rmm", "numba_cuda"])):
        return f"workers need RMM to receive CuPy arrays; {INSTALL}"
    return None


def auto_finds_gpus() -> bool:
    """Tell whether the config ``auto`` stands for GPUs here, and log the reason if not."""
    if problem := cuda_cluster_problem():
        level = logging.WARNING if find_gpus().visible else logging.INFO
        logging.getLogger("dindex").log(level, "using the CPU: %s", problem)
    return not problem


def ucx_problem() -> str | None:
    if importlib.util.find_spec("distributed_ucxx"):
        return None
    return 'UCX needs distributed-ucxx: pip install ".[ucx13]" or ".[ucx12]"'


def _import_problem(module: str, label: str) -> str | None:
    try:
        importlib.import_module(module)
    except ImportError as error:
        cause = str(error).strip("=\n ").partition("\n")[0]
        return f"{label} cannot be imported ({cause}); {INSTALL}"
    return None
