"""One row, checked and then timed for dindex and every form of every peer."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from benchmarks import _jobs
from benchmarks._answer import Answer
from benchmarks._device import Device
from benchmarks._peers import Rival
from benchmarks._report import cell, one_line
from benchmarks._timing import WARM_CALLS, Timer

# A checked call must wait for the GPU. Beside a peer faster than this, that wait is most of it.
_TINY_US = 50

_BACK_TO_BACK = {
    Device.GPU: Timer(budget=0.03, calls=200),
    Device.CPU: Timer(budget=0.4, repeats=9, calls=500),
}
_WAITING = Timer(budget=0.04, repeats=500, calls=1)


class _Runner(NamedTuple):
    """A warm call, and how to wait for its result."""

    call: _jobs.Call
    wait: Callable[[Any], object]

    def microseconds(self, timer: Timer) -> float:
        return 1e6 * timer.seconds(self.call, self.wait)


@dataclass(frozen=True)
class Lap:
    """Microseconds per call, all timed in one way. ``forms`` is by peer, then by form."""

    dindex: float
    forms: dict[str, dict[str, float]]

    def peer(self, name: str) -> float | None:
        """Return the time of a peer's fastest form."""
        return min(self.forms.get(name, {}).values(), default=None)

    @property
    def ratio(self) -> float | None:
        """The best peer's time over dindex's."""
        best = _best(self.forms)
        return best and best / self.dindex


@dataclass(frozen=True)
class Result:
    """A row's times. If it ``waited`` after each call, ``unwaited`` has the form that need not."""

    lap: Lap
    waited: bool = False
    unwaited: Lap | None = None
    notes: list[str] = field(default_factory=list)

    def figures(self) -> dict[str, Any]:
        """Return the times and ratios, ready for JSON."""

        def of(lap: Lap) -> dict[str, Any]:
            return {**asdict(lap), "speedup": lap.ratio}

        unwaited = self.unwaited and of(self.unwaited)
        return {**of(self.lap), "waited": self.waited, "unwaited": unwaited}


class Race:
    """Times work beside some rivals, and lays out the figures."""

    def __init__(self, device: Device, rivals: list[Rival]) -> None:
        self._device, self._rivals = device, rivals

    def run(self, job: _jobs.Work, *, always_wait: bool = False) -> Result:
        """Check and time ``job``. With no peer to say whether it is tiny, it is timed as if so."""
        call = job.call()
        # dindex goes first, or its result could land on freed memory that holds the reference.
        result = call()
        answers = job.answers(self._device.xp)
        _jobs.check(result, answers)
        del result
        self._device.release()
        timer = _BACK_TO_BACK[self._device]
        for _ in range(WARM_CALLS):
            call()
        ours = self._checked(call, answers)  # a repeated call may take another path
        back_to_back = ours.microseconds(timer)
        notes: list[str] = []
        theirs = {rival.name: self._runners(rival, job, answers, notes) for rival in self._rivals}
        forms = _time_peers(theirs, timer, notes)
        tiny = (_best(forms) or 0) < _TINY_US
        if self._device is Device.CPU or not (tiny or always_wait):
            return Result(Lap(back_to_back, forms), notes=notes)
        lap = Lap(ours.microseconds(_WAITING), _time_peers(theirs, _WAITING, notes))
        free = job.call_without_wait()
        unwaited = Lap(self._checked(free, answers).microseconds(timer), forms) if free else None
        return Result(lap, True, unwaited, notes)

    def columns(self) -> str:
        """Return the headings of ``cells``."""
        names = ["dindex", *(rival.name for rival in self._rivals), "ratio"]
        if self._device is Device.GPU:
            names += ["no wait", "peer", "ratio"]
        return "".join(f"{name:>8}" for name in names)

    def cells(self, result: Result) -> str:
        """Return a row of the table."""
        lap, free = result.lap, result.unwaited
        figures = [lap.dindex, *(lap.peer(rival.name) for rival in self._rivals), lap.ratio]
        if result.waited:
            figures += [free.dindex, _best(free.forms), free.ratio] if free else [None] * 3
        return "".join(map(cell, figures)).ljust(len(self.columns()))

    def _checked(self, call: _jobs.Call, answers: list[Answer]) -> _Runner:
        _jobs.check(call(), answers)
        return _Runner(call, lambda _: self._device.synchronize())

    def _runners(
        self, rival: Rival, job: _jobs.Work, answers: list[Answer], notes: list[str]
    ) -> dict[str, _Runner]:
        forms = rival.right_forms(job, answers, notes)
        return {form.name: _Runner(form.call, rival.wait) for form in forms}


def _time_peers(
    runners: dict[str, dict[str, _Runner]], timer: Timer, notes: list[str]
) -> dict[str, dict[str, float]]:
    times: dict[str, dict[str, float]] = {peer: {} for peer in runners}
    for peer, forms in runners.items():
        for name, runner in forms.items():
            try:
                times[peer][name] = runner.microseconds(timer)
            except Exception as error:
                notes.append(f"{peer} {name} left out: {one_line(error)}")
    return times


def _best(forms: dict[str, dict[str, float]]) -> float | None:
    return min((time for times in forms.values() for time in times.values()), default=None)
