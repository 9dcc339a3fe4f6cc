"""Wall-clock timing of calls that may return before their work is done."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

#: After so many calls, a ``Segments`` has kept all that it will of a graph's edges.
WARM_CALLS = 10


@dataclass(frozen=True)
class Timer:
    """Takes the median of up to ``repeats`` timings of up to ``calls`` calls each.

    Slow calls are repeated less, to keep within about ``budget`` seconds.
    """

    budget: float
    repeats: int = 7
    calls: int = 5

    def seconds(self, call: Callable[[], Any], wait: Callable[[Any], object]) -> float:
        """Time a ``call`` that is already warm; ``wait`` blocks until its result exists."""

        def per_call(calls: int) -> float:
            start = time.perf_counter()
            for _ in range(calls - 1):
                call()
            wait(call())
            return (time.perf_counter() - start) / calls

        once = per_call(1)
        affordable = int(self.budget / once)
        if affordable == 0:
            return once
        calls = max(1, min(self.calls, affordable // self.repeats))
        repeats = max(2, min(self.repeats, affordable))
        return statistics.median(per_call(calls) for _ in range(repeats))
