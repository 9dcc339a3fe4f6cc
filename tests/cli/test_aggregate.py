"""``dindex run aggregate`` gives the answers of pandas, with the guarantees of any job."""

import datetime
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

LARGE = 2**53 + 1
ROWS = 48


def drawn(values, arrow_type=None, seed=0):
    at = np.random.default_rng(seed).integers(0, len(values), ROWS)
    return pa.array([values[k] for k in at], arrow_type)


def write(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=16)


def grouped(columns, by):
    """Arrow's dtypes keep integers with nulls exact."""
    return pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype).groupby(by)


def as_lists(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


def aggregated(call, line):
    call(f"aggregate {line} -o out.parquet --overwrite")
    return pq.read_table("out.parquet")


@pytest.mark.slow
def test_statistics_on_a_cluster(run):
    rng = np.random.default_rng(0)
    amount = np.where(rng.random(ROWS) < 0.3, np.nan, rng.normal(size=ROWS).round(1))
    log = {"user": drawn([*range(10**12, 10**12 + 14), None]), "amount": pa.array(amount)}
    write("log/part.2.parquet", **{name: x[:20] for name, x in log.items()})
    write("log/part.10.parquet", **{name: x[20:40] for name, x in log.items()})
    write("late.parquet", **{name: x[40:] for name, x in log.items()})
    reducers = "count sum prod mean var std min max first last median nunique".replace(" ", ",")
    outcome = run(f"aggregate log late.parquet --by user --agg amount:{reducers} -o out.parquet")

    frame = pa.table(log).to_pandas().dropna(subset="user").astype({"user": "int64"})
    expected = frame.groupby("user")["amount"].agg(reducers.split(",")).add_prefix("amount_")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected.reset_index())
    assert pq.read_table("out.parquet")["amount_var"].null_count == expected.amount_var.isna().sum()
    assert outcome.out.startswith(f"Wrote out.parquet: {len(expected)} groups of {len(frame)} rows")
    assert f"Left out {ROWS - len(frame)} rows with a null key" in outcome.out


