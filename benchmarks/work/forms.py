"""Bind the peers' forms of a call to the same memory, and turn them into a case."""

import importlib
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import Array, Call, Case, Run

#: The first is CuPy on a GPU and NumPy on the host, which spell these forms alike.
LIBRARIES = ("arrays", "torch", "jax")
UNCHECKED = "promise_in_bounds"

warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
# The mean of an empty segment is meant to be 0 / 0.
warnings.filterwarnings("ignore", ".* encountered in divide", RuntimeWarning, "benchmarks")


class _LazyModule:
    """Imports a peer at its first use, as it may be missing or unwanted."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


torch, jax, jnp = map(_LazyModule, ("torch", "jax", "jax.numpy"))


class Form(NamedTuple):
    """One way to do the work: a function of the library's own views of ``arrays``.

    A form that ``bisects`` finds the runs of sorted ids by binary search. It leaves most ids
    unread, and so cannot notice disorder. It does not count for the best peer.
    """

    library: str
    name: str
    function: Callable[..., Any]
    arrays: tuple[Array, ...]
    bisects: bool


def _form(
    library: str, name: str, function: Callable[..., Any], *arrays: Array, bisects: bool = False
) -> Form:
    return Form(library, name, function, arrays, bisects)


on_arrays, on_torch, on_jax = (partial(_form, library) for library in LIBRARIES)


@dataclass
class Work:
    """dindex's call and the peers' forms. By default, the first form is the reference."""

    dindex: Call
    forms: list[Form]
    reference: Call | None = None
    rtol: float = 0
    atol: float | Array = 0

    def case(self, run: Run, libraries: Collection[str] = LIBRARIES, **options: Any) -> Case:
        """Return the case that has the forms of those ``libraries`` that are installed."""
        titles = {"arrays": "CuPy" if run.gpu else "NumPy", "torch": "PyTorch", "jax": "JAX"}
        wanted = [name for name in libraries if name == "arrays" or run.wants(name)]
        forms = {f"{titles[f.library]} {f.name}": f for f in self.forms if f.library in wanted}
        return Case(
            self.dindex,
            {name: _bind_or_defer_error(form) for name, form in forms.items()},
            uncounted=[name for name, form in forms.items() if form.bisects],
            reference=self.reference or _bind(self.forms[0]),
            rtol=self.rtol,
            atol=self.atol,
            **options,
        )


def _bind(form: Form) -> Call:
    if form.library == "torch":
        torch.set_num_threads(1)
        return partial(form.function, *map(torch.from_dlpack, form.arrays))
    if form.library == "jax":
        # Without 64-bit types JAX narrows such inputs in silence; with them its own indices widen.
        jax.config.update("jax_enable_x64", any(array.itemsize == 8 for array in form.arrays))
        return partial(jax.jit(form.function), *map(jax.dlpack.from_dlpack, form.arrays))
    return partial(form.function, *form.arrays)


def _bind_or_defer_error(form: Form) -> Call:
    """A peer that cannot take the inputs then fails at its check, and is left out with a note."""
    try:
        return _bind(form)
    except Exception:
        return lambda: _bind(form)()


def namespace(array: Array) -> Any:
    """Return NumPy or CuPy, whichever ``array`` belongs to."""
    return np if isinstance(array, np.ndarray) else importlib.import_module("cupy")


def offsets_of(lengths: Array) -> Array:
    """Return where back-to-back runs start, followed by where the last one ends."""
    offsets = namespace(lengths).zeros(len(lengths) + 1, lengths.dtype)
    offsets[1:] = lengths.cumsum()
    return offsets


def ids_of_runs(offsets: Array, rows: int) -> Array:
    """Return the sorted int32 ids that ``offsets`` stand for."""
    xp = namespace(offsets)
    return xp.searchsorted(offsets[1:], xp.arange(rows, dtype=offsets.dtype), "right").astype("i4")


def jax_take(x: Array, index: Array) -> Array:
    """Index a JAX array with no bounds check."""
    return x.at[index].get(mode=UNCHECKED)
