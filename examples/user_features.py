"""Per-user features from a Parquet log whose user ids are sparse 64-bit numbers. Needs pandas."""

import tempfile
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd

import dindex as dx


def write_log(folder: Path) -> None:
    rng = np.random.default_rng(0)
    users = rng.integers(0, 2**63, 1_000)
    for day in range(4):
        amounts = rng.lognormal(3, 1, 25_000).round(2)
        amounts[rng.random(amounts.size) < 0.05] = np.nan
        log = pd.DataFrame({"user": rng.choice(users, amounts.size), "amount": amounts})
        log.to_parquet(folder / f"day-{day}.parquet")


def features(folder: Path) -> pd.DataFrame:
    log = dd.read_parquet(folder, columns=["user", "amount"])
    # Fix the partitions, which Dask would otherwise fuse differently for each use of a column.
    log = dd.from_delayed(log.to_delayed(), meta=log)
    ids, users = dask.persist(*dx.factorize(log["user"].to_dask_array(lengths=True)))
    amounts = log["amount"].to_dask_array(lengths=True)
    n = users.compute_chunk_sizes().size

    columns = {"events": dx.segment_ranges(ids, n)[1]}
    for reduce in ("sum", "mean", "max", "last"):
        columns[reduce] = dx.segment_reduce(amounts, ids, n, reduce=reduce, skipna=True)
    # In one compute, all the features share one reading of the amounts.
    columns, users = dask.compute(columns, users)
    return pd.DataFrame(columns, pd.Index(users, name="user"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, dx.cluster("cpu", processes=False):
        write_log(Path(folder))
        print(features(Path(folder)).nlargest(5, "sum").round(2))
