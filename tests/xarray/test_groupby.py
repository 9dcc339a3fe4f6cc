"""``groupby_reduce`` against xarray's own group-by, without flox."""

import subprocess
import sys
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.groupers import BinGrouper, UniqueGrouper

from dindex.xarray import groupby_reduce
from tests.asserts import assert_same
from tests.places import forbid_computing
from tests.xarray.objects import DATASET, HEAT, assert_like, call, put, slow, with_kept_coords

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EDGES = [-90, -45, -44, 0, 30]


@pytest.mark.parametrize(
    "reduce",
    [
        "sum",
        "count",
        "max",
        *slow("prod", "mean", "var", "std", "min", "median", "first", "last", "any", "all"),
    ],
)
def test_every_reducer(local, reduce):
    expected = getattr(HEAT.groupby("time.month"), reduce)()
    actual = call(local, HEAT, "time.month", reduce=reduce)
    assert_like(actual, expected)
    assert actual.dtype == expected.dtype


@pytest.mark.parametrize("obj", [HEAT, DATASET], ids=["array", "dataset"])
@pytest.mark.parametrize(
    "by",
    [
        "time.season",
        "region",
        *slow("station", "lat", "lon", "station time.month", "region time.month"),
    ],
)
def test_names_and_order(local, obj, by):
    # By a whole dimension, xarray keeps the coordinates along it for an array, but not a dataset.
    obj = obj.reset_coords(drop=True) if by in obj.dims else obj
    assert_like(call(local, obj, *by.split(), reduce="sum"), obj.groupby(by.split()).sum())


@pytest.mark.parametrize("reduce", ["count", *slow("mean", "std", "max")])
@pytest.mark.parametrize("dim", ["lon", *slow(["lat", "lon"], ...)])
def test_further_dimensions(local, dim, reduce):
    every = dim if dim is ... else ["time", *np.atleast_1d(dim).tolist()]
    expected = getattr(DATASET.groupby("time.month"), reduce)(every)
    assert_like(call(local, DATASET, "time.month", reduce=reduce, dim=dim), expected)


@pytest.mark.parametrize("reduce", ["sum", *slow("count", "max")])
@pytest.mark.parametrize("bins", [EDGES, *slow(5)])
def test_an_empty_bin_is_nan(local, bins, reduce):
    expected = getattr(DATASET.groupby_bins("lat", bins), reduce)()
    assert_like(call(local, DATASET, "lat", bins=bins, reduce=reduce), expected)


def test_labels_that_live_with_the_data(trial_place):
    place = trial_place
    region, level = DATASET["region"].reset_coords(drop=True), DATASET["height"].rename("level")
    expected = HEAT.assign_coords(level=level).groupby(
        region=UniqueGrouper(), level=BinGrouper([-3, 0, 3, 9])
    )
    options = {"groups": {"region": [5, 3, 1]}, "bins": {"level": [-3, 0, 3, 9]}}
    actual = call(place, HEAT, put(place, region), put(place, level), reduce="count", **options)
    assert_like(actual, expected.count().reindex(region=[5, 3, 1]))


@pytest.mark.slow
def test_an_unnamed_by_in_another_order(eager):
    by = (DATASET["visits"] > 0).rename(None)
    for reduce in "first", "mean":
        expected = getattr(HEAT.groupby(by), reduce)()
        assert_like(call(eager, HEAT, put(eager, by), reduce=reduce), expected)


@pytest.mark.parametrize("q", [*slow(0.25), [0.9, 0.5]])
@pytest.mark.parametrize("by", [["time.month"], *slow(["region"], ["station", "time.month"])])
@pytest.mark.parametrize("obj", [HEAT, DATASET.assign(scalar=3.0)], ids=["array", "dataset"])
def test_quantiles(obj, by, q):
    assert_like(groupby_reduce(obj, *by, reduce="quantile", q=q), obj.groupby(by).quantile(q))


@pytest.mark.slow
def test_options(local):
    expected = HEAT.groupby("station").var(ddof=1, skipna=False)
    assert_like(call(local, HEAT, "station", reduce="var", ddof=1, skipna=False), expected)
    visits = DATASET["visits"]
    filled = call(local, visits, "time.month", groups=[12, 1], reduce="sum", fill_value=-1)
    assert filled.dtype == visits.dtype
    assert filled.values.tolist() == [[-1] * 4, visits[:4].sum("time").values.tolist()]


