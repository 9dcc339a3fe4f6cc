"""Draw the JSON of ``benchmarks.kernels``: each row's speed, for dindex and its best peer."""

import argparse
import json
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

_OURS, _THEIRS, _BEHIND = "#1f6feb", "#9aa4af", "#cf222e"


def _draw(run: dict[str, Any], rows: dict[str, dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8.5, 1.5 + 0.26 * len(rows)), layout="constrained")
    axes = figure.subplots()
    places = range(len(rows))
    best = [min(row["peers"].items(), key=lambda peer: peer[1]) for row in rows.values()]
    ours = [row["floor"] / row["dindex"] for row in rows.values()]
    theirs = [row["floor"] / ms for row, (_, ms) in zip(rows.values(), best, strict=True)]
    axes.barh(places, ours, -0.38, align="edge", color=_OURS, label="dindex")
    axes.barh(places, theirs, 0.38, align="edge", color=_THEIRS, label="best peer")
    for place, row, (peer, _) in zip(places, rows.values(), best, strict=True):
        axes.text(
            1.01,
            place,
            f"{row['speedup']:.2f}\N{MULTIPLICATION SIGN} {peer}",
            color=_BEHIND if row["speedup"] < 1 else "black",
            transform=axes.get_yaxis_transform(),
            verticalalignment="center",
        )
    axes.set_yticks(places, list(rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.set_xlim(0, max(1, *ours, *theirs))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    rate = run["copy_bytes_per_second"] / 1e9
    axes.set_xlabel(f"Share of the copy rate ({rate:,.0f} GB/s); longer is faster")
    axes.tick_params(left=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", alpha=0.3)
    axes.set_axisbelow(True)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    figure.suptitle(
        f"{run['machine'][run['device']]}: {run['speedup']:.2f}\N{MULTIPLICATION SIGN} "
        f"the best peer, geometric mean of {len(rows)} rows\n"
        f"({run['speedup_with_bisect']:.2f}"
        "\N{MULTIPLICATION SIGN} if peers may bisect sorted ids without checking them)"
    )
    return figure


def main() -> None:
    """Read the JSON and write the picture."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("json", type=Path, help="the figures of a run with peers")
    parser.add_argument("svg", type=Path, help="the picture to write")
    args = parser.parse_args()
    try:
        run = json.loads(args.json.read_text())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {args.json}: {error}")
    if not isinstance(run, dict) or "speedup" not in run:
        parser.error(f"{args.json} is not from a finished run with peers")
    if failed := [name for name, row in run["rows"].items() if row["error"]]:
        parser.error(f"the chart would hide rows that failed: {', '.join(failed)}")
    rows = {
        name: row["figures"] for name, row in run["rows"].items() if row["figures"].get("peers")
    }
    # Text stays text, and the same figures give the same file.
    with matplotlib.rc_context({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "dindex"}):
        _draw(run, rows).savefig(args.svg, metadata={"Date": None})


if __name__ == "__main__":
    main()
