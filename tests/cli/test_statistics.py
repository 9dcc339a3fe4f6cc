"""``aggregate`` at the limits of its types. The oracles are Python's exact numbers, and pandas."""

import datetime
import math
import statistics
from decimal import Decimal, localcontext
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dindex._io import columns

TOP = 2**63 - 1


def write(groups, arrow_type):
    """Write lists of values, whose keys are g0, g1 and so on, in several row groups."""
    keys = [f"g{k}" for k, group in enumerate(groups) for _ in group]
    values = [x for group in groups for x in group]
    if pa.types.is_floating(arrow_type):
        values = np.array(values, columns.dtype_of(arrow_type))
    table = pa.table({"k": keys, "x": pa.array(values, arrow_type)})
    pq.write_table(table, "a.parquet", row_group_size=8)


def aggregated(call, reducers):
    call(f"aggregate a.parquet --by k --agg x:{reducers} -o out.parquet --overwrite")
    table = pq.read_table("out.parquet")
    return {r: table[f"x_{r}"].combine_chunks() for r in reducers.split(",")}


@pytest.mark.parametrize(
    ("reducer", "arrow_type", "values"),
    [
        ("sum", pa.int64(), [17 * 10**17] * 6),
        ("sum", pa.int64(), [TOP, None, 1]),
        ("sum", pa.int64(), [-TOP, -2]),
        ("sum", pa.int64(), [2**62] * 20 + [5]),
        ("sum", pa.uint64(), [2**64 - 1, 1]),
        ("sum", pa.duration("ns"), [TOP, 1, 1]),
        ("sum", pa.duration("s"), [-TOP, -1]),
        ("sum", pa.decimal256(76, 0), [10**76 - 1, 1]),
        ("prod", pa.int8(), [2] * 63),
        ("prod", pa.int64(), [-(2**63), -1]),
        ("prod", pa.int64(), [2**62] * 20),
        ("prod", pa.uint64(), [2**32, 2**32]),
    ],
)
def test_an_overflow_names_the_column_and_the_key(quick, reducer, arrow_type, values):
    write([[1], values, [2]], arrow_type)
    error = quick(f"aggregate a.parquet --by k --agg x:{reducer} -o out.parquet", status=1).err
    assert error.startswith(f"Error: column x: the {reducer}")
    assert "for the key k='g1' overflows" in error
    assert [path.name for path in Path().iterdir()] == ["a.parquet"]


def test_an_overflow_names_every_part_of_the_key(quick):
    day = datetime.date(2024, 3, 1)
    table = pa.table({"day": [day] * 43, "n": [*range(41), 37, None], "x": [TOP] * 43})
    pq.write_table(table, "a.parquet")
    line = "aggregate a.parquet --by day --by n --agg x:sum -o out.parquet"
    assert "key day=2024-03-01, n=37 overflows int64" in quick(line, status=1).err


@pytest.mark.parametrize(
    ("reducer", "arrow_type", "groups"),
    [
        ("sum", pa.int64(), [[TOP] * 20 + [-TOP] * 20 + [7], [TOP - 1, 1], [-TOP, -1], [None]]),
        ("sum", pa.uint64(), [[2**63, TOP], [0]]),
        ("prod", pa.int64(), [[2**62] * 20 + [0], [2**62, 2, -1], [TOP, -1], [None]]),
        ("prod", pa.uint64(), [[2**32 + 1, 2**32 - 1]]),
    ],
)
def test_a_total_that_fits_is_exact_whatever_its_partial_results(
    quick, reducer, arrow_type, groups
):
    write(groups, arrow_type)
    oracle = {"sum": sum, "prod": math.prod}[reducer]
    expected = [oracle(x for x in group if x is not None) for group in groups]
    assert aggregated(quick, reducer)[reducer] == pa.array(expected, arrow_type)