@pytest.mark.parametrize("dim", [[], *slow(["lat"])])
@pytest.mark.parametrize("along", [["lat"], *slow(["time"], ["lon", "time", "lat"])])
def test_weights_on_any_dimensions(local, along, dim):
    shape = [HEAT.sizes[name] for name in along]
    weights = xr.DataArray(np.random.default_rng(1).random(shape), dims=along)

    def summed(x):
        return x.groupby("time.month").sum(["time", *dim])

    expected = summed(HEAT * weights) / summed(HEAT.notnull() * weights)
    actual = call(local, HEAT, "time.month", reduce="mean", dim=dim, weights=put(local, weights))
    xr.testing.assert_allclose(actual, expected)


def test_skipna_of_none_skips_as_in_xarray():
    expected = HEAT.groupby("time.month").sum(skipna=None)
    assert_like(groupby_reduce(HEAT, "time.month", reduce="sum", skipna=None), expected)


def by_letter(values, chunks, reduce, **options):
    """Of a group of three values, and one of the rest."""
    letters = ["a"] * 3 + ["b"] * (len(values) - 3)
    x = xr.DataArray(values, {"letter": ("row", letters)}, "row")
    x = x.copy(data=x.variable.chunk(chunks).data) if chunks else x
    with forbid_computing():
        result = groupby_reduce(x, "letter", reduce=reduce, **options)
    return result.compute(scheduler="synchronous").values


@pytest.mark.parametrize("chunks", [None, 2])
def test_a_mean_of_dates_is_right_however_far_apart_they_are(chunks):
    dates = np.array(["1700", "NaT", "2200", "2024-05-06T07:08:09.123456789"], "M8[ns]")
    middle = dates[0] + (np.datetime64("2200", "s") - np.datetime64("1700", "s")) // 2
    assert_same(by_letter(dates, chunks, "mean"), np.array([middle, dates[3]]))


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize(
    ("reduce", "options", "expected"),
    [
        ("sum", {}, [2**53 + 3, 7]),
        pytest.param("sum", {"skipna": False}, ["NaT", 7], marks=pytest.mark.slow),
        pytest.param("median", {}, [2**52 + 1, 7], marks=pytest.mark.slow),
        pytest.param("quantile", {"q": [0]}, [[1], [7]], marks=pytest.mark.slow),
    ],
)
def test_durations(chunks, reduce, options, expected):
    durations = np.array([2**53 + 2, "NaT", 1, 7], "m8[ns]")
    found = by_letter(durations, chunks, reduce, **options)
    assert_same(found, np.array(expected, "m8[ns]"))


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize("dtype", ["U2", *slow(object)])
def test_strings_are_picked(chunks, dtype):
    words = np.array(["b", "zz", "a", "c"], dtype)
    assert by_letter(words, chunks, "max").tolist() == ["zz", "c"]
    assert by_letter(words, chunks, "max", groups=["b", "x"])[0] == "c"


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [None, 5])
def test_dates_and_strings_among_the_variables(chunks):
    times = DATASET["time"]
    seen = times.where(times.dt.day > 5).variable
    obj = DATASET.assign(seen=seen, note=("time", [*"abcdefghijklmn"]), owner=("lon", [*"xyz"]))
    given, bins = (
        obj.chunk(chunks) if chunks else obj,
        pd.date_range("2023-12", periods=5, freq="MS"),
    )
    for reduce in "mean", "count":
        with dask.config.set(scheduler="synchronous"):
            actual = groupby_reduce(given, "time", bins=bins - pd.Timedelta("1D"), reduce=reduce)
            expected = getattr(obj.groupby_bins("time", bins - pd.Timedelta("1D")), reduce)()
            xr.testing.assert_allclose(actual.compute(), expected)
    with pytest.raises(TypeError, match="variable 'seen'"):
        groupby_reduce(given, "time.month", reduce="sum")


def test_the_first_of_a_categorical():
    assert by_letter(pd.Categorical([None, "q", "p", "p"]), None, "first").tolist() == ["q", "p"]


def test_a_variable_to_group_by_becomes_the_coordinate():
    obj = DATASET[["heat"]].assign(kind=("time", pd.Categorical([*"ba"] * 7, ["b", "a"])))
    assert_like(groupby_reduce(obj, "kind", reduce="max"), obj.groupby("kind").max())


