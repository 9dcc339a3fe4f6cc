"""Work from real models, beside PyTorch, JAX and CuPy on a GPU, or PyTorch on one CPU core.

The 48 rows are graph layers, embedding batches, ragged batches and grouped tables, with float32
data and int64 ids. Their sizes, widths and skews are drawn from the seed and given in each name;
an id's share falls as its rank to the power of minus the skew. dindex's checks are on, the peers
check nothing, and each peer's fastest right form counts. Both sides pay for their result and for
all that follows from a batch's ids, offsets or lengths; only a graph's bag may group its edges
beforehand. The ratio is the best peer's time over dindex's.

Calls are timed back to back. But a checked call must wait for the GPU, so where the best peer takes
under 50 us, both sides wait after each call. Such a row has three more columns: dindex in a form
that need not wait, if it has one, and the best peer, both back to back, and their ratio. With no
peers, every row on a GPU is timed in that way.

The geometric mean should reach 1.4 on a GPU and 1.2 on the CPU, and no ratio be under 0.6. The rows
named "fixed" are outside the mean; the target in microseconds is for an H100 80GB.
"""

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from functools import partial

from benchmarks import _options, _peers
from benchmarks._contest import LEVEL
from benchmarks._device import Device
from benchmarks._everyday import rehearsal, rows
from benchmarks._everyday.race import Race, Result
from benchmarks._everyday.source import Source
from benchmarks._report import Outcome, Report

_PEERS = {Device.GPU: _peers.accelerated(Device.GPU), Device.CPU: ["PyTorch"]}
_MEAN = {Device.GPU: 1.4, Device.CPU: 1.2}
_LEAST = 0.6
_SMALL_SUM_US = 40
_TINY_SUM_RATIO = 1 / 1.5

Target = Callable[[Result], tuple[str, bool | None]]


def _at_least(ratio: float, result: Result) -> tuple[str, bool | None]:
    found = [lap.ratio for lap in (result.lap, result.unwaited) if lap and lap.ratio]
    return (f"{ratio:.2g}x", min(found) >= ratio) if found else ("", None)


def _within(microseconds: float, result: Result) -> tuple[str, bool | None]:
    return f"{microseconds:g} us", result.lap.dindex <= microseconds


class _Table:
    """Runs groups of rows into a report."""

    def __init__(self, report: Report, options: _options.Options, seed: int) -> None:
        self._report, self._options = report, options
        self._source = Source(options.device, seed)

    def rivals(self, names: list[str]) -> dict[str, _peers.Rival]:
        """Import the named peers, unless none are wanted."""
        wanted = names if self._options.peers else []
        found = _peers.installed(wanted, self._options.device)
        if missing := [name for name in wanted if name not in found]:
            self._report.state(f"Not installed: {', '.join(missing)}.")
        return found

    def run(
        self,
        groups: list[list[rows.Row]],
        rivals: dict[str, _peers.Rival],
        target: Target,
        *,
        always_wait: bool = False,
    ) -> dict[str, Result]:
        """Print the selected rows under a heading, and return the results by name."""
        race = Race(self._options.device, list(rivals.values()))
        results: dict[str, Result] = {}

        def measure(row: rows.Row) -> Outcome:
            self._options.device.release()
            result = results[row.name] = race.run(row.make(self._source), always_wait=always_wait)
            return Outcome(race.cells(result), result.figures(), *target(result), result.notes)

        if any(self._options.rows.search(row.name) for group in groups for row in group):
            self._report.heading("us per call", race.columns())
        for group in groups:
            self._report.run((row.name, partial(measure, row)) for row in group)
            self._source.forget()
        return results


def _rehearse(options: _options.Options, seed: int, rival: _peers.Rival | None) -> None:
    small = dataclasses.replace(options, scale=options.scale * rehearsal.SCALE)
    real_rows, small_rows = (
        [row for group in rows.groups(sized, seed) for row in group] for sized in (options, small)
    )
    pairs = zip(real_rows, small_rows, strict=True)
    selected = [stand_in for row, stand_in in pairs if options.rows.search(row.name)]
    rehearsal.rehearse(selected, options.device, rival)


def _run_fixed(table: _Table, options: _options.Options, rivals: dict[str, _peers.Rival]) -> None:
    if options.device is Device.GPU:
        small_sum = rows.fixed_sum(30_000, 64, 3_000)
        table.run([[small_sum]], rivals, partial(_within, _SMALL_SUM_US), always_wait=True)
        return
    tiny = [rows.fixed_sum(100, width, 10) for width in (16, 1)]
    table.run([tiny], rivals, partial(_at_least, _TINY_SUM_RATIO))
    count, size = options.scaled(4_000_000), options.scaled(250_000)
    narrow = [rows.fixed_gather(count, size), rows.fixed_sum(count, 1, size)]
    table.run([narrow], table.rivals(["NumPy"]), partial(_at_least, LEVEL.factor))


def _summarise(report: Report, results: dict[str, Result], target: float) -> None:
    ratios = {name: row.lap.ratio for name, row in results.items() if row.lap.ratio}
    unwaited = {
        name: row.unwaited.ratio
        for name, row in results.items()
        if row.unwaited and row.unwaited.ratio
    }
    if ratios:
        mean = statistics.geometric_mean(ratios.values())
        words = f"Geometric mean over {len(ratios)} rows: {mean:.2f}x the best peer"
        report.state(f"{words} {_verdict(mean, target)}", speedup=mean)
    for title, key, found in [
        ("Worst row", "worst_speedup", ratios),
        ("Worst row without waits", "worst_unwaited_speedup", unwaited),
    ]:
        if found:
            ratio, name = min((ratio, name) for name, ratio in found.items())
            report.state(f"{title}: {ratio:.2f}x {_verdict(ratio, _LEAST)}, {name}", **{key: ratio})


def _verdict(ratio: float, target: float) -> str:
    return f"[{target}x] {'ok' if ratio >= target else 'MISS'}"


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--seed", type=int, default=0, help="draws the sizes and the data; default: %(default)s")
    add("--against", nargs="+", metavar="PEER", help="PyTorch, JAX, and CuPy or NumPy")


def main() -> None:
    """Run the benchmark."""
    options, args = _options.parse("everyday", __doc__, extend=_add_arguments)
    known = _peers.accelerated(options.device)
    if not set(args.against or ()) <= set(known):
        raise SystemExit(f"On the {options.device.name}, --against takes {', '.join(known)}.")
    groups = rows.groups(options, args.seed)
    report = Report(options, max(len(row.name) for group in groups for row in group))
    report.state(f"Seed {args.seed}.", seed=args.seed)
    table = _Table(report, options, args.seed)
    rivals = table.rivals(args.against or _PEERS[options.device])
    if options.device is Device.GPU:
        _rehearse(options, args.seed, rivals.get("CuPy"))
    results = table.run(groups, rivals, partial(_at_least, _LEAST))
    _run_fixed(table, options, rivals)
    _summarise(report, results, _MEAN[options.device])
    report.finish()


if __name__ == "__main__":
    main()
