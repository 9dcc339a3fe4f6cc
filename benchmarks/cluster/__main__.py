"""The command line of the cluster benchmark."""

import argparse
from functools import partial

import benchmarks.cluster
from benchmarks import _options
from benchmarks._device import Device
from benchmarks._report import Report
from benchmarks.cluster import (
    _files,
    _graphs,
    _isolation,
    _link,
    _moved,
    _spill,
    _threads,
    _units,
    _workers,
)

# Each part, and its time limit in seconds.
_PARTS: dict[str, tuple[_isolation.Part, float]] = {
    "threads": (_threads.gathers_and_sums, 300),
    "chunks": (_threads.many_chunks, 180),
    "step-20": (partial(_threads.graph_step, chunks=20), 180),
    "step-200": (partial(_threads.graph_step, chunks=200), 180),
    "graphs": (_graphs.sizes, 600),
    "moved": (_moved.bytes_moved, 180),
    "worker": (_workers.one_worker, 90),
    "units": (_units.jobs, 120),
    "units-ucx": (partial(_units.jobs, protocol="ucx"), 120),
    "units-tcp": (partial(_units.jobs, protocol="tcp"), 180),
    "spill": (_spill.out_of_core, 300),
    "full-card": (_spill.full_card, 180),
    "link": (_link.rates, 60),
    "files": (_files.jobs, 600),
    "tcp": (partial(_workers.two_workers, protocol="tcp"), 90),
    "ucx": (partial(_workers.two_workers, protocol="ucx"), 60),
}
_DEFAULTS = {
    Device.CPU: ["threads", "chunks", "step-20", "step-200", "graphs", "moved", "spill"],
    Device.GPU: [*_PARTS][[*_PARTS].index("worker") :],
}


def _part(name: str) -> str:
    if name not in _PARTS:
        raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(_PARTS)}")
    return name


def _arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("parts", nargs="*", type=_part, metavar="PART", help="the parts to run")
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="for each part")


def main() -> None:
    """Run the benchmark."""
    options, args = _options.parse("cluster", benchmarks.cluster.__doc__, extend=_arguments)
    report = Report(options)
    for name in args.parts or _DEFAULTS[options.device]:
        part, limit = _PARTS[name]
        _isolation.run(name, part, options, args.time_limit or limit, report)
    report.finish()


if __name__ == "__main__":
    main()
