"""The command-line options that every benchmark takes."""

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks._device import Device, gpu_name


@dataclass(frozen=True)
class Options:
    """What the user asked of a run."""

    device: Device
    rows: re.Pattern[str]
    scale: float
    peers: bool
    json: Path

    def scaled(self, size: int) -> int:
        """Return ``size`` at this run's scale."""
        return max(1, int(size * self.scale))


def parse(
    name: str,
    description: str | None,
    device: Device | None = None,
    extend: Callable[[argparse.ArgumentParser], object] | None = None,
) -> tuple[Options, argparse.Namespace]:
    """Read the command line. ``device`` is the default; without one, a GPU is used if present."""
    parser = argparse.ArgumentParser(
        prog=f"python -m benchmarks.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("-k", "--rows", type=_pattern, default="", help="run the rows that match this regex")
    add("--device", type=Device, choices=list(Device), default=device, help="where the data lives")
    add("--scale", type=_scale, default=1.0, help="multiply the sizes, as in a smoke run at 0.001")
    add("--no-peers", action="store_true", help="time dindex alone")
    add("--json", type=Path, default=f"build/benchmarks/{name}.json", help="default: %(default)s")
    if extend:
        extend(parser)
    args = parser.parse_args()
    if args.device is None:
        args.device = Device.GPU if gpu_name() else Device.CPU
    elif args.device is Device.GPU and not gpu_name():
        parser.error("CuPy finds no GPU; for a smoke run pass --device cpu --scale 0.001")
    return Options(args.device, args.rows, args.scale, not args.no_peers, args.json), args


def _pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"{text!r} is not a regex: {error}") from None


def _scale(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)
