"""The few things that differ between the host and a GPU."""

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
        """NumPy or CuPy."""
        return importlib.import_module("cupy" if self is Device.GPU else "numpy")

    @property
    def torch(self) -> str:
        """PyTorch's name for the device."""
        return "cuda" if self is Device.GPU else "cpu"

    def synchronize(self, result: object = None) -> None:
        """Wait for ``result``, and for all other work that this process queued on the device."""
        if hasattr(result, "block_until_ready"):  # JAX may not even have launched its work yet.
            result.block_until_ready()
        if self is Device.GPU:
            self.xp.cuda.runtime.deviceSynchronize()

    def free_cached_memory(self) -> None:
        """Hand back the memory that CuPy and PyTorch keep for reuse, and so from each other."""
        if self is Device.GPU:
            self.xp.get_default_memory_pool().free_all_blocks()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()


def gpu_name() -> str | None:
    """Return the first GPU's name, or None where CuPy finds none."""
    try:
        return str(Device.GPU.xp.cuda.runtime.getDeviceProperties(0)["name"].decode())
    except (ImportError, RuntimeError):
        return None
