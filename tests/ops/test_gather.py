import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_same, names, raises_at
from tests.ops import indexing
from tests.trials import INTEGERS, NUMERIC, for_all, slow_except

WAYS = {
    "gather": indexing.by_axis,
    "gather_nd": indexing.by_points,
    "take_along_axis": indexing.along_axis,
}
TENS = np.array([10, 20, 30, 40, 50, 60])


@pytest.mark.parametrize(
    ("name", "batched"), [*((name, False) for name in WAYS), ("gather", True), ("gather_nd", True)]
)
@for_all
def test_equals_the_oracle(trial, name, batched):
    mode = trial.pick("raise", "raise", "fill", "clip", "wrap")
    case = WAYS[name](trial, mode, batched)
    x = trial.bits(case.shape, trial.dtype(["float32", "uint8", "int64", "complex128"], NUMERIC))
    options = case.options | {"mode": mode} | ({"fill_value": 1} if mode == "fill" else {})
    options["wrap_negative"] = mode == "raise" or trial.flag()
    assert_same(
        trial.run(getattr(dx, name), x, case.indices, **options),
        getattr(oracle, name)(x, case.indices, **options),
    )


@pytest.mark.parametrize("name", WAYS)
@for_all
def test_a_bad_index_is_named(trial, name):
    case = WAYS[name](trial, "raise", batched=True, empty=False)
    indices, value, position = indexing.spoil(trial, case)
    with raises_at(dx.IndexRangeError, value, position):
        trial.run(getattr(dx, name), np.zeros(case.shape, "float32"), indices, **case.options)


def test_the_error_is_an_index_error_that_names_the_range(place):
    with raises_at(dx.IndexRangeError, 99, 1) as caught:
        place.run(dx.gather, TENS, np.array([1, 99, 4]))
    assert isinstance(caught.value, IndexError)
    assert names(str(caught.value), -6)
    assert_same(place.run(dx.gather, TENS, np.array([1, -1, 4])), [20, 60, 50])


def test_of_several_bad_indices_in_a_chunk_the_first_is_named(local):
    indices = np.zeros(100_000, np.int64)
    indices[777:] = np.arange(777, 100_000)
    with raises_at(dx.IndexRangeError, 777, 777):
        local.call(dx.gather, local.put(TENS), local.put(indices, chunks=-1))


@pytest.mark.parametrize(
    "indices", [2, -1, np.int16(3), np.array(4), [], [5, 0, 0], [[1], [-2]], range(3), [[], []]]
)
def test_indices_may_be_a_scalar_or_a_list(local, indices):
    for x in (TENS, np.arange(12).reshape(2, 6)):
        expected = oracle.gather(x, np.array(indices, np.int64), axis=-1)
        assert_same(local.run(dx.gather, x, indices, axis=-1), expected)


@pytest.mark.parametrize("dtype", slow_except(INTEGERS, "int8", "uint64"))
def test_indices_of_every_integer_type(local, dtype):
    # Longer than an 8-bit type can count, so adding the length to an index must not wrap.
    x = np.arange(300)
    limits = np.iinfo(dtype)
    indices = np.array([limits.min, 0, 127, limits.max], dtype)
    for options in ({"mode": "clip"}, {"mode": "wrap"}, {"mode": "fill", "fill_value": -7}):
        result = local.call(dx.gather, local.put(x, 100), local.put(indices), **options)
        assert_same(result, oracle.gather(x, indices, **options))
    with raises_at(dx.IndexRangeError, limits.max, 1):
        local.run(dx.gather, TENS, np.array([0, limits.max], dtype))


def test_narrow_points_reach_far_into_a_table(local):
    x = np.arange(10_000).reshape(100, 100)
    points = np.array([[99, 99], [-1, 0]], np.int8)
    assert_same(local.call(dx.gather_nd, local.put(x, 50), local.put(points)), [9999, 9900])


def test_points_are_checked_on_each_axis(local):
    with raises_at(dx.IndexRangeError, 3, 3):
        local.run(dx.gather_nd, np.zeros((4, 3)), np.array([[3, 2], [0, 3]]))


@pytest.mark.parametrize(
    "dtype", ["S3", "U2", "V7", "M8[ns]", "m8[D]", np.longdouble, [("a", "u1"), ("b", ">f4")]]
)
@pytest.mark.parametrize("local", ["numpy", "dask"], indirect=True)
def test_any_dtype_of_fixed_size_moves(local, dtype):
    x = np.arange(1, 7).astype("S7" if dtype == "V7" else dtype).astype(dtype)
    result = local.run(dx.gather, x, np.array([4, 0, 4]))
    assert result.dtype.newbyteorder("=") == x.dtype.newbyteorder("=")
    assert result.tolist() == x[[4, 0, 4]].tolist()