DAY = datetime.datetime(2024, 3, 1, 12)
KINDS = {
    "int8": ([-128, 5, 127], pa.int8()),
    "int64": ([LARGE, LARGE - 1, -3], pa.int64()),
    "uint64": ([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
    "bool": ([True, False], pa.bool_()),
    "float32": ([0.5, -np.inf, 2.0], pa.float32()),
    "string": (["b", "", "é", "B", "\U0001f600"], pa.string()),
    "large_string": (["b", "a"], pa.large_string()),
    "binary": ([b"\xff", b"a\0", b"a"], pa.binary()),
    "decimal": ([Decimal(LARGE), Decimal(LARGE - 1), Decimal("-0.5")], pa.decimal128(20, 1)),
    "date": ([DAY.date(), datetime.date(1900, 1, 1)], pa.date32()),
    "time": ([datetime.time(9), datetime.time(1, 30)], pa.time32("ms")),
    "zoned": ([DAY, DAY.replace(year=1950)], pa.timestamp("us", "Asia/Tokyo")),
    "duration": ([datetime.timedelta(3), datetime.timedelta(-1)], pa.duration("s")),
    "uuid": ([uuid.UUID(int=n).bytes for n in (2**127, 1)], pa.uuid()),
}


QUICK = ("int64", "string", "zoned")


@pytest.mark.parametrize(
    "kind",
    [kind if kind in QUICK else pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS],
)
def test_keys_and_picked_values_keep_their_type(quick, kind):
    values, arrow_type = KINDS[kind]
    key, x = drawn([*values, None], arrow_type), drawn([*values, None], arrow_type, 1)
    keys = key.to_pylist()
    # The first key has no values.
    x = x.take(pa.array(range(ROWS), mask=np.array([k == keys[1] for k in keys])))
    write("a.parquet", key=key, x=x)
    table = aggregated(quick, "a.parquet --by key --agg x:min,last --agg x:count,nunique")
    assert table.schema.types == [arrow_type] * 3 + [pa.int64()] * 2
    expected = []
    for k in sorted(set(keys) - {None}):
        own = [v for at, v in zip(keys, x.to_pylist(), strict=True) if at == k and v is not None]
        expected.append([k, min(own, default=None), (own or [None])[-1], len(own), len(set(own))])
    assert [list(row.values()) for row in table.to_pylist()] == expected


def test_several_keys_and_exact_integers(quick):
    log = {
        "city": drawn(["Oslo", "Lima", "Bern", None]),
        "day": drawn([3, -1, 2, None], pa.int16(), 1),
        "n": drawn([LARGE, 1, None, None], seed=2),
        "paid": drawn([True, False, None], seed=3),
    }
    write("a.parquet", **log | {"city": log["city"].dictionary_encode()})
    table = aggregated(quick, "a.parquet --by city --by day --agg n:sum,max --agg paid:sum,mean")
    wanted = [("n", "sum"), ("n", "max"), ("paid", "sum"), ("paid", "mean")]
    expected = grouped(log, ["city", "day"]).agg(**{"_".join(x): x for x in wanted})
    assert table.to_pydict() == as_lists(expected.reset_index())
    assert table.column_names == ["city", "day", *expected]
    assert table.schema.types[:3] == [pa.string(), pa.int16(), pa.int64()]


def test_ddof_decimals_and_a_column_of_nulls(quick):
    write("a.parquet", k=[1, 1, 2], x=[Decimal(1), Decimal(3), Decimal(5)], none=[None] * 3)
    table = aggregated(quick, "a.parquet --by k --agg x:var,max --agg none:prod,min,count --ddof 0")
    assert [*table.to_pydict().values()] == [[1, 2], [1, 0], [3, 5], [1, 1], [None] * 2, [0, 0]]


def test_partition_keys_and_types_that_differ_between_files(quick):
    write("log/land=NO/day=10/a.parquet", n=pa.array([1, 2], pa.int8()), tag=["a", "b"])
    write("log/land=CH/day=9/a.parquet", n=[LARGE], tag=pa.array(["a"], pa.large_string()))
    write("log/land=NO/day=9/a.parquet", n=[None], tag=[None])
    table = aggregated(quick, "log --by land --by day --agg n:max --agg tag:last")
    rows = [("CH", 9, LARGE, "a"), ("NO", 9, None, None), ("NO", 10, 2, "b")]
    assert [tuple(row.values()) for row in table.to_pylist()] == rows


def test_several_inputs_are_read_as_one_folder_would_be(quick):
    write("one/k=1/a.parquet", n=[1])
    write("two/k=a/a.parquet", n=[2])
    write("three/k=__HIVE_DEFAULT_PARTITION__/a.parquet", n=[3])
    pd.DataFrame().to_parquet("empty.parquet")
    table = aggregated(quick, "one empty.parquet two three --by k --agg n:max")
    assert table.to_pydict() == {"k": ["1", "a"], "n_max": [1, 2]}


def test_no_result_becomes_a_part_of_its_input(quick):
    for path in "log/a.parquet", "log/_own/a.parquet", "linked/a.parquet", "one.parquet":
        write(path, k=[1])
    Path("log/more").symlink_to("../linked")
    Path("log/b.parquet").symlink_to("../one.parquet")
    line = "aggregate log --by k --agg k:count --overwrite -o"
    for output in "log/out", "log/a", "log/new/out", "linked/out", "one":
        assert "a part of the input log" in quick(f"{line} {output}.parquet", status=2).err
    for output in "log/_out.parquet", "log/_own/out.parquet", "log.parquet":
        quick(f"{line} {output}")
        assert pq.read_table(output)["k_count"].to_pylist() == [3]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        ("01 10 02", [1, 2, 10]),
        ("1234 01234 7", ["01234", "1234", "7"]),
        ("0x10 7", ["0x10", "7"]),
        (f"{2**63} 7", ["7", str(2**63)]),
    ],
)
def test_partition_keys_that_differ_stay_apart(quick, names, keys):
    for name in names.split():
        write(f"log/zip={name}/a.parquet", n=[1])
    assert aggregated(quick, "log --by zip --agg n:sum")["zip"].to_pylist() == keys


def test_partition_keys_that_would_be_one_number_are_named(quick):
    for name in "01", "1":
        write(f"log/zip={name}/a.parquet", n=[1])
    for line in "aggregate log --by n --agg zip:sum -o a.parquet", "gather log:zip log:n -o a.npy":
        message = quick(line, status=1).err
        assert all(part in message for part in ("'01'", "'1'", "would be one number"))


