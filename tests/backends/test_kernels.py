"""Each path of the back ends, forced on inputs that are small enough for compute-sanitizer.

Most values are small integers, so that sums are exact in any order.
"""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

import dindex as dx
from dindex._backends import cpu
from dindex._spec import dtypes
from dindex._spec.terms import Op, RowSource, SegmentIndex, Term, digits_kept
from tests.asserts import assert_same

UFUNCS = {Op.ADD: np.add, Op.MUL: np.multiply, Op.MIN: np.minimum, Op.MAX: np.maximum}
#: The arch, processors, shared memory and L2 cache of cards so small that little data fills them.
CARD, OLD_CARD = (90, 2, 8 << 10, 1 << 20), (75, 2, 8 << 10, 1 << 20)
SMALL_CACHE = (90, 2, 8 << 10, 16 << 10)
NEVER = 1 << 40
NOTHING, WHOLE, HOT = range(3)


class Path(NamedTuple):
    """Ids and a policy that lead to one way of folding, and the kernel that shows it."""

    size: int
    file: str
    settings: dict
    card: tuple = CARD
    #: Whether the ids are in order, and whether they say so.
    in_order: bool = False
    promised: bool = False
    long_chain: int = NEVER
    sort_from: int = NEVER

    def enter(self, device):
        device.pretend(
            self.card, LONG_CHAIN=self.long_chain, SORT_FROM_BYTES=self.sort_from, SMALL=0,
            HOT_BYTES=512,
        )  # fmt: skip

    def ids(self, count=5003):
        """Short and empty segments, and one that has half of the rows."""
        rng = np.random.default_rng(count)
        ids = np.where(rng.random(count) < 0.5, self.size // 3, rng.integers(0, self.size, count))
        ids[ids % 7 == 5] = 0
        return (np.sort(ids) if self.in_order else ids).astype(np.int32)


PATHS = {
    "sorted": Path(700, "sorted", {"ORDERED": False}, in_order=True, promised=True),
    "found-sorted": Path(1100, "sorted", {"ORDERED": False}, in_order=True, long_chain=48),
    "sort": Path(5000, "sorted", {"ORDERED": True}, SMALL_CACHE, sort_from=0),
    "few": Path(3, "unsorted", {"LOCAL": WHOLE}),
    "few-long": Path(3, "unsorted", {"LOCAL": WHOLE, "Sum": np.dtype("f8")}, long_chain=48),
    "shared": Path(120, "unsorted", {"LOCAL": WHOLE}),
    "global": Path(1100, "unsorted", {"LOCAL": NOTHING}),
    "old-card": Path(1100, "unsorted", {"LOCAL": NOTHING, "VECTOR": 1}, OLD_CARD),
    "passes": Path(1100, "unsorted", {"LOCAL": NOTHING}, SMALL_CACHE),
    "hot": Path(1100, "unsorted", {"LOCAL": HOT}, long_chain=48),
    "hot-passes": Path(1100, "unsorted", {"LOCAL": HOT}, SMALL_CACHE, long_chain=48),
}
#: One path through each way of reading rows and writing cells.
MAIN_PATHS = ["sorted", "shared", "global"]


@pytest.fixture
def path(request, device):
    path = PATHS[request.param]
    path.enter(device)
    return path


def on(*names):
    return pytest.mark.parametrize("path", names, indirect=True)


def numbers(shape, dtype="f4", choices=range(-9, 10)):
    return np.random.default_rng(1).choice(choices, shape).astype(dtype)


def folded(op, ids, size, terms, cell):
    table = np.full((size, terms.shape[1]), op.identity(np.dtype(cell)), cell)
    kept = (ids >= 0) & (ids < size)
    with np.errstate(invalid="ignore"):
        UFUNCS[op].at(table, ids[kept], terms[kept].astype(cell))
    return table


def push(device, op, feed, labels, cell="f4", term=Term.VALUE, width=None, times=1):
    """The table on the host, or None if the back end found a fault."""
    backend, cell = device.backend, np.dtype(cell)
    shape = labels.size, width or feed.values.shape[1]
    table = backend.table(shape, op, op.identity(cell), cell, [labels.ids])
    ok = all(backend.push(table, op, term, feed, labels, time == 0) for time in range(times))
    return device.get(backend.cast(table, cell)) if ok else None


def push_on(device, path, op, ids, values, cell="f4", drop=False, **options):
    labels = SegmentIndex(device.put(ids), path.size, path.promised, drop)
    return push(device, op, RowSource(device.put(values)), labels, cell, **options)


@pytest.mark.parametrize(
    ("path", "width"),
    [(name, width) for name in PATHS for width in (1, 12)] + [("sorted", 33), ("sorted", 132)],
    indirect=["path"],
)
def test_sums_into_a_new_and_a_used_table(device, path, width):
    ids = path.ids(20011 if path.size == 3 and path.long_chain < NEVER else 5003)
    values = numbers((ids.size, width))
    expected = folded(Op.ADD, ids, path.size, values, "f4")
    assert_same(push_on(device, path, Op.ADD, ids, values), expected)
    assert_same(push_on(device, path, Op.ADD, ids, values, times=2), 2 * expected)
    device.assert_ran(path.file, **path.settings)


@on("sorted", "global")
@pytest.mark.parametrize("count", [1, 8, 9, 256, 257, 13000])
def test_any_number_of_rows(device, path, count):
    for ids in path.ids(count), np.full(count, 4, np.int32), np.arange(count, dtype=np.int32):
        for width in 1, 12:
            values = numbers((count, width))
            actual = push_on(device, path, Op.ADD, ids, values, drop=True)
            assert_same(actual, folded(Op.ADD, ids, path.size, values, "f4"))


@on("sorted", "found-sorted", "sort", "few", "global", "passes", "hot")
@pytest.mark.parametrize("width", [1, 12])
def test_ids_out_of_range_are_dropped_or_reported(device, path, width):
    for part, bad in (slice(1), -1), (slice(-1, None), path.size), (slice(-300, None), 2**31 - 1):
        ids = path.ids(1500)
        ids[part] = bad
        values = numbers((ids.size, width))
        assert push_on(device, path, Op.ADD, ids, values) is None
        actual = push_on(device, path, Op.ADD, ids, values, drop=True)
        assert_same(actual, folded(Op.ADD, ids, path.size, values, "f4"))


@on("sorted")
@pytest.mark.parametrize(("width", "count"), [(1, 12301), (12, 3083)])
def test_disorder_is_seen_at_every_kind_of_border(device, path, width, count):
    # Within a team's rows, and between teams, tiles and spans, of which each has two tiles here.
    for at in 1, 7, 8, 64, 128, 256, 512, count - 1:
        ids = (np.arange(count) < at).astype(np.int32)
        assert push_on(device, path, Op.ADD, ids, numbers((count, width)), drop=True) is None, at


@on("found-sorted")
def test_disorder_between_the_samples_is_no_fault(device, path):
    ids, values = path.ids(), numbers((5003, 1))
    ids[2001] = 0
    actual = push_on(device, path, Op.ADD, ids, values)
    assert_same(actual, folded(Op.ADD, ids, path.size, values, "f4"))
    device.assert_ran("unsorted", LOCAL=HOT)


@on("few-long", "hot", "sorted")
def test_a_long_float32_sum_does_not_drift(device, path):
    values = np.full((40000, 1), 0.1, np.float32)
    ids = np.ones(len(values), np.int32)
    ids[::100] = path.in_order
    total = push_on(device, path, Op.ADD, ids, values)[1, 0]
    assert total == pytest.approx(ids.sum() * float(values[0, 0]), rel=3e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["cupy"], indirect=True)
def test_the_order_is_kept_with_no_cycle_that_would_hold_its_memory(device):
    path = PATHS["sort"]
    path.enter(device)
    labels = SegmentIndex(device.put(path.ids()), path.size)
    push(device, Op.ADD, RowSource(device.put(numbers((5003, 1)))), labels)
    order, ordered = labels.memo["order"]
    assert_same(device.get(ordered.ids), path.ids()[device.get(order)])
    assert "order" not in ordered.memo


@on("sorted", "global")
def test_unaligned_and_strided_rows(device, path):
    ids, wide = path.ids(1500), numbers((1500, 12))
    labels = SegmentIndex(device.put(ids, skew=1), path.size, path.promised)
    views = [
        (wide[:, :1], device.put(wide[:, :1], skew=1)),
        (wide[:, 5:6], device.put(wide)[:, 5:6]),
        (wide[::-1, ::4], device.put(wide)[::-1, ::4]),
        (wide[:, 1:5], device.put(wide)[:, 1:5]),
        (wide[:1, :3].repeat(1500, 0), device.xp.broadcast_to(device.put(wide[0, :3]), (1500, 3))),
    ]
    for values, view in views:
        expected = folded(Op.ADD, ids, path.size, values, "f4")
        assert_same(push(device, Op.ADD, RowSource(view), labels), expected)


@pytest.mark.parametrize(
    ("path", "op", "dtype", "cell", "choices"),
    [
        ("sorted", Op.MUL, "c8", "c8", [1, -1, 1j]),
        ("sorted", Op.ADD, "f2", "f4", [-2.5, 1, 7]),
        ("global", Op.ADD, ml_dtypes.bfloat16, "f4", [-2.5, 1, 7]),
        ("shared", Op.MUL, "i1", "i8", [1, -1, 3]),
        ("hot", Op.MUL, "i1", "i8", [1, -1, 3]),
        ("global", Op.MIN, "u8", "u8", np.array([1, 2**63, 2**64 - 2], "u8")),
    ],
    indirect=["path"],
)
def test_other_folds_and_dtypes(device, path, op, dtype, cell, choices):
    ids, values = path.ids(1500), numbers((1500, 4), dtype, choices)
    actual = push_on(device, path, op, ids, values, cell)
    np.testing.assert_array_equal(actual, folded(op, ids, path.size, values, cell), strict=True)


@on(*MAIN_PATHS)
@pytest.mark.parametrize("op", [Op.MIN, Op.MAX])
def test_extremes_keep_nan_and_order_the_zeros(device, path, op):
    ids, values = path.ids(1500), numbers((1500, 4))
    values[:, 1] = numbers(1500, choices=[0.0, -0.0])
    values[::9, 2] = numbers(167, choices=[np.nan, -np.nan, np.inf, -np.inf])
    values[:, 3] *= 1e-42
    actual = push_on(device, path, op, ids, values)
    np.testing.assert_array_equal(actual, folded(op, ids, path.size, values, "f4"))
    signs = folded(op, ids, path.size, np.copysign(1, values[:, 1:2]), "f4")
    assert_same(np.signbit(actual[:, 1:2]), signs < 0)


@on(*MAIN_PATHS)
@pytest.mark.parametrize("op", [Op.MIN, Op.MAX])
def test_any_nan_already_in_the_table_stays(device, path, op):
    labels = SegmentIndex(device.put(path.ids(1500)), path.size, path.promised)
    table = device.put(np.tile(np.float32([np.nan, -np.nan]), (path.size, 2)))
    feed = RowSource(device.put(numbers((1500, 4))))
    assert device.backend.push(table, op, Term.VALUE, feed, labels, False)
    assert np.isnan(device.get(table)).all()


@on("sorted", "shared", "global", "old-card", "hot")
def test_subnormals_are_summed(device, path):
    ids, values = path.ids(), numbers((5003, 12), choices=[1e-44, -3e-45])
    expected = folded(Op.ADD, ids, path.size, values, "f4")
    assert_same(push_on(device, path, Op.ADD, ids, values), expected)


@on("sort", "few", "hot")
def test_counts_and_positions(device, path):
    ids = path.ids()
    labels, positions = (
        SegmentIndex(device.put(ids), path.size),
        2**40 + np.arange(ids.size)[:, None],
    )
    counts = push(device, Op.ADD, RowSource(None), labels, "i8", Term.ONE, 1)
    assert_same(counts[:, 0], np.bincount(ids, minlength=path.size))
    last = push(device, Op.MAX, RowSource(None, 2**40), labels, "i8", Term.POSITION, 1)
    assert_same(last, folded(Op.MAX, ids, path.size, positions, "i8"))


@on("sort", "shared", "passes")
def test_weighted_rows_by_index(device, path):
    ids, values, weights = path.ids(), numbers((50, 4)), numbers(5003)
    index = numbers(5003, "i8", range(50))

    def run(drop):
        feed = RowSource(device.put(values), 0, device.put(index), device.put(weights))
        return push(device, Op.ADD, feed, SegmentIndex(device.put(ids), path.size, drop=drop))

    rows = values[index] * weights[:, None]
    assert_same(run(False), folded(Op.ADD, ids, path.size, rows, "f4"))
    index[[3, 5002]], rows[[3, 5002]] = (-1, 50), 0
    assert run(False) is None
    assert_same(run(True), folded(Op.ADD, ids, path.size, rows, "f4"))


def digit_sums(backend, values, labels):
    """The bins, the digits and the sums of a reproducible reduction."""
    size, width, kept = labels.size, values.shape[1], digits_kept(values.dtype)
    bins = backend.table((size, width), Op.MAX, Op.MAX.identity(dtypes.INT32), dtypes.INT32, [])
    digits = backend.table((size, width * kept), Op.ADD, 0, dtypes.INT64, [])
    assert backend.push(bins, Op.MAX, Term.BIN, RowSource(values), labels, True)
    assert backend.push(digits, Op.ADD, Term.DIGITS, RowSource(values, bins=bins), labels, True)
    return bins, digits, backend.assemble(digits, bins)


@pytest.mark.parametrize(
    ("path", "dtype"), [("sorted", "f8"), ("shared", "f4"), ("global", "f8")], indirect=["path"]
)
def test_reproducible_sums_have_the_bits_of_the_cpu(device, path, dtype):
    rng, ids, limits = np.random.default_rng(2), path.ids(1500), np.finfo(dtype)
    scales = [1, float(limits.smallest_subnormal) * 100, float(limits.max) / 1e6, 1]
    values = (rng.normal(size=(1500, 4)) * scales).astype(dtype)
    values[:, 0] *= 10.0 ** rng.integers(-12, 12, 1500)
    values[::11, 3] = rng.choice([np.inf, -np.inf, np.nan], 137)
    ids[-1] = path.size
    labels = SegmentIndex(device.put(ids), path.size, path.promised, drop=True)
    bins, digits, sums = map(device.get, digit_sums(device.backend, device.put(values), labels))

    on_cpu = digit_sums(cpu, values, SegmentIndex(ids, path.size, drop=True))
    assert_same(bins, on_cpu[0])
    assert_same(digits, on_cpu[1])
    assert_same(*(np.where(x == x, x, np.nan) for x in (sums, on_cpu[2])))
    for (segment, column), total in np.ndenumerate(sums):
        terms = values[ids == segment, column].tolist()
        if all(map(math.isfinite, terms)):
            exact, largest = math.fsum(terms), max(map(abs, terms), default=0)
            assert abs(total - exact) <= len(terms) * largest * float(limits.eps)
        else:
            np.testing.assert_equal(total, sum(terms))


@pytest.mark.parametrize(("width", "count"), [(1, 5), (1, 13000), (132, 700)])
def test_scan(device, width, count):
    PATHS["sorted"].enter(device)
    ids, values = PATHS["sorted"].ids(count) - 3, numbers((count, width))
    out = device.xp.empty(values.shape, values.dtype)
    device.backend.scan(device.put(values), device.put(ids), out)
    runs = np.split(values, np.flatnonzero(np.diff(ids)) + 1)
    assert_same(device.get(out), np.concatenate([run.cumsum(axis=0) for run in runs]))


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
def test_take(device, dtype, shape, view):
    whole = np.arange(math.prod(shape)).astype(dtype).reshape(shape)
    x, ids = whole[view], numbers(1100, "i8", range(-50, 50))
    fill, expected = numbers(x.shape[2], dtype), x[:, ids]

    def run(fill):
        out = device.xp.empty(expected.shape, dtype)
        ok = device.backend.take(device.put(whole)[view], device.put(ids), device.put(fill), out)
        return device.get(out) if ok else None

    assert_same(run(None), expected)
    for at, bad in (0, 50), (1099, -51), (500, 2**62), (501, -(2**63)):
        ids[at], expected[:, at] = bad, fill
        assert run(None) is None
        assert_same(run(fill), expected)
        ids[at], expected[:, at] = 0, x[:, 0]


@pytest.mark.parametrize(
    ("dtype", "prefix"), [("?", True), ("f2", False), ("f4", False), ("c16", True)]
)
def test_expand(device, dtype, prefix):
    hot, cold = np.array(-3, dtype), np.array(0 if dtype == "?" else 0.1, dtype)
    for count, depth in (1, 1), (1001, 1), (3001, 7), (40, 16), (3, 9001):
        ids = numbers(count, "i8", range(depth))
        for bad in None, -1, depth, 2**63 - 1, -(2**63):
            ids[-1] = ids[-1] if bad is None else bad
            out = device.xp.empty((count, depth), dtype)
            ok = device.backend.expand(device.put(ids), hot, cold, prefix, out)
            assert ok == (prefix or bad is None)
            chosen = (np.less if prefix else np.equal)(np.arange(depth), ids[:, None])
            assert_same(device.get(out), np.where(chosen, hot, cold))


def find_hot(device, x, argmax):
    out = device.xp.empty(len(x), np.int64)
    return device.backend.find_hot(device.put(x), argmax, -7, out), device.get(out)


@pytest.mark.parametrize(
    ("dtype", "hot", "depth"), [("?", True, 48), ("f4", 1e-42, 301), ("c8", 1j, 48)]
)
def test_find_the_only_nonzero(device, dtype, hot, depth):
    ids = numbers(70, "i8", range(depth))
    x = np.where(np.arange(depth) == ids[:, None], hot, -0.0).astype(dtype)
    ok, found = find_hot(device, x, False)
    assert ok
    assert_same(found, ids)
    x[3], x[69, [0, -1]], ids[[3, 69]] = 0, hot, -7
    ok, found = find_hot(device, x, False)
    assert not ok
    assert_same(found, ids)


@pytest.mark.parametrize("depth", [5, 2400, 4001])
def test_find_the_first_largest(device, depth):
    x = numbers((41, depth), "f2")
    x[1], x[2, [2, -1]], x[3, 0], x[4, -1] = -np.inf, np.nan, np.nan, np.inf
    ok, found = find_hot(device, x, True)
    assert ok
    assert_same(found, x.argmax(axis=1))


@pytest.mark.parametrize(("dtype", "skew"), [("i4", 0), ("i1", 0), ("i4", 1)])
def test_check(device, dtype, skew):
    def check(ids, sorted, drop):
        return device.backend.check(
            SegmentIndex(device.put(ids.astype(dtype), skew), 9, sorted, drop)
        )

    places = np.arange(4101)
    assert check(places * 9 // 4101, True, False)
    for at in 1, 7, 8, 16, 2048, 4096, 4100:
        assert not check(places < at, True, True)
        assert check(places < at, False, False)
        for bad in -1, 9:
            assert not check((places == at) * bad, False, False)
            assert check((places == at) * bad, False, True)
    assert not check(places - 1 >> 12, True, False)


@pytest.mark.parametrize("count", [1, 16, 5003])
def test_check_records_the_runs(device, count):
    ids, size = PATHS["sorted"].ids(count) - 20, 600
    starts, lengths = device.put(np.full(size, -1)), device.put(np.zeros(size, np.int64))
    assert device.backend.check(SegmentIndex(device.put(ids), size, True, True), starts, lengths)
    edges = np.searchsorted(ids, np.arange(size + 1))
    assert_same(device.get(lengths), np.diff(edges))
    assert_same(device.get(starts), np.where(np.diff(edges), edges[:-1], -1))


@pytest.mark.parametrize(
    ("source", "target"), [("f4", "f8"), ("f8", "f4"), ("c8", "c16"), ("c16", "c8"), ("i4", "f4")]
)
def test_cast_keeps_subnormals(device, source, target):
    whole = numbers((30, 20), source, [1e-42, -3e-45, -0.0, 0.1, 7])
    for view in np.s_[:], np.s_[::2, ::-3], np.s_[:0]:
        actual = device.backend.cast(device.put(whole)[view], np.dtype(target))
        assert_same(device.get(actual), whole[view].astype(target))


@pytest.mark.gpu
@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("sorted", [False, True])
def test_the_verdict_is_the_same_when_ids_are_checked_first(monkeypatch, early, sorted):
    import cupy

    monkeypatch.setattr("dindex._backends.cuda.policy.checks_first", lambda *_: early)
    x, good, bad = cupy.ones((4, 12), "f4"), cupy.array([0, 1, 1, 3]), cupy.array([0, 1, 1, 4])
    assert dx.gather(x, -good - 1).sum() == 48
    assert dx.embedding_bag(x, good, good, 4, sorted=sorted).sum() == 48
    for call in (
        lambda: dx.gather(x, bad),
        lambda: dx.gather(x, -bad - 1),
        lambda: dx.one_hot(bad, 4),
        lambda: dx.segment_sum(x, bad, 4, sorted=sorted),
        lambda: dx.embedding_bag(x, bad, good, 4, sorted=sorted),
        lambda: dx.embedding_bag(x, good, bad, 4, sorted=sorted),
    ):
        with pytest.raises(dx.IndexRangeError):
            call()
    with pytest.raises(dx.UnsortedIdsError):
        dx.segment_sum(x, good[::-1], 4, sorted=True)