@pytest.mark.parametrize(("arrow_type", "top"), [(pa.int64(), TOP), (pa.uint64(), 2**64 - 1)])
def test_large_integers_keep_their_variance(quick, arrow_type, top):
    groups = [[top, top - 1, top - 5], [1, 2, 4], [0, top]]
    write(groups, arrow_type)
    expected = [float(statistics.variance(group)) for group in groups]
    assert aggregated(quick, "var")["var"].to_pylist() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_floats_near_the_top_of_their_range(quick, dtype):
    limits = np.finfo(dtype)
    shares = [[0.9, 1, 0.8], [0.9] * 21, [1] * 10 + [-1] * 10 + [0.5], [-1, -1]]
    groups = [(np.array(x) * float(limits.max)).astype(dtype).tolist() for x in shares]
    groups += [[float(limits.tiny)] * 2, [1.0, 3.0]]
    write(groups, pa.from_numpy_dtype(dtype))
    found = aggregated(quick, "mean,std,var,sum,median")
    oracles = {"mean": statistics.mean, "var": statistics.variance, "sum": sum}
    with localcontext(prec=2000):
        for reducer, oracle in (oracles | {"std": statistics.stdev}).items():
            expected = [float(oracle([*map(Decimal, group)])) for group in groups]
            expected = pytest.approx(expected, rel=30 * float(limits.eps), abs=0)
            assert found[reducer].cast(pa.float64()).to_pylist() == expected, reducer
    assert found["mean"].type == found["median"].type == pa.from_numpy_dtype(dtype)
    assert found["sum"].type == found["var"].type == pa.float64()


def test_a_float32_result_is_widened_only_if_it_must_be(quick):
    write([[3e38, 3e38, -3e38], [np.inf, 1], [np.inf, -np.inf], [np.nan]], pa.float32())
    outcome = quick("aggregate a.parquet --by k --agg x:sum,prod -o out.parquet")
    assert "x_prod: float64" in outcome.out and "x_sum" not in outcome.out
    table = pq.read_table("out.parquet")
    assert table["x_sum"].combine_chunks() == pa.array([3e38, np.inf, None, 0], pa.float32())
    assert table["x_prod"].to_pylist() == pytest.approx([-27e114, np.inf, -np.inf, 1], rel=1e-6)


def test_a_float_product_that_fits_although_its_partial_products_do_not(quick):
    groups = [[1e200, -1e200, 1e-300], [1e-200, 1e-200, 1e300], [1e300, 1e300, 0], [3, 7]]
    write([[*group, np.nan] for group in groups], pa.float64())
    expected = [float(math.prod(map(Fraction, group))) for group in groups]
    assert aggregated(quick, "prod")["prod"].to_pylist() == pytest.approx(expected, 1e-14, 0)


def test_a_float64_variance_that_fits_although_its_squares_do_not(quick):
    values = [1.2e154, -1.2e154] * 10
    write([values], pa.float64())
    assert aggregated(quick, "var")["var"][0].as_py() == pytest.approx(statistics.variance(values))


@pytest.mark.parametrize(
    ("given", "texts", "result"),
    [
        (pa.decimal128(19, 6), ["1000000000000.000001", "0.000001"], pa.decimal128(38, 6)),
        (pa.decimal128(3, 2), ["-9.99"] * 30 + ["0.01"], pa.decimal128(38, 2)),
        (pa.decimal128(38, 0), ["9" * 38] * 9 + ["-" + "9" * 38] * 8, pa.decimal128(38, 0)),
        (pa.decimal128(38, 37), ["-9." + "9" * 37] * 3, pa.decimal256(76, 37)),
        (pa.decimal256(70, 10), ["1" * 60 + ".0000000001", "-2.5"], pa.decimal256(76, 10)),
    ],
)
def test_the_sum_of_decimals_is_an_exact_decimal(quick, given, texts, result):
    values = [*map(Decimal, texts)]
    write([[None, *values], [None]], given)
    with localcontext(prec=100):
        expected = pa.array([sum(values), Decimal(0)], result)
    assert aggregated(quick, "sum")["sum"] == expected


def test_the_sum_of_decimals_whose_type_differs_between_files(quick):
    Path("log").mkdir()
    for n, x in enumerate([Decimal("0.1"), Decimal("-0.003"), TOP, None]):
        pq.write_table(pa.table({"k": [1], "x": [x]}), f"log/{n}.parquet")
    quick("aggregate log --by k --agg x:sum,count -o out.parquet")
    (row,) = pq.read_table("out.parquet").to_pylist()
    assert row == {"k": 1, "x_sum": Decimal(f"{TOP}.097"), "x_count": 3}


