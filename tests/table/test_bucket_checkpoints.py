"""Checkpoints at URLs."""

import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dindex as dx

pytestmark = pytest.mark.slow
W = np.arange(24, dtype="float32").reshape(8, 3)


def weights(table):
    return table.lookup(np.arange(len(W)))


def test_workers_save_and_load(bucket_on_cluster, dindex_client, tmp_path):
    url = f"{bucket_on_cluster.url}/models/saved"
    with dindex_client.as_current(), dx.Table(W, dx.optim.Adagrad(0.1)) as table:
        table.update([1, 6], np.ones((2, 3), "float32"))
        table.save(url)
        with pytest.raises(FileExistsError, match=url):
            table.save(url)
        copy = bucket_on_cluster.download("models/saved", tmp_path / "copy")
        assert_array_equal(zarr.open_group(copy)["weights"][...], weights(table))
        for path in url, copy.as_uri():
            with dx.Table.load(path) as loaded:
                assert loaded.steps == 1
                assert_array_equal(weights(loaded), weights(table))


def test_a_save_that_is_cut_short_still_loads(bucket):
    dx.Table(W).save(url := f"{bucket.url}/saved")
    refuse = bucket.intercepting(lambda x, path, _: x == "PUT" and "/saved/" in path and 403)
    with refuse, pytest.raises(PermissionError, match="access denied"):
        dx.Table(-W).save(url, overwrite=True)
    assert "saved/zarr.json" not in bucket.contents()
    with bucket.intercepting(lambda method, *_: method not in ("GET", "HEAD") and 403):
        assert_array_equal(weights(dx.Table.load(url)), -W)
    dx.Table(2 * W).save(url, overwrite=True)
    assert_array_equal(weights(dx.Table.load(url)), 2 * W)
    assert all(key.startswith("saved/") for key in bucket.contents())


def test_errors_name_the_url(bucket):
    with pytest.raises(FileNotFoundError, match=(url := f"{bucket.url}/saved")):
        dx.Table.load(url)
    dx.Table(W).save(url)
    refuse = bucket.intercepting(lambda _, path, __: "/c/" in path and 403)
    with refuse, pytest.raises(PermissionError, match=url):
        dx.Table.load(url)
    bucket.fs.rm_file(f"{bucket.name}/saved/weights/c/0/0")
    with pytest.raises(ValueError, match="weights/c/0/0 is missing"):
        dx.Table.load(url)
