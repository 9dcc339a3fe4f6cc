"""Group-bys on real keys on two CPU threads, beside Dask DataFrame, DuckDB and pandas.

The statistics are the count, mean, std, min and max of three float64 columns by a sparse int64 key,
from 16 Parquet files to one that is sorted by key. dindex runs ``dindex run aggregate``, and it and
Dask DataFrame use one worker that has already started. Dask DataFrame is given its best way to
group. Contenders take turns, and each one's least time is shown.
"""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

import dindex as dx
from benchmarks._device import Device
from benchmarks._options import Options, parse
from benchmarks._report import Outcome, Report, Row, cell
from dindex._cli import main as command
from dindex._cli.session import session

_THREADS, _FILES, _ROUNDS = 2, 16, 3
_COLUMNS, _STATISTICS = ["a", "b", "c"], ["count", "mean", "std", "min", "max"]
#: "Level" allows this much more time than the peer takes.
_LEVEL = 1.05


def _least_seconds(
    calls: dict[str, Callable[[], object]], rounds: int = _ROUNDS
) -> dict[str, float]:
    seconds = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds


def _outcome(seconds: dict[str, float], peer: str, most: float | None) -> Outcome:
    """``most`` is the target for dindex's time over that of ``peer``."""
    text = "  ".join(f"{name} {cell(value).strip()} s" for name, value in seconds.items())
    if peer not in seconds:
        return Outcome(text, seconds)
    ratio = seconds["dindex"] / seconds[peer]
    text, figures = f"{text}: {ratio:.2f} of {peer}", seconds | {"ratio": ratio}
    return Outcome(text, figures, f"<= {most}", ratio <= most) if most else Outcome(text, figures)


def _sparse(rng: np.random.Generator, keys: int, rows: int) -> np.ndarray:
    return rng.choice(rng.integers(0, 2**62, keys), rows)


def _factorize(options: Options, keys: int, strings: bool = False) -> Outcome:
    labels = _sparse(np.random.default_rng(0), options.scaled(keys), options.scaled(10**7))
    if strings:
        labels = pd.Series(pa.array(labels).cast(pa.string()), dtype="string[pyarrow]")
    calls = {"dindex": partial(dx.factorize, labels)}
    peer = partial(pd.factorize, labels, sort=True)
    for ours, theirs in zip(calls["dindex"](), peer(), strict=True):
        assert np.array_equal(ours, theirs)
    calls |= {"pandas": peer} if options.peers else {}
    return _outcome(_least_seconds(calls), "pandas", None if strings else _LEVEL)


def _by_dindex(client: Client, log: Path, output: Path) -> None:
    line = ["run", "aggregate", str(log), "--by", "key", "-o", str(output), "--overwrite"]
    line += [f"--agg={name}:{','.join(_STATISTICS)}" for name in _COLUMNS]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        command([*line, "--cluster", client.scheduler.address], standalone_mode=False)


def _by_dask(client: Client, way: dict[str, object], log: Path, output: Path) -> None:
    with client.as_current():
        grouped = dd.read_parquet(log).groupby("key")
        lazy = grouped.agg(dict.fromkeys(_COLUMNS, _STATISTICS), **way)
        result = lazy.compute(scheduler=client).sort_index()
    result.columns = result.columns.map("_".join)
    result.reset_index().to_parquet(output, index=False, use_dictionary=False)


def _by_duckdb(log: Path, output: Path) -> None:
    import duckdb

    names = {"mean": "avg", "std": "stddev_samp"}
    wanted = [f"{names.get(s, s)}({c}) AS {c}_{s}" for c in _COLUMNS for s in _STATISTICS]
    query = f"SELECT key, {', '.join(wanted)} FROM '{log}/*.parquet' GROUP BY key ORDER BY key"
    with duckdb.connect(config={"threads": _THREADS}) as connection:
        connection.execute(f"COPY ({query}) TO '{output}'")


def _statistics(options: Options, keys: int) -> Outcome:
    rng, rows = np.random.default_rng(0), options.scaled(2 * 10**7 // _FILES)
    with (
        tempfile.TemporaryDirectory() as folder,
        session("cpu", False, n_workers=1, threads_per_worker=_THREADS) as client,
    ):
        (log := Path(folder, "log")).mkdir()
        for k, key in enumerate(_sparse(rng, options.scaled(keys), (_FILES, rows))):
            table = pa.table({"key": key} | {name: rng.normal(size=rows) for name in _COLUMNS})
            pq.write_table(table, log / f"part.{k}.parquet")
        ways = {"dindex": partial(_by_dindex, client)}
        if options.peers:
            ways["tree"] = partial(_by_dask, client, {"split_out": 1, "split_every": _FILES})
            ways["shuffle"] = partial(_by_dask, client, {"split_out": 2, "shuffle_method": "tasks"})
            ways |= {"DuckDB": _by_duckdb} if find_spec("duckdb") else {}
        outputs = {name: Path(folder, f"{name}.parquet") for name in ways}
        calls = {name: partial(way, log, outputs[name]) for name, way in ways.items()}
        first = _least_seconds(calls, rounds=1)
        for name in calls:
            pd.testing.assert_frame_equal(*(pd.read_parquet(outputs[n]) for n in ("dindex", name)))
        if options.peers:
            # The first of the two also pays for the worker's imports.
            first |= _least_seconds({"tree": calls["tree"]}, rounds=1)
            dask_ways = {name: calls.pop(name) for name in ("tree", "shuffle")}
            calls["Dask DataFrame"] = dask_ways[min(dask_ways, key=first.__getitem__)]
        seconds = _least_seconds(calls)
    return _outcome(seconds, "Dask DataFrame", 1)


def _rows(options: Options) -> Iterator[Row]:
    for keys in 10**3, 10**5, 10**6:
        yield f"factorize 10M integers, {keys:,} keys", partial(_factorize, options, keys)
    yield "factorize 10M strings, 100,000 keys", partial(_factorize, options, 10**5, True)
    for keys in 10**3, 10**5, 10**6:
        yield f"statistics of 20M rows, {keys:,} keys", partial(_statistics, options, keys)


def main() -> None:
    options, _ = parse("keys", __doc__, Device.CPU)
    report = Report(options, name_width=40)
    report.run(_rows(options))
    report.finish()


if __name__ == "__main__":
    main()
