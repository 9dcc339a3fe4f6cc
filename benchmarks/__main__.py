"""The command line: ``python -m benchmarks SUITE``, ``compare`` and ``chart``."""

import argparse
import ast
import importlib
import os
import re
import signal
import sys
from pathlib import Path

from benchmarks.harness import Device, Run
from benchmarks.harness.chart import chart
from benchmarks.harness.device import gpu_name
from benchmarks.harness.model import SMOKE_SCALE
from benchmarks.harness.report import compare
from benchmarks.harness.runner import run_suite

_ROOT = Path(__file__).resolve().parent


def main() -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args()
    if args.suite == "compare":
        return compare(args.before, args.after)
    if args.suite == "chart":
        return chart(args.runs, args.output)
    device = args.device or (Device.GPU if gpu_name() else Device.CPU)
    if device is Device.GPU and not gpu_name():
        parser.error("CuPy finds no GPU; pass --device cpu")
    _prepare_process()
    suite = importlib.import_module(f"benchmarks.suites.{args.suite}")
    run = Run(device, args.seed, SMOKE_SCALE if args.smoke else 1, args.alone)
    if args.list:
        print(*(row.name for row in suite.rows(run) if args.k.search(row.name)), sep="\n")
        return 0
    path = args.json or Path("build", "benchmarks", f"{args.suite}.json")
    return run_suite(suite, run, args.k, path, args.verbose)


def _prepare_process() -> None:
    # `python -m` puts this checkout first, where its dindex would hide one on PYTHONPATH.
    wanted = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    sys.path[:0] = map(os.path.abspath, wanted)
    # NumPy asks for huge pages by itself. Without them, PyTorch is several times slower.
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"
    # JAX would take three quarters of the GPU's memory at its first use.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    # A run that is cut short by `timeout` still closes its clusters.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _regex(text: str) -> re.Pattern:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regex: {error}") from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks")
    commands = parser.add_subparsers(dest="suite", required=True, metavar="SUITE")
    for file in sorted(_ROOT.glob("suites/[!_]*.py")):
        # Importing every suite would import every peer.
        about = ast.get_docstring(ast.parse(file.read_text())) or ""
        add = commands.add_parser(
            file.stem,
            help=about.partition("\n")[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        ).add_argument
        add("-k", type=_regex, default="", metavar="REGEX", help="run the rows that match")
        add("--seed", type=int, default=0, help="draws the sizes and the data; default: 0")
        add("--device", type=Device, choices=list(Device), help="default: a GPU if there is one")
        add("--alone", action="store_true", help="check dindex's answers, but time no peer")
        add("--smoke", action="store_true", help="run at tiny sizes, where times mean nothing")
        add("--json", type=Path, help=f"default: build/benchmarks/{file.stem}.json")
        add("--list", action="store_true", help="print the rows' names and run nothing")
        add("-v", "--verbose", action="store_true", help="print every peer, not only the best")
    add = commands.add_parser("compare", help="Compare dindex in two saved runs.").add_argument
    add("before", type=Path)
    add("after", type=Path)
    add = commands.add_parser("chart", help="Draw saved runs; needs matplotlib.").add_argument
    add("runs", type=Path, nargs="+")
    add("-o", "--output", type=Path, required=True, help="an SVG file")
    return parser


if __name__ == "__main__":
    sys.exit(main())
