"""Glob patterns as Parquet inputs."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from dindex._io.errors import JobError
from tests.cli.files import save_parquet


@pytest.fixture(autouse=True)
def log(dindex):
    for year, day in (1999, 1), (1999, 2), (1999, 10), (2000, 3):
        (folder := Path(f"log/year={year}/day={day}")).mkdir(parents=True)
        save_parquet(folder / "a.parquet", n=[day])
        (folder / "_SUCCESS").touch()
        (folder / ".b.parquet").touch()
    Path("log/year=1999/latest").symlink_to("day=10")
    Path("log/year=2000/day=3/up").symlink_to("../..")


@pytest.mark.parametrize(
    ("spec", "values"),
    [
        ("log/year=*/day=*/*.parquet:day", [1, 2, 10, 3]),
        ("log/*/*/*.parquet:year", [1999, 1999, 1999, 2000]),
        ("log/year=1999/*:day", [1, 2, 10]),
        ("log/year=1999/day=?/*:year", [1999, 1999]),
        ("log/year=1999/day=[2-9]:n", [2]),
        ("log/**/*.parquet:day", [1, 2, 10, 3]),
        ("log/year=1999/**:day", [1, 2, 10]),
    ],
)
def test_a_pattern_gives_its_files_once_with_their_keys(read, spec, values):
    assert read(spec).tolist() == values


def test_a_name_that_exists_is_no_pattern(read):
    Path("log").rename("log[1]")
    Path("log1").mkdir()
    assert read("log[1]/year=2000/*/a.parquet:n").tolist() == [3]


def test_aggregate_takes_a_pattern_and_stays_out_of_it(quick):
    line = "aggregate 'log/*/day=*/*.parquet' --by year --agg day:sum -o"
    quick(f"{line} log/out.parquet")
    assert pq.read_table("log/out.parquet").to_pydict() == {
        "year": [1999, 2000],
        "day_sum": [13, 3],
    }
    assert "part of the input" in quick(f"{line} log/year=1999/day=1/out.parquet", status=2).err


@pytest.mark.parametrize(
    ("spec", "cause"),
    [("log/*.pq:n", "no file matches"), ("log/*", "only Parquet takes a pattern")],
)
def test_bad_patterns(read, spec, cause):
    with pytest.raises(JobError, match=cause):
        read(spec)


@pytest.mark.parametrize("spec", ["log/year=2000/*/a.parquet:n", "l*/year=1999/day=*:n"])
def test_a_pattern_within_a_table_is_refused(read, spec):
    Path("log/_delta_log").mkdir()
    with pytest.raises(JobError, match="log is a Delta Lake table"):
        read(spec)


@pytest.mark.parametrize(
    "inputs",
    [
        "log/year=1999 log/year=1999/day=1 log/year=1999/day=1/a.parquet",
        "log/year=1999/latest log/year=1999/day=1 log/year=1999/day=10 log/year=1999/day=2",
        "'log/year=1999/day=1*' 'log/year=1999/day=?' ./log/../log/year=1999/day=2/a.parquet",
    ],
)
def test_a_file_in_several_inputs_counts_once(quick, inputs):
    quick(f"aggregate {inputs} --by day --agg n:sum -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"day": [1, 2, 10], "n_sum": [1, 2, 10]}


def test_a_writers_drafts_that_a_shell_lists_are_skipped(quick):
    Path("log/_temporary").mkdir()
    Path("log/_SUCCESS").touch()
    save_parquet(Path("log/_temporary/a.parquet"), n=[100])
    inputs = "log/_SUCCESS log/_temporary log/year=1999"
    quick(f"aggregate {inputs} --by year --agg n:sum -o out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"year": [1999], "n_sum": [13]}
