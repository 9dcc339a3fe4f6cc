"""``groupby_reduce`` by xarray's ``Grouper`` objects, and with cftime dates."""

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from xarray.groupers import BinGrouper, SeasonGrouper, SeasonResampler, TimeResampler, UniqueGrouper

from dindex.xarray import groupby_reduce
from tests.places import forbid_computing
from tests.xarray.objects import DATASET, HEAT, assert_like, call, put, slow, with_kept_coords

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

BY_TIME = {
    "months": {"time": TimeResampler("MS")},
    "with empty periods": {"time": TimeResampler("5D", closed="right", label="right")},
    "seasons": {"time": SeasonGrouper(["MAM", "DJF"])},
    "complete seasons": {"time": SeasonResampler(["DJF", "MA", "MJJ", "ASON"])},
    "all seasons": {"time": SeasonResampler(["DJF", "MAM", "JJA", "SON"], drop_incomplete=False)},
    "two groupers": {"time": TimeResampler("2MS"), "station": UniqueGrouper()},
}
BINS = {
    "open on the right": BinGrouper([-50, 0, 30, 60], right=False),
    "with the lowest edge": BinGrouper([-50, 0, 30, 59.5], include_lowest=True),
    "labelled": BinGrouper([-np.inf, -60, 0, np.inf], labels=["pole", "south", "north"]),
    "repeated edges": BinGrouper([-50, 0, 0, 60], duplicates="drop"),
    "intervals": BinGrouper(pd.IntervalIndex.from_tuples([(-60, -50), (0, 30), (70, 80)])),
    "labels in order": UniqueGrouper(labels=[-50.0, 30, 60]),
}


def in_calendar(obj, calendar):
    if calendar is None:
        return obj
    pytest.importorskip("cftime")
    days = xr.date_range("2024-01-01", periods=14, freq="9D", calendar=calendar, use_cftime=True)
    return obj.assign_coords(time=days)


@pytest.mark.parametrize("calendar", [None, *slow("360_day")])
@pytest.mark.parametrize("obj", [HEAT, *slow(DATASET)], ids=["array", "dataset"])
@pytest.mark.parametrize("case", BY_TIME)
def test_resampling_and_seasons(local, case, obj, calendar):
    obj, by = in_calendar(obj, calendar), BY_TIME[case]
    reduced = (obj[name].dims[0] for name in by)
    expected = with_kept_coords(obj.groupby(by).sum(), obj, *reduced)
    assert_like(call(local, obj, by, reduce="sum"), expected)


def test_a_resample_in_a_cftime_calendar_is_that_of_xarray(local):
    x = in_calendar(HEAT, "noleap")
    actual = call(local, x, {"time": TimeResampler("MS")}, reduce="max")
    assert_like(actual, x.resample(time="MS").max())


@pytest.mark.parametrize("case", BINS)
def test_every_option_of_bins(local, case):
    """The labels are lazy, or on the GPU, where the data is."""
    x = HEAT.assign_coords(level=("lat", [60, 30, 0, -50.0], {"units": "m"}))
    expected = x.groupby(level=BINS[case]).sum()
    x = x.assign_coords(level=put(local, x["level"]).variable)
    assert_like(call(local, x, {"level": BINS[case]}, reduce="sum"), expected)


@pytest.mark.parametrize("right", [True, False])
def test_a_number_of_bins_leaves_the_grouper_as_it_was(eager, right):
    grouper = BinGrouper(3, right=right, precision=1)
    x = HEAT.assign_coords(region=put(eager, HEAT["region"]).variable)
    actual = call(eager, x, {"region": grouper}, reduce="sum")
    assert grouper.bins == 3
    assert_like(actual, HEAT.groupby(region=grouper).sum())


def test_bins_that_hold_nothing_are_nan():
    assert groupby_reduce(HEAT, "lat", bins=[100, 200], reduce="sum").isnull().all()


def test_overlapping_seasons_are_refused_by_name():
    with pytest.raises(ValueError, match=r"seasons \['DJFM', 'MAMJ'\] of 'time' overlap"):
        groupby_reduce(HEAT, {"time": SeasonGrouper(["DJFM", "MAMJ"])}, reduce="sum")


