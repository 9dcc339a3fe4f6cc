"""Per-user features from a Parquet log whose user ids are sparse 64-bit numbers. Needs pandas.

The statistics alone are also one command:

    dindex run aggregate log --by user --agg amount:count,mean,median,max -o features.parquet
"""

import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import dindex as dx

STATISTICS = ("count", "mean", "median", "max")
LATEST = 3


def write_log(folder: Path) -> None:
    rng = np.random.default_rng(0)
    users = rng.integers(0, 2**63, 1_000)
    for day in range(4):
        amounts = rng.lognormal(3, 1, 25_000).round(2)
        amounts[rng.random(amounts.size) < 0.05] = np.nan
        log = {"user": rng.choice(users, amounts.size), "item": rng.zipf(1.5, amounts.size) % 500}
        pd.DataFrame(log | {"amount": amounts}).to_parquet(folder / f"day-{day}.parquet")


def features(folder: Path) -> pd.DataFrame:
    log = dd.read_parquet(folder, columns=["user", "item", "amount"])
    # Fix the partitions, which Dask would otherwise fuse differently for each use of a column.
    log = dd.from_delayed(log.to_delayed(), meta=log)
    user, item, amount = (log[name].to_dask_array(lengths=True) for name in log.columns)
    ids, users = dask.persist(*dx.factorize(user))
    by_user = dx.Segments.from_ids(ids, users.compute_chunk_sizes().size)

    statistics = dx.segment_reduce(amount, by_user, reduce=STATISTICS, skipna=True)
    columns = dict(zip(STATISTICS, statistics, strict=True))
    columns["p90"] = dx.segment_quantile(amount, by_user, q=0.9, skipna=True)
    columns["items"] = dx.segment_reduce(item, by_user, reduce="nunique")
    latest = dx.pad(item, by_user, LATEST, fill_value=-1, keep="last")
    # In one compute, all the features share one reading of the log.
    columns, latest, users = dask.compute(columns, latest, users)
    return pd.DataFrame(columns | {"latest": latest.tolist()}, pd.Index(users, name="user"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, dx.cluster("cpu", processes=False):
        write_log(Path(folder))
        print(features(Path(folder)).nlargest(5, "mean").round(2))
