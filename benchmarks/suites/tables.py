"""A training step on a Table: a lookup and an update of 8,192 rows of 64 float32.

In one process, a table of 2^20 rows runs beside PyTorch's sparse embedding and optimizer, whose
gradient comes from autograd or is built by hand. On two workers of this machine, batches of 8,192
and 262,144 rows run beside the same table in this process.

The rows of features time a forward, a backward and an Adagrad step of an EmbeddingBagCollection: 26
features of 2^16 rows each, for 8,192 samples. Beside it runs one sparse nn.EmbeddingBag over the
joined table, which is given its rows and offsets ready made, and leaves its bags in feature order.
"""

import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec
from unittest import mock

import numpy as np

import dindex as dx
from benchmarks.harness import BEST_PEER, Array, Call, Case, Row, Run, clusters
from benchmarks.harness.check import assert_close
from benchmarks.work.forms import torch

BATCH, WIDTH, LR = 8192, 64, 0.01
#: Steps go through this many batches, so that their rows are not all in the cache.
BATCHES = 32
FEATURES = 26
LOCAL = "one process"

Step = Callable[[int], object]


def draw_batches(
    run: Run, rows: int, skewed: bool, batch: int = BATCH
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ids of each batch, and one gradient for all."""
    rng, shape = np.random.default_rng(run.seed), (BATCHES, run.scaled(batch))
    ids = (rng.zipf(1.1, shape) - 1) % rows if skewed else rng.integers(0, rows, shape)
    return ids, rng.standard_normal((shape[1], WIDTH), np.float32)


def stepping(step: Step, read: Callable[[], Array]) -> Call:
    """Return a call that takes the next step, and gives a way to read the first batch's rows."""
    batches = itertools.cycle(range(BATCHES))

    def call() -> Callable[[], Array]:
        step(next(batches))
        return read

    return call


def dindex_steps(table: dx.Table, ids: Array, g: Array) -> Call:
    def step(k: int) -> None:
        table.lookup(ids[k])
        table.update(ids[k], g)

    return stepping(step, lambda: table.lookup(ids[0]))


def pytorch_steps(optimizer: str, by_hand: bool, *arrays: Array) -> Call:
    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()
    weights, ids, g = map(torch.from_dlpack, arrays)
    w = torch.nn.Parameter(weights.clone())
    update = getattr(torch.optim, "SparseAdam" if optimizer == "Adam" else optimizer)([w], lr=LR)

    def step(k: int) -> None:
        if by_hand:
            w.data.index_select(0, ids[k])
            w.grad = torch.sparse_coo_tensor(ids[k][None], g, w.shape)
        else:
            w.grad = None
            torch.nn.functional.embedding(ids[k], w, sparse=True).backward(g)
        update.step()

    return stepping(step, lambda: w.data[ids[0]].cpu())


def first_step_check(
    optimizer: str, before: np.ndarray, ids: np.ndarray, g: np.ndarray
) -> Callable:
    """From no state, SGD subtracts the summed gradient, and the others that over its size."""
    _, places = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(ids), WIDTH))
    np.add.at(sums, places, g)
    sums = sums[places]
    sizes = {"SGD": 1, "RowwiseAdagrad": np.sqrt((sums**2).mean(1, keepdims=True))}
    expected = before - LR * sums / sizes.get(optimizer, abs(sums) + 1e-30)
    # The sign of a sum near zero depends on its rounding.
    return rows_check(expected, np.where(abs(sums) > 1e-3, 1e-4, 3 * LR))


def rows_check(expected: np.ndarray, atol: float | np.ndarray) -> Callable:
    """Return a check of the first batch's rows."""

    def check(read: Callable[[], Array]) -> None:
        found = read()
        assert_close(found.get() if hasattr(found, "get") else found, expected, atol=atol)

    return check


def in_process(run: Run, optimizer: str, skewed: bool) -> Case:
    rows = run.scaled(2**20)
    weights = np.random.default_rng(run.seed + 1).random((rows, WIDTH), np.float32)
    ids, g = draw_batches(run, rows, skewed)
    check = first_step_check(optimizer, weights[ids[0]], ids[0], g)
    weights, ids, g = map(run.device.xp.asarray, (weights, ids, g))
    has_peer = run.wants("torch") and optimizer != "RowwiseAdagrad"
    forms = {"PyTorch autograd": False, "PyTorch by hand": True} if has_peer else {}
    peers = {n: pytorch_steps(optimizer, hand, weights, ids, g) for n, hand in forms.items()}
    make = partial(dx.Table, weights, getattr(dx.optim, optimizer)(LR))
    table = run.shared((optimizer, skewed), lambda stack: stack.enter_context(make()))
    return Case(dindex_steps(table, ids, g), peers, check=check, calls=BATCHES)


