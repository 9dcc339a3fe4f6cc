"""Jobs whose inputs and outputs are in a bucket."""

import io
import itertools
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._io.errors import JobError
from dindex._io.inputs import Input
from dindex._io.locations import locate
from tests.buckets import SECRET
from tests.cli.files import DATA, IDS, SUMS, save, save_parquet

pytestmark = pytest.mark.extended

slow = pytest.mark.slow
CUBE = np.arange(4 * 3 * 5).reshape(4, 3, 5)


def load(path):
    """Read any output with its format's own library."""
    if path.suffix == ".parquet":
        return np.array(pq.read_table(path)["result"].to_pylist())
    return np.load(path) if path.suffix == ".npy" else zarr.open_array(path, mode="r")[...]


@pytest.mark.parametrize(
    "name",
    ["out.zarr", *(pytest.param(x, marks=slow) for x in ("a.npy", "a.parquet", "a.parquet/"))],
)
def test_a_job_reads_and_writes_urls(quick, bucket, name):
    save(data=DATA)
    save_parquet("log.parquet", ids=IDS)
    bucket.upload("data.npy", "log.parquet")
    url = bucket.url
    assert (
        f"Wrote {url}/{name}"
        in quick(f"segment-sum {url}/data.npy {url}/log.parquet:ids -o {url}/{name}").out
    )
    assert_array_equal(load(bucket.download(name.strip("/"), Path(name))), SUMS)
    assert not any(".partial" in key for key in bucket.contents())


@slow
def test_workers_get_the_options_and_the_report_does_not(run, bucket_on_cluster):
    bucket, url = bucket_on_cluster, bucket_on_cluster.url
    zarr.create_array("data.zarr", data=DATA, chunks=(20, 3))
    save_parquet("log.parquet", ids=IDS)
    bucket.upload("data.zarr", "log.parquet")
    options = "--storage-option key=other-key --storage-option secret=other-secret"
    options += """ --storage-option 'config_kwargs={"max_pool_connections": 3}'"""
    line = f"segment-sum {url}/data.zarr {url}/log.parquet:ids {options} -o {url}/out.zarr"
    outcome = run(f"{line} --resume -v --report {url}/report.html")
    assert_array_equal(load(bucket.download("out.zarr", Path("out.zarr"))), SUMS)
    stored = bucket.contents()
    assert b"<html" in stored["report.html"]
    assert b"other-" not in b"".join([*stored.values(), (outcome.out + outcome.err).encode()])

    run(f"aggregate {url}/log.parquet --by ids --agg ids:count -o {url}/counts.parquet/")
    counts = pq.read_table(bucket.download("counts.parquet", "counts"))
    assert counts.to_pydict() == {"ids": [0, 1, 2, 3, 4], "ids_count": [8] * 5}
    with bucket.intercepting(lambda _, path, __: "data.zarr/c/" in path and 403):
        assert f"{url}/data.zarr: access denied" in run(f"{line} --overwrite", status=1).err


@slow
@pytest.mark.parametrize(
    "array",
    [CUBE, np.asfortranarray(CUBE), CUBE.astype(">f4"), CUBE[:0], np.array(3), CUBE[0, 0] > 1],
    ids=["C", "Fortran", "big-endian", "empty", "0-d", "bools"],
)
def test_npy_is_read_in_ranges(read, bucket, array):
    np.save("a:[b].npy", array)
    bucket.fs.pipe_file(f"{bucket.name}/a:[b].npy", Path("a:[b].npy").read_bytes())
    assert_array_equal(read(f"{bucket.url}/a:[b].npy"), array)


@slow
def test_a_large_npy_is_joined_from_pieces(dindex, bucket):
    save(table=np.arange(3000.0).reshape(3, 1000), rows=(rows := np.arange(1500) % 3))
    line = f"run gather table.npy rows.npy -o {bucket.url}/out.npy --cluster cpu"
    parts = []
    with bucket.intercepting(lambda _, __, query: parts.append("partNumber" in query)):
        assert dindex(line, chunk_size="1MiB").status == 0
    assert sum(parts) == 3
    assert_array_equal(
        np.load(io.BytesIO(bucket.contents()["out.npy"])), np.load("table.npy")[rows]
    )