def with_cftime_variable(chunks):
    cftime = pytest.importorskip("cftime")
    days = [(2, 27), (3, 1), (12, 31), (1, 2), (1, 1)]
    seen = [cftime.DatetimeNoLeap(2000, month, day) for month, day in days]
    variables = {"seen": ("row", seen), "note": ("row", np.array([*"abcde"], object))}
    obj = xr.Dataset(variables, {"key": ("row", [0, 0, 2, 2, 2])})
    return obj, obj.assign(obj.chunk(chunks).drop_vars("key").data_vars) if chunks else obj


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize("reduce", ["max", "count", *slow("min", "first", "last")])
def test_cftime_variables_are_picked_and_counted(chunks, reduce):
    obj, given = with_cftime_variable(chunks)
    with forbid_computing():
        actual = groupby_reduce(given, "key", reduce=reduce)
    expected = getattr(obj.groupby("key"), reduce)()
    xr.testing.assert_identical(actual.compute(scheduler="synchronous"), expected)


@pytest.mark.parametrize("chunks", [None, 2])
@pytest.mark.parametrize(
    ("reduce", "second"),
    [("mean", "05-02 16"), pytest.param("median", "01-02 00", marks=pytest.mark.slow)],
)
def test_cftime_variables_are_averaged_in_their_calendar(chunks, reduce, second):
    _, given = with_cftime_variable(chunks)
    with dask.config.set(scheduler="synchronous"):
        actual = groupby_reduce(given, "key", groups=[0, 1, 2], reduce=reduce).compute()
    assert [*actual.data_vars] == ["seen"]
    found = [*map(str, actual["seen"].values)]
    assert found == ["2000-02-28 00:00:00", "nan", f"2000-{second}:00:00"]


def test_strings_in_an_array_have_no_mean():
    obj, _ = with_cftime_variable(None)
    with pytest.raises(TypeError, match="not a str"):
        groupby_reduce(obj["note"], "key", reduce="mean")


@pytest.mark.parametrize("grouper", [TimeResampler("MS"), SeasonResampler(["JFM", "AMJ", "JAS"])])
def test_the_first_period_reads_only_its_own_chunk(grouper):
    reads = []
    x = xr.DataArray(np.arange(220.0), {"time": pd.date_range("2024", periods=220)})
    data = x.chunk(time=100).data.map_blocks(lambda b: reads.append(b[0]) or b, meta=np.empty(0))
    first = groupby_reduce(x.copy(data=data), {"time": grouper}, reduce="sum")[0]
    assert first.compute(scheduler="synchronous") == x.groupby(time=grouper).sum()[0]
    assert reads == [0]


def test_a_resample_of_many_small_chunks_has_several_periods_in_each():
    x = xr.DataArray(np.arange(700.0), {"time": pd.date_range("2024", periods=700)})
    actual = groupby_reduce(x.chunk(time=2), {"time": TimeResampler("7D")}, reduce="sum")
    assert actual.data.npartitions == 70
    assert_like(actual.compute(scheduler="synchronous"), x.resample(time="7D").sum())


@pytest.mark.parametrize(
    ("reduce", "options"), [("sum", {}), ("sum", {"min_count": 2}), ("prod", {}), ("mean", {})]
)
def test_a_scalar_variable_is_reduced_as_one_value(reduce, options):
    scalars = {"height": 2.0, "missing": np.nan, "level": np.int8(3)}
    obj = xr.Dataset({"rain": ("day", [1.0, 2.0, 4.0]), **scalars}, {"city": ("day", [0, 1, 0])})
    with xr.set_options(use_flox=False):
        expected = getattr(obj.groupby("city"), reduce)(**options)
    found = groupby_reduce(obj, "city", reduce=reduce, **options)
    xr.testing.assert_identical(found, expected)
    assert found.dtypes == expected.dtypes


@pytest.mark.parametrize(
    "groups",
    [["a", np.nan], [1, 2**63 + 1], [*pd.date_range("2020", periods=2, tz="Europe/Paris")]],
    ids=["a missing string", "huge integers", "dates in a time zone"],
)
@pytest.mark.filterwarnings("ignore:.*it is read as UTC")
def test_listed_groups_keep_their_values(groups):
    index = pd.Index(groups)
    obj = xr.DataArray([1.0, 2.0], coords={"label": ("x", index.to_numpy())}, dims="x")
    result = groupby_reduce(obj, "label", reduce="sum", groups=groups)
    pd.testing.assert_index_equal(result.indexes["label"], index.rename("label"))
