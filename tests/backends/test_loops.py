"""The CPU back end against plain NumPy, through the protocol and at each border between paths."""

import math
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest

from dindex._core.dtypes import scalar
from dindex._core.errors import UNBOUNDED, Rejected
from dindex._core.indexing import Layout, Lookup, Ragged, along
from dindex._core.operands import describe_segments
from dindex._core.programs import TableArg, TableMeta, program_for, size_class
from dindex._core.reducers import NOWHERE, Reduction
from dindex._core.segments import IndexCache, RowSource, SegmentIndex
from dindex._core.terms import FoldOp
from dindex._eager.programs import address_of, run_over_segments
from dindex._kernels import cpu
from dindex._kernels.cpu import bags, blocks, distinct, exponential, policy, summaries
from dindex._ops.layout import along_axis
from tests.places import peak_bytes
from tests.trials import slow_except

pytestmark = [pytest.mark.extended, pytest.mark.filterwarnings("error::RuntimeWarning:dindex")]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
UFUNCS = {
    FoldOp.ADD: np.add,
    FoldOp.MUL: np.multiply,
    FoldOp.MIN: np.minimum,
    FoldOp.MAX: np.maximum,
}
INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
FORMS = ["ids", "sorted", "offsets", "period", "signed", "prepared"]


@pytest.fixture(autouse=True)
def fresh_programs():
    """A program that was planned with patched constants must serve no other test."""
    program_for.cache_clear()
    yield
    program_for.cache_clear()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(policy, "BLOCK_VALUES", 100)