@slow
def test_folders_and_patterns_keep_their_keys_across_pages(read, bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for day in 1, 2, 10:
        Path(f"log/day={day}").mkdir(parents=True)
        save_parquet(f"log/day={day}/a.parquet", n=[day])
        Path(f"log/day={day}/_SUCCESS").touch()
    bucket.upload("log")
    bucket.fs.call_s3("put_object", Bucket=bucket.name, Key="log/day=1/")
    for spec in "log:day", "log/:n", "log/day=*/*.parquet:day", "l*/**/a.*:day", "log/*:day":
        assert read(f"{bucket.url}/{spec}").tolist() == [1, 2, 10], spec


@slow
@pytest.mark.parametrize("mark", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/a"])
def test_a_table_is_refused_however_it_is_reached(read, bucket, mark):
    save_parquet("a.parquet", k=[0])
    bucket.fs.put_file("a.parquet", f"{bucket.name}/lake/sales/day=1/a.parquet")
    bucket.fs.pipe_file(f"{bucket.name}/lake/sales/{mark}", b"{}")
    for spec in "lake", "lake/sales", "lake/sales/day=1", "lake/*/day=*/*.parquet":
        with pytest.raises(JobError, match=r"lake/sales is a.* table"):
            read(f"{bucket.url}/{spec}:k")


@slow
def test_a_lost_chunk_is_noticed(quick, read, bucket):
    save(data=DATA, ids=IDS)
    quick(f"gather data.npy ids.npy -o {bucket.url}/out.zarr")
    planned = Input(f"{bucket.url}/out.zarr").array()
    bucket.fs.rm_file(f"{bucket.name}/out.zarr/c/1/0")
    for attempt in (
        lambda: read(f"{bucket.url}/out.zarr"),
        lambda: planned.compute(scheduler="sync"),
    ):
        with pytest.raises(JobError, match="c/1/0, which dindex wrote, is missing"):
            attempt()


@slow
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("URL/none.npy -o a.npy", "URL/none.npy: no such key"),
        ("URL/none:k -o a.npy", "URL/none:k: no such key"),
        ("URL/*.pq:k -o a.npy", "no file matches"),
        ("URL-not/ids.npy -o a.npy", "URL-not/ids.npy: no such bucket"),
        ("ids.npy -o URL-not/a.npy", "URL-not/a.npy: no such bucket"),
        ("URL/private.npy -o a.npy", "URL/private.npy: access denied"),
        ("ids.npy -o URL/private.zarr", "URL/private.zarr: access denied"),
        ("URL/cut.npy -o a.npy", "cut short"),
        ("ids.npy -o URL/ids.npy", "already exists; pass --overwrite"),
        ("ids.npy -o URL/photos.zarr --overwrite", "no Zarr store is never replaced"),
        ("ids.npy -o URL/photos.parquet/ --overwrite", "more than Parquet parts"),
        ("ids.npy -o URL/a.zarr --maxlen 10000000000000", "the limit in a bucket is 64"),
        ("URL/ids.npy -o a.npy --storage-option colour=red", "colour"),
        (f"s3://me:{SECRET}@x/ids.npy -o a.npy", "credentials do not belong"),
        (f"ids.npy -o s3://me:{SECRET}@x/a.npy", "credentials do not belong"),
        ("ftp://127.0.0.1/ids.npy -o a.npy", "ftp:// is not supported"),
    ],
)
def test_errors_name_the_url_and_the_cause(quick, bucket, line, cause):
    save(ids=IDS)
    bucket.upload("ids.npy")
    bucket.fs.pipe_file(f"{bucket.name}/cut.npy", Path("ids.npy").read_bytes()[:-1])
    for name in "photos.zarr", "photos.parquet":
        bucket.fs.pipe_file(f"{bucket.name}/{name}/only-copy.jpg", b"precious")
    before = bucket.contents()
    with bucket.intercepting(lambda _, path, query: "private" in path + query and 403):
        outcome = quick(f"sequence-mask {line.replace('URL', bucket.url)} -v", status=1)
    assert cause.replace("URL", bucket.url) in outcome.err.splitlines()[-1]
    assert SECRET not in outcome.err
    assert bucket.contents() == before


