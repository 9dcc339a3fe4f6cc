"""Quantiles, top-k, sorting, scans and padding within segments."""

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops import ordering
from tests.places import hide_sizes
from tests.trials import slow_except

ROWS, SIZE, CHUNK = 30, 5, 8
NAN, INF = np.nan, np.inf
REAL = ["f4", "f8", "f2", ml_dtypes.bfloat16, "i8", "u8", "i1", "?"]
SCANS = ["sum", "prod", "min", "max", "count", "last"]
DROP = {"mode": "drop"}


def dtypes(*kinds):
    """Each size of key compiles its own loops, so only float32 is in the quick suite."""
    marks = {kind: () if kind == "f4" else pytest.mark.slow for kind in kinds}
    cases = [pytest.param(np.dtype(k), id=np.dtype(k).name, marks=marks[k]) for k in kinds]
    return pytest.mark.parametrize("dtype", cases)


def draw(dtype, *columns, rows=ROWS, extreme=True):
    """Values with ties, NaN and the ends of their range; and ids that leave segment 2 empty."""
    rng, dtype = np.random.default_rng(1), np.dtype(dtype)
    if dtype.kind in "iumM":
        ticks = np.dtype("i8") if dtype.kind in "mM" else dtype
        low, high = np.iinfo(ticks).min, np.iinfo(ticks).max
        pool = np.array([0, 1, 2, 3, low, *[low + 1, high - 1, high] * extreme], ticks).view(dtype)
    elif dtype.kind == "b":
        pool = np.array([False, True])
    else:
        pool = np.array([0.0, -0.0, 1, -2, 0.5, 1.5, -1, NAN, *[-NAN, INF, -INF] * extreme], dtype)
    return rng.choice(pool, (rows, *columns)), rng.choice([-1, 0, 0, 0, 1, 3, 3, 4, 7], rows)


def run(place, function, data, ids, *args, **options):
    if data.dtype.kind not in "mM" or place.xp is np:
        data = place.put(data, CHUNK)
    elif place.lazy:
        pytest.skip("Dask cannot make CuPy's dates, which exist only as views")
    else:
        data = place.put(data.view("i8")).view(data.dtype)
    return place.call(function, data, place.put(ids, CHUNK), *args, **options)


def assert_same_pair(actual, expected):
    assert_same(actual[1], expected[1])
    assert_same(actual[0], expected[0])


def assert_equal_values(actual, expected):
    """Exactly, but for the signs of 0 and NaN."""
    assert actual.dtype == expected.dtype
    wide = actual.dtype if actual.dtype.kind != "V" else "f4"
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide), strict=True)


@dtypes(*REAL)
@pytest.mark.parametrize("skipna", [False, True])
def test_quantile(local, dtype, skipna):
    data, ids = draw(dtype, 3, extreme=dtype.kind not in "iu" or dtype.itemsize < 8)
    options = {"q": [0.5, 0.0, 0.3, 0.95, 1.0], "skipna": skipna}
    actual = run(local, dx.segment_quantile, data, ids, SIZE, **DROP, **options)
    assert_equal_values(actual, ordering.segment_quantile(data, ids, SIZE, **options))


@pytest.mark.slow
def test_quantile_has_the_bits_of_numpys(place):
    rng = np.random.default_rng(0)
    data, ids = rng.normal(size=200), rng.integers(0, 3, 200)
    actual = place.call(dx.segment_quantile, place.put(data, 70), place.put(ids, 70), 3, q=0.37)
    assert_same(actual, [np.quantile(data[ids == s], 0.37) for s in range(3)])


@pytest.mark.slow
def test_quantile_of_integers_whose_gap_overflows(local):
    data = np.array([-(2**63), 2**63 - 1, 2**62 + 1, 2**62 + 2049])
    actual = run(local, dx.segment_quantile, data, np.array([0, 0, 1, 1]), 2, q=0.5)
    assert_same(actual, [0, 2**62 + 1024])


