"""Check one case, and then time its calls in interleaved rounds."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks.harness.check import assert_close
from benchmarks.harness.device import Device
from benchmarks.harness.model import ANY_FORM, BEST_PEER, Call, Case, Run

ROUNDS = 7
_LEAST_ROUNDS = 3
_MOST_CALLS = 500
#: The seconds that a contender gets in a round, and after which a row stops adding rounds.
_ROUND_S = {Device.GPU: 0.004, Device.CPU: 0.03}
_ROW_S = {Device.GPU: 1.0, Device.CPU: 5.0}
#: A peer whose call is this slow, and takes this many times the best peer's, is timed only once.
_SLOW_S = {Device.GPU: 0.01, Device.CPU: 2.0}
_HOPELESS = 3
#: A checked call must wait for the GPU. Beside a quicker peer than this, the wait is most of it.
_WAIT_EACH_BELOW_S = 50e-6


@dataclass
class Result:
    """The median seconds of a call for each contender, and dindex's speed over theirs."""

    seconds: dict[str, float] = field(default_factory=dict)
    ratios: dict[str, float] = field(default_factory=dict)
    best_peer: str | None = None
    baselines: list[str] = field(default_factory=list)
    waited_each: bool = False
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


def measure(case: Case, run: Run) -> Result:
    """Check and time a case. A wrong answer from dindex raises; a wrong peer is left out."""
    result = Result(baselines=list(case.baselines))
    result.seconds = check(case, run, result.notes)
    peers = [name for name in case.peers if name in result.seconds]
    counted = [name for name in peers if name not in case.uncounted]
    if not case.once:
        calls = {"dindex": case.dindex, **{n: case.peers[n] for n in peers}, **case.baselines}
        rounds = partial(_time_rounds, case, calls, counted, run)
        result.waited_each = bool(case.wait_each)
        result.seconds = rounds(result.waited_each)
        quickest = min((result.seconds[name] for name in counted), default=1)
        if run.gpu and case.wait_each is None and quickest < _WAIT_EACH_BELOW_S:
            result.waited_each, result.seconds = True, rounds(True)
    ours = result.seconds["dindex"]
    result.ratios = {name: s / ours for name, s in result.seconds.items() if name != "dindex"}
    if counted:
        result.best_peer = min(counted, key=result.seconds.__getitem__)
        result.ratios[BEST_PEER] = result.ratios[result.best_peer]
        result.ratios[ANY_FORM] = min(result.ratios[name] for name in peers)
    try:
        result.figures = dict(case.figures())
    except Exception as error:
        result.notes.append(f"figures left out: {one_line(error)}")
    return result


def check(case: Case, run: Run, notes: list[str]) -> dict[str, float]:
    """Call everything once, and return the seconds of dindex and of each peer that is right."""
    seconds: dict[str, float] = {}

    def first_call(name: str, call: Call, verify: Callable[[Any], object]) -> Any:
        case.reset()
        run.device.synchronize()
        start = time.perf_counter()
        run.device.synchronize(answer := call())
        elapsed = time.perf_counter() - start
        verify(answer)
        # A peer may reuse its result's memory at once, on a stream of its own.
        run.device.synchronize()
        seconds[name] = elapsed
        return answer

    peers = dict(case.peers)
    if (verify := case.check) is not None:
        first_call("dindex", case.dindex, verify)
    else:
        # dindex goes first, or its result could land on freed memory that holds the reference.
        ours = first_call("dindex", case.dindex, id)
        if case.reference:
            expected = case.reference()
        else:
            first = next(iter(peers))
            expected = first_call(first, peers.pop(first), id)
        verify = partial(assert_close, expected=expected, rtol=case.rtol, atol=case.atol)
        verify(ours)
        run.device.synchronize()
        del ours
    if run.alone:
        peers, seconds = {}, {"dindex": seconds["dindex"]}
    for name, call in peers.items():
        try:
            first_call(name, call, verify)
        except Exception as error:
            notes.append(f"{name} left out: {one_line(error)}")
    for call in case.baselines.values():
        case.reset()
        run.device.synchronize(call())
    return seconds


def one_line(error: BaseException) -> str:
    """Return an exception's type and the start of its message."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def _time_rounds(
    case: Case, calls: dict[str, Call], peers: list[str], run: Run, wait_each: bool
) -> dict[str, float]:
    """Return each call's median seconds. A first round warms up and sizes the next."""
    wait, round_s = run.device.synchronize, _ROUND_S[run.device] * min(1, 50 * run.scale)

    def time_round(call: Call, count: int) -> float:
        case.reset()
        wait()
        start = time.perf_counter()
        for _ in range(count - 1):
            if wait_each:
                wait(call())
            else:
                call()
        wait(call())
        return (time.perf_counter() - start) / count

    latest = {name: time_round(call, case.calls or 1) for name, call in calls.items()}
    best = min((latest[name] for name in peers), default=0)
    limit = max(_SLOW_S[run.device], _HOPELESS * best)
    racing = [name for name in calls if name not in peers or latest[name] <= limit]
    samples, deadline = defaultdict(list), time.perf_counter() + _ROW_S[run.device]
    for done in range(ROUNDS if run.scale >= 1 else 1):
        if done >= _LEAST_ROUNDS and time.perf_counter() > deadline:
            break
        for name in racing:
            count = case.calls or max(1, min(_MOST_CALLS, round(round_s / latest[name])))
            latest[name] = time_round(calls[name], count)
            samples[name].append(latest[name])
    return latest | {name: statistics.median(times) for name, times in samples.items()}