@pytest.mark.parametrize(
    ("by", "options", "error", "words"),
    [
        ([], {}, TypeError, "at least one"),
        (["depth"], {}, KeyError, "depth"),
        ([np.arange(4)], {}, TypeError, "name or a DataArray"),
        ([HEAT["lat"][::-1]], {}, ValueError, "coordinates of obj"),
        ([xr.DataArray([1], dims="z")], {}, ValueError, "dimension 'z'"),
        ([HEAT["region"].chunk()], {}, ValueError, "pass groups"),
        ([HEAT["station"].rename("lat")], {}, ValueError, "two dimensions 'lat'"),
        (["lat", "station"], {"groups": [1]}, TypeError, "dict by name"),
        (["lat"], {"bins": {"lon": EDGES}}, ValueError, "bins names 'lon'"),
        (["lat"], {"bins": EDGES, "groups": [1]}, ValueError, "both"),
        (["lat"], {"bins": EDGES[::-1]}, ValueError, "increase"),
        (["lat"], {"groups": [0, 0]}, ValueError, "distinct"),
        (["lat"], {"dim": "z"}, ValueError, "dim names 'z'"),
        (["lat"], {"weights": np.ones(4)}, TypeError, "DataArray"),
        (["lat"], {"axis": 1}, TypeError, "no axis"),
        (["lat"], {"reduce": "mean", "min_count": 1}, TypeError, "min_count is for sum and prod"),
        (["lat"], {"min_count": -1}, ValueError, "0 or more"),
        (["lat"], {"reduce": ()}, ValueError, "at least one reducer"),
        (["lat"], {"reduce": ("sum", "max"), "q": 0.5}, TypeError, "'q'"),
        ([UniqueGrouper()], {}, TypeError, "name of its labels"),
        ([{"time": "MS"}], {}, TypeError, "needs a Grouper"),
        ([{"lat": UniqueGrouper()}], {"bins": EDGES}, ValueError, "both a Grouper and bins"),
        (["lat"], {"reduce": "mode"}, ValueError, "reduce must be"),
        (["lat"], {"reduce": "quantile"}, TypeError, "'q'"),
    ],
)
def test_bad_calls(by, options, error, words):
    with pytest.raises(error, match=words):
        groupby_reduce(HEAT, *by, **{"reduce": "sum"} | options)


def test_dindex_alone_never_imports_xarray():
    code = "import sys, dindex; dindex.factorize; sys.exit('xarray' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.parametrize("reduce", ["max", "first", "sum", *slow("min", "last", "prod")])
@pytest.mark.parametrize("large", [2**53 + 1, *slow(2**63 - 1, 2**64 - 1)])
def test_integers_that_float64_would_round_ask_for_a_fill_value(local, reduce, large):
    by = put(local, xr.DataArray([0], dims="row", name="by"))
    options = {"reduce": reduce, "groups": [0, 1]}
    x = xr.DataArray([large], dims="row")
    with pytest.raises(ValueError, match=f"{large}.*fill_value"):
        call(local, x, by, **options)
    assert call(local, x, by, fill_value=0, **options).values.tolist() == [large, 0]
    assert_same(call(local, x * 0 + 2**60, by, **options).values, [2**60, np.nan])


@pytest.mark.parametrize("skipna", [None, True, *slow(False)])
@pytest.mark.parametrize("reduce", ["sum", *slow("prod")])
def test_min_count(local, reduce, skipna):
    options = {"min_count": 4, "skipna": skipna}
    expected = getattr(DATASET.groupby("time.month"), reduce)(**options)
    actual = call(local, DATASET, "time.month", reduce=reduce, **options)
    assert_like(actual, expected)
    assert actual.dtypes == expected.dtypes


def test_min_count_keeps_integers_with_a_fill_value(local):
    x = xr.DataArray([2**53 + 1, 2, 5], {"key": ("row", [0, 0, 1])}, "row")
    options = {"reduce": "sum", "min_count": 2, "skipna": True}
    assert call(local, x, "key", fill_value=-1, **options).values.tolist() == [2**53 + 3, -1]
    with pytest.raises(ValueError, match="fill_value"):
        call(local, x, "key", **options)


@pytest.mark.parametrize(
    "names", [("sum", "count", "max"), *slow(("std", "quantile", "any", "first", "sum", "median"))]
)
def test_several_reducers_each_take_their_own_options(local, names):
    own = {"sum": {"min_count": 3}, "std": {"ddof": 1}, "quantile": {"q": [0.2, 0.5]}}
    options = {k: v for name in names for k, v in own.get(name, {}).items()}
    obj = DATASET.drop_vars("height")  # xarray has no first of a variable that lacks time.
    results = call(local, obj, "time.month", reduce=names, **options)
    for name, actual in zip(names, results, strict=True):
        assert_like(actual, getattr(obj.groupby("time.month"), name)(**own.get(name, {})))


