"""A training step on a ``Table``: a lookup and an update of 8,192 rows of 64 float32.

In one process it runs beside PyTorch's sparse embedding and optimizer, in the fastest of their
forms. On two workers it runs beside the round trip of an empty task, with a table of 2^17 rows and
one of 32 times as many. Rivals take turns, and each figure is a median.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

import dindex as dx
from benchmarks import _contest, _options
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Report, Row
from benchmarks.cluster import _clusters

BATCH, WIDTH, LR = 8192, 64, 0.01
LOCAL_ROWS, SMALL_ROWS, GROWTH = 1 << 20, 1 << 17, 32
#: Steps go through this many batches, so that their rows are not all in the cache.
BATCHES = 32
ROUNDS = 7
#: The greatest ratio of times that counts as level.
LEVEL = 1 / _contest.LEVEL.factor

Step = Callable[[int], object]


def _batches(rows: int, skewed: bool) -> tuple[np.ndarray, np.ndarray]:
    """The ids of each batch, and one gradient for all."""
    rng, shape = np.random.default_rng(0), (BATCHES, BATCH)
    ids = (rng.zipf(1.1, shape) - 1) % rows if skewed else rng.integers(0, rows, shape)
    return ids, rng.standard_normal((BATCH, WIDTH), np.float32)


def _step_of(table: dx.Table, ids: Array, g: Array) -> Step:
    def step(k: int) -> None:
        table.lookup(ids[k])
        table.update(ids[k], g)

    return step


def _milliseconds(steps: dict[str, Step], wait: Callable[[], None]) -> dict[str, float]:
    """The first round warms up."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(1 + ROUNDS), steps.items()):
        start = time.perf_counter()
        for k in range(BATCHES):
            step(k)
        wait()
        times[name].append(1e3 * (time.perf_counter() - start) / BATCHES)
    return {name: statistics.median(each[1:]) for name, each in times.items()}


def _pytorch(name: str, weights: Array, ids: Array, g: Array) -> dict[str, tuple[Step, Any]]:
    """Each form's step and weights. The gradient comes from autograd, or is built by hand."""
    from benchmarks._peers.pytorch import torch

    torch.sparse.check_sparse_tensor_invariants.disable()
    ids, g = torch.from_dlpack(ids), torch.from_dlpack(g)
    kind = getattr(torch.optim, "SparseAdam" if name == "Adam" else name)

    def form(by_hand: bool) -> tuple[Step, Any]:
        w = torch.nn.Parameter(torch.from_dlpack(weights).clone())
        optimizer = kind([w], lr=LR)

        def step(k: int) -> None:
            if by_hand:
                w.data.index_select(0, ids[k])
                w.grad = torch.sparse_coo_tensor(ids[k][None], g, w.shape)
            else:
                w.grad = None
                torch.nn.functional.embedding(ids[k], w, sparse=True).backward(g)
            optimizer.step()

        return step, w.data

    return {"autograd": form(False), "by hand": form(True)}


def _in_process(options: Options, name: str, skewed: bool) -> Outcome:
    xp, rows = options.device.xp, options.scaled(LOCAL_ROWS)
    weights = xp.asarray(np.random.default_rng(1).random((rows, WIDTH), np.float32))
    ids, g = map(xp.asarray, _batches(rows, skewed))
    has_peer = options.peers and name != "RowwiseAdagrad"
    peers = _pytorch(name, weights, ids, g) if has_peer else {}
    with dx.Table(weights, getattr(dx.optim, name)(LR)) as table:
        steps = {"dindex": _step_of(table, ids, g)} | {form: peers[form][0] for form in peers}
        for step in steps.values():
            step(0)
        for _, theirs in peers.values():
            expected = xp.from_dlpack(theirs)[ids[0]]
            xp.testing.assert_allclose(table.lookup(ids[0]), expected, atol=1e-4)
        times = _milliseconds(steps, options.device.synchronize)
    text = f"{times['dindex']:6.2f} ms"
    if not peers:
        return Outcome(text, {"ms": times})
    best = min(peers, key=times.__getitem__)
    ratio, most = times["dindex"] / times[best], 0.5 if options.device is Device.GPU else LEVEL
    text += f" = {ratio:.2f}x PyTorch's time ({times[best]:.2f} ms, {best})"
    return Outcome(text, {"ms": times, "ratio": ratio}, f"{most:.3g}x", ratio <= most)


def _on_two_workers(options: Options, name: str) -> Outcome:
    with ExitStack() as stack:
        if options.device is Device.GPU:
            client = _clusters.start_pair(stack, options.device, "tcp")
        else:
            client = _clusters.start(stack, options.device, n_workers=2)
        steps: dict[str, Step] = {"task": lambda _: client.submit(int, pure=False).result()}
        for size, growth in ("small", 1), ("large", GROWTH):
            rows = growth * options.scaled(SMALL_ROWS)
            weights = da.ones((rows, WIDTH), dtype=np.float32, chunks=(1 << 16, WIDTH))
            weights = weights.map_blocks(options.device.xp.asarray)
            table = stack.enter_context(dx.Table(weights, getattr(dx.optim, name)(LR)))
            ids, g = _batches(rows, skewed=False)
            steps[size] = _step_of(table, ids, g)
            steps[size](0)
            _check_first_step(table, ids[0], g)
        times = _milliseconds(steps, lambda: None)
    trips, growth = (
        max(times["small"], times["large"]) / times["task"],
        times["large"] / times["small"],
    )
    text = (
        f"{times['small']:6.2f} ms, and {times['large']:.2f} ms at {GROWTH}x the size "
        f"= {trips:.1f} round trips ({times['task']:.2f} ms)"
    )
    figures = {"ms": times, "round_trips": trips, "growth": growth}
    return Outcome(text, figures, "4 trips, any size", trips <= 4 and growth <= LEVEL)


def _check_first_step(table: dx.Table, ids: np.ndarray, g: np.ndarray) -> None:
    """From ones, SGD subtracts the summed gradient, and Adagrad its sign."""
    rows, places = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(rows), WIDTH))
    np.add.at(sums, places, g)
    step = sums if isinstance(table.optimizer, dx.optim.SGD) else np.sign(sums)
    clear = abs(sums) > 1e-3
    np.testing.assert_allclose(table.lookup(rows)[clear], 1 - LR * step[clear], atol=1e-4)


def _rows(options: Options) -> Iterator[Row]:
    for name, skewed in itertools.product(dx.optim.__all__, (False, True)):
        label = f"one process, {name}, {'Zipf' if skewed else 'uniform'}"
        yield label, partial(_in_process, options, name, skewed)
    for name in "SGD", "Adagrad":
        yield f"two workers, {name}", partial(_on_two_workers, options, name)


def main() -> None:
    """Run the benchmark."""
    options, _ = _options.parse("table", __doc__)
    report = Report(options)
    report.run(_rows(options))
    report.finish()


if __name__ == "__main__":
    main()
