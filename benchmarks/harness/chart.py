"""Draw the ratios of saved runs as one chart."""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness.model import BEST_PEER

_TICKS = 0.25, 0.5, 1, 2, 4, 8, 16


def chart(runs: Sequence[Path], output: Path) -> int:
    """Draw a line for each run, with a dot for each row and a bar at their geometric mean."""
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.1 + 0.5 * len(runs)), layout="constrained")
    axes, labels = figure.subplots(), []
    for line, path in enumerate(runs):
        saved = json.loads(path.read_text())
        rows = [row for row in saved["rows"].values() if row["best_peer"] and row["in_mean"]]
        ratios = [row["ratios"][BEST_PEER] for row in rows]
        mean = statistics.geometric_mean(ratios)
        axes.scatter(ratios, [line] * len(ratios), color="tab:blue", alpha=0.4, linewidths=0)
        axes.vlines(mean, line - 0.2, line + 0.2, color="black")
        axes.annotate(f"{mean:.2f}", (mean, line - 0.24), ha="center", fontsize="small")
        place = saved["machine"]["gpu"] if saved["device"] == "gpu" else "one CPU core"
        labels.append(f"{saved['suite']}, {place}")
    axes.axvline(1, color="grey", linewidth=0.8, zorder=0)
    axes.set_xscale("log")
    axes.minorticks_off()
    low, high = axes.get_xlim()
    ticks = [tick for tick in _TICKS if low <= tick <= high]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_yticks(range(len(runs)), labels)
    axes.set(ylim=(len(runs) - 0.5, -0.7), xlabel="dindex's speed over that of the best peer")
    axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dindex"}):
        figure.savefig(output, metadata={"Date": None, "Creator": None})
    return 0