def numbers(shape, dtype="f4", choices=range(-9, 10), seed=0):
    rng = np.random.default_rng(seed)
    x = rng.choice(choices, shape)
    return (x + 1j * rng.choice(choices, shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def equal(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def close(actual, expected, rtol=1e-5):
    np.testing.assert_allclose(actual.astype(complex), expected, rtol, rtol)


def index_of(form, rows=120, size=8):
    """An index with an empty segment and dropped rows if it can have them, and each row's id."""
    if form == "period":
        ids = np.arange(rows) // (rows // size)
        return SegmentIndex(None, size, True, checked=True, shape=(rows,), period=rows // size), ids
    ids = numbers(rows, "i8", [k for k in range(-1, size + 1) if k != 2], seed=1)
    if form in ("sorted", "offsets"):
        ids.sort()
    if form == "offsets":
        offsets = ids.searchsorted(np.arange(size + 1))
        return SegmentIndex(None, size, True, True, True, (rows,), offsets), ids
    if form == "signed":
        return SegmentIndex(ids - size * (ids < 4), size, drop=True, signed=True), ids
    short = ids.astype("i2")
    prepared = IndexCache(short) if form == "prepared" else None
    return SegmentIndex(short, size, form == "sorted", True, prepared=prepared), ids


def reduce(reduction, index, source, fill=None):
    out = np.full((index.size, source.values.shape[1]), 77, reduction.dtype)
    run_over_segments(cpu, cpu.plan_reduce, (reduction, fill), source, index, out)
    return out


def softmax(index, values, out):
    run_over_segments(cpu, cpu.plan_softmax, (out.dtype,), RowSource(values), index, out)


def extreme_grad(index, values, g, op, split, out):
    options = op, split, g.dtype
    run_over_segments(cpu, cpu.plan_extreme_grad, options, RowSource(values), index, out, g)


def run(program, *arguments):
    """Call a program with a pointer in place of each array."""
    given = (cpu.pointer(x) if isinstance(x, np.ndarray) else x for x in arguments)
    return program(cpu.context(), *given)


def run_indexed(planner, layout, lookup, x, indices, other, *options):
    key, outer, length = address_of(layout, lookup, x, indices, other, 0)
    run(planner(key, *options), x, indices, other, outer, length)


def by_cell(function, values, ids, size, skipna=False):
    """``function`` of the values and positions in each column of each segment."""

    def answer(segment, column):
        at = np.flatnonzero((ids == segment) & ~(skipna & (column != column)))
        return function(column[at], at)

    with np.errstate(all="ignore"):
        wide = values.astype(complex if values.dtype.kind == "c" else float)
        return np.array([[answer(s, column) for column in wide.T] for s in range(size)])


ORACLES = {
    "sum": lambda x, _: x.sum(),
    "prod": lambda x, _: x.prod(),
    "mean": lambda x, _: x.sum() / np.float64(x.size),
    "sqrt_n": lambda x, _: x.sum() / math.sqrt(x.size or 1),
    "min": lambda x, _: x.min(initial=np.inf),
    "max": lambda x, _: x.max(initial=-np.inf),
    "var": lambda x, _: x.var() if x.size else np.nan,
    "std": lambda x, _: x.std() if x.size else np.nan,
    "argmin": lambda x, at: at[x.argmin()] if x.size else -1,
    "argmax": lambda x, at: at[x.argmax()] if x.size else -1,
    "any": lambda x, _: x.any(),
    "all": lambda x, _: x.all(),
    "logsumexp": lambda x, _: np.log(np.exp(x).sum()),
    "first_position": lambda _, at: at.min(initial=NOWHERE),
}


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("name", [name for name in ORACLES if name != "first_position"])
def test_each_reducer_by_each_form_of_index(small_blocks, name, skipna):
    for form, width in zip(FORMS * 2, [1] * 6 + [37] * 6, strict=True):
        index, ids = index_of(form)
        values = numbers((120, width), choices=[-2, -1, 0, 0.5, 1, 3] * 9 + [np.nan])
        expected = by_cell(ORACLES[name], values, ids, 8, skipna)
        for layout in values, np.asfortranarray(values), values[::-1].copy()[::-1]:
            close(reduce(Reduction(name, values.dtype, skipna), index, RowSource(layout)), expected)


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize(
    ("name", "dtype"), [("mean", "f4"), ("mean", "f8"), ("sqrt_n", "f4"), ("std", "f4")]
)
def test_single_values_in_very_many_segments_go_by_records(monkeypatch, name, dtype, skipna):
    monkeypatch.setattr(policy, "L3_BYTES", 0)
    monkeypatch.setattr(summaries, "summarize", spy := Mock(wraps=summaries.summarize))
    values = numbers((3000, 1), dtype) + 4096
    values[[0, 1, 2], 0] = np.nan, np.inf, -1e6
    for form in FORMS:
        spy.reset_mock()
        index, ids = index_of(form, rows=3000)
        actual = reduce(Reduction(name, values.dtype, skipna), index, RowSource(values))
        close(actual, by_cell(ORACLES[name], values, ids, 8, skipna), 1e-6)
        assert spy.called == (form in ("ids", "signed", "prepared"))


@pytest.mark.parametrize("skipna", [False, True])
@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "any"])
def test_complex_values_are_skipped_if_either_part_is_nan(small_blocks, name, skipna):
    index, ids = index_of("ids")
    values = numbers((120, 3), "c8", [-1, 0, 1, 2])
    values.real[::17, 0], values.imag[::13, 1] = np.nan, np.nan
    actual = reduce(Reduction(name, values.dtype, skipna), index, RowSource(values))
    close(actual, by_cell(ORACLES[name], values, ids, 8, skipna))


@pytest.mark.parametrize(
    ("name", "dtype", "reads"),
    [("sum", "f2", "f2"), ("mean", BFLOAT16, BFLOAT16), ("sum", "u1", "u8"), ("var", "i2", "f8")],
)
def test_values_are_converted_as_they_are_read(small_blocks, name, dtype, reads):
    index, ids = index_of("ids")
    values = numbers((120, 9), dtype, range(9))
    actual = reduce(Reduction(name, np.dtype(reads), True), index, RowSource(values))
    close(actual, by_cell(ORACLES[name], values, ids, 8), 1e-2)


@pytest.mark.parametrize("dtype", ["i1", "f2", "f4", "f8"])
@pytest.mark.parametrize("width", [15, 16, 37])
def test_columns_are_packed_as_rows(dtype, width):
    values = numbers((2 * width, 21), dtype).T
    for part in values[:, :width], values[3:5, ::-2], values[:1, ::2]:
        rows = blocks.packed(part, part.dtype)
        assert rows.flags.c_contiguous
        equal(rows, part)


def test_extremes_order_the_zeros_but_positions_and_ties_do_not():
    values = np.float32([[-0.0, 0.0, -np.inf, 1], [0.0, -0.0, -np.inf, np.nan]]).repeat(9, axis=1)
    piece = SegmentIndex(np.zeros(2, int), 1), RowSource(values, 2**40)
    for name, negative in ("max", False), ("min", True):
        best, where = cpu.fold(Reduction("arg" + name, values.dtype), [piece])
        assert (np.signbit(best[0, :18]) == negative).all()
        equal(where[0, ::9], 2**40 + np.array([0, 0, 0, 1]))
        _, ties = cpu.fold(Reduction(name + "_ties", values.dtype), [piece])
        equal(ties[0, ::9], np.array([2, 2, 2, 1]))


def test_pieces_come_in_any_order_and_may_be_empty():
    values, ids = numbers((120, 3)), index_of("ids")[1]
    pieces = [
        (SegmentIndex(ids[a:b], 8, drop=True), RowSource(values[a:b], a))
        for a, b in ((70, 120), (70, 70), (0, 70))
    ]
    for name in "argmax", "var", "first_position":
        reduction = Reduction(name, values.dtype, True, counted=True)
        tables, out = cpu.fold(reduction, pieces), np.empty((8, 3), reduction.dtype)
        cpu.finish(reduction, tables, scalar(5, out.dtype, "fill"), out)
        expected = by_cell(ORACLES[name], values, ids, 8)
        expected[2] = 5
        close(out, expected)


def test_rows_are_counted_without_values_or_columns():
    index, ids = index_of("offsets")
    counts = np.array([[(ids == s).sum()] for s in range(8)])
    ranges = Reduction("first_position", np.dtype(int), counted=True)
    equal(cpu.fold(ranges, [(index, RowSource(None))])[0], counts)
    mean = Reduction("mean", np.dtype("f4"))
    equal(cpu.fold(mean, [(index, RowSource(numbers((120, 0))))])[0], counts)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_unique(dtype):
    limits, rng = np.iinfo(dtype), np.random.default_rng(3)
    vocabulary = rng.integers(limits.min, limits.max, 700, dtype)
    labels = np.append(rng.choice(vocabulary, 4001), np.array([limits.max, limits.min], dtype))
    for view in np.s_[:], np.s_[::-3], np.s_[:1]:
        expected = np.unique(labels[view], return_inverse=True)
        for pair in zip(cpu.unique(labels[view]), expected, strict=True):
            equal(*pair)


@pytest.mark.parametrize("wide_room", [2**31, 2000])
@pytest.mark.parametrize("dtype", ["i4", "i8"])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.49, 0.7, 1])
@pytest.mark.parametrize("hashes_first", [False, True])
def test_unique_by_each_way_in_bounded_memory(monkeypatch, hashes_first, share, dtype, wide_room):
    """Whatever a sample suggests, ``share`` of the labels are distinct."""
    monkeypatch.setattr(policy, "BLOCK_VALUES", 1000)
    monkeypatch.setattr(distinct, "_repeats_much", lambda _: hashes_first)
    monkeypatch.setattr(distinct, "_WIDE_ROOM", wide_room)
    rows = 2**15 + 5
    labels = (np.random.default_rng(0).permutation(rows) % int(share * rows) * -999).astype(dtype)
    for pair in zip(cpu.unique(labels), np.unique(labels, return_inverse=True), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)
    if wide_room > rows:
        assert peak_bytes(np, lambda: cpu.unique(labels)) <= 38 * rows


