"""One job, checked and then timed for dindex and for every form of every peer."""

import math
import statistics
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from functools import partial

from benchmarks import _jobs, _peers
from benchmarks._answer import Answer
from benchmarks._options import Options
from benchmarks._report import Outcome, Report, cell
from benchmarks._timing import Timer


@dataclass
class Times:
    """Milliseconds per call. ``peers`` holds each peer's best form that reads all its input."""

    dindex: float
    floor: float
    peers: dict[str, float] = field(default_factory=dict)
    bisect: float | None = None
    forms: dict[str, float] = field(default_factory=dict)

    def speedup(self, peer: str | None = None) -> float | None:
        """Return how many times faster dindex is than ``peer``, by default the best."""
        other = self.peers.get(peer) if peer else min(self.peers.values(), default=None)
        return other and other / self.dindex


@dataclass(frozen=True)
class Within:
    """A target in milliseconds."""

    ms: float

    def judge(self, times: Times) -> tuple[str, bool | None]:
        """Return the target in words, and whether it was met."""
        return f"{self.ms:g} ms", times.dindex <= self.ms


@dataclass(frozen=True)
class Ahead:
    """A target as a speed-up over one peer, by default the best."""

    factor: float
    peer: str | None = None

    def judge(self, times: Times) -> tuple[str, bool | None]:
        """Return the target in words, and whether it was met."""
        speedup = times.speedup(self.peer)
        words = f"{self.factor:.2g}x {self.peer or ''}".strip()
        return words, None if speedup is None else speedup >= self.factor


LEVEL = Ahead(1 / 1.05)

Entry = tuple[str, Callable[[], _jobs.Job], Within | Ahead]


class Contest:
    """Runs a table of jobs into a report."""

    def __init__(self, report: Report, options: Options, peers: list[str], timer: Timer) -> None:
        self._report, self._device, self._timer = report, options.device, timer
        self._peers = _peers.installed(peers, options.device) if options.peers else {}
        self._times: list[Times] = []
        self._copy_rate = self._measure_copy_rate(options.scaled(2**28))
        skipped = [name for name in peers if options.peers and name not in self._peers]
        report.state(
            f"Copy rate {self._copy_rate / 1e9:,.0f} GB/s, read plus written."
            + (f" Not installed: {', '.join(skipped)}." if skipped else ""),
            copy_bytes_per_second=self._copy_rate,
        )

    def run(self, entries: Iterable[Entry]) -> None:
        """Print a row for each entry, then the geometric means."""
        columns = ["floor", "dindex", *self._peers, *(["bisect", "ratio"] if self._peers else [])]
        self._report.heading("ms per call", "".join(f"{name:>8}" for name in columns))
        self._report.run((name, partial(self._row, make, goal)) for name, make, goal in entries)
        self._summarise()

    def _measure_copy_rate(self, elements: int) -> float:
        xp = self._device.xp
        source = xp.arange(elements, dtype="int32")
        copy = partial(xp.copyto, source.copy(), source)
        self._wait(copy())
        return float(2 * source.nbytes / self._timer.seconds(copy, self._wait))

    def _wait(self, result: object) -> None:
        self._device.synchronize()

    def _row(self, make: Callable[[], _jobs.Job], target: Within | Ahead) -> Outcome:
        job = make()
        call = job.call()
        # dindex goes first, or its result could land on freed memory that holds the reference.
        result = call()
        answers = job.answers(self._device.xp)
        _jobs.check(result, answers)
        del result
        moved = job.bytes_read() + sum(answer.values.nbytes for answer in answers)
        times = Times(1e3 * self._timer.seconds(call, self._wait), 1e3 * moved / self._copy_rate)
        notes = [
            note for name in self._peers for note in self._time_peer(name, job, answers, times)
        ]
        self._times.append(times)
        figures = {**asdict(times), "speedup": times.speedup()}
        return Outcome(self._cells(times), figures, *target.judge(times), notes)

    def _time_peer(
        self, name: str, job: _jobs.Job, answers: list[Answer], times: Times
    ) -> list[str]:
        """Add a peer's right forms to ``times``, and return a note on each of the others."""
        rival = self._peers[name]
        notes: list[str] = []
        for form in rival.right_forms(job, answers, notes):
            ms = 1e3 * self._timer.seconds(form.call, rival.wait)
            times.forms[f"{name} {form.name}"] = ms
            if form.bisects:
                times.bisect = min(ms, times.bisect or math.inf)
            else:
                times.peers[name] = min(ms, times.peers.get(name, math.inf))
        return notes

    def _cells(self, times: Times) -> str:
        cells: list[float | None] = [times.floor, times.dindex]
        if self._peers:
            cells += [*map(times.peers.get, self._peers), times.bisect, times.speedup()]
        return "".join(map(cell, cells))

    def _summarise(self) -> None:
        if not self._times:
            return
        share = statistics.geometric_mean(times.floor / times.dindex for times in self._times)
        self._report.state(f"Geometric mean: {share:.0%} of the floor's rate.", floor_share=share)
        rivalled = [times for times in self._times if times.peers]
        if not rivalled:
            return
        speedups = [min(times.peers.values()) / times.dindex for times in rivalled]
        mean = statistics.geometric_mean(speedups)
        with_bisect = statistics.geometric_mean(
            min(*times.peers.values(), times.bisect or math.inf) / times.dindex
            for times in rivalled
        )
        self._report.state(
            f"Geometric mean over {len(rivalled)} rows: {mean:.2f}x the best peer, at worst "
            f"{min(speedups):.2f}x; {with_bisect:.2f}x counting the forms that bisect sorted ids "
            "and leave most of them unread.",
            speedup=mean,
            worst_speedup=min(speedups),
            speedup_with_bisect=with_bisect,
        )
