"""``factorize`` and ``index_of`` for labels of every kind, against plain loops."""

import datetime
from decimal import Decimal

import dask
import dask.dataframe as dd
import ml_dtypes
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import dindex as dx
from benchmarks.harness.memory import largest_task
from tests.asserts import assert_same
from tests.places import chunked, hide_sizes, to_numpy

WORDS = ["b", "", "a", "a\0b", "a\0c", "B", "é", "\uffff", "\U0001f600", "ab"]
FLOATS = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.5, -1.5, -2.0]


def floats(dtype):
    tiny = np.array([1, 2], f"i{np.dtype(dtype).itemsize}").view(dtype)
    return np.concatenate([np.array(FLOATS, dtype), tiny, -tiny])


NUMBERS = {
    "bool": np.array([True, False]),
    "int8": np.array([-128, 127, -1, 0], "int8"),
    "int64": np.array([-(2**63), 2**63 - 1, -1, 0, 2**53, 2**53 + 1]),
    "uint64": np.array([2**64 - 1, 2**63, 0, 5], "uint64"),
    **{name: floats(name) for name in ("float16", "float32", "float64")},
    "bfloat16": floats(ml_dtypes.bfloat16),
}
ON_THE_HOST = {
    "big-endian": floats("f8").astype(">f8"),
    "dates": np.array(["2024-02-29", "NaT", "1969-12-31", "1970-01-01"], "M8[D]"),
    "durations": np.array([-1, "NaT", 0, 7], ">m8[s]"),
    "unicode": np.array(WORDS),
    "big-endian unicode": np.array(WORDS, ">U3"),
    "bytes": np.array([word.encode() for word in WORDS]),
    "objects": np.array([*WORDS, "a\0", None, np.nan, pd.NA], object),
    "StringDType": np.array([*WORDS, None], np.dtypes.StringDType(na_object=None)),
}
POOLS = NUMBERS | ON_THE_HOST
ON_THE_CPU = pytest.mark.parametrize("local", ["numpy", "dask"], indirect=True)


@pytest.fixture(autouse=True)
def several_owners():
    with dask.config.set({"dindex.max-task-bytes": 1536}):
        yield


def drawn(pool, shape=60, seed=0):
    return pool[np.random.default_rng(seed).integers(0, len(pool), shape)]


def plain(x):
    """Python values, with None for a missing one."""
    values = x.astype(float) if x.dtype.name == "bfloat16" else x
    return [None if pd.isna(value) else value for value in values.ravel().tolist()]


def numbered(*columns):
    rows = list(zip(*columns, strict=True))
    keys = sorted({row for row in rows if None not in row})
    parts = [[key[k] for key in keys] for k in range(len(columns))]
    return [keys.index(row) if row in keys else -1 for row in rows], parts


def assert_factorized(result, *columns):
    ids, uniques = result
    uniques = uniques if len(columns) > 1 else (uniques,)
    expected_ids, expected = numbered(*map(plain, columns))
    assert_same(ids, np.array(expected_ids, "int64").reshape(columns[0].shape))
    assert type(uniques) is tuple
    assert [plain(part) for part in uniques] == expected
    for part, column in zip(uniques, columns, strict=True):
        assert part.dtype == (
            column.dtype if column.dtype.isnative else column.dtype.newbyteorder()
        )


def on_host(local, function, *arrays, **options):
    """``Place.run`` asks each dtype for another byte order, which strings of any length refuse."""
    result = function(*(local.put(x, 7) for x in arrays), **options)
    return dask.compute(result, scheduler="synchronous")[0]


@pytest.mark.parametrize("name", NUMBERS)
def test_factorize_numbers(local, name):
    labels = drawn(NUMBERS[name], (12, 10))[:, ::2]
    assert_factorized(local.call(dx.factorize, local.put(labels, 4)), labels)


@ON_THE_CPU
@pytest.mark.parametrize("name", ON_THE_HOST)
@pytest.mark.parametrize("shape", [(12, 10), (0, 2)])
def test_factorize_dates_and_strings(local, name, shape):
    labels = drawn(ON_THE_HOST[name], shape)[:, ::2]
    assert_factorized(on_host(local, dx.factorize, labels), labels)


