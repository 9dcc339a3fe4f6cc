"""The headline rows on one GPU, beside CuPy, PyTorch, JAX and the card's copy rate.

Data is 2^28 float32 values, as rows of the given width (w), with int32 ids. dindex is timed
through its public call, with its checks on and its result's allocation included; the peers check
nothing. The floor is the bytes that must be read and written, over the copy rate. The ratio is the
best peer's time over dindex's. The targets in milliseconds are for an H100 80GB; on any card, the
geometric mean of the ratios should reach 2.3 and no row be more than 5% behind.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import _options, _peers
from benchmarks._contest import Contest, Entry, Within
from benchmarks._device import Device
from benchmarks._inputs import Inputs, Maker
from benchmarks._report import Report
from benchmarks._timing import Timer

_PATTERNS = ("uniform", "skewed", "few")

# Name, options, and for each width the targets in the order of the patterns.
_REDUCTIONS: list[tuple[str, dict[str, Any], dict[int, tuple[float, ...]]]] = [
    ("sum", {}, {1: (5.3, 4, 0.8), 16: (0.95, 1.2, 0.6), 128: (0.72, 0.75, 0.55)}),
    ("max", {"reduce": "max"}, {1: (4.5,), 16: (1.1,), 128: (0.8,)}),
    ("reproducible sum", {"reproducible": True}, {1: (14,), 16: (3,), 128: (1.4,)}),
    ("sorted sum", {"sorted": True}, {1: (0.9, 0.9, 0.85), 16: (0.47,) * 3, 128: (0.42,) * 3}),
]


def _entries(options: _options.Options) -> Iterator[Entry]:
    make = Inputs(options.device, options.scaled(2**28))

    def rows(power: int) -> int:
        return options.scaled(2**power)

    yield "gather w1", partial(make.gather, 1, fraction=0.5), Within(4.5)
    yield "gather w16", partial(make.gather, 16), Within(0.95)
    yield "gather w128", partial(make.gather, 128), Within(0.75)
    yield "gather w100 float16", partial(make.gather, 100, dtype="float16"), Within(0.5)
    for name, how, targets in _REDUCTIONS:
        for width, times in targets.items():
            for pattern, ms in zip(_PATTERNS, times, strict=False):
                job = partial(make.reduce, width, pattern, **how)
                yield f"{name} w{width} {pattern}", job, Within(ms)
    for pattern, ms in [("uniform", 0.39), ("skewed", 0.42)]:
        yield f"offsets sum w128 {pattern}", partial(make.offset_sum, 128, pattern), Within(ms)
    yield "segment_ranges sorted", partial(make.ranges, sorted=True), Within(0.5)
    shapes: list[tuple[str, Maker, int, int, float]] = [
        ("sequence_mask", make.mask, 21, 512, 0.4),
        ("sequence_mask", make.mask, 24, 61, 0.45),
        ("one_hot", make.one_hot, 18, 1000, 0.37),
        ("one_hot", make.one_hot, 24, 10, 0.28),
        ("one_hot_to_index", make.one_hot_to_index, 18, 1000, 0.38),
        ("one_hot_to_index", make.one_hot_to_index, 24, 10, 0.31),
    ]
    for name, maker, power, width, ms in shapes:
        yield f"{name} 2^{power} x {width}", partial(maker, rows(power), width), Within(ms)
    yield "embedding_bag w128", partial(make.bag, 128), Within(0.8)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("kernels", __doc__, Device.GPU)
    report = Report(options)
    peers = _peers.accelerated(options.device)
    Contest(report, options, peers, Timer(budget=0.05)).run(_entries(options))
    report.finish()


if __name__ == "__main__":
    main()
