"""The libraries that dindex is timed against, one module each.

A peer offers every form of a job that a skilled user might write, and its fastest right form
counts. Whatever such a user could prepare once (ids in the peer's own dtype, compilation,
constants that follow from shapes) is left out of the timing; allocating the result is not.
"""

import importlib
import importlib.util
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, cast

from benchmarks._answer import Answer
from benchmarks._device import Array, Device
from benchmarks._jobs import Call, Work
from benchmarks._report import one_line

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

    def forms(self, job: Work, device: Device) -> Iterator[Form]:
        """Yield the peer's ways to do ``job``, if it has any."""

    def wait(self, result: Any, device: Device) -> None:
        """Block until ``result`` is computed."""

    def export(self, result: Any, device: Device) -> Array:
        """Return ``result`` as a NumPy or CuPy array."""


@dataclass(frozen=True)
class Rival:
    """A peer on one device."""

    name: str
    peer: Peer
    device: Device

    def wait(self, result: Any) -> None:
        """Block until ``result`` is computed."""
        self.peer.wait(result, self.device)

    def right_forms(self, job: Work, answers: list[Answer], notes: list[str]) -> Iterator[Form]:
        """Yield the forms that give ``answers``, each warm; add to ``notes`` on the others."""
        try:
            for form in self.peer.forms(job, self.device):
                try:
                    self._check(form, answers)
                except Exception as error:
                    notes.append(f"{self.name} {form.name} left out: {one_line(error)}")
                else:
                    yield form
        except Exception as error:
            notes.append(f"{self.name} left out: {one_line(error)}")

    def _check(self, form: Form, answers: list[Answer]) -> None:
        self.device.synchronize()
        result = form.call()
        self.wait(result)
        arrays = result if isinstance(result, tuple) else (result,)
        for array, answer in zip(arrays, answers[-len(arrays) :], strict=True):
            answer.check(self.peer.export(array, self.device))
        # The peer may reuse the result's memory at once, on a stream of its own.
        self.device.synchronize()


def installed(names: list[str], device: Device) -> dict[str, Rival]:
    """Import those of the named peers that are installed."""
    return {
        name: Rival(
            name, cast(Peer, importlib.import_module(f"{__name__}.{_MODULES[name][1]}")), device
        )
        for name in names
        if importlib.util.find_spec(_MODULES[name][0])
    }


def accelerated(device: Device) -> list[str]:
    """Name the peers of the GPU benchmarks; NumPy stands in for CuPy in a smoke run."""
    return ["CuPy" if device is Device.GPU else "NumPy", "PyTorch", "JAX"]