@pytest.mark.parametrize("distinct", [3, 3000, 10**6])
@pytest.mark.parametrize("dtype", ["int32", "uint64"])
def test_factorize_many_sparse_integers(eager, dtype, distinct):
    pool = np.random.default_rng(0).integers(0, 2**64, distinct, "uint64").astype(dtype)
    labels = drawn(pool, 100_000)
    uniques, ids = np.unique(labels, return_inverse=True)
    for actual, expected in zip(eager.run(dx.factorize, labels), (ids, uniques), strict=True):
        assert_same(actual, expected)


def test_labels_that_only_look_sorted_and_dense():
    labels = np.arange(1000)
    labels[501] = -(10**15)
    assert_factorized(dx.factorize(labels), labels)


def test_factorize_several_columns(trial_place):
    names = "int8", "float32", "uint64"
    columns = [drawn(NUMBERS[name], 24, seed) for seed, name in enumerate(names)]
    given = [trial_place.put(x, 9 + k) for k, x in enumerate(columns)]
    assert_factorized(trial_place.call(dx.factorize, *given), *columns)


@ON_THE_CPU
def test_strings_and_dates_among_several_columns(local):
    names = "objects", "dates", "unicode", "bool"
    columns = [drawn(POOLS[name], (8, 5), seed) for seed, name in enumerate(names)]
    assert_factorized(on_host(local, dx.factorize, *columns), *columns)


@pytest.mark.parametrize("strings", [np.asarray, lambda x: pa.array(x, from_pandas=True)])
def test_ids_follow_the_numbers_while_strings_and_dates_stay_on_the_host(local, strings):
    columns = [drawn(POOLS[name], 30, k) for k, name in enumerate(["objects", "int8", "dates"])]
    ids, uniques = dx.factorize(strings(columns[0]), local.put(columns[1], 9), columns[2])
    names, days = dask.compute(uniques[0], uniques[2], scheduler="synchronous")
    assert_factorized((local.get(ids), (names, local.get(uniques[1]), days)), *columns)


@pytest.mark.slow
def test_staged_routes_and_unknown_sizes(lazy):
    columns = drawn(np.arange(90.0), 120), drawn(NUMBERS["int8"], 120, 1)
    given = [hide_sizes(lazy.put(x, 16)) for x in columns]
    with dask.config.set({"dindex.max-fan-out": 2}):
        assert_factorized(lazy.call(dx.factorize, *given), *columns)
        vocabulary = np.arange(100.0)[::-1].copy()
        found = lazy.call(dx.index_of, given[0], hide_sizes(lazy.put(vocabulary, 16)))
    assert_same(found, 99 - columns[0].astype("int64"))


def test_nothing_but_missing_labels(local):
    labels, other = np.full(50, np.nan), np.arange(50)
    assert_factorized(local.call(dx.factorize, local.put(labels, 9)), labels)
    both = local.put(other, 9), local.put(labels, 9)
    assert_factorized(local.call(dx.factorize, *both), other, labels)