def test_several_reducers_read_each_chunk_once():
    reads = []
    x = HEAT.chunk(time=5)
    x = x.copy(data=x.data.map_blocks(lambda b: reads.append(1) or b, meta=np.empty((0, 0, 0))))
    results = groupby_reduce(x, "time.month", reduce=("sum", "count", "max"))
    dask.compute(*results, scheduler="synchronous")
    assert len(reads) == 3


def test_weights_go_to_the_reducers_that_take_them():
    weights = HEAT["lat"].reset_coords(drop=True)
    total, most = groupby_reduce(HEAT, "time.month", reduce=("sum", "max"), weights=weights)
    xr.testing.assert_allclose(total, (HEAT * weights).groupby("time.month").sum())
    assert_like(most, HEAT.groupby("time.month").max())


@pytest.mark.parametrize("along", ["time", "lon"])
def test_a_categorical_variable_is_left_out_of_a_sum(along):
    kinds = pd.Categorical(np.arange(DATASET.sizes[along]) % 2)
    obj = DATASET[["heat"]].assign(kind=(along, kinds))
    assert_like(groupby_reduce(obj, "time.month", reduce="sum"), obj.groupby("time.month").sum())


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_dates_in_a_time_zone_are_left_out_of_arithmetic(reduce):
    obj = DATASET[["heat"]].assign(seen=("time", DATASET.indexes["time"].tz_localize("UTC")))
    expected = getattr(obj.groupby("time.month"), reduce)()
    assert_like(groupby_reduce(obj, "time.month", reduce=reduce), expected)


@pytest.mark.parametrize(("dim", "labels"), [("lon", [4, 2, 4]), ("lat", [4, 2, 4, 1])])
def test_an_index_variable_can_be_a_by(local, dim, labels):
    by = xr.IndexVariable(dim, labels)
    expected = with_kept_coords(HEAT.groupby(by).sum(), HEAT, dim)
    assert_like(call(local, HEAT, by, reduce="sum"), expected)
    with pytest.raises(ValueError, match="lengths"):
        groupby_reduce(HEAT, by[1:], reduce="sum")


def test_a_mean_of_dates_in_a_time_zone_is_in_utc():
    seen = pd.to_datetime(["2024-01-01 01:00", "2024-01-01 03:00"]).tz_localize("Europe/Oslo")
    with pytest.warns(UserWarning, match="read as UTC"):
        mean = groupby_reduce(
            xr.DataArray(seen, {"key": ("row", [0, 0])}, "row"), "key", reduce="mean"
        )
    assert mean.values == np.datetime64("2024-01-01T01:00")


def test_listed_strings_keep_their_dtype():
    by = {"station": UniqueGrouper(labels=["a", "b"])}
    actual, expected = groupby_reduce(HEAT, by, reduce="sum"), HEAT.groupby(by).sum()
    assert actual["station"].dtype == expected["station"].dtype


def test_a_coordinate_that_holds_a_multiindex_gives_its_levels(local):
    days = HEAT.indexes["time"]
    pairs = pd.MultiIndex.from_arrays([days.year, days.month], names=["year", "month"])
    x = HEAT.assign_coords(period=("time", pairs))
    actual = call(local, x, "period", reduce="sum")
    assert actual.indexes["period"].names == ["year", "month"]
    assert_like(actual, with_kept_coords(x.groupby("period").sum(), x, "time"))


@pytest.mark.parametrize("obj", [HEAT, DATASET[["heat"]]], ids=["array", "dataset"])
@pytest.mark.parametrize("rows", [[0, 1, 2, 3], [3, 0, 3, 1, 0]])
def test_a_multiindex_can_be_a_by(local, obj, rows):
    obj = obj.reset_coords(drop=True).stack(cell=["lat", "lon"]).isel(cell=rows)
    expected = with_kept_coords(obj.groupby("cell").sum(), obj, "cell")
    for by in "cell", obj["cell"], obj.indexes["cell"]:
        assert_like(call(local, obj, by, reduce="sum"), expected)
    assert_like(
        call(local, obj, "lat", reduce="sum"),
        with_kept_coords(obj.groupby("lat").sum(), obj, "cell"),
    )