def draw_features(run: Run, size: int, longest: int, skewed: bool) -> Iterator[tuple[Array, ...]]:
    """Yield the values, lengths, table rows and bag offsets of some batches, on the host."""
    rng = np.random.default_rng(run.seed)
    for _ in range(BATCHES // 4):
        lengths = rng.integers(1, longest + 1, (FEATURES, run.scaled(BATCH)))
        count = lengths.sum()
        values = (rng.zipf(1.1, count) - 1) % size if skewed else rng.integers(0, size, count)
        rows = values + np.repeat(np.arange(FEATURES) * size, lengths.sum(1))
        yield values, lengths, rows, lengths.cumsum() - lengths.ravel()


def many_features(run: Run, longest: int, skewed: bool) -> Case:
    import dindex.torch as dt

    size, rng = run.scaled(2**16), np.random.default_rng(run.seed + 1)
    weights = rng.random((FEATURES * size, WIDTH), np.float32)
    g = rng.standard_normal((FEATURES * run.scaled(BATCH), WIDTH), np.float32)
    batches = list(draw_features(run, size, longest, skewed))
    _, lengths, rows, _ = batches[0]
    checked = np.isin(rows, rows[::101])
    bag_of, read = np.repeat(np.arange(len(g)), lengths.ravel())[checked], rows[checked]
    check = first_step_check("Adagrad", weights[read], read, g[bag_of])

    torch.set_num_threads(1)
    on_device = partial(torch.tensor, device="cuda" if run.gpu else "cpu")
    batches, g = [[*map(on_device, batch)] for batch in batches], on_device(g)
    by_sample = g.view(FEATURES, -1, WIDTH).transpose(0, 1).contiguous()
    make = partial(dx.Table, run.device.xp.asarray(weights), dx.optim.Adagrad(LR))
    table = run.shared((longest, skewed), lambda stack: stack.enter_context(make()))
    collection = dt.EmbeddingBagCollection(table, {f"f{k}": size for k in range(FEATURES)})
    optimizer = dt.TableOptimizer(collection.to(g.device))

    def step(k: int) -> None:
        optimizer.zero_grad()
        collection(*batches[k % len(batches)][:2]).backward(by_sample)
        optimizer.step()

    peers = {}
    if run.wants("torch"):
        torch.sparse.check_sparse_tensor_invariants.disable()
        joined = torch.nn.EmbeddingBag.from_pretrained(
            on_device(weights), freeze=False, mode="sum", sparse=True
        )
        adagrad = torch.optim.Adagrad(joined.parameters(), LR)

        def joined_step(k: int) -> None:
            adagrad.zero_grad()
            joined(*batches[k % len(batches)][2:]).backward(g)
            adagrad.step()

        peers["PyTorch, one table"] = stepping(joined_step, lambda: joined.weight.data[read].cpu())
    ours = stepping(step, lambda: table.lookup(read))
    return Case(ours, peers, check=check, calls=BATCHES if run.gpu else 1)


def lookups(table: dx.Table, ids: Array, _: Array) -> Call:
    return stepping(lambda k: table.lookup(ids[k]), lambda: table.lookup(ids[0]))


def on_workers(run: Run, optimizer: str, batch: int, updates: bool) -> Case:
    def start(stack: ExitStack) -> ExitStack:
        if run.gpu:
            clusters.start_pair(stack, run.device, "tcp")
        else:
            clusters.start(stack, run.device, n_workers=2)
        return stack.enter_context(ExitStack())

    tables, rows = run.shared("cluster", start), run.scaled(2**20)
    tables.close()
    weights = np.random.default_rng(run.seed + 1).random((rows, WIDTH), np.float32)
    make = partial(dx.Table, run.device.xp.asarray(weights), getattr(dx.optim, optimizer)(LR))
    sharded = tables.enter_context(make())
    with mock.patch("dindex._table.deadlocks.current_client", lambda: None):
        local = tables.enter_context(make())
    ids, g = draw_batches(run, rows, skewed=False, batch=batch)
    before = weights[ids[0]]
    check = first_step_check(optimizer, before, ids[0], g) if updates else rows_check(before, 0)
    ids, g = map(run.device.xp.asarray, (ids, g))
    calls = dindex_steps if updates else lookups
    return Case(calls(sharded, ids, g), baselines={LOCAL: calls(local, ids, g)}, check=check)


def rows(run: Run) -> Iterator[Row]:
    for optimizer in "SGD", "Adagrad", "Adam", "RowwiseAdagrad":
        for pattern in "uniform", "Zipf":
            make = partial(in_process, run, optimizer, pattern == "Zipf")
            yield Row(
                f"one process, {optimizer}, {pattern}", make, {BEST_PEER: 2 if run.gpu else 0.95}
            )
    lengths = (1, 5) if find_spec("torch") else ()
    for longest, pattern in itertools.product(lengths, ("uniform", "Zipf")):
        make = partial(many_features, run, longest, pattern == "Zipf")
        yield Row(
            f"{FEATURES} features, bags of up to {longest}, {pattern}", make, {BEST_PEER: 0.95}
        )
    for batch in BATCH, 2**18:
        make = partial(on_workers, run, "SGD", batch, False)
        yield Row(f"two workers, lookup of {batch:,} rows", make, {LOCAL: 1 / 3})
        for optimizer in "SGD", "Adagrad", "Adam":
            make = partial(on_workers, run, optimizer, batch, True)
            yield Row(f"two workers, {optimizer} step of {batch:,} rows", make, {LOCAL: 1 / 3})
