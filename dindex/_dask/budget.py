"""Reading and checking dindex's settings in ``dask.config``."""

import dask
from dask.utils import parse_bytes

#: With more, a job takes fewer stages, but its tasks grow faster than its chunks.
FAN_OUT = 12


def chunk_size() -> int:
    return parse_bytes(dask.config.get("array.chunk-size"))


def max_task_bytes(default: int) -> int:
    return _setting("max-task-bytes", default, least=1)


def max_fan_out() -> int:
    return _setting("max-fan-out", FAN_OUT, least=2)


def gpu_ipc_enabled() -> bool:
    """Return whether the GPU workers of a machine may send each other chunks by CUDA IPC."""
    given = dask.config.get("dindex.gpu-ipc", True)
    # Dask leaves "false" in an environment variable as text.
    if (word := str(given).lower()) not in ("true", "1", "false", "0"):
        raise ValueError(f"dindex.gpu-ipc must be true or false, not {given!r}")
    return word in ("true", "1")


def _setting(name: str, default: int, least: int) -> int:
    given = dask.config.get(f"dindex.{name}", None)
    try:
        value = default if given is None else parse_bytes(given)
    except (AttributeError, ValueError):
        value = 0
    if value < least:
        raise ValueError(f"dindex.{name} must be a number of at least {least}, not {given!r}")
    return value
