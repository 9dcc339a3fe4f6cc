"""Each path of the CUDA back end, forced on inputs that are small enough for compute-sanitizer.

Most values are small integers, so that sums are exact in any order.
"""

from importlib import import_module
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._core.segments import RowSource, SegmentIndex
from dindex._eager.finishing import finish
from dindex._eager.folding import fold
from dindex._ops.reduce.reductions import reduction_of
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at

pytestmark = pytest.mark.gpu

#: A card so small that little data fills it.
CARD = {"processors": 2, "shared_bytes": 48 << 10}
NEVER = 1 << 40
NOTHING, WHOLE, LONG, SAMPLED = range(4)
ATOMICS = {"GROUP_FROM_BYTES": NEVER, "WHOLE_FROM_ROWS": NEVER, "FEW_IDS": 0}
LONG_SET = ATOMICS | {"SELF_SAMPLED_IDS": 0}
GROUPS = {"GROUP_FROM_BYTES": 0, "SMALL_BYTES": 0}
DEEP = {"MERGE_STEPS": 2, "LAST_MERGE_STEPS": 4, "RESIDENT": 1, "ALONE_STEPS": 1}
LONG_INTS = {"SHORT_BELOW": 1}


class Path(NamedTuple):
    """Ids and a policy that lead to one way of folding, and the kernel that shows it."""

    size: int
    constants: dict
    file: str
    settings: dict = {}  # noqa: RUF012
    card: dict = {}  # noqa: RUF012
    rows: int = 9001
    sorted: bool = False

    def ids(self, rows=None):
        """Short and empty segments, and two that have most of the rows."""
        rng, rows = np.random.default_rng(0), rows or self.rows
        ids = rng.integers(0, self.size, rows)
        ids = np.where(rng.random(rows) < 0.9, np.where(ids % 9, self.size // 3, 1), ids)
        ids[ids % 7 == 5] = 0
        return np.sort(ids) if self.sorted else ids


PATHS = {
    "sorted": Path(700, {}, "borders", sorted=True),
    "gaps": Path(40_000, {}, "borders", sorted=True),
    "group-few": Path(2500, GROUPS, "group_few"),
    "group-many": Path(4500, GROUPS | {"FEW_IDS": 0, "BLOCK_RUNS": 99}, "group_many"),
    "deep-tree": Path(700, GROUPS | DEEP, "grouped", {"ORDERED": True}),
    "long-ints": Path(700, GROUPS | LONG_INTS, "grouped", {"Int": np.dtype("i8")}),
    "long-int-atomics": Path(1100, ATOMICS | LONG_INTS, "atomic", {"Int": np.dtype("i8")}),
    "deep-teams": Path(9, GROUPS, "grouped", {"ORDERED": True}),
    "whole": Path(9, {"GROUP_FROM_BYTES": NEVER, "FEW_IDS": 0}, "atomic", {"KEEPS": WHOLE}),
    "atomics": Path(1100, ATOMICS, "atomic", {"KEEPS": NOTHING}, rows=2001),
    "old-card": Path(1100, ATOMICS, "atomic", {"ADDS_FOUR": False}, {"adds_four": False}, 3001),
    "sampled": Path(1100, ATOMICS, "atomic", {"KEEPS": SAMPLED}),
    "long": Path(1100, LONG_SET, "atomic", {"KEEPS": LONG, "SIDED": True}),
    "one-slot": Path(3, ATOMICS | {"LONG_BYTES": 1}, "atomic", {"KEEPS": LONG}, rows=40_001),
    "passes": Path(1000, ATOMICS | {"BLOCK_SAMPLES": 1}, "atomic", {"ONE_PASS": False},
                   {"cache_bytes": 9000}, 70_001),
}  # fmt: skip
GROUPED = ["sorted", "group-few", "deep-tree", "deep-teams", "long-ints"]
#: One path through each way of reading rows and writing cells.
MAIN = ["sorted", "deep-tree", "whole", "atomics", "sampled", "long"]


@pytest.fixture
def cupy():
    return import_module("cupy")


@pytest.fixture
def path(request, steering):
    path = PATHS[request.param]
    steering.pretend(CARD | path.card, **path.constants)
    return path


def on(*names):
    return pytest.mark.parametrize("path", names, indirect=True)


def numbers(shape, dtype="f4", choices=range(-9, 10)):
    return np.random.default_rng(1).choice(choices, shape).astype(dtype)


def call(function, *args, **options):
    cupy = import_module("cupy")

    def move(x):
        return cupy.asarray(x) if type(x) is np.ndarray else x

    result = function(*map(move, args), **{k: move(v) for k, v in options.items()})
    return tuple(x.get() for x in result) if isinstance(result, tuple) else result.get()


def reduced(path, values, ids, reduce="sum", **options):
    return call(
        dx.segment_reduce, values, ids, path.size, reduce=reduce, sorted=path.sorted, **options
    )


def sums(values, ids, size, ufunc=np.add, start=0):
    table, kept = np.full((size, *values.shape[1:]), start, values.dtype), (ids >= 0) & (ids < size)
    with np.errstate(invalid="ignore"):
        ufunc.at(table, ids[kept], values[kept])
    return table


@on(*PATHS)
@pytest.mark.parametrize("width", [1, 12])
def test_sums_and_means(steering, path, width):
    ids = path.ids()
    values = numbers((ids.size, width))
    expected = sums(values, ids, path.size)
    assert_same(reduced(path, values, ids), expected)
    steering.assert_planned(path.file, **path.settings)
    counts = np.bincount(ids, minlength=path.size)[:, None]
    means = np.where(counts, expected / counts.clip(1), 7).astype("f4")
    assert_same(reduced(path, values, ids, "mean", fill_value=7), means)


@on("sorted", "group-few", "whole", "sampled", "long")
@pytest.mark.parametrize("width", [33, 38, 200])
def test_wide_and_odd_rows(path, width):
    ids = path.ids(5003)
    values = numbers((ids.size, width))
    assert_same(reduced(path, values, ids), sums(values, ids, path.size))


@on("sorted", "group-few", "deep-tree")
@pytest.mark.parametrize(("dtype", "width"), [("f4", 17), ("f4", 53), ("f2", 19), ("i1", 23)])
def test_odd_rows_by_index(path, dtype, width):
    ids, table = path.ids(5003), numbers((50, width), dtype, range(-1, 2))
    indices, weights = numbers(ids.size, "i8", range(50)), numbers(ids.size, dtype, range(-1, 2))
    rows, given = (table[indices] * weights[:, None]).astype("f8"), (table, indices, ids, path.size)
    options = {"weights": weights, "sorted": path.sorted}
    assert (call(dx.embedding_bag, *given, **options) == sums(rows, ids, path.size)).all()
    best = sums(rows, ids, path.size, np.maximum, -9)
    assert (call(dx.embedding_bag, *given, reduce="max", fill_value=-9, **options) == best).all()


@on("sorted", "group-few", "group-many", "atomics")
@pytest.mark.parametrize("rows", [1, 9, 257, 4097])
def test_any_number_of_rows(path, rows):
    for ids in path.ids(rows), np.full(rows, 4), np.arange(rows) * 2 - 3:
        values = numbers((rows, 3))
        assert_same(reduced(path, values, ids, mode="drop"), sums(values, ids, path.size))


@on("sorted", "group-few", "group-many", "whole", "sampled", "long", "passes")
def test_ids_out_of_range_are_dropped_or_named(path):
    for part, bad in (slice(1), -1), (slice(-1, None), path.size), (slice(-300, None), 2**62):
        ids = path.ids()
        ids[part] = bad
        values = numbers((ids.size, 1))
        with raises_at(dx.IndexRangeError, bad, range(ids.size)[part][0]):
            reduced(path, values, ids)
        assert_same(reduced(path, values, ids, mode="drop"), sums(values, ids, path.size))


@on("sorted")
def test_disorder_is_seen_at_every_kind_of_border(path):
    # Within a thread's ids, and between threads, warps and blocks.
    for at in 1, 3, 4, 128, 1024, 3082:
        ids = (np.arange(3083) < at) * 600
        with raises_at(dx.UnsortedIdsError, 0, at):
            reduced(path, numbers((ids.size, 1)), ids)
    with pytest.raises(dx.UnsortedIdsError):
        reduced(path, numbers((3083, 4)), numbers(3083, "i8", range(700)), "var")


@on("sorted", "deep-tree", "whole", "sampled", "long", "one-slot", "passes")
def test_a_long_float32_sum_does_not_drift(path):
    values, ids = np.full((40_000, 1), 0.1, "f4"), np.sort(np.arange(40_000) % 3)
    assert_close(
        reduced(path, values, ids)[:3], sums(values.astype("f8"), ids, 3).astype("f4"), 3e-6
    )


@on("sampled")
@pytest.mark.parametrize("width", [1, 128])
def test_as_many_long_rows_as_a_block_can_sample(steering, path, width):
    ids = np.arange(1 << 16) // 3072 * 50
    values = numbers((ids.size, width))
    assert_same(reduced(path, values, ids), sums(values, ids, path.size))
    steering.assert_planned(path.file, **path.settings)


@on("sorted", "group-few", "whole", "atomics")
def test_unaligned_and_strided_rows(cupy, path):
    ids, wide = path.ids(2500), numbers((2500, 12))
    skewed = cupy.asarray(np.insert(ids, 0, 0))[1:]
    for view in np.s_[:, 5:6], np.s_[::-1, ::4], np.s_[:, 1:5], np.s_[:, 4:]:
        assert_same(
            reduced(path, cupy.asarray(wide)[view], skewed), sums(wide[view], ids, path.size)
        )
    assert_same(reduced(path, cupy.asarray(wide.T.copy()).T, ids), sums(wide, ids, path.size))


@on(*MAIN)
@pytest.mark.parametrize(
    ("reduce", "dtype", "choices"),
    [
        ("prod", "c8", [1, -1, 1j]),
        ("sum", "c8", [1, -1, 1j]),
        ("sum", ml_dtypes.bfloat16, [-2.5, 1, 7]),
        ("prod", "i1", [1, -1, 3]),
        ("min", "u8", np.array([1, 2**63, 2**64 - 2], "u8")),
        ("max", "i1", [-128, 3]),
    ],
)
def test_other_folds_and_dtypes(path, reduce, dtype, choices):
    ids = path.ids()
    values, wide = (
        numbers((ids.size, 4), dtype, choices),
        oracle.result_dtype(reduce, np.dtype(dtype)),
    )
    ufunc, start = {
        "sum": (np.add, 0),
        "prod": (np.multiply, 1),
        "min": (np.minimum, 2**64 - 1),
        "max": (np.maximum, -128),
    }[reduce]
    expected = sums(
        values.astype("f4" if wide.itemsize == 2 else wide), ids, path.size, ufunc, start
    )
    np.testing.assert_array_equal(
        reduced(path, values, ids, reduce), expected.astype(wide), strict=True
    )


@on(*MAIN)
@pytest.mark.parametrize(
    ("reduce", "ufunc", "start"), [("min", np.minimum, np.inf), ("max", np.maximum, -np.inf)]
)
def test_extremes_keep_nan_and_order_the_zeros(path, reduce, ufunc, start):
    ids = path.ids()
    values = numbers((ids.size, 4))
    values[:, 1] = numbers(ids.size, choices=[0.0, -0.0])
    values[::9, 2] = numbers(len(values[::9]), choices=[np.nan, -np.nan, np.inf, -np.inf])
    values[:, 3] *= 1e-42
    actual = reduced(path, values, ids, reduce)
    np.testing.assert_array_equal(actual, sums(values, ids, path.size, ufunc, start))
    signs = sums(np.copysign(1, values[:, 1]), ids, path.size, ufunc, start)
    assert_same(np.signbit(actual[:, 1]), signs < 0)


@on(*MAIN, "old-card")
def test_subnormals_are_summed(path):
    ids = path.ids()
    values = numbers((ids.size, 12), choices=[1e-44, -3e-45])
    assert_same(reduced(path, values, ids), sums(values, ids, path.size))


@on(*GROUPED, "whole", "sampled", "long")
@pytest.mark.parametrize("reduce", ["mean", "var", "argmin", "logsumexp", "last"])
def test_states_of_several_cells_in_one_piece_and_in_three(cupy, path, reduce):
    ids = path.ids(4001)
    values = numbers((ids.size, 2), "f8")
    values[::7, 1] = np.nan
    for skipna in False, True:
        expected = oracle.segment_reduce(values, ids, path.size, reduce=reduce, skipna=skipna)
        assert_close(reduced(path, values, ids, reduce, skipna=skipna), expected, 1e-10)
        pieces = [
            (
                SegmentIndex(cupy.asarray(ids[start:stop]), path.size, path.sorted),
                RowSource(cupy.asarray(values[start:stop]), start),
            )
            for start, stop in [(0, 1500), (1500, 1501), (1501, None)]
        ]
        reduction = reduction_of(reduce, values.dtype, skipna=skipna)
        assert_close(finish(reduction, None, fold(reduction, pieces)).get(), expected, 1e-10)


@on(*GROUPED, "whole", "atomics", "sampled", "long", "long-int-atomics")
@pytest.mark.parametrize("width", [4, 35])
def test_softmax_and_the_gradient_of_max(path, width):
    ids, options = path.ids(4001) - 1, {"sorted": path.sorted, "mode": "drop"}
    values, g = numbers((ids.size, width)), numbers((path.size, width))
    assert_close(
        call(dx.segment_softmax, values, ids, path.size, **options),
        oracle.segment_softmax(values, ids, path.size),
    )
    hits = (values == sums(values, ids, path.size, np.maximum, -np.inf)[ids]) & (ids >= 0)[:, None]
    ties = sums(hits.astype("f4"), ids, path.size).clip(1)
    actual = call(dx.grad.segment_reduce, g, values, ids, path.size, reduce="max", **options)
    assert_close(actual, np.where(hits, (g / ties)[ids], 0))


@on(*GROUPED, "whole", "atomics", "sampled", "long", "passes")
@pytest.mark.parametrize("width", [1, 4, 35])
def test_the_gradient_of_softmax(path, width):
    ids, options = path.ids(4001) - 1, {"sorted": path.sorted, "mode": "drop"}
    shares, g = numbers((ids.size, width)), numbers((ids.size, width))[::-1]
    expected = shares * (g - sums(shares * g, ids, path.size)[ids]) * (ids >= 0)[:, None]
    assert_close(call(dx.grad.segment_softmax, g, shares, ids, path.size, **options), expected)


@on("sorted", "gaps", "whole", "sampled", "long", "passes")
def test_ranges(path):
    ids = path.ids()
    starts, lengths = call(dx.segment_ranges, ids, path.size, sorted=path.sorted)
    assert_same(lengths, np.bincount(ids, minlength=path.size))
    assert_same(starts, sums(np.arange(ids.size), ids, path.size, np.minimum, ids.size))


@on("sorted", "group-many", "whole", "passes")
@pytest.mark.parametrize(("heads", "width"), [(2, 4), (8, 1)])
def test_weighted_rows_by_index(path, heads, width):
    ids = path.ids()
    table, weights, indices = (
        numbers((50, heads, width)),
        numbers((ids.size, heads)),
        numbers(ids.size, "i8", range(50)),
    )

    def bags(**options):
        return call(
            dx.embedding_bag,
            table,
            indices,
            ids,
            path.size,
            weights=weights,
            sorted=path.sorted,
            **options,
        )

    rows = table[indices] * weights[..., None]
    assert_same(bags(), sums(rows, ids, path.size))
    indices[[3, -1]], rows[[3, -1]] = (-1, 50), 0
    with raises_at(dx.IndexRangeError, -1, 3):
        bags()
    assert_same(bags(mode="drop"), sums(rows, ids, path.size))


@on("sorted", "deep-tree", "whole", "atomics")
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_reproducible_sums_have_the_bits_of_the_cpu(path, dtype):
    rng, ids, limits = np.random.default_rng(2), path.ids(1500), np.finfo(dtype)
    scales = [1, float(limits.smallest_subnormal) * 100, float(limits.max) / 1e4, 1]
    values = (rng.normal(size=(1500, 4)) * scales).astype(dtype)
    values[:, 0] *= 10.0 ** rng.integers(-3, 3, 1500)
    values[::11, 3] = rng.choice([np.inf, -np.inf, np.nan], 137)
    for reduce in "sum", "mean":
        on_cpu = dx.segment_reduce(values, ids, path.size, reduce=reduce, reproducible=True)
        assert_same(reduced(path, values, ids, reduce, reproducible=True), on_cpu)


@on("sorted", "group-few")
def test_states_of_columns_that_are_no_neighbours(cupy, path):
    ids = path.ids(2001)
    values = numbers((ids.size, 37))
    values[::7, 36] = np.nan
    reduction = reduction_of("var", values.dtype, skipna=True)
    pieces = [
        (SegmentIndex(cupy.asarray(ids[part]), path.size, path.sorted), cupy.asarray(values[part]))
        for part in (slice(900), slice(900, None))
    ]
    tables = fold(reduction, [(index, RowSource(rows)) for index, rows in pieces])
    expected = oracle.segment_reduce(values, ids, path.size, reduce="var", skipna=True)
    assert_close(finish(reduction, None, tables).get(), expected)


@pytest.mark.parametrize("dtype", ["i2", "i8", "u8"])
@pytest.mark.parametrize("distinct", [2, 300, 5000])
def test_labels_far_apart_are_numbered(dtype, distinct):
    limits, rng = np.iinfo(dtype), np.random.default_rng(3)
    vocabulary = rng.integers(limits.min, limits.max, distinct, dtype)
    labels = np.append(rng.choice(vocabulary, 4001), np.array([limits.max, limits.min], dtype))
    expected, places = np.unique(labels, return_inverse=True)
    ids, uniques = call(dx.factorize, labels)
    assert_same(ids, places)
    assert_same(uniques, expected)


@on("group-many")
def test_a_reused_index_is_grouped_once(cupy, path, monkeypatch):
    ids = path.ids()
    segments, values = dx.Segments.from_ids(cupy.asarray(ids), path.size), numbers((ids.size, 12))
    assert_same(call(dx.segment_sum, values, segments), sums(values, ids, path.size))
    monkeypatch.delattr("dindex._kernels.cuda.grouping.new_groups")
    assert_same(
        call(dx.segment_max, values, segments), sums(values, ids, path.size, np.maximum, -np.inf)
    )


@pytest.mark.parametrize("count", [0, 1, 4096, 20_001])
def test_offsets_from_lengths_and_from_offsets(cupy, count):
    lengths = numbers(count, "i2", [0, 1, 2])
    lengths[count // 2 :: 9000] = 300
    offsets = np.insert(lengths.cumsum(), 0, 0)
    for make, given in (dx.Segments.from_lengths, lengths), (dx.Segments.from_offsets, offsets):
        ones = np.ones(offsets[-1], "i8")
        assert_same(call(dx.segment_sum, ones, make(cupy.asarray(given))), lengths.astype("i8"))
        for at in {0, count // 2, count - 1} if count else ():
            with pytest.raises(ValueError, match="-1"):
                make(cupy.asarray(np.where(np.arange(given.size) == at, -1, given)))


@on("whole", "atomics", "sampled", "long", "one-slot")
@pytest.mark.parametrize(("reduce", "ufunc"), [("sum", np.add), ("max", np.maximum)])
def test_scatters_fold_into_what_is_there(path, reduce, ufunc):
    ids = path.ids()
    x, updates = numbers((path.size, 4), choices=[1, np.nan, -np.nan, 20]), numbers((ids.size, 4))
    x[2], updates[ids == 2] = 1e-42, 0
    expected = x.copy()
    with np.errstate(invalid="ignore"):
        ufunc.at(expected, ids, updates)
    np.testing.assert_array_equal(call(dx.scatter, x, ids, updates, reduce=reduce), expected)


@pytest.mark.parametrize("size", [700, 100_000])
@pytest.mark.parametrize(("reduce", "dtype"), [("set", "f4"), ("sum", "i1")])
def test_the_last_point_is_found_with_and_without_hashing(size, reduce, dtype):
    ids = PATHS["long"].ids(5003) * (size // 700) - 9
    x, updates = numbers((size, 3), dtype), numbers((ids.size, 3), dtype)
    options = {"reduce": reduce, "mode": "drop"}
    assert_same(
        call(dx.scatter, x, ids, updates, **options), oracle.scatter(x, ids, updates, **options)
    )


@pytest.mark.parametrize(("width", "rows"), [(1, 5), (1, 13000), (3, 2001), (132, 700)])
def test_scan(steering, width, rows):
    steering.pretend(CARD)
    ids, values = PATHS["sorted"].ids(rows), numbers((rows, width))
    runs = np.split(values, np.flatnonzero(np.diff(ids)) + 1)
    assert_same(
        call(dx.segment_cumsum, values, ids), np.concatenate([r.cumsum(axis=0) for r in runs])
    )


@pytest.mark.parametrize(
    ("dtype", "shape", "view"),
    [
        ("f4", (1, 50, 1), np.s_[:]),
        ("f4", (3, 50, 8), np.s_[:]),
        ("f4", (3, 50, 8), np.s_[::2, ::-1, 1:5]),
        ("f4", (3, 50, 8), np.s_[:, :, ::-3]),
        ("i1", (1, 50, 3), np.s_[:]),
        ("c16", (2, 50, 4), np.s_[:, :, ::2]),
    ],
)
def test_pull(cupy, dtype, shape, view):
    whole = np.arange(np.prod(shape)).astype(dtype).reshape(shape)
    x, ids = cupy.asarray(whole)[view], numbers(1100, "i8", range(-50, 50))
    expected = whole[view][:, ids]
    assert_same(call(dx.gather, x, ids, 1), expected)
    for at, bad in (1099, -51), (501, -(2**63)), (500, 2**62), (0, 50):
        ids[at], expected[:, at] = bad, 7
        with raises_at(dx.IndexRangeError, bad, at):
            call(dx.gather, x, ids, 1)
        assert_same(call(dx.gather, x, ids, 1, mode="fill", fill_value=7), expected)
    assert_same(call(dx.gather, x, ids, 1, mode="wrap"), whole[view][:, ids % 50])


@pytest.mark.parametrize(("dtype", "width"), [("i1", 3), ("f4", 1), ("f4", 12), ("c16", 2)])
@pytest.mark.parametrize("constants", [{}, LONG_INTS])
def test_ragged(steering, constants, dtype, width):
    steering.pretend(CARD, **constants)
    lengths = numbers(300, "i8", range(10))
    values = numbers((lengths.sum(), width), dtype)
    padded = oracle.pad(values, lengths, 9, fill_value=7)
    assert_same(call(dx.pad, values, lengths, 5, fill_value=7), padded[:, :5])
    assert_same(call(dx.unpad, padded, lengths), values)
    assert_same(
        call(dx.reverse_sequence, padded, lengths), oracle.reverse_sequence(padded, lengths)
    )


@pytest.mark.parametrize("width", [1, 7, 48, 700])
def test_dot(width):
    a, i = numbers((50, 3, width)), numbers(301, "i8", range(-1, 50))
    expected = np.where(((i >= 0) & (i[::-1] >= 0))[:, None], (a[i] * a[i[::-1]]).sum(-1), 0)
    assert_close(call(dx.gather_dot, a, i, a, i[::-1], mode="drop"), expected)


@pytest.mark.parametrize("dtype", ["?", "f2", "f4", "c16"])
def test_expand(dtype):
    for rows, depth in (1, 1), (1001, 1), (3001, 7), (40, 16), (3, 9001):
        ids = numbers(rows, "i8", range(depth))
        for bad in 0, -1, depth, 2**63 - 1, -(2**63):
            ids[-1], places = bad, np.arange(depth)
            hot = call(dx.one_hot, ids, depth, dtype=dtype, mode="fill")
            assert_same(hot, (places == ids[:, None]).astype(dtype))
            mask = call(dx.sequence_mask, ids, depth, dtype=dtype)
            assert_same(mask, (places < ids[:, None]).astype(dtype))


@pytest.mark.parametrize(
    ("dtype", "hot", "depth"), [("?", True, 48), ("f4", 1e-42, 301), ("c8", 1j, 48)]
)
def test_find_the_only_nonzero(dtype, hot, depth):
    ids = numbers(70, "i8", range(depth))
    x = np.where(np.arange(depth) == ids[:, None], hot, -0.0).astype(dtype)
    assert_same(call(dx.one_hot_to_index, x), ids)
    x[3], x[69, [0, -1]], ids[[3, 69]] = 0, hot, -7
    assert_same(call(dx.one_hot_to_index, x, mode="fill", fill_value=-7), ids)


@pytest.mark.parametrize("depth", [5, 2400, 4001])
def test_find_the_first_largest(depth):
    x = numbers((41, depth), "f2")
    x[1], x[2, [2, -1]], x[3, 0], x[4, -1] = -np.inf, np.nan, np.nan, np.inf
    assert_same(call(dx.one_hot_to_index, x, mode="argmax"), x.argmax(axis=1))


@pytest.mark.parametrize(
    "types", ["f4 f8", "f8 f4", "c8 c16", "c16 c8", "f4 c16", "f8 c8", "f4 c8", "i4 f4"]
)
def test_cast_keeps_subnormals(cupy, types):
    from dindex._kernels.cuda import cast

    source, target = types.split()
    whole = numbers((30, 20), source, [1e-42, -3e-45, -0.0, 0.1, 7])
    for view in np.s_[:], np.s_[::2, ::-3], np.s_[:0]:
        assert_same(
            cast(cupy.asarray(whole)[view], np.dtype(target)).get(), whole[view].astype(target)
        )


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("sorted", [False, True])
def test_the_verdict_is_the_same_when_ids_are_checked_first(cupy, steering, early, sorted):
    steering.pretend({}, checks_first=lambda *_: early)
    x, good, bad = cupy.ones((4, 12), "f4"), cupy.array([0, 1, 1, 3]), cupy.array([0, 1, 1, 4])
    assert dx.gather(x, -good - 1).sum() == 48
    assert dx.embedding_bag(x, good, good, 4, sorted=sorted).sum() == 48
    for wrong in (
        lambda: dx.gather(x, bad),
        lambda: dx.gather(x, -bad - 1),
        lambda: dx.scatter(x, bad, x),
        lambda: dx.scatter(x, bad, x, reduce="sum"),
        lambda: dx.gather_dot(x, good, x, bad),
        lambda: dx.one_hot(bad, 4),
        lambda: dx.segment_sum(x, bad, 4, sorted=sorted),
        lambda: dx.segment_softmax(x, bad, 4, sorted=sorted),
        lambda: dx.grad.segment_softmax(x, x, bad, 4, sorted=sorted),
        lambda: dx.embedding_bag(x, bad, good, 4, sorted=sorted),
        lambda: dx.embedding_bag(x, good, bad, 4, sorted=sorted),
        lambda: dx.embedding_bag(x, bad, dx.Segments.from_ids(good, sorted=sorted)),
    ):
        with pytest.raises(dx.IndexRangeError):
            wrong()
    with pytest.raises(dx.UnsortedIdsError):
        dx.segment_sum(x, good[::-1], 4, sorted=True)
