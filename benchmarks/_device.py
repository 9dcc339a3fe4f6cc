"""The few things that differ between NumPy on the host and CuPy on a GPU."""

import enum
import functools
import importlib
import sys
from typing import Any, TypeAlias

Array: TypeAlias = Any
"""A NumPy, CuPy or Dask array, or a peer's own: they share no static type."""


class Device(enum.StrEnum):
    """Where a benchmark's arrays live."""

    CPU = "cpu"
    GPU = "gpu"

    @functools.cached_property
    def xp(self) -> Any:
        """The array module."""
        return importlib.import_module("cupy" if self is Device.GPU else "numpy")

    def synchronize(self) -> None:
        """Wait for all of this process's work on the device, whichever library queued it."""
        if self is Device.GPU:
            self.xp.cuda.runtime.deviceSynchronize()

    def release(self) -> None:
        """Hand back the memory that CuPy and PyTorch keep for reuse, and from each other."""
        if self is Device.GPU:
            self.xp.get_default_memory_pool().free_all_blocks()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()

    def to_host(self, array: Array) -> Array:
        """Return ``array`` as a NumPy array."""
        return array.get() if self is Device.GPU else array


def gpu_name() -> str | None:
    """Return the first GPU's name, or None where CuPy finds none. Makes no CUDA context."""
    try:
        return str(Device.GPU.xp.cuda.runtime.getDeviceProperties(0)["name"].decode())
    except (ImportError, RuntimeError):
        return None