def test_quantile_keeps_subnormals(local):
    data = np.float32([3e-45, 1e-42, -1e-40])
    assert_same(run(local, dx.segment_quantile, data, np.zeros(3, int), 1, q=0.5), data[:1])


def test_the_ends_as_integers_keep_an_infinity(local):
    actual = run(
        local, dx.segment_quantile, np.float32([1, INF, -INF]), np.zeros(3, int), 1, q=[0, 1]
    )
    assert_same(actual, [[-INF], [INF]])


@pytest.mark.parametrize(("skipna", "expected"), [(False, [NAN, 9, NAN]), (True, [9, 9, 2])])
def test_quantile_fills_only_what_is_empty(local, skipna, expected):
    data, ids = np.float32([NAN, NAN, 2]), np.array([0, 2, 2])
    actual = run(local, dx.segment_quantile, data, ids, 3, q=0.5, skipna=skipna, fill_value=9)
    assert_close(actual, expected)


@dtypes(*REAL, "M8[s]")
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("skipna", [False, True])
def test_topk(local, dtype, largest, skipna):
    data, ids = draw(dtype, 2)
    options = {"k": 6, "largest": largest, "skipna": skipna}
    actual = run(local, dx.segment_topk, data, ids, SIZE, **DROP, **options)
    assert_same_pair(actual, ordering.segment_topk(data, ids, SIZE, **options))


@pytest.mark.parametrize("k", [0, 1, 1100])
@pytest.mark.slow
def test_topk_of_any_k(place, k):
    data, ids = draw("f4", 2)
    options = {"k": k, "skipna": True, "fill_value": 7}
    actual = run(place, dx.segment_topk, data, ids, SIZE, **DROP, **options)
    assert_same_pair(actual, ordering.segment_topk(data, ids, SIZE, **options))


def test_topk_of_no_segments_takes_no_room_for_k():
    values, positions = dx.segment_topk(np.float32([1, 2]), [0, 0], 0, k=2**40, **DROP)
    assert values.shape == positions.shape == (0, 2**40)


@dtypes(*REAL, "M8[s]")
@pytest.mark.parametrize("descending", [False, True])
def test_argsort(local, dtype, descending):
    data, ids = draw(dtype)
    actual = run(local, dx.segment_argsort, data, ids, SIZE, descending=descending, **DROP)
    assert_same(actual, ordering.segment_argsort(data, ids, SIZE, descending=descending))


@dtypes("f4", "f2", "u8", "?", "c8", "m8[ns]")
@pytest.mark.parametrize("reduce", slow_except(SCANS, "sum", "last"))
@pytest.mark.parametrize(("skipna", "reverse"), [(False, True), (True, False)])
def test_scan(local, dtype, reduce, skipna, reverse):
    data, ids = draw(dtype, 2, extreme=reduce not in ("sum", "prod") or dtype.kind in "iu")
    options = {"reduce": reduce, "skipna": skipna, "reverse": reverse}
    if reduce in {"c": ("min", "max"), "m": SCANS[:2], "M": SCANS[:2]}.get(dtype.kind, ()):
        with pytest.raises(TypeError):
            run(local, dx.segment_scan, data, ids, SIZE, **DROP, **options)
        return
    actual = run(local, dx.segment_scan, data, ids, SIZE, **DROP, **options)
    assert_close(actual, ordering.segment_scan(data, ids, SIZE, **options))


@pytest.mark.parametrize("sorted", [False, True])
def test_a_running_sum_starts_with_its_first_value(sorted):
    sums = dx.segment_scan(np.float32([-0.0, -0.0, 0.0]), [0, 0, 0], sorted=sorted)
    assert np.signbit(sums).tolist() == [True, True, False]


