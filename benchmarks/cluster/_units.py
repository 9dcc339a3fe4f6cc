"""Jobs on a persisted table of 4 GiB, in units of ``x + 1`` on the same cluster."""

import operator
import statistics
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import dindex as dx
from benchmarks._answer import Answer
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row
from benchmarks.cluster import _clusters, _formulas
from benchmarks.cluster._formulas import Composed, Formula, Table, Uniform
from benchmarks.cluster._race import Build, Track, count_tasks

_CHUNKS, _WIDTH, _BATCH = 16, 64, 8192
_MOST_REPEATS, _BUDGET_SECONDS = 9, 1.5


def jobs(options: Options, stack: ExitStack, protocol: str | None = None) -> Iterator[Row]:
    """On one worker, or on two that share a device and talk by ``protocol``."""
    device, rows = options.device, options.scaled(2**24)
    if protocol == "ucx" and not _clusters.has_ucx(device):
        yield "skipped", lambda: Outcome("needs a GPU and distributed-ucxx")
        return
    if protocol:
        client = _clusters.start_pair(stack, device, protocol)
    else:
        client = _clusters.start(stack, device, **_clusters.pool(device))
    track, formula = Track(device, client), Table(device, _WIDTH)

    def persisted(formula: Formula, name: str, rows: int = rows, chunks: int = _CHUNKS) -> Array:
        return track.persist(_formulas.chunked(device, formula, rows, chunks, name))

    def row(target: float, build: Build, check: Callable[[Array], None]) -> Outcome:
        held = device is Device.GPU and protocol != "tcp"
        return _in_units(track, table, build, check, target if held else None)

    def is_sum(picks: Formula, ids: Formula, segments: int) -> Callable[[Array], None]:
        """A row is its first value plus its column's number, so two columns give all sums."""
        labels, xp = _formulas.whole(device, ids, rows), device.xp
        firsts = _formulas.whole(device, Composed(Table(device, 1), picks), rows)
        sums, counts = (
            _formulas.sums(device, x, labels, segments).values[:, None]
            for x in (firsts, xp.ones_like(firsts))
        )
        answer = Answer(sums + counts * xp.arange(_WIDTH, dtype="float32"))
        return lambda result: answer.check(result.compute())

    def gather(count: int, target: float, lazy: bool) -> Outcome:
        ids = given(Uniform(rows), count, lazy)
        check = partial(_formulas.check, device, Composed(formula, Uniform(rows)), count)
        return row(target, partial(dx.gather, table, ids), check)

    def given(formula: Formula, count: int, lazy: bool) -> Array:
        if not lazy:
            return _formulas.whole(Device.CPU, formula, count)
        return persisted(formula, "ids", count, _CHUNKS if count == rows else 1)

    def segment_sum(segments: int) -> Outcome:
        ids = Uniform(segments, seed=1)
        build = partial(dx.segment_sum, table, persisted(ids, "segments"), segments)
        return row(4, build, is_sum(operator.pos, ids, segments))

    def bag(segments: int) -> Outcome:
        indices, ids = Uniform(rows), Uniform(segments, seed=1)
        entries = persisted(indices, "ids"), persisted(ids, "bags")
        build = partial(dx.embedding_bag, table, *entries, segments)
        return row(4, build, is_sum(indices, ids, segments))

    def scatter(count: int, lazy: bool) -> Outcome:
        ids = given(Uniform(rows), count, lazy)
        updates = given(Table(device if lazy else Device.CPU, _WIDTH), count, lazy)
        build = partial(dx.scatter, table, ids, updates, reduce="sum")
        check = partial(_formulas.check, device, partial(_scattered, device, rows, count), rows)
        return row(2.5, build, check)

    table, batch = persisted(formula, "table"), min(_BATCH, rows // 2)
    yield "gather", partial(gather, rows, 4, lazy=True)
    yield "sum into 1/4", partial(segment_sum, -(-rows // 4))
    yield "bag into 1/32", partial(bag, -(-rows // 32))
    for kind, lazy in ("NumPy", False), ("lazy", True):
        yield f"lookup, {kind} batch", partial(gather, batch, 1.5, lazy)
        yield f"scatter, {kind} batch", partial(scatter, batch, lazy)


def _scattered(device: Device, rows: int, count: int, positions: Array) -> Array:
    formula = Table(device, _WIDTH)
    ids, updates = (_formulas.whole(device, f, count) for f in (Uniform(rows), formula))
    out, first = formula(positions), int(positions[0]) if positions.size else 0
    own = (ids >= first) & (ids < first + positions.size)
    device.xp.add.at(out, ids[own] - first, updates[own])
    return out


def _in_units(
    track: Track, table: Array, build: Build, check: Callable[[Array], None], target: float | None
) -> Outcome:
    """The job and its unit take turns, so that both see the same state of the cluster."""
    before = _clusters.bytes_sent(track.client)
    with track.computed(build) as (result, _):
        sent = _clusters.bytes_sent(track.client) - before
        check(result)
    times: list[list[float]] = [[], []]
    while len(times[0]) < _MOST_REPEATS and sum(times[0]) < _BUDGET_SECONDS:
        for own, job in zip(times, (build, lambda: table + 1), strict=True):
            del result
            with track.computed(job) as (result, seconds):
                own.append(seconds)
    (seconds, unit), tasks = map(statistics.median, times), count_tasks(build())
    return Outcome(
        f"{seconds:.3f} s = {seconds / unit:.1f} units of {unit:.3f} s; {tasks} tasks, "
        f"{sent / 2**20:.1f} MiB moved",
        {"seconds": seconds, "unit_seconds": unit, "tasks": tasks, "sent_bytes": sent},
        f"{target:g} units" if target else "",
        seconds <= target * unit if target else None,
    )
