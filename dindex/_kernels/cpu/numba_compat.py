"""Loading a loop from Numba's disk cache, for which Numba documents no quick way.

A dispatcher first imports all that the compiler could translate, SciPy's linear algebra included,
which takes several times as long as the rest of a first call. Each of the internals that this takes
has a test that fails if a release moves it.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

#: These own the machine code that the entry points run.
_OWNERS: list[Any] = []


def load_or_compile(function: Callable[..., Any], signature: Any, **options: Any) -> Any:
    """Return the entry point of ``function`` for one signature, which checks no argument's type."""
    try:
        stored = FunctionCache(function)
    except RuntimeError:  # Neither the package nor the home folder can be written to.
        stored = None
    with global_compiler_lock:
        if stored and (loaded := stored.load_overload(signature, _LoadingContext())):
            _OWNERS.append(loaded)
            return loaded.entry_point
    options |= {"cache": bool(stored), "no_cfunc_wrapper": True}
    _OWNERS.append(dispatcher := numba.njit(function, **options))
    return dispatcher.compile(signature)


class _LoadingContext:
    """Numba's context, with a ``refresh`` that sets up only what machine code can call."""

    def __getattr__(self, name: str) -> Any:
        return getattr(cpu_target.target_context, name)

    def refresh(self) -> None:
        rtsys.initialize(cpu_target.target_context)