@pytest.mark.parametrize("keep", ["first", "last"])
@pytest.mark.parametrize("maxlen", [0, 4])
def test_pad_by_ids(local, keep, maxlen):
    values, ids = draw("f4", 2)
    segments = dx.Segments.from_ids(local.put(ids, CHUNK), SIZE, **DROP)
    actual = local.call(dx.pad, local.put(values, CHUNK), segments, maxlen, fill_value=7, keep=keep)
    assert_same(actual, ordering.pad_by_ids(values, ids, SIZE, maxlen, fill_value=7, keep=keep))


def test_pad_keeps_the_last_rows_of_lengths(local):
    actual = local.run(dx.pad, np.arange(1, 6), np.array([4, 0, 1]), 2, keep="last")
    assert_same(actual, [[3, 4], [0, 0], [5, 0]])


def test_pad_keeps_the_last_rows_where_sizes_are_unknown(lazy):
    values, lengths = (hide_sizes(lazy.put(np.array(a), 2)) for a in ([1, 2, 3, 4, 5], [4, 0, 1]))
    assert_same(lazy.call(dx.pad, values, lengths, 2, keep="last"), [[3, 4], [0, 0], [5, 0]])


def test_pad_by_lazy_segments_says_how_to_find_maxlen(lazy):
    segments = dx.Segments.from_ids(lazy.put(np.array([1, 0, 1])), 2)
    with pytest.raises(ValueError, match=r"maxlen=int\(segments.lengths"):
        dx.pad(lazy.put(np.ones(3)), segments)


def test_pad_by_segments_fits_the_longest(local):
    segments = dx.Segments.from_ids([1, 0, 1])
    assert_same(local.run(dx.pad, np.arange(1, 4), segments), [[2, 0], [1, 3]])


#: Each takes the data, what labels it, and the keywords of those ids.
CALLS = {
    "quantile": lambda m, x, ids, n, **o: m.segment_quantile(x, ids, n, q=[0.4], skipna=True, **o),
    "topk": lambda m, x, ids, n, **o: m.segment_topk(x, ids, n, k=3, **o),
    "argsort": lambda m, x, ids, n, **o: m.segment_argsort(x, ids, n, **o),
    "scan": lambda m, x, ids, n, **o: m.segment_scan(x, ids, n, reduce="max", reverse=True, **o),
    "pad": lambda m, x, ids, n, **o: (
        dx.pad(x, dx.Segments.from_ids(ids, n, **o), 3, keep="last")
        if m is dx
        else m.pad_by_ids(x, ids, n, 3, keep="last")
    ),
}
EVERY_CALL = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def assert_agree(actual, expected):
    pairs = (
        zip(actual, expected, strict=True) if isinstance(actual, tuple) else [(actual, expected)]
    )
    for got, wanted in pairs:
        assert_close(got, wanted)


@EVERY_CALL
@pytest.mark.parametrize("form", ["sorted", "lengths", "offsets", "kept", "plain"])
@pytest.mark.slow
def test_every_form_of_ids(local, call, form):
    data, ids = draw("f4", extreme=False)
    ids, options = ids.clip(0, SIZE - 1) if form in ("lengths", "plain") else ids, {}
    ids = ids if form in ("kept", "plain") else np.sort(ids)
    offsets, given = np.searchsorted(ids, np.arange(SIZE + 1)), local.put(ids, CHUNK)
    if form == "sorted":
        options = {"sorted": True, **DROP}
    elif form == "lengths":
        given = dx.Segments.from_lengths(local.xp.asarray(np.diff(offsets)))
    elif form == "offsets":
        given = dx.Segments.from_offsets(local.put(offsets, CHUNK), rows=ROWS)
    elif form == "kept":
        given = dx.Segments.from_ids(given, SIZE, **DROP)
    for _ in range(2):
        actual = local.call(call, dx, local.put(data, CHUNK), given, SIZE, **options)
        assert_agree(actual, call(ordering, data, ids, SIZE))


@EVERY_CALL
@pytest.mark.parametrize(("rows", "size"), [(0, 0), (0, 2), (3, 0)])
def test_nothing(local, call, rows, size):
    data, ids = draw("f4", rows=rows)
    actual = local.call(call, dx, local.put(data, CHUNK), local.put(ids, CHUNK), size, **DROP)
    assert_agree(actual, call(ordering, data, ids, size))