LARGE = 2**53 + 1
COLUMNS = {
    "list": (["b", None, "a", np.nan, "b"], "b a"),
    "list of integers": ([LARGE, None, LARGE - 1, np.nan, LARGE], None),
    "list of hashes": ([2**64 - 1, None, 1, np.nan, 2**64 - 1], [2**64 - 1, 1]),
    "integers as objects": (np.array([LARGE, None, LARGE - 1, pd.NA, LARGE], object), None),
    "str": (pd.Series(["b", None, "a", None, "b"], dtype="str"), "b a"),
    "object": (pd.Index(["b", pd.NA, "a", None, "b"], dtype=object), "b a"),
    "categorical": (pd.Categorical(["b", None, "a", None, "b"], ["c", "b", "a"]), "b a"),
    "Int64": (pd.Series([LARGE, None, LARGE - 1, None, LARGE], dtype="Int64"), None),
    "named": (xr.DataArray(pd.array([LARGE, None, LARGE - 1, None, LARGE], "Int64")), None),
    "boolean": (pd.array([True, None, False, None, True]), [True, False]),
    "bools as objects": (pd.Series([True, None, False, None, True]), [True, False]),
    "Float32": (pd.array([2.5, None, -1, None, 2.5], "Float32"), [2.5, -1]),
    "chunks": (pa.chunked_array([["b", None], [], ["a", None, "b"]], pa.string()), "b a"),
    "views": (pa.array(["b", None, "a", None, "b"], pa.string_view()), "b a"),
    "slice": (pa.array(["c", "b", None, "a", None, "b"])[1:], "b a"),
    "binary": (pa.array([b"\xff", None, b"a", None, b"\xff"]), [b"\xff", b"a"]),
    "decimals": (pa.array([Decimal(10), None, Decimal(-9), None, Decimal(10)]), [10, -9]),
    "dictionary": (
        pa.DictionaryArray.from_arrays([0, 1, 2, None, 3], ["b", None, "a", "b"]),
        "b a",
    ),
    "dictionaries": (
        pa.chunked_array(
            [pa.array(x).dictionary_encode() for x in (["b", None], ["a", None, "b"])]
        ),
        "b a",
    ),
    "days": (
        pa.array([1, None, -1, None, 1], pa.date32()),
        [datetime.date(1970, 1, 2), datetime.date(1969, 12, 31)],
    ),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_columns_with_nulls(name):
    column, values = COLUMNS[name]
    high, low = values.split() if isinstance(values, str) else values or (LARGE, LARGE - 1)
    ids, uniques = dx.factorize(column)
    assert (ids.tolist(), uniques.tolist()) == ([1, -1, 0, -1, 1], [low, high])
    assert dx.index_of(column, uniques[::-1], mode="fill").tolist() == [0, -1, 1, -1, 0]
    with pytest.raises(KeyError, match="position 1"):
        dx.index_of(column, uniques)


def test_a_column_as_the_vocabulary(local):
    vocabulary = pd.array([LARGE, None, 3, LARGE - 1], "Int64")
    labels = np.array([3, LARGE - 1, 0, LARGE])
    assert_same(local.run(dx.index_of, labels, vocabulary, mode="fill"), [2, 3, -1, 0])
    assert dx.index_of(pa.array(["a", "c"]), pd.Index(["c", "b", "a"])).tolist() == [2, 0]


@pytest.mark.filterwarnings("ignore:Dask currently has limited support")
def test_strings_of_a_dask_dataframe():
    column = dd.from_pandas(pd.Series(["b", None, "a", "b"]), npartitions=2).to_dask_array()
    ids, uniques = dask.compute(*dx.factorize(column), scheduler="synchronous")
    assert (ids.tolist(), uniques.tolist()) == ([1, -1, 0, 1], ["a", "b"])


@pytest.mark.parametrize(
    "labels",
    [
        ["a", 1],
        ["a", b"a"],
        [2**53 + 1, 0.5],
        [2**63, -1],
        [2**63, 0.5],
        [2**63, np.float32(0.5), None],
        [pd.Timestamp(1), pd.Timestamp(2)],
        np.array(["a", 1], object),
        np.array([1j]),
        pa.array([[1], [2, 3]]),
        pd.period_range("2024-01", periods=2, freq="M"),
    ],
)
def test_labels_with_no_one_order_are_refused(labels):
    with pytest.raises(TypeError, match="labels"):
        dx.factorize(labels)


def test_columns_must_line_up():
    with pytest.raises(ValueError, match=r"more\[0\] has shape \(3,\)"):
        dx.factorize([1, 2], [1, 2, 3])
    square = xr.DataArray(np.eye(2), dims=("x", "y"))
    with pytest.raises(ValueError, match="transpose"):
        dx.factorize(square, square.T)
    words, numbers = chunked(np.array([*"abc"]), 2), chunked(np.arange(3), ((1, 2),))
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        dx.factorize(hide_sizes(words), hide_sizes(numbers))[0].compute(scheduler="synchronous")


def test_a_chunk_that_is_finer_than_its_array_is_refused():
    labels = chunked(np.array([1.0, 1 + 1e-12]), 2).map_blocks(np.asarray, dtype="float32")
    with pytest.raises(TypeError, match="chunk of float64"):
        dx.factorize(labels)[0].compute(scheduler="synchronous")


def positions(labels, vocabulary, fill):
    known = plain(vocabulary)
    found = [known.index(x) if x is not None and x in known else fill for x in plain(labels)]
    return np.array(found, "int64").reshape(labels.shape)


def some_of(pool):
    """Two in three of the distinct values, in no order."""
    values = plain(pool)
    return pool[[k for k, x in enumerate(values) if values.index(x) == k and k % 3 != 1]]


@pytest.mark.parametrize("name", NUMBERS)
def test_index_of_compares_any_two_dtypes_exactly(eager, name):
    near = np.array([2.0**53, 2.0**63, 2.0**64, -(2.0**63), 255, 1, 0.1, 5, -1, 128])
    for pool in *NUMBERS.values(), near:
        for labels, vocabulary in (pool, some_of(NUMBERS[name])), (NUMBERS[name], some_of(pool)):
            found = eager.run(dx.index_of, labels, vocabulary, mode="fill", fill_value=-7)
            assert_same(found, positions(labels, vocabulary, -7))


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_index_of_in_a_large_vocabulary(trial_place, dtype):
    vocabulary = np.random.default_rng(0).permutation(100) * 3
    labels = drawn(np.arange(-5, 305), (10, 8)).astype(dtype)
    given = trial_place.put(labels, 5), trial_place.put(vocabulary, 30)
    found = trial_place.call(dx.index_of, *given, mode="fill")
    assert_same(found, positions(labels, vocabulary, -1))


@ON_THE_CPU
@pytest.mark.parametrize(
    ("labels", "vocabulary"),
    [
        *((name, name) for name in ON_THE_HOST),
        ("objects", "unicode"),
        ("unicode", "StringDType"),
        ("big-endian unicode", "unicode"),
    ],
)
def test_index_of_dates_and_strings(local, labels, vocabulary):
    labels, vocabulary = drawn(POOLS[labels], 30), some_of(POOLS[vocabulary])
    found = on_host(local, dx.index_of, labels, vocabulary, mode="fill")
    assert_same(found, positions(labels, vocabulary, -1))


def test_no_label_is_cut_to_fit_the_vocabulary():
    assert dx.index_of(np.array(["abc", "ab"]), np.array(["ab"]), mode="fill").tolist() == [-1, 0]
    hours = np.array(["2024-01-02T00", "2024-01-02T01"], "M8[h]")
    assert dx.index_of(hours, hours[:1].astype("M8[D]"), mode="fill").tolist() == [0, -1]


def test_an_unknown_label_is_named(trial_place):
    labels = np.array([[5, 7, 5], [7, 5, 41]])
    with pytest.raises(KeyError, match="label 41 at position 5"):
        trial_place.run(dx.index_of, labels, np.array([7, 5]))


def test_a_vocabulary_with_a_duplicate_is_refused(local):
    vocabulary = np.append(np.arange(70.0), -0.0)
    with pytest.raises(ValueError, match="position 70 is a duplicate of that at position 0"):
        local.call(dx.index_of, local.put(np.ones(1)), local.put(vocabulary, 20))


def test_index_of_checks_its_arguments():
    with pytest.raises(KeyError, match="'c' at position 1"):
        dx.index_of(["a", "c"], ["a"])
    with pytest.raises(ValueError, match="one axis"):
        dx.index_of([1], [[1]])
    with pytest.raises(TypeError, match="cannot be in a vocabulary"):
        dx.index_of(["1"], [1])
    with pytest.raises(ValueError, match="fill_value"):
        dx.index_of([1], [1], mode="fill", fill_value=2**63)
    assert dx.index_of(["a"], [], mode="fill").tolist() == [-1]
    assert dx.index_of([], ["a"]).shape == (0,)
    assert to_numpy(dx.index_of(5, [4, 5])).tolist() == 1


@pytest.mark.slow
@pytest.mark.parametrize("dtypes", ["i8 f8", "i1 i8 M8[s]", "U20", "U8 i8"])
def test_a_task_of_several_columns_holds_at_most_thrice_the_limit(dtypes):
    limit, rng = 2**19, np.random.default_rng(0)
    columns = [rng.integers(0, 2**40, 2**15).astype(dtype) for dtype in dtypes.split()]
    with dask.config.set({"dindex.max-task-bytes": limit, "scheduler": "synchronous"}):
        result = dx.factorize(*(chunked(x, limit // x.itemsize) for x in columns))
        # Compiling is traced too.
        for _ in range(3):
            peak, task = largest_task(lambda: dask.persist(result))
            if peak <= 3 * limit:
                break
    assert peak <= 3 * limit, task