@pytest.mark.parametrize("width", [1, 2, 3, 7, 8, 17, 33, 64, 65, 131, 300])
def test_bags_of_each_width(width):
    table, indices = numbers((20, 2 * width)), numbers(120, "u2", range(22))
    weights, kept = numbers((120, 2)), indices < 20
    rows = table[indices % 20] * weights.repeat(width, axis=1)
    for form in FORMS:
        index, ids = index_of(form)
        source = RowSource(table, 0, indices, weights, True)
        for name in "mean", "max":
            expected = by_cell(ORACLES[name], rows, np.where(kept, ids, -1), 8)
            close(reduce(Reduction(name, table.dtype), index, source), expected)


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_bags_of_more_entries_than_a_window(dtype):
    table, indices = numbers((20, 34)), numbers(3000, dtype, range(20))
    offsets = np.r_[0:2000:7, 3000]
    index = SegmentIndex(None, len(offsets) - 1, True, checked=True, shape=(3000,), offsets=offsets)
    total = Reduction("sum", table.dtype)
    expected = np.add.reduceat(table[indices], offsets[:-1])
    close(reduce(total, index, RowSource(table, 0, indices)), expected)
    for bad in -1, 20:
        indices[-1] = bad
        with pytest.raises(Rejected):
            reduce(total, index, RowSource(table, 0, indices))


