"""The libraries that dindex is timed against, one module each.

A peer offers every form of a job that a skilled user might write, and its fastest right form
counts. Whatever such a user could prepare once (ids in the peer's own dtype, compilation) is left
out of the timing; allocating the result is not.
"""

import importlib
import importlib.util
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol, cast

from benchmarks._device import Array, Device
from benchmarks._jobs import Call, Job

_MODULES = {
    "CuPy": ("cupy", "arrays"),
    "NumPy": ("numpy", "arrays"),
    "PyTorch": ("torch", "pytorch"),
    "JAX": ("jax", "xla"),
    "SciPy": ("scipy", "sparse"),
    "numbagg": ("numbagg", "grouped"),
}


class Form(NamedTuple):
    """One way to do a job.

    A form that ``bisects`` finds the runs in sorted ids by binary search. It leaves most ids
    unread, so it can beat the memory floor and cannot notice disorder; it is reported apart.
    """

    name: str
    call: Call
    bisects: bool = False


class Peer(Protocol):
    """What each module of this package defines."""

    def forms(self, job: Job, device: Device) -> Iterator[Form]:
        """Yield the peer's ways to do ``job``, if it has any."""

    def wait(self, result: Any, device: Device) -> None:
        """Block until ``result`` is computed."""

    def export(self, result: Any, device: Device) -> Array:
        """Return ``result`` as a NumPy or CuPy array."""


def installed(names: list[str]) -> dict[str, Peer]:
    """Import those of the named peers that are installed."""
    return {
        name: cast(Peer, importlib.import_module(f"{__name__}.{_MODULES[name][1]}"))
        for name in names
        if importlib.util.find_spec(_MODULES[name][0])
    }


def accelerated(device: Device) -> list[str]:
    """Name the peers of the GPU benchmarks; NumPy stands in for CuPy in a smoke run."""
    return ["CuPy" if device is Device.GPU else "NumPy", "PyTorch", "JAX"]
