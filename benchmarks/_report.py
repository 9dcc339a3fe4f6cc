"""A table that is printed, and a JSON file that is rewritten, row by row."""

import dataclasses
import json
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from benchmarks import _machine
from benchmarks._options import Options


@dataclass(frozen=True)
class Outcome:
    """What one row measured: ``text`` goes to the table and ``figures`` to the JSON."""

    text: str = ""
    figures: dict[str, Any] = field(default_factory=dict)
    target: str = ""
    met: bool | None = None
    notes: list[str] = field(default_factory=list)
    error: str | None = None


Row: TypeAlias = tuple[str, Callable[[], Outcome]]


def one_line(error: BaseException) -> str:
    """Return an exception's type and the start of its message."""
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def cell(value: float | None) -> str:
    """Return a figure to at least three digits, in a column of eight characters."""
    if value is None:
        return f"{'-':>8}"
    return (
        f"{value:8.0f}" if value >= 99.95 else f"{value:#8.3g}" if value >= 0.1 else f"{value:8.3f}"
    )


def failure(error: BaseException) -> Outcome:
    """Return the outcome of a row that raised."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Outcome(
        text=f"FAILED {one_line(error)}",
        notes=[f"raised at {place.filename}:{place.lineno}"],
        error="".join(traceback.format_exception(error)),
    )


def measure(rows: Iterable[Row], options: Options) -> Iterator[tuple[str, Outcome]]:
    """Measure the selected rows; one that raises does not stop the rest."""
    for name, run in rows:
        if options.rows.search(name):
            try:
                outcome = run()
            except Exception as error:
                outcome = failure(error)
            yield name, outcome


class Report:
    """Keeps both outputs current, so that a run that is cut short loses nothing."""

    def __init__(self, options: Options, name_width: int = 38) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._options, self._name_width = options, name_width
        self._started = time.perf_counter()
        machine = _machine.describe()
        self._facts = {"machine": machine, "device": options.device, "scale": options.scale}
        options.json.parent.mkdir(parents=True, exist_ok=True)
        hardware = [machine["gpu"], f"{machine['cpu']}, {machine['cores']} cores"]
        print("; ".join(filter(None, hardware)), flush=True)
        if options.scale != 1:
            print(f"Scale {options.scale:g}: the targets are meant for scale 1.", flush=True)

    def heading(self, title: str, columns: str = "") -> None:
        """Start a table."""
        print(f"{title:<{self._name_width}} {columns}".rstrip(), flush=True)

    def run(self, rows: Iterable[Row]) -> None:
        """Measure and record the selected rows."""
        for name, outcome in measure(rows, self._options):
            self.add(name, outcome)

    def add(self, name: str, outcome: Outcome) -> None:
        """Record one row."""
        self.outcomes[name] = outcome
        verdict = {True: " ok", False: " MISS", None: ""}[outcome.met]
        target = f"  [{outcome.target}]{verdict}" if outcome.target else ""
        line = f"{name:<{self._name_width}} {outcome.text}{target}"
        print(line, *outcome.notes, sep="\n    ", flush=True)
        self._save()

    def state(self, text: str, **facts: Any) -> None:
        """Record something that holds for the whole run."""
        self._facts.update(facts)
        print(text, flush=True)
        self._save()

    def finish(self) -> None:
        """Print the totals and exit, with status 1 if a row failed or none ran."""
        if not self.outcomes:
            sys.exit(f"No row ran; the pattern was {self._options.rows.pattern!r}.")
        verdicts = [row.met for row in self.outcomes.values() if row.met is not None]
        failed = sum(row.error is not None for row in self.outcomes.values())
        seconds = time.perf_counter() - self._started
        self.state(
            f"{sum(verdicts)} of {len(verdicts)} targets met, {failed} rows failed, "
            f"{seconds:.0f} s; wrote {self._options.json}",
            seconds=seconds,
        )
        sys.exit(1 if failed else 0)

    def _save(self) -> None:
        rows = {name: dataclasses.asdict(row) for name, row in self.outcomes.items()}
        self._options.json.write_text(json.dumps({**self._facts, "rows": rows}, indent=1) + "\n")