@pytest.mark.parametrize(
    ("arrow_type", "reducers"),
    [
        (pa.duration("s"), "sum,mean,median,std,max"),
        (pa.timestamp("ms", "Asia/Tokyo"), "mean,median,std,first"),
    ],
)
def test_durations_and_timestamps_give_what_pandas_gives(quick, arrow_type, reducers):
    write([[120, 480], [2, None, 9], [-2, -9], [7], [None], [0, 3, 6], [*range(30)]], arrow_type)
    found = aggregated(quick, reducers)
    grouped = pd.read_parquet("a.parquet").groupby("k")["x"]
    for reducer, values in found.items():
        assert values == pa.array(grouped.agg(reducer)), reducer


@pytest.mark.parametrize("arrow_type", [pa.date32(), pa.time32("ms")])
def test_the_mean_of_days_and_of_times_of_day(quick, arrow_type):
    write([[1, 2, 9], [1, 2], [None]], arrow_type)
    found = aggregated(quick, "mean,median,min")
    assert found["mean"] == pa.array([4, 1, None], arrow_type)
    assert found["median"] == pa.array([2, 1, None], arrow_type)
    assert found["min"] == pa.array([1, 1, None], arrow_type)


def test_nanoseconds_are_not_rounded(quick):
    now = 1_700_000_000_123_456_789
    groups = [[now + 3 * n for n in range(21)], [now], [TOP, TOP - 3], [-TOP, 5, 1 - TOP], [1, 2]]
    write([[*group, None, -(2**63)] for group in groups], pa.timestamp("ns"))
    found = {
        r: x.cast(pa.int64()).to_pylist() for r, x in aggregated(quick, "mean,median,std").items()
    }
    for reducer, oracle in ("mean", statistics.mean), ("median", statistics.median):
        assert found[reducer] == [int(oracle(map(Fraction, group))) for group in groups]
    assert found["std"][:3] == [int(statistics.stdev(groups[0])), None, 2]


def test_no_groups_of_decimals_or_durations(quick):
    for arrow_type, reducers in (pa.decimal128(5, 2), "sum"), (pa.duration("s"), "sum,median,std"):
        table = pa.table({"k": pa.nulls(0, pa.int8()), "x": pa.nulls(0, arrow_type)})
        pq.write_table(table, "a.parquet")
        assert not any(map(len, aggregated(quick, reducers).values()))


@pytest.mark.parametrize(
    "cluster",
    [pytest.param("suite", marks=pytest.mark.slow), pytest.param("gpu", marks=pytest.mark.gpu)],
)
def test_on_workers(request, dindex, cluster):
    if cluster == "suite":
        cluster = request.getfixturevalue("dindex_client").scheduler.address
    table = {
        "k": [1, 1],
        "price": [Decimal("1000000000000.000001"), Decimal("-0.000003")],
        "at": pa.array([2**60 + 1, 2**60 + 5], pa.timestamp("ns")),
        "size": np.float32([3e38, 3e38]),
        "n": [TOP, -1],
    }
    pq.write_table(pa.table(table), "a.parquet")
    line = f"run aggregate a.parquet --by k -o out.parquet --overwrite --cluster {cluster}"
    outcome = dindex(
        f"{line} --agg price:sum --agg at:mean,median --agg size:mean --agg n:sum,prod"
    )
    assert outcome.status == 0, outcome.err
    found = pq.read_table("out.parquet")
    assert found["price_sum"].to_pylist() == [Decimal("999999999999.999998")]
    assert found["at_mean"][0].value == found["at_median"][0].value == 2**60 + 3
    assert found["size_mean"].to_pylist() == [np.float32(3e38)]
    assert (found["n_sum"][0].as_py(), found["n_prod"][0].as_py()) == (TOP - 1, -TOP)
    pq.write_table(pa.table({"k": [1, 1], "n": [TOP, 1]}), "a.parquet")
    assert "column n: the sum for the key k=1 overflows" in dindex(f"{line} --agg n:sum").err