def test_keys_that_are_decimals_in_one_file_and_floats_in_another(quick):
    texts = ["0.30", "0.70", "1.15", "19.99"]
    write("log/a.parquet", k=pa.array(map(Decimal, texts), pa.decimal128(5, 2)), n=[1] * 4)
    write("log/b.parquet", k=[*map(float, texts)], n=[2] * 4)
    table = aggregated(quick, "log --by k --agg n:sum")
    assert table.to_pydict() == {"k": [*map(float, texts)], "n_sum": [3] * 4}


@pytest.mark.parametrize("floats", ["f2", "f4", "f8"])
def test_decimals_beside_any_floats_are_float64_as_keys_and_as_values(quick, floats):
    write("log/a.parquet", k=[Decimal("1234567.89"), Decimal("16777217.00")], n=[1, 1])
    write("log/b.parquet", k=pa.array([2**31 - 1], pa.int32()), n=[2])
    write("log/c.parquet", k=np.ones(1, floats), n=[1])
    table = aggregated(quick, "log --by k --agg n:sum")
    assert table["k"].to_pylist() == [1, 1234567.89, 2**24 + 1, 2**31 - 1]
    table = aggregated(quick, "log --by n --agg k:first,max,nunique --overwrite")
    assert table.to_pydict() == {
        "n": [1, 2],
        "k_first": [1234567.89, 2**31 - 1],
        "k_max": [2**24 + 1, 2**31 - 1],
        "k_nunique": [3, 1],
    }


@pytest.mark.parametrize("floats", [pa.float64(), pa.float32()])
def test_decimal_keys_that_floats_would_merge_are_refused(quick, floats):
    write("log/a.parquet", k=[Decimal(2**53), Decimal(2**53 + 1)], n=[1, 1])
    write("log/b.parquet", k=pa.array([1], floats), n=[1])
    for asked in "--by k --agg n:sum", "--by n --agg k:nunique":
        message = quick(f"aggregate log {asked} -o out.parquet", status=1).err
        assert "cannot keep all labels" in message and "one type in every file" in message


@pytest.mark.parametrize(("integers", "large"), [(pa.int64(), 2**63 - 1), (pa.uint64(), 2**64 - 1)])
def test_keys_that_are_decimals_in_one_file_and_integers_in_another(quick, integers, large):
    write("log/a.parquet", k=[Decimal("1.00"), Decimal("1.50")], n=[1, 1])
    write("log/b.parquet", k=pa.array([1, large], integers), n=[2, 2])
    table = aggregated(quick, "log --by k --agg n:sum")
    assert table.to_pydict() == {"k": [1, 1.5, large], "n_sum": [3, 1, 2]}


@pytest.mark.parametrize(
    ("decimals", "integers"),
    [
        (pa.decimal128(10, 2), pa.int16()),
        (pa.decimal128(38, 20), pa.int32()),
        (pa.decimal256(60, 57), pa.int8()),
    ],
)
def test_decimals_that_hold_the_integers_beside_them_keep_their_type(quick, decimals, integers):
    write("log/a.parquet", k=pa.array([Decimal("1.5")], decimals), n=[1])
    write("log/b.parquet", k=pa.array([127], integers), n=[2])
    keys = aggregated(quick, "log --by k --agg n:sum")["k"]
    assert (keys.type, keys.to_pylist()) == (decimals, [1.5, 127])


@pytest.mark.parametrize("scale", [58, 70])
def test_decimals_with_no_room_for_the_integers_beside_them_are_refused(quick, scale):
    write("log/a.parquet", k=pa.array([Decimal("1.5")], pa.decimal256(76, scale)), n=[1])
    write("log/b.parquet", k=[127], n=[2])
    message = quick("aggregate log --by k --agg n:sum -o out.parquet", status=1).err
    assert all(part in message for part in ("decimal256", "int64", "b.parquet"))


def test_the_order_of_a_categorical_is_not_mistaken_for_that_of_its_values(quick):
    levels = ["low", "medium", "high"]
    pd.DataFrame({"k": 0, "c": pd.Categorical(levels, levels, True)}).to_parquet("a.parquet")
    line = "aggregate a.parquet --by k --agg c:max -o out.parquet"
    assert "ordered categorical, but max" in quick(line, status=1).err
    assert aggregated(quick, "a.parquet --by k --agg c:last")["c_last"].to_pylist() == ["high"]


