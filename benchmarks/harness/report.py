"""Print results, judge them against their targets, save them, and compare two saved runs."""

import dataclasses
import importlib.metadata
import importlib.util
import json
import os
import platform
import re
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from benchmarks.harness.device import gpu_name
from benchmarks.harness.measure import Result
from benchmarks.harness.model import ANY_FORM, BEST_PEER, Row, Run

_PACKAGES = re.compile(r"numpy|numba|scipy|flox|dask.*|distributed|torch|jax|cupy.*|duckdb|pandas")


class Report:
    """Keeps the table and the JSON file current, so that a run that is cut short loses nothing."""

    def __init__(self, suite: str, run: Run, rows: list[Row], path: Path, verbose: bool) -> None:
        self._path, self._verbose, self._started = path, verbose, time.perf_counter()
        self._width = max(len(row.name) for row in rows)
        self._in_mean: dict[str, Result] = {}
        self._verdicts: list[bool] = []
        options = {"suite": suite, "device": run.device, "seed": run.seed, "scale": run.scale}
        self._saved: dict[str, Any] = {**options, "machine": _machine(), "rows": {}}
        machine = self._saved["machine"]
        print(", ".join(f"{key} {value}" for key, value in options.items()))
        print("; ".join(filter(None, (machine[key] for key in ("gpu", "cpu", "dindex")))))
        print("A ratio is dindex's speed over the other's. Targets are in brackets.")
        print(f"{'':{self._width}} {'dindex':>9} {BEST_PEER:>9}  ratio", flush=True)

    def add(self, row: Row, result: Result) -> None:
        """Print and save one row."""
        if row.in_mean:
            self._in_mean[row.name] = result
        self._saved["rows"][row.name] = dataclasses.asdict(result) | {
            "targets": row.targets,
            "in_mean": row.in_mean,
        }
        text = "FAILED" if result.error else self._describe(result, row.targets)
        print(f"{row.name:{self._width}} {text}", *result.notes, sep="\n    ", flush=True)
        self._save()

    def finish(self, mean_targets: Mapping[str, float]) -> int:
        """Print the means that have targets and the totals, and return the exit status."""
        for key, target in mean_targets.items():
            found = {n: r.ratios[key] for n, r in self._in_mean.items() if key in r.ratios}
            if found:
                mean = self._saved.setdefault("means", {})[key] = _mean(found)
                worst = min(found, key=found.__getitem__)
                print(
                    f"Geometric mean of {len(found)} rows beside {key}: {self._judge(mean, target)}"
                    f"; the worst is {found[worst]:.2f}, {worst}"
                )
        failed = sum(row["error"] is not None for row in self._saved["rows"].values())
        self._save()
        print(
            f"{sum(self._verdicts)} of {len(self._verdicts)} targets met, {failed} rows failed, "
            f"{time.perf_counter() - self._started:.0f} s; wrote {self._path}"
        )
        return 1 if failed else 0

    def _describe(self, result: Result, targets: Mapping[str, float]) -> str:
        seconds, ratios, best = result.seconds, result.ratios, result.best_peer
        parts = [f"{_duration(seconds['dindex']):>9}"]
        if best:
            ratio = self._judge(ratios[BEST_PEER], targets.get(BEST_PEER))
            parts[0] += f" {_duration(seconds[best]):>9}  {ratio} {best}"
        for name in seconds:
            wanted = name in targets or name in result.baselines or (self._verbose and name != best)
            if name in ratios and wanted:
                ratio = self._judge(ratios[name], targets.get(name))
                parts.append(f"{name} {_duration(seconds[name])}, {ratio}")
        if best and ratios[ANY_FORM] < ratios[BEST_PEER]:
            parts.append(f"in any form {ratios[ANY_FORM]:.2f}")
        parts += [f"{name} {value:,.6g}" for name, value in result.figures.items()]
        return " | ".join(parts + ["waited after each call"] * result.waited_each)

    def _judge(self, ratio: float, target: float | None) -> str:
        if not target:
            return f"{ratio:.2f}"
        self._verdicts.append(ratio >= target)
        return f"{ratio:.2f} [{target:.2f} {'ok' if ratio >= target else 'MISS'}]"

    def _save(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_text(json.dumps(self._saved, indent=1) + "\n")


def compare(before: Path, after: Path) -> int:
    """Print dindex's speed in one saved run over that in another, and return the exit status."""
    old, new = (json.loads(path.read_text()) for path in (before, after))
    for key in "suite", "device", "seed", "scale":
        if old[key] != new[key]:
            raise SystemExit(f"The runs differ in their {key}: {old[key]} and {new[key]}.")
    if any(old["machine"][key] != new["machine"][key] for key in ("gpu", "cpu")):
        print("The runs are from different hardware.")
    names, ratios = list(old["rows"] | new["rows"]), {}
    width = max(map(len, names))
    print(f"{'':{width}} {'before':>9} {'after':>9}  speed-up")
    for name in names:
        was, now = (
            run["rows"].get(name, {}).get("seconds", {}).get("dindex") for run in (old, new)
        )
        if was and now:
            ratios[name] = was / now
            print(f"{name:{width}} {_duration(was):>9} {_duration(now):>9}  {was / now:.2f}")
        else:
            print(f"{name:{width}} has no time in {after if was else before}")
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        print(f"Geometric mean: {_mean(ratios):.2f}; the worst is {ratios[worst]:.2f}, {worst}")
    return 0 if ratios else 1


def _mean(ratios: Mapping[str, float]) -> float:
    return statistics.geometric_mean(ratios.values())


def _duration(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{seconds / size:.4g} {unit}"


def _machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    versions = {each.name: each.version for each in importlib.metadata.distributions()}
    dindex = importlib.util.find_spec("dindex")
    return {
        "gpu": gpu_name(),
        "cpu": f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores",
        "dindex": dindex and dindex.origin,
        "python": platform.python_version(),
        "versions": {n: v for n, v in versions.items() if _PACKAGES.fullmatch(n or "")},
    }
