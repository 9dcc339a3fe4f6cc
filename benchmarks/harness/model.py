"""What a suite declares.

A suite is a module with a function ``rows(run)`` that yields ``Row`` objects. It may also have

- ``mean_targets(run)``, the least geometric mean of each ratio; a target of 0 only prints it,
- ``SHOW_ALL_PEERS``, to print more than the best peer of a row, and
- ``PRECOMPILE``, to compile its GPU kernels on many threads before the first row.

Every ratio is dindex's speed over another's, so more is better. A target is a least ratio, and is
keyed by the name of a peer or a baseline, or by ``BEST_PEER``.
"""

import importlib.util
from collections.abc import Callable, Collection, Hashable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from benchmarks.harness.device import Array, Device

Call: TypeAlias = Callable[[], Any]
T = TypeVar("T")

BEST_PEER = "best peer"
ANY_FORM = "best peer in any form"
SMOKE_SCALE = 0.001


@dataclass
class Case:
    """The calls of one row, with their inputs made. Each returns an array or a tuple of them."""

    dindex: Call
    #: Other ways to the same answer. By default, the first is the reference.
    peers: Mapping[str, Call] = field(default_factory=dict)
    #: The peers that count for ``ANY_FORM`` but not for ``BEST_PEER``.
    uncounted: Collection[str] = ()
    #: Different work that is timed in the same rounds as a yardstick, and is not checked.
    baselines: Mapping[str, Call] = field(default_factory=dict)
    #: Gives the right answer, and is not timed.
    reference: Call | None = None
    rtol: float = 0
    atol: float | Array = 0
    #: Raises if a result is wrong, in place of the comparison with a reference.
    check: Callable[[Any], object] | None = None
    #: The calls in a round. By default, as many as fill a few milliseconds.
    calls: int | None = None
    #: Whether to wait for the GPU after each call. By default, only beside a very quick peer.
    wait_each: bool | None = None
    #: Runs before each round, outside the timing.
    reset: Callable[[], object] = lambda: None
    #: Whether the checked call is also the only timed one, for work that is too long to repeat.
    once: bool = False
    #: Measures what is not a time, such as bytes or tasks, after the timing.
    figures: Callable[[], Mapping[str, float]] = dict


@dataclass(frozen=True)
class Row:
    """A named case and its targets. Nothing is made until the row is selected."""

    name: str
    make: Callable[[], Case]
    targets: Mapping[str, float] = field(default_factory=dict)
    in_mean: bool = True


@dataclass
class Run:
    """The options of a run, and the inputs and clusters that its rows share."""

    device: Device
    seed: int = 0
    scale: float = 1
    alone: bool = False
    _shared: dict[Hashable, Any] = field(default_factory=dict, init=False)
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    @property
    def gpu(self) -> bool:
        """Whether the data lives on a GPU."""
        return self.device is Device.GPU

    def scaled(self, size: float, least: int = 2) -> int:
        """Return ``size`` at this run's scale."""
        return max(least, int(size * self.scale))

    def wants(self, module: str) -> bool:
        """Return whether peers are to be timed, and this one is installed."""
        return not self.alone and importlib.util.find_spec(module) is not None

    def shared(self, key: Hashable, make: Callable[[ExitStack], T]) -> T:
        """Return what ``make`` gave for ``key``. It is closed when a row asks for another key."""
        if key not in self._shared:
            self.close()
            self._shared[key] = make(self._stack)
        return self._shared[key]

    def close(self) -> None:
        """Close and forget what is shared."""
        self._shared.clear()
        self._stack.close()