@pytest.mark.parametrize("name", ["quantile", "topk", "scan", "pad"])
def test_no_columns(local, name):
    data, ids = draw("f4", 0)
    actual = local.call(
        CALLS[name], dx, local.put(data, CHUNK), local.put(ids, CHUNK), SIZE, **DROP
    )
    assert_agree(actual, CALLS[name](ordering, data, ids, SIZE))


@EVERY_CALL
def test_bad_ids_are_named(local, call):
    data, ids = local.put(np.ones(4, "f4")), local.put(np.array([0, 2, 1, 5]))
    with raises_at(dx.IndexRangeError, 5, 3):
        local.call(call, dx, data, ids, 3)
    with raises_at(dx.UnsortedIdsError, 1, 2):
        local.call(call, dx, data, ids, 6, sorted=True)


@pytest.mark.parametrize("name", ["argsort", "scan"])
@pytest.mark.slow
def test_far_more_segments_than_rows(eager, name):
    data, ids = draw("f4")
    actual = eager.run(CALLS[name], dx, data, ids << 50, SIZE << 50, **DROP)
    assert_agree(actual, CALLS[name](ordering, data, ids, SIZE))


def test_ids_of_several_axes_in_the_middle(local):
    rows, ids = draw("f4", 2, 3, extreme=False)
    data = np.moveaxis(rows, 0, 1).reshape(2, 5, 6, 3)
    given, options = (data, ids.reshape(5, 6), SIZE), {"axis": 1, **DROP}
    expected = ordering.segment_quantile(rows, ids, SIZE, q=[0.2, 0.5])
    actual = run(local, dx.segment_quantile, *given, q=[0.2, 0.5], **options)
    assert_close(actual, expected.transpose(0, 2, 1, 3))
    actual = run(local, dx.segment_quantile, *given, q=0.5, **options)
    assert_close(actual, expected[1].transpose(1, 0, 2))
    expected = [x.transpose(2, 0, 1, 3) for x in ordering.segment_topk(rows, ids, SIZE, k=4)]
    assert_same_pair(run(local, dx.segment_topk, *given, k=4, **options), expected)
    expected = np.moveaxis(ordering.segment_scan(rows, ids, SIZE), 0, 1).reshape(data.shape)
    assert_close(run(local, dx.segment_scan, *given, **options), expected)


@pytest.mark.parametrize(
    ("name", "data", "options", "error", "message"),
    [
        ("quantile", [1.0], {"q": 1.5}, ValueError, "q must"),
        ("quantile", [1.0], {"q": [0.5, NAN]}, ValueError, "q must"),
        ("quantile", [1.0], {"q": [[0.5]]}, ValueError, "q must"),
        ("quantile", [1.0], {"q": "half"}, TypeError, "q must"),
        ("quantile", [1.0], {"q": np.ma.array([0.5], mask=True)}, TypeError, "q must"),
        ("quantile", [1j], {"q": 0.5}, TypeError, "real numbers"),
        ("quantile", np.array([1], "M8[s]"), {"q": 0.5}, TypeError, "real numbers"),
        ("topk", [1.0], {"k": -1}, ValueError, "k must"),
        ("topk", [1.0], {"k": 1.0}, TypeError, "k must"),
        ("topk", [1], {"k": 1, "fill_value": 0.5}, ValueError, "fill_value"),
        ("topk", ["a"], {"k": 1}, TypeError, "real numbers or dates"),
        ("argsort", [[1.0]], {}, ValueError, "one axis"),
        ("argsort", [1.0, 2.0], {}, ValueError, "do not match"),
        ("scan", [1.0], {"reduce": "mean"}, ValueError, "reduce must"),
        ("scan", ["a"], {"reduce": "last"}, TypeError, "data must"),
    ],
)
def test_refusals(name, data, options, error, message):
    with pytest.raises(error, match=message):
        getattr(dx, f"segment_{name}")(data, [0], **options)