@pytest.mark.parametrize("width", [3, 4, 33, 128, 1000])
def test_many_rows_of_many_widths(eager, width):
    rng = np.random.default_rng(width)
    x = rng.random((500, width)).astype("float16")
    indices = rng.integers(-500, 500, 3001)
    assert_same(eager.run(dx.gather, x, indices), x[indices])
    assert_same(eager.run(dx.gather, x.T.copy(), indices, axis=1), x.T[:, indices])


@pytest.mark.parametrize("mode", ["raise", "clip", "wrap"])
def test_nothing_can_be_read_from_an_empty_axis(local, mode):
    with pytest.raises(IndexError):
        local.run(dx.gather, np.zeros((0, 2)), np.array([0]), mode=mode)
    assert local.run(dx.gather, np.zeros((0, 2)), [], mode=mode).shape == (0, 2)


def test_a_call_of_the_same_shapes_is_checked_by_its_own_arguments(eager):
    x, indices = np.arange(9.0).reshape(3, 3), np.array([[0, 2, 1], [-1, 0, 0], [1, 1, 2]])
    table, points = eager.xp.asarray(x), eager.xp.asarray(indices)
    for axis in 1, 0:
        for given, own in ((table, points), (x, indices)), ((table.T, points.T), (x.T, indices.T)):
            assert_same(eager.get(dx.take_along_axis(*given, axis)), np.take_along_axis(*own, axis))
    with pytest.raises(dx.IndexRangeError):
        dx.take_along_axis(table, points, 1, wrap_negative=False)
    with pytest.raises(dx.IndexRangeError):
        dx.take_along_axis(table, points + 1, 1)
    with pytest.raises(ValueError, match=r"\(2, 3\) do not broadcast with x's \(3, 3\)"):
        dx.take_along_axis(table, points[:2], 1)
    with pytest.raises(TypeError, match="axis must be an integer"):
        dx.take_along_axis(table, points, True)
    with pytest.raises(TypeError, match="indices must be integers"):
        dx.take_along_axis(table, points.astype(float), 1)


def test_a_fill_value_of_nan(local):
    result = local.run(dx.gather, TENS / 10, np.array([6, -6, -7]), mode="fill", fill_value=np.nan)
    assert_same(result, [np.nan, 1, np.nan])


def test_lazy_points_in_a_lazy_matrix(place):
    points = np.array([[0, 1], [3, 4], [2, 0]])
    assert_same(place.run(dx.gather_nd, np.arange(20).reshape(4, 5), points), [1, 19, 10])


def test_along_an_axis_on_which_both_inputs_are_chunked(place):
    x = np.random.default_rng(0).permutation(21).reshape(3, 7)
    assert_same(place.run(dx.take_along_axis, x, x.argsort()), np.sort(x))


def test_tasks_grow_with_the_chunks_and_not_with_their_square():
    def tasks(chunks):
        table = da.zeros((chunks * 10_000, 32), dtype="float32", chunks=(10_000, 32))
        indices = da.zeros(chunks * 10_000, dtype="int64", chunks=10_000)
        return len(dx.gather(table, indices).__dask_graph__())

    assert tasks(200) <= 8 * 400
    assert tasks(800) <= 8 * 1600


@pytest.mark.parametrize("part", [np.array, list, lambda x: da.from_array(np.array(x))])
def test_a_tuple_of_coordinate_arrays_is_refused(part):
    x, coordinates = np.arange(4).reshape(2, 2), (part([0, 0]), part([1, 0]))
    with pytest.raises(TypeError, match="stack"):
        dx.gather_nd(x, coordinates)
    with pytest.raises(TypeError, match="stack"):
        dx.scatter_nd(x, coordinates, 9)
    assert_same(np.asarray(dx.gather_nd(x, np.stack(coordinates, -1))), [1, 0])


def test_a_point_may_be_a_tuple():
    x = np.arange(4).reshape(2, 2)
    assert dx.gather_nd(x, (1, np.array(0))) == 2
    for points in [(0, 0), (1, 0)], ((0, 0), (1, 0)), [np.array([0, 0]), np.array([1, 0])]:
        assert_same(dx.gather_nd(x, points), [0, 2])