@slow
def test_a_credential_of_digits_stays_text(quick, bucket):
    save(ids=IDS)
    options = "--storage-option key=123 --storage-option secret=4e5"
    quick(f"gather ids.npy ids.npy -o {bucket.url}/a.npy {options}")
    assert_array_equal(load(bucket.download("a.npy", Path("a.npy"))), IDS[IDS])


def test_no_credentials(quick, bucket, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    # With an option of its own, it does not get the file system that has credentials.
    option = f"--storage-option endpoint_url={bucket.environment['AWS_ENDPOINT_URL']}"
    outcome = quick(f"validate-segment-ids {bucket.url}/ids.npy {option}", status=1)
    assert f"{bucket.url}/ids.npy: no credentials" in outcome.err


def test_an_error_that_quotes_a_secret_is_redacted(quick, bucket, monkeypatch):
    def info(self, path):
        raise ValueError(f"bad header {self.token!r} for {SECRET}")

    monkeypatch.setattr("fsspec.filesystem", lambda _, **x: type("Fs", (), x | {"info": info})())
    line = f"validate-segment-ids {bucket.url}/a.npy -v --storage-option"
    err = quick(f"{line} token=t0ken", status=1).err + quick(f"{line} t0ken", status=2).err
    assert "bad header '***' for ***" in err
    assert SECRET not in err and "t0ken" not in err


@pytest.mark.parametrize(
    "url",
    [
        "https://127.0.0.1/a.npy?X-Amz-Date=1&X-Amz-Signature={}&b=2",
        "s3://bucket/a.parquet?X-Amz-Security-Token={}:column",
        "az://box/a.npy?sv=1&sig={}",
    ],
)
def test_a_signed_url_is_refused_without_its_signature(quick, bucket, url):
    save(ids=IDS)
    url = url.format(SECRET)
    for line in f"validate-segment-ids '{url}'", f"gather ids.npy ids.npy -o '{url}'":
        err = quick(f"{line} -v", status=1).err
        assert "?***" in err and SECRET not in err


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (OSError("Forbidden: b/bucket/o\nme does not have access"), "access denied"),
        (type("HttpError", (Exception,), {"code": 401})("Invalid Credentials"), "access denied"),
        (Exception("Anonymous caller does not have access, 401"), "no credentials"),
        (FileNotFoundError("b/bucket"), "no such bucket"),
    ],
)
def test_the_errors_of_gcsfs_are_explained(quick, monkeypatch, error, cause):
    def info(path):
        raise error

    monkeypatch.setitem(sys.modules, "gcsfs", ModuleType("gcsfs"))
    monkeypatch.setattr("fsspec.filesystem", lambda _, **__: SimpleNamespace(info=info))
    err = quick("validate-segment-ids gs://bucket/ids.npy", status=1).err
    assert f"gs://bucket/ids.npy: {cause}" in err


@pytest.mark.parametrize(("protocol", "package"), [("gs", "gcsfs"), ("s3", "s3fs")])
def test_a_missing_back_end_is_named(quick, monkeypatch, protocol, package):
    monkeypatch.setitem(sys.modules, package, None)
    err = quick(f"validate-segment-ids {protocol}://bucket/ids.npy", status=1).err
    assert f"needs the package {package}" in err and "dindex[cloud]" in err


def test_file_urls_are_paths(quick, tmp_path):
    (folder := tmp_path / "a b=c").mkdir()
    np.save(folder / "data.npy", DATA)
    save_parquet(folder / "log.parquet", ids=IDS)
    url = folder.as_uri()
    quick(f"segment-sum {url}/data.npy 'file://{folder}/log.parquet:ids' -o {url}/out.zarr")
    assert_array_equal(load(folder / "out.zarr"), SUMS)
    assert locate(f"file://localhost{folder}") == folder


