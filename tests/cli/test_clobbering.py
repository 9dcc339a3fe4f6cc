"""An output that is also an input."""

import os
from pathlib import Path

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from tests.cli.files import DATA, IDS, SUMS, save, save_parquet
from tests.cli.test_failures import snapshot

BY = "--by k --agg x:sum"


@pytest.mark.parametrize(
    "line",
    [
        f"aggregate a.parquet {BY} -o a.parquet",
        f"aggregate a.parquet {BY} -o a.parquet/",
        f"aggregate a.parquet {BY} -o link.parquet",
        f"aggregate link.parquet {BY} -o ./log.parquet/../a.parquet",
        f"aggregate file://HERE/a.parquet {BY} -o a.parquet",
        f"aggregate log.parquet/b.parquet a.parquet {BY} -o a.parquet",
        f"aggregate a.p* {BY} -o a.parquet",
        f"aggregate log.parquet {BY} -o log.parquet/",
        f"aggregate log.parquet/* {BY} -o log.parquet/",
        f"aggregate links.parquet {BY} -o links.parquet/",
        "segment-sum a.parquet:x a.parquet:k -o a.parquet",
        "segment-sum a.parquet:x a.parquet:k -o link.parquet/",
        "segment-sum a.p*:x ids.npy -o a.parquet",
        "segment-sum log.parquet:x ids.npy -o log.parquet/",
        "embedding-bag ids.npy ids.npy ids.npy --weights a.parquet:x -o a.parquet",
    ],
)
def test_parquet_never_replaces_its_input(quick, line):
    save(ids=IDS)
    for folder in "log.parquet", "links.parquet":
        Path(folder).mkdir()
    for name in "a.parquet", "log.parquet/b.parquet":
        save_parquet(name, k=IDS, x=DATA[:, 0], other=IDS)
    Path("link.parquet").symlink_to("a.parquet")
    Path("links.parquet/a.parquet").symlink_to("../a.parquet")
    before = snapshot()
    assert "the input" in quick(f"{line.replace('HERE', os.getcwd())} --overwrite", status=2).err
    assert snapshot() == before


@pytest.mark.slow
def test_in_a_bucket_only_npy_replaces_its_input(quick, bucket):
    save(data=DATA, ids=IDS)
    save_parquet("a.parquet", k=IDS, x=DATA[:, 0])
    zarr.create_array("data.zarr", data=DATA)
    bucket.upload("a.parquet", "data.npy", "data.zarr")
    before, url = bucket.contents(), bucket.url
    for line in (
        f"aggregate {url}/a.parquet {BY} -o s3a://{bucket.name}/a.parquet",
        f"aggregate {url}/*.parquet {BY} -o {url}/a.parquet",
        f"segment-sum {url}/a.parquet:x ids.npy -o {url}/a.parquet/",
        f"segment-sum {url}/data.zarr/ ids.npy -o {url}/data.zarr",
    ):
        assert "the input" in quick(f"{line} --overwrite", status=2).err
    assert bucket.contents() == before
    quick(f"segment-sum {url}/data.npy ids.npy -o {url}/data.npy --overwrite")
    assert_array_equal(np.load(bucket.download("data.npy", "sums.npy")), SUMS)


def test_an_input_that_a_killed_job_moved_aside_is_put_back_first(quick):
    save(ids=IDS)
    zarr.create_array(".data.zarr.partial.elsewhere.1/old", data=DATA)
    zarr.create_array(".data.zarr.partial.elsewhere.1/new-0", data=SUMS)
    quick("segment-sum data.zarr ids.npy -o data.zarr --overwrite")
    assert_array_equal(zarr.open_array("data.zarr")[...], SUMS)
