"""A secret that is typed in the wrong place appears in no message. No job here reaches a store."""

import shlex

import pytest

from tests.cli.files import DATA, IDS, save, save_parquet

SUM = "run segment-sum data.npy ids.npy -o out.npy --cluster cpu"
AGGREGATE = "run aggregate log.parquet --by k --agg k:sum -o out.parquet --cluster cpu"
PLACES = [
    "{}",
    "run {}",
    "demo {}",
    f"{SUM} {{}}",
    f"{SUM} --storage-optoin={{}}",
    f"{SUM} --mode {{}}",
    f"{SUM} -- --storage-option {{}}",
    f"{SUM} --dtype={{}}",
    f"{AGGREGATE} -v {{}}",
    f"{AGGREGATE} --agg {{}}",
    f"{AGGREGATE} -v --by {{}}",
]


@pytest.fixture(autouse=True)
def files(dindex):
    save(data=DATA, ids=IDS)
    save_parquet("log.parquet", k=IDS)


@pytest.mark.parametrize(
    "typed",
    [
        "s3://me:hunter2@bucket/a.npy",
        "s3://me@mail:a@b/c hunter2@bucket/a.npy",
        "s3://hunter2@bucket/a.npy",
        "s3://bucket/a.npy?X-Amz-Date=1&X-Amz-Signature=hunter2&b=2",
        "secret=a/hunter2+\\\n",
        'client_kwargs={"aws_secret_access_key": "hunter2"}',
        '{"token": "hunter2"}',
    ],
)
def test_a_misplaced_secret_is_hidden(dindex, typed):
    for place in PLACES:
        outcome = dindex(place.format(shlex.quote(typed)))
        assert outcome.status and "Error: " in outcome.err, place
        assert "hunter2" not in outcome.out + outcome.err, place


@pytest.mark.parametrize(
    "option",
    ["key=me secret=hunter2", "secret= hunter2", 'client_kwargs={"aws_session_token": "hunter2"}'],
)
@pytest.mark.parametrize("job", [SUM, AGGREGATE])
def test_an_option_that_the_shell_has_split_is_hidden(dindex, job, option):
    err = dindex(f"{job} --storage-option {option}").err
    assert "***" in err and "hunter2" not in err


def test_the_address_of_a_cluster_is_hidden(dindex, monkeypatch):
    def refuse(config, **_):
        raise OSError(f"cannot reach {config}")

    monkeypatch.setattr("dindex._cluster.cluster", refuse)
    outcome = dindex(f"{SUM} -v --cluster tcp://me:hunter2@127.0.0.1:1")
    assert outcome.status == 1
    assert "cannot reach tcp://***@" in outcome.err and "hunter2" not in outcome.err


def test_other_errors_keep_their_words(dindex, tmp_path):
    (tmp_path / "key=1").mkdir()
    assert "key=1/a.parquet: no such file" in dindex(f"{AGGREGATE} key=1/a.parquet").err
    assert "day=3: no such file" in dindex(f"{AGGREGATE} day=3").err
    assert "no column 'token'" in dindex(f"{AGGREGATE} --agg token:count").err
    assert "test.pq: no such" in dindex(f"{AGGREGATE} test.pq --storage-option key=test").err
    outcome = dindex(f"{SUM} tokens.npy secret=hunter2")
    assert outcome.status == 2
    assert "Usage: dindex run segment-sum" in outcome.err
    assert "(tokens.npy secret=***)" in outcome.err