@pytest.mark.parametrize("pair_bytes", [384, 512])
@pytest.mark.parametrize(("itemsize", "least"), [(4, policy.WIDE), (8, 1)])
def test_tiles_fit_the_row_and_the_registers_in_the_fewest_passes(itemsize, least, pair_bytes):
    for width in range(least, 1100):
        left, right = bags._tiles(width, itemsize, pair_bytes)
        assert right <= left <= width and (left + right) * itemsize <= pair_bytes
        assert math.ceil(width / (left + right)) == math.ceil(width * itemsize / pair_bytes)


@pytest.mark.parametrize("name", ["sum", "max"])
@pytest.mark.parametrize("form", FORMS)
def test_a_bad_index_is_rejected_in_a_dropped_row_too(form, name):
    index, ids = index_of(form)
    for at, bad in (ids.argmin(), -1), (ids.argmax(), 20), (60, 2**62):
        indices = np.zeros(120, int)
        indices[at] = bad
        with pytest.raises(Rejected):
            reduce(Reduction(name, np.dtype("f4")), index, RowSource(numbers((20, 9)), 0, indices))


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("sorted", [False, True])
def test_long_float32_sums_and_means_do_not_drift(width, sorted):
    values, ids = np.broadcast_to(np.full(width, 0.1, "f4"), (200_000, width)), np.arange(200_000)
    index = SegmentIndex(ids // 150_000 * 2, 3, sorted)
    expected = np.array([[150_000], [0], [50_000]]) * values[0].astype(float)
    close(reduce(Reduction("sum", values.dtype), index, RowSource(values)), expected, 4e-6)
    means = reduce(Reduction("mean", values.dtype), index, RowSource(values))
    close(means, [values[0], values[0] * np.nan, values[0]], 4e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_reproducible_sums_are_near_exact_in_any_order(small_blocks, dtype):
    rng, (_, ids) = np.random.default_rng(0), index_of("ids")
    values = (numbers((120, 3), dtype) * rng.random((120, 3))).astype(dtype)
    values[::40, 1], values[5::30, 2] = -np.nan, np.inf
    reduction, order = Reduction("sum", values.dtype, reproducible=True), rng.permutation(120)
    a, b = (
        reduce(reduction, SegmentIndex(ids[rows], 8, drop=True), RowSource(values[rows]))
        for rows in (slice(None), order)
    )
    assert a.tobytes() == b.tobytes()
    expected = by_cell(ORACLES["sum"], values, ids, 8)
    close(a.real, expected.real)
    close(a.imag[:, 0], expected.imag[:, 0])
    assert not np.signbit(a.real[np.isnan(a.real)]).any()


@pytest.mark.parametrize("form", FORMS)
def test_softmax(small_blocks, form):
    index, ids = index_of(form)
    for dtype, result in ("f4", "f4"), ("f2", "f2"), ("i1", "f8"):
        values = numbers((120, 4), dtype)
        if dtype == result:
            values[50, 0], values[:, 1], values[70, 2] = np.inf, -np.inf, np.nan
        out, expected = np.full(values.shape, 7, result), np.zeros(values.shape)
        softmax(index, values, out)
        with np.errstate(invalid="ignore"):
            for own in (ids == s for s in range(8)):
                powers = np.exp(values[own] - values[own].astype(float).max(0, initial=-np.inf))
                expected[own] = powers / powers.sum(0)
        close(out, expected, 1e-3 if dtype == "f2" else 1e-6)


@pytest.mark.parametrize("form", FORMS)
def test_softmax_grad(small_blocks, form):
    (index, ids), g = index_of(form), numbers((120, 4), seed=2)
    for y in numbers((120, 4)) / 8, (numbers((120, 5)) / 8)[:, 1:], numbers((120, 4), "f2") / 8:
        out, expected = np.full(y.shape, 7, y.dtype), np.zeros(y.shape)
        y[(ids < 0) | (ids >= 8)] = np.nan
        run_over_segments(
            cpu, cpu.plan_softmax_grad, (y.dtype,), RowSource(y, 0, None, g), index, out
        )
        for own in (ids == s for s in range(8)):
            expected[own] = y[own] * (g[own] - (y[own] * g[own]).sum(0))
        close(out, expected, 1e-3 if y.itemsize == 2 else 1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_exponentials_are_within_two_units_in_the_last_place(dtype):
    rng, lowest = np.random.default_rng(0), math.log(np.finfo(dtype).smallest_subnormal)
    edges = [0, -0.0, -np.inf, np.nan, -1e30, lowest, lowest - 0.6, lowest - 0.8]
    x = np.r_[rng.uniform(lowest - 2, 0, 50_000), -rng.exponential(1, 50_000), edges].astype(dtype)
    expected = np.exp(x.astype(np.longdouble)).astype(dtype)
    exponential.exponentiator(x.dtype)(x, x.size)
    equal(x[-len(edges) :], expected[-len(edges) :])
    assert not (abs(x - expected) > 2 * np.spacing(expected)).any()


@pytest.mark.parametrize("width", [1, 40])
@pytest.mark.parametrize("dtype", ["f2", BFLOAT16])
def test_bags_widen_every_half_float_and_round_their_sums_to_even(dtype, width):
    table = np.arange(-(2**16) % width + 2**16).astype("u2").view(dtype).reshape(-1, width)
    rows = np.arange(len(table))
    near = (rows + numbers(len(rows), "i8", range(-3000 // width, 3000 // width))) % len(rows)
    index = SegmentIndex(None, len(rows), True, checked=True, shape=(2 * len(rows),), period=2)
    source = RowSource(table, 0, np.c_[rows, near].ravel())
    for name, count in ("sum", 1), ("mean", 2):
        with np.errstate(all="ignore"):
            wide = table.astype(policy.sum_dtype(np.dtype("f4"), width))
            expected = ((wide + wide[near]).astype("f4") / count).astype(dtype).astype("f4")
            equal(reduce(Reduction(name, table.dtype), index, source).astype("f4"), expected)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", "c8"])
@pytest.mark.parametrize("root", [False, True])
def test_divide_by_count(root, dtype):
    g, out = numbers((8, 3), dtype), np.empty((8, 3), dtype)
    for form in FORMS:
        index, ids = index_of(form)
        run_over_segments(cpu, cpu.plan_divide_by_count, (root, g.dtype), RowSource(g), index, out)
        for s in set(ids) & set(range(8)):
            expected = g[s].astype(complex) / (ids == s).sum() ** (0.5 if root else 1)
            close(out[s], expected, 1e-3 if dtype == "f2" else 1e-6)


@pytest.mark.parametrize("weighted", [False, True])
def test_bags_of_single_values(weighted):
    table, indices = numbers((20, 1), "f8"), numbers(120, "i4", range(-1, 22))
    weights = numbers((120, 1), "f8") if weighted else None
    rows, kept = table[indices % 20] * (weights if weighted else 1), (indices >= 0) & (indices < 20)
    mean = Reduction("mean", table.dtype)
    for form in FORMS:
        index, ids = index_of(form)
        expected = by_cell(ORACLES["mean"], rows, np.where(kept, ids, -1), 8)
        close(reduce(mean, index, RowSource(table, 0, indices, weights, True)), expected)
        with pytest.raises(Rejected):
            reduce(mean, index, RowSource(table, 0, indices, weights))


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("op", [FoldOp.MIN, FoldOp.MAX])
def test_the_gradient_of_an_extreme(small_blocks, op, split):
    values, g = numbers((120, 19), choices=[0.0, -0.0, 1, -1] * 9 + [np.nan]), numbers((8, 19))
    for form in FORMS:
        index, ids = index_of(form)
        out, expected = np.full_like(values, 7), np.zeros(values.shape)
        extreme_grad(index, values, g, op, split, out)
        for s in set(ids) & set(range(8)):
            own = values[ids == s]
            ties = np.isnan(own) | (own == UFUNCS[op].reduce(own))
            expected[ids == s] = ties * g[s] / (ties.sum(0) if split else 1)
        close(out, expected)


@pytest.mark.parametrize("work", ["var", "argmax", "logsumexp", "bag", "softmax", "gradient"])
def test_no_temporary_has_the_size_of_the_data(work):
    values, ids = np.ones((1 << 17, 24), "f4"), np.arange(1 << 17) % 100
    index, out, g = SegmentIndex(ids, 100), np.empty_like(values), values[:100]
    bag = RowSource(values, 0, ids, values[:, 0].copy())

    def call():
        if work == "softmax":
            softmax(index, values, out)
        elif work == "gradient":
            extreme_grad(index, values, g, FoldOp.MAX, True, out)
        elif work == "bag":
            reduce(Reduction("max", values.dtype), index, bag)
        else:
            reduce(Reduction(work, values.dtype, True), index, RowSource(values[:, ::-1]))

    assert peak_bytes(np, call) < values.nbytes / 8


def gather(x, indices, lookup=Lookup(), axis=0):  # noqa: B008
    layout = along(x.shape, indices.shape, axis)
    out = np.empty(layout.shape, x.dtype)
    run_indexed(cpu.plan_gather, layout, lookup, x, indices, out)
    return out


@pytest.mark.parametrize("dtype", ["u1", ">f4", "M8[s]", "c16", "U3", "S3", "i4,f8", BFLOAT16])
def test_any_dtype_moves_bit_for_bit_through_any_strides(dtype):
    dtype = np.dtype(dtype)
    raw = numbers(1 + 600 * dtype.itemsize, "u1", range(256)).tobytes()
    whole, indices = (
        np.frombuffer(raw, dtype, offset=1).reshape(30, 4, 5),
        numbers(40, "i8", range(-3, 3)),
    )
    bits = np.dtype(f"V{dtype.itemsize}")
    for x in whole, whole[::-1, :, ::2], whole.T, np.broadcast_to(whole[:, :1], (30, 3, 5)):
        for axis in range(3):
            assert (
                gather(x, indices, axis=axis).tobytes()
                == x.view(bits).take(indices, axis).tobytes()
            )
    x, updates = np.zeros((6, 4, 5), dtype), whole[::-1]
    layout, expected = along(x.shape, (30,), 0), x.copy().view(bits)
    run_indexed(cpu.plan_scatter, layout, Lookup(), x, indices[:30], updates)
    for at, row in zip(indices, updates.view(bits), strict=False):
        expected[at] = row
    assert x.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", INTEGERS)
@pytest.mark.parametrize("shape", [(7,), (7, 3)])
def test_each_mode_with_the_extremes_of_each_index_dtype(dtype, shape):
    x, limits = numbers(shape, "S3"), np.iinfo(dtype)
    given = [k for k in (limits.min, -8, -7, -1, 0, 6, 7, limits.max) if k >= limits.min]
    indices = np.array(given, dtype)
    equal(gather(x, indices, Lookup("wrap")), x[[k % 7 for k in given]])
    equal(gather(x, indices, Lookup("clip")), x[[min(max(k, 0), 6) for k in given]])
    for low in 0, -7:
        expected = x[[k % 7 for k in given]]
        expected[[not low <= k < 7 for k in given]] = b"no"
        equal(gather(x, indices, Lookup("fill", scalar(b"no", x.dtype, "fill"), low < 0)), expected)
    with pytest.raises(Rejected):
        gather(x, indices[-1:])
    layout = along(shape, indices.shape, 0)
    with pytest.raises(Rejected):
        run_indexed(cpu.plan_bounds_check, layout, Lookup(), x, indices, np.empty(layout.shape))


def test_single_values_of_an_axis_that_outgrows_the_cache():
    x = np.arange(policy.L3_BYTES // 4 + 1, dtype="f4")
    indices = np.random.default_rng(0).integers(-len(x), len(x), 1000)
    equal(gather(x, indices), x[indices])
    indices[-3] = 2**62
    with pytest.raises(Rejected):
        gather(x, indices)


def test_rows_of_each_length_are_copied_whole_and_no_further():
    memory, indices = numbers(900, "u1", range(1, 256)), np.array([2, 0, 1])
    for size in *range(1, 200), 256, 300:
        x, out = memory[: 3 * size].reshape(3, size), np.zeros((3, size + 70), "u1")
        run_indexed(cpu.plan_gather, along(x.shape, (3,), 0), Lookup(), x, indices, out[:, 1:-69])
        equal(out, np.pad(x[indices], ((0, 0), (1, 69))))


@pytest.mark.parametrize("lines", slow_except([600, 6], 600))
def test_single_values_along_contiguous_lines(lines):
    x, indices = numbers((2, lines, 100), "f4"), numbers((2, lines, 50), "i8", range(-100, 100))
    layout, out = along_axis(x.shape, indices, 2, 0), np.empty(indices.shape, "f4")
    for table in x, x[::-1, ::-1]:
        run_indexed(cpu.plan_gather, layout, Lookup(), table, indices, out)
        equal(out, np.take_along_axis(table, indices, 2))
    indices[-1, -1, -1] = 100
    with pytest.raises(Rejected):
        run_indexed(cpu.plan_gather, layout, Lookup(), x, indices, out)


def test_points_of_several_coordinates_in_batches():
    x, points = numbers((3, 4, 5, 6)), numbers((3, 50, 2), "i4", range(-4, 4))
    layout, out = (
        Layout(x.shape, (0, 1, 2), (1, 2), (0,), (3, 50, 6), (0, 1), True),
        numbers((3, 50, 6)),
    )
    run_indexed(cpu.plan_gather, layout, Lookup(), x, points, out)
    equal(out, x[np.arange(3)[:, None], points[..., 0], points[..., 1]])


@pytest.mark.parametrize(
    ("op", "dtype"), [*((op, "f8") for op in FoldOp), (FoldOp.ADD, "u4"), (FoldOp.MAX, "u4")]
)
def test_scatter_reduce(op, dtype):
    indices = numbers(40, "i8", range(-6, 8))
    for shape, order in ((6,), "C"), ((6, 19), "C"), ((6, 19), "F"):
        x, updates = numbers(shape, dtype).copy(order), numbers((40, *shape[1:]), dtype, [-1, 1, 2])
        expected, layout = x.copy(), along(shape, (40,), 0)
        UFUNCS[op].at(expected, indices[indices < 6], updates[indices < 6])
        run_indexed(cpu.plan_scatter_reduce, layout, Lookup("fill"), x, indices, updates, op)
        equal(x, expected)


@pytest.mark.parametrize("shape", [(5,), (5, 9), (10**6, 2)])
def test_a_long_float32_scatter_does_not_drift(shape):
    x, indices = np.ones(shape, "f4"), np.repeat([3, 1, 10**7], [100_000, 7, 5000])
    updates = np.broadcast_to(np.float32(0.1), (indices.size, *shape[1:]))
    layout = along(shape, indices.shape, 0)
    run_indexed(cpu.plan_scatter_reduce, layout, Lookup("fill"), x, indices, updates, FoldOp.ADD)
    close(x[:5].reshape(5, -1)[:, -1], [1, 1.7, 1, 10_001, 1], 1e-6)


@pytest.mark.parametrize("rows", [50, 10**12])
def test_last_points(rows):
    x, indices = np.broadcast_to(0.0, rows), numbers(300, "i8", range(60)) * (rows // 50)
    last = {index: point for point, index in enumerate(indices) if index < rows}
    layout, out = along(x.shape, (300,), 0), np.empty(300, int)
    run_indexed(cpu.plan_last_points, layout, Lookup("fill"), x, indices, out)
    equal(out, np.array([last.get(index, -1) for index in indices]))


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8"])
def test_dot(small_blocks, dtype):
    a, b = numbers((9, 2, 21), dtype, range(-3, 4)), numbers((2, 7, 21), dtype).transpose(1, 0, 2)
    i, j = numbers(50, "i1", range(-1, 9)), numbers(50, "u8", range(8), seed=1)
    out = np.full((50, 2), 7, dtype)
    metas = [TableMeta(x.dtype, 2, 21, x.strides, 0, k.dtype) for x, k in ((a, i), (b, j))]
    sides = [TableArg(cpu.pointer(x), len(x), cpu.pointer(k)) for x, k in ((a, i), (b, j))]
    run(cpu.plan_dot(*metas, size_class(50), True, out.dtype), *sides, 50, out)
    close(out, (a[i] * b[j % 7]).sum(-1) * ((i >= 0) & (j < 7))[:, None])
    with pytest.raises(Rejected):
        run(cpu.plan_dot(*metas, size_class(50), False, out.dtype), *sides, 50, out)


def test_id_check():
    def passes(ids, dtype, sorted, drop):
        index = SegmentIndex(np.array(ids, dtype), 5, sorted, drop)
        meta, segments = describe_segments(index, cpu.pointer)
        try:
            run(cpu.plan_id_check(meta), segments)
        except Rejected:
            return False
        return True

    assert passes([0, 0, 4], "i1", True, False)
    assert passes([4, 2**63, 2**64 - 1], "u8", True, True)
    assert not passes([4, 2**64 - 1, 2**63], "u8", True, True)
    for ids in [-1, 0, 1], [0, 1, 5]:
        assert passes(ids, "i4", True, True)
        assert not passes(ids, "i4", True, False)
        assert not passes(ids, "i4", False, False)


@pytest.mark.parametrize("form", ["offsets", "period"])
def test_row_ids(form):
    index, ids = index_of(form)
    out = np.empty_like(ids)
    run(cpu.plan_row_ids(out.dtype), describe_segments(index, cpu.pointer)[1], out)
    equal(out, ids)


def checked_offsets(given, are_offsets, most):
    count = len(given) - are_offsets
    program, out = cpu.plan_offsets(given.dtype, are_offsets), np.empty(count + 1, int)
    return out, *run(program, given, given.strides[0], count, most, out)


def test_offsets():
    offsets, *seen = checked_offsets(np.uint8([200, 9, 0, 9, 100])[::2], False, 200)
    assert (offsets.tolist(), seen) == ([0, 200, 200, 300], [0, 300, 200])
    assert checked_offsets(np.array([2, 2, 7]), True, UNBOUNDED)[1:] == (2, 7, 5)
    assert checked_offsets(np.zeros(0, int), False, 0)[1:] == (0, 0, 0)
    for given, are_offsets, most in [
        ([1, -1], False, 9), ([10], False, 9), ([2**62] * 2, False, UNBOUNDED),
        ([3, 2], True, 9), ([-1, 2], True, 9), ([2**63], True, UNBOUNDED),
    ]:  # fmt: skip
        with pytest.raises(Rejected):
            checked_offsets(np.array(given), are_offsets, most)


def test_ragged():
    x, offsets = numbers((9, 2), "U3"), np.array([0, 3, 3, 4, 9])
    sequences = np.split(x, offsets[1:-1])

    def move(way, x, places, shape, fill=None):
        out = np.empty(shape, x.dtype)
        program = cpu.plan_ragged(way, 2 * x.itemsize, 0, fill, size_class(out.nbytes + x.nbytes))
        run(program, x, offsets, out, 4, places, 9)
        return out

    for places in 2, 5, 3000:
        expected = np.full((4, places, 2), "pad")
        for row, sequence in zip(expected, sequences, strict=True):
            row[: len(sequence)] = sequence[:places]
        padded = move(Ragged.PAD, x, places, expected.shape, scalar("pad", x.dtype, "fill"))
        equal(padded, expected)
    equal(move(Ragged.UNPAD, padded, 3000, x.shape), x)
    for row, sequence in zip(expected, sequences, strict=True):
        row[: len(sequence)] = sequence[::-1]
    equal(move(Ragged.REVERSE, padded, 3000, padded.shape), expected)


@pytest.mark.parametrize("dtype", ["?", "f4", "c16"])
def test_one_hot_and_find_hot(small_blocks, dtype):
    ids, dtype = np.array([3, 0, 2**64 - 1, 6] * 300, "u8"), np.dtype(dtype)
    on, off, out = scalar(1, dtype, "on"), scalar(-0.0, dtype, "off"), np.empty((1200, 7), dtype)
    for mode, compare in ("prefix", np.less), ("fill", np.equal):
        run(cpu.plan_one_hot(ids.dtype, on, off, mode), ids, 1200, 7, out)
        equal(out, compare(np.arange(7), ids[:, None]).astype(dtype))
    found = np.empty(1200, int)
    cpu.find_hot(out, "fill", -1, found)
    equal(found, ids.astype(int))
    with pytest.raises(Rejected):
        cpu.find_hot(out, "raise", -1, found)
    with pytest.raises(Rejected):
        run(cpu.plan_one_hot(ids.dtype, on, off, "raise"), ids, 1200, 7, out)


@pytest.mark.parametrize(("dtype", "result"), [("f2", "f4"), ("u1", "u8"), ("c8", "c8")])
def test_scan(small_blocks, dtype, result):
    ids, values = np.uint64([5, 2**63, 2**64 - 1]).repeat(40), numbers((120, 3), dtype, range(9))
    out = np.empty(values.shape, result)
    cpu.scan(values, ids, out)
    equal(out, values.astype(result).reshape(3, 40, 3).cumsum(1).reshape(120, 3))