def test_the_types_that_duckdb_writes(quick):
    query = "select 1 k, uuid() u, '[1]'::json j, to_days(d) span from range(255, 257) t(d)"
    pytest.importorskip("duckdb").sql(query).write_parquet("a.parquet")
    given, table = pq.read_table("a.parquet"), aggregated(quick, "a.parquet --by u --agg j:min")
    assert table.schema.types == [given[name].type for name in "uj"]
    assert table["u"].to_pylist() == sorted(given["u"].to_pylist())
    assert table["j_min"].to_pylist() == given["j"].to_pylist()
    line = "aggregate a.parquet --by k --agg span:min -o spans.parquet"
    assert "span is an INTERVAL" in quick(line, status=1).err
    quick("factorize a.parquet:j -o j.zarr")
    assert "aggregate takes" in quick("factorize a.parquet:u -o u.zarr", status=1).err


@pytest.mark.parametrize("rows", [0, 40])
def test_no_groups(quick, rows):
    write("a.parquet", k=pa.nulls(rows, pa.string()), x=np.ones(rows))
    table = aggregated(quick, "a.parquet --by k --agg x:mean,median --agg k:min")
    assert table.num_rows == 0
    assert table.schema.types == [pa.string(), pa.float64(), pa.float64(), pa.string()]


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("a.parquet --by k --agg x", 2, "COLUMN:REDUCER"),
        ("a.parquet --by k --agg x:mean,avg", 2, "'avg' is none of"),
        ("a.parquet --by k --agg x:sum --agg x:sum", 2, "two columns 'x_sum'"),
        ("a.parquet --agg x:sum", 2, "--by"),
        ("a.parquet --by k --agg x:sum -o out.csv", 2, ".parquet"),
        ("b.parquet --by k --agg x:sum", 1, "b.parquet: no such file"),
        ("a.parquet --by key --agg x:sum", 1, "no column 'key'; its columns are k, x"),
        ("a.parquet --by row --agg x:sum", 1, "column row: it is list"),
        ("a.parquet --by k --agg row:sum", 1, "column row: it is list"),
        ("a.parquet --by x --agg k:mean", 1, "column k: the column holds string"),
        ("a.parquet --by k --agg day:sum", 1, "column day: sum is not defined for timestamp"),
        ("a.parquet other.parquet --by k --agg x:sum", 1, "string in a.parquet, int64 in other"),
    ],
)
def test_a_bad_call_is_refused_before_a_cluster_starts(dindex, line, status, words):
    write("a.parquet", k=["a"], x=[1.0], row=[[1, 2]], day=[DAY])
    write("other.parquet", k=[1], x=[1.0])
    outcome = dindex(f"run aggregate -o out.parquet {line} --cluster no-such-config")
    assert outcome.status == status
    assert words in outcome.err
    assert sorted(path.name for path in Path().iterdir()) == ["a.parquet", "other.parquet"]


@pytest.mark.parametrize("where", ["quick", pytest.param("run", marks=pytest.mark.slow)])
@pytest.mark.parametrize("column", ["k", "x"])
def test_a_failure_in_a_task_leaves_the_old_output(request, where, column):
    run = request.getfixturevalue(where)
    write("log/a.parquet", k=[1.5], x=[1.5])
    write("log/b.parquet", **{"k": [1], "x": [1], column: [LARGE]})
    Path("out.parquet").write_text("old")
    line = "aggregate log --by k --agg x:sum -o out.parquet"
    assert "--overwrite" in run(line, status=1).err
    error = run(f"{line} --overwrite", status=1).err.splitlines()[-1]
    assert error.startswith(f"Error: column {column}: in log/b.parquet, a value does not fit")
    assert Path("out.parquet").read_text() == "old"
    assert sorted(path.name for path in Path().iterdir()) == ["log", "out.parquet"]


def test_it_is_listed(dindex):
    assert "aggregate" in dindex("run --help").out.split("Commands:")[1]


@pytest.mark.gpu
def test_on_a_gpu_cluster(dindex):
    log = {"k": drawn([*"abc", None]), "n": drawn([1, 2, LARGE, None], seed=1)}
    write("a.parquet", **log, day=drawn([DAY]))
    line = "a.parquet --by k --agg n:sum,nunique --agg day:count -o out.parquet --cluster gpu"
    outcome = dindex(f"run aggregate {line}")
    assert "on 1 GPU worker" in outcome.out, outcome.err
    expected = grouped(log, "k")["n"].agg(["sum", "nunique"]).add_prefix("n_").reset_index()
    assert pq.read_table("out.parquet", columns=[*expected]).to_pydict() == as_lists(expected)
