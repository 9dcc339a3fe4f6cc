"""The bytes that four workers send each other, for persisted inputs and a persisted result."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial

import dask.array as da
import numpy as np
from distributed import Client, futures_of

import dindex as dx
from benchmarks._answer import Answer
from benchmarks._device import Array, Device
from benchmarks._options import Options
from benchmarks._report import Outcome, Row, one_line
from benchmarks.cluster import _clusters, _formulas, _rivals
from benchmarks.cluster._formulas import Composed, Formula, Runs, Table, Uniform
from benchmarks.cluster._race import Build, Track

_CPU = Device.CPU
_CHUNKS = 32
_TABLE = Table(_CPU, 32)


def bytes_moved(options: Options, stack: ExitStack) -> Iterator[Row]:
    """A 2M x 32 table in 32 chunks is gathered, and summed."""
    client = _clusters.start(stack, _CPU, n_workers=4)
    track, rows = Track(_CPU, client, options.peers), options.scaled(2_000_000)

    def persisted(formula: Formula, name: str) -> Array:
        return track.persist(_formulas.chunked(_CPU, formula, rows, _CHUNKS, name))

    table = persisted(_TABLE, "table")

    def moved(build: Build, check: Callable[[Array], None]) -> int:
        before = _clusters.bytes_sent(client)
        with track.computed(build) as (result, _):
            sent = _clusters.bytes_sent(client) - before
            check(result)
        return sent

    def compare(
        builds: dict[str, Build], check: Callable[[Array], None], base: int, meaning: str
    ) -> Outcome:
        sent, notes = {"dindex": moved(builds.pop("dindex"), check)}, []
        for name, build in builds.items() if options.peers else ():
            try:
                sent[name] = moved(build, check)
            except Exception as error:
                notes.append(f"{name} left out: {one_line(error)}")
        cells = [
            f"{name} {size / 2**20:.1f} MiB" + (f" = {size / base:.2f}x" if base else "")
            for name, size in sent.items()
        ]
        text = f"{'; '.join(cells)} ({meaning} {base / 2**20:.1f} MiB)"
        return Outcome(text, {"bytes": sent, "base_bytes": base, "base": meaning}, notes=notes)

    def gather() -> Outcome:
        ids = persisted(Uniform(rows), "ids")
        base = table.nbytes + ids.nbytes
        outcome = compare(
            {"dindex": partial(dx.gather, table, ids), "Dask": lambda: table[ids]},
            partial(_formulas.check, _CPU, Composed(_TABLE, Uniform(rows)), rows),
            base,
            "output and ids",
        )
        met = outcome.figures["bytes"]["dindex"] <= 1.1 * base
        return dataclasses.replace(outcome, target="1.1x", met=met)

    def segment_sum(formula: Formula, segments: int, sorted: bool, flox: bool) -> Outcome:
        ids, concrete = persisted(formula, "ids"), _formulas.whole(_CPU, formula, rows)
        answer = _formulas.sums(_CPU, _formulas.whole(_CPU, _TABLE, rows), concrete, segments)
        builds: dict[str, Build] = {
            "dindex": partial(dx.segment_sum, table, ids, segments, sorted=sorted)
        }
        if flox:
            builds["flox"] = partial(_rivals.flox_sum, table, ids, segments)
        least = _split_segments(client, table, concrete) * 4 * _TABLE.width
        return compare(builds, lambda result: answer.check(result.compute()), least, "least")

    def ranges(segments: int) -> Outcome:
        formula = Uniform(segments, seed=1)
        ids, concrete = persisted(formula, "labels"), _formulas.whole(_CPU, formula, rows)
        starts = np.full(segments, rows)
        np.minimum.at(starts, concrete, np.arange(rows))
        answer = Answer(np.stack([starts, np.bincount(concrete, minlength=segments)]))
        return compare(
            {"dindex": lambda: da.stack(dx.segment_ranges(ids, segments))},
            lambda result: answer.check(result.compute()),
            _split_segments(client, ids, concrete) * 16,
            "least",
        )

    few, half, runs = options.scaled(2**14), -(-rows // 2), -(-rows // 8)
    yield "gather", gather
    yield "sum, small result", partial(segment_sum, Uniform(few), few, sorted=False, flox=True)
    # flox would make a dense partial of half the table's size for every chunk.
    yield "sum, large result", partial(segment_sum, Uniform(half), half, sorted=False, flox=False)
    yield "sorted sum", partial(segment_sum, Runs(8), runs, sorted=True, flox=True)
    yield "segment_ranges", partial(ranges, half)


def _split_segments(client: Client, data: Array, ids: Array) -> int:
    """Count the partial results that must move: for each segment, all but one holder's."""
    holders = client.who_has(futures_of(data))
    borders = np.cumsum((0, *data.chunks[0]))
    held = defaultdict(list)
    for (_, chunk, *_), workers in holders.items():
        held[workers[0]].append(ids[borders[chunk] : borders[chunk + 1]])
    partials = sum(np.unique(np.concatenate(parts)).size for parts in held.values())
    return int(partials - np.unique(ids).size)
