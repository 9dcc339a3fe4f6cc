"""The hardware and the versions that a set of figures belongs to."""

import importlib.metadata
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import psutil

from benchmarks._device import gpu_name

_PACKAGES = re.compile(
    r"(dindex|numpy|numba|scipy|numbagg|flox|dask|distributed|dask.cuda|torch|jax"
    r"|cupy|rmm|distributed.ucxx)(.cu(da)?\d+x?)?",
    re.IGNORECASE,
)


def describe() -> dict[str, Any]:
    """Return this machine's description, ready for JSON."""
    versions = {
        package.name: package.version
        for package in importlib.metadata.distributions()
        if _PACKAGES.fullmatch(package.name)
    }
    return {
        "gpu": gpu_name(),
        "cpu": _cpu_name(),
        "cores": psutil.cpu_count(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.platform(),
        "python": platform.python_version(),
        "commit": _commit(),
        "versions": dict(sorted(versions.items())),
    }


def _cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.machine()


def _commit() -> str | None:
    command = ["git", "-C", str(Path(__file__).parent), "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
