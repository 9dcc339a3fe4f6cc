"""A folder that a table format manages is not read as plain Parquet."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.cli.files import save_parquet


def make_table(mark):
    for file in mark, "data/day=1/a.parquet", "data/day=1/b.parquet":
        (path := Path("lake/sales", file)).parent.mkdir(parents=True, exist_ok=True)
        save_parquet(path, k=[0]) if path.suffix == ".parquet" else path.write_text("{}")


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        ("a Delta Lake", "_delta_log/00000000000000000000.json"),
        ("an Iceberg", "metadata/v1.metadata.json"),
        ("an Iceberg", "metadata/00003-5f3c1e0a-77aa.gz.metadata.json"),
        ("a Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_is_refused_by_name_however_it_is_reached(quick, monkeypatch, name, mark):
    make_table(mark)
    day = Path("lake/sales/data/day=1").absolute()
    for folder, target in ("folders", day), ("files", day / "a.parquet"):
        Path(folder).mkdir()
        Path(folder, "link").symlink_to(target)
    lines = [f"aggregate {day}/a.parquet {day}/b.parquet --by k --agg k:sum -o out.parquet"]
    lines.append("segment-ranges lake/sales -o out.zarr")
    for spec in "lake/sales", "lake", day, "folders", "files":
        lines.append(f"aggregate {spec} --by k --agg k:sum -o out.parquet")
        lines.append(f"segment-ranges {spec}:k -o out.zarr")
    for line in lines:
        assert f"sales is {name} table" in quick(line, status=1).err, line
    monkeypatch.chdir(day)
    assert f"sales is {name} table" in quick("validate-segment-ids .:k", status=1).err


@pytest.mark.parametrize(
    ("mark", "spec", "rows"),
    [
        ("_delta_log/0.json", "lake/sales/data/day=1/a.parquet", 1),
        ("metadata/survey.metadata.json", "lake/sales/data", 2),
        ("metadata/c.parquet", "lake", 3),
        ("../other/_delta_log/0.json", "lake/sales", 2),
    ],
)
def test_a_single_file_and_plain_folders_are_read(quick, mark, spec, rows):
    make_table(mark)
    quick(f"aggregate {spec} --by k --agg k:count -o out.parquet")
    assert pq.read_table("out.parquet")["k_count"].to_pylist() == [rows]