def skewed(dtype, values):
    """Segments on both sides of each length at which a kernel changes its way, in any order."""
    rng = np.random.default_rng(2)
    ids = np.repeat(np.arange(11), [1, 2, 32, 33, 0, 300, 4096, 4097, 13000, 7, 257])
    data = {
        "spread": rng.normal(size=(ids.size, 2)) * 1e4,
        "ties": rng.choice([-1.0, 0.0, 3.0, 3.0, NAN if dtype[0] == "f" else 2], (ids.size, 2)),
        "ramps": np.arange(ids.size)[:, None] * [1, -1],
    }[values]
    return data.astype(dtype), rng.permutation(ids)


@pytest.mark.parametrize("dtype", ["f4", pytest.param("i8", marks=pytest.mark.slow)])
@pytest.mark.parametrize("values", slow_except(["spread", "ties", "ramps"], "ties"))
@pytest.mark.parametrize("sorted", slow_except([False, True], False))
def test_segments_of_every_length(eager, dtype, values, sorted):
    data, ids = skewed(dtype, values)
    ids = np.sort(ids) if sorted else ids

    def both(name, data, **options):
        actual = eager.run(getattr(dx, name), data, ids, 11, sorted=sorted, **options)
        return actual, getattr(ordering, name)(data, ids, 11, **options)

    assert_equal_values(*both("segment_quantile", data, q=[0.0, 0.5, 0.999, 1.0], skipna=True))
    assert_same_pair(*both("segment_topk", data, k=40))
    assert_same_pair(*both("segment_topk", data, k=1000, largest=False, skipna=True))
    assert_same(*both("segment_argsort", data[:, 0]))


@dtypes(*REAL, "c8", "M8[s]")
@pytest.mark.parametrize("skipna", [False, True])
def test_nunique(local, dtype, skipna):
    data, ids = draw(dtype, 2)
    if dtype.kind == "c":
        data.imag = data.real[::-1]
    actual = run(local, dx.segment_reduce, data, ids, SIZE, reduce="nunique", skipna=skipna, **DROP)
    assert_same(actual, ordering.nunique(data, ids, SIZE, skipna=skipna))


@pytest.mark.gpu
@pytest.mark.slow
def test_positions_and_ranks_past_32_bits():
    cupy, rows = pytest.importorskip("cupy"), 2**32 + 1000
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.Device().mem_info[0] < 32 * 2**30:
        pytest.skip("needs 32 GiB of free GPU memory")
    data, segments = cupy.zeros(rows, "u1"), dx.Segments.from_lengths([rows - 2, 2])
    data[-7:] = cupy.asarray([9, 9, 9, 9, 200, 3, 5], "u1")
    values, positions = dx.segment_topk(data, segments, k=3)
    assert values.tolist() == [[200, 9, 9], [5, 3, 0]]
    assert positions.tolist() == [[rows - 3, rows - 7, rows - 6], [rows - 1, rows - 2, -1]]
    near_the_end = 1 - 2.5 / rows
    assert dx.segment_quantile(data, segments, q=[0.5, near_the_end])[:, 0].tolist() == [0, 9]
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.mark.parametrize("name", ["quantile", "topk", "argsort"])
@pytest.mark.slow
def test_more_segments_than_a_cache_holds(eager, name):
    rng, size = np.random.default_rng(3), 20001
    used = np.array([0, 1, 127, 128, 9000, size - 1])
    data, few = draw("f4", rows=6000)[0], rng.integers(0, len(used) + 1, 6000)
    actual = eager.run(CALLS[name], dx, data, np.append(used, size)[few], size, **DROP)
    if name != "argsort":
        actual = actual[:, used] if name == "quantile" else tuple(x[used] for x in actual)
    assert_agree(actual, CALLS[name](ordering, data, few, len(used)))