@slow
def test_passing_server_errors_are_retried(quick, bucket):
    def fail_once(method, path, query):
        if (kind := (method, "list-type" in query)) not in failed:
            failed.add(kind)
            return 500

    save(data=DATA, ids=IDS)
    bucket.upload("data.npy")
    failed = set()
    with bucket.intercepting(fail_once):
        quick(f"segment-sum {bucket.url}/data.npy ids.npy -o {bucket.url}/out.zarr")
    assert {method for method, _ in failed} == {"HEAD", "GET", "PUT", "DELETE"}
    assert_array_equal(load(bucket.download("out.zarr", Path("out.zarr"))), SUMS)


@slow
@pytest.mark.parametrize("name", ["out.zarr", "out.npy", "out.parquet/"])
def test_a_failed_job_leaves_the_old_output(quick, bucket, name):
    save(data=DATA, ids=IDS, stray=[*IDS, 99])
    quick(f"segment-sum data.npy ids.npy -o {bucket.url}/{name}")
    before = bucket.contents()
    quick(f"gather data.npy stray.npy -o {bucket.url}/{name} --overwrite", status=1)
    with bucket.intercepting(lambda x, path, _: x in ("PUT", "DELETE") and "/out." in path and 403):
        quick(f"gather data.npy ids.npy -o {bucket.url}/{name} --overwrite", status=1)
    assert bucket.contents() == before


@slow
@pytest.mark.parametrize("name", ["out.zarr", "out.parquet/"])
def test_a_replacement_that_is_cut_at_any_request_is_never_a_mixture(dindex, quick, bucket, name):
    def seen():
        """What another reader finds."""
        key, copy = name.strip("/"), Path(f"{next(copies)}-{name}")
        try:
            return load(bucket.download(key, copy)).tolist()
        except (FileNotFoundError, pa.ArrowInvalid):
            return None

    def cut(method, path, query):
        changes.extend([path] * (method in ("PUT", "DELETE") and "/out." in path))
        return len(changes) > allowed and 403

    values, copies = [list(range(70)), list(range(100, 140))], itertools.count()
    save(data=np.arange(140), ids0=values[0], ids1=values[1], stray=[999])
    output, found = f"-o {bucket.url}/{name} --overwrite", []
    quick(f"gather data.npy ids1.npy {output}")
    for allowed in itertools.count():
        changes, turn = [], allowed % 2
        with bucket.intercepting(cut):
            outcome = dindex(f"run gather data.npy ids{turn}.npy {output} --cluster cpu")
        if not outcome.status:
            break
        found.append(seen())
        assert found[-1] in (*values, None)
        # Even a job that fails finishes the replacement first, unless that was taken back.
        quick(f"gather data.npy stray.npy {output}", status=1)
        if seen() != values[turn]:
            assert found[-1] == values[1 - turn]
            quick(f"gather data.npy ids{turn}.npy {output}")
        assert not any(".partial" in key for key in bucket.contents())
    assert None in found
    assert seen() == values[turn]


@slow
def test_a_first_output_that_was_cut_short_is_resumed_without_overwrite(quick, bucket):
    save(data=DATA, ids=IDS)
    line = f"gather data.npy ids.npy -o {bucket.url}/out.zarr --resume"
    with bucket.intercepting(lambda x, path, _: x == "PUT" and "/out.zarr/c/1" in path and 403):
        assert "the next job will put it in place" in quick(line, status=1).err
    assert "2 of 2 chunks were already written" in quick(line).out
    assert_array_equal(load(bucket.download("out.zarr", Path("out.zarr"))), DATA[IDS])
    assert all(key.startswith("out.zarr/") for key in bucket.contents())


@slow
def test_a_cut_replacement_does_not_undo_what_was_written_since(quick, bucket):
    save(data=DATA, ids=IDS)
    line = f"gather data.npy ids.npy -o {bucket.url}/out.zarr"
    with bucket.intercepting(lambda x, path, _: x == "PUT" and "/out.zarr/c/1" in path and 403):
        quick(line, status=1)
    bucket.fs.rm(f"{bucket.name}/out.zarr", recursive=True)
    zarr.create_array("out.zarr", data=IDS)
    bucket.upload("out.zarr")
    theirs = bucket.contents("out.zarr")
    assert "already exists" in quick(line, status=1).err
    assert bucket.contents() == theirs
