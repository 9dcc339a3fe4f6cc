import math

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.labelling import draw_bags, draw_labelling
from tests.trials import FLOATS, for_all

pytestmark = pytest.mark.extended

# The error of a sum is at most count * 2**-K * its largest magnitude, plus one rounding.
K = {"float16": 27, "float32": 27, "float64": 54}
REDUCERS = ["sum", "mean", "sqrt_n"]


def hard_numbers(trial, shape, dtype):
    """Full significands at scales from subnormal to huge, half of which may cancel others."""
    info = np.finfo(dtype)
    lowest, highest = info.minexp - info.nmant, info.maxexp - 8
    low, high = trial.pick((-4, 4), (lowest, highest), (lowest, info.minexp + 2), (-24, 8))
    size = math.prod(shape)
    values = np.ldexp(trial.rng.uniform(-1, 1, size), trial.rng.integers(low, high, size))
    if trial.flag():
        values[1::2] = -values[: size - 1 : 2]
    return values.astype(dtype).reshape(shape)


def assert_within_bound(result, data, ids, reduce="sum"):
    """Each segment that has rows is as near to its exact answer as the manual says."""
    dtype = data.dtype
    for segment in set(ids.tolist()) & set(range(len(result))):
        for column in np.ndindex(data.shape[1:]):
            values = data[ids == segment, *column].tolist()
            divisor = {"sum": 1, "mean": len(values), "sqrt_n": math.sqrt(len(values))}[reduce]
            exact = math.fsum(values) / divisor
            truncation = len(values) * math.ldexp(max(map(abs, values)), -K[dtype.name]) / divisor
            # The division rounds too, here and in the result.
            roundings = (1 if reduce == "sum" else 3) * float(np.spacing(dtype.type(abs(exact))))
            assert abs(float(result[segment, *column]) - exact) <= truncation + roundings


@for_all
def test_the_bits_are_those_of_the_cpu_for_any_order_and_chunking(trial):
    case = draw_labelling(trial, flat=True)
    data = hard_numbers(trial, case.shape, trial.dtype(["float32", "float16", "float64"], FLOATS))
    if trial.pick(False, False, True):
        special = trial.rng.choice([np.inf, -np.inf, np.nan, -np.nan, -0.0], data.shape)
        data = np.where(trial.rng.random(data.shape) < 0.3, special.astype(data.dtype), data)
    n, order = case.num_segments, trial.rng.permutation(case.ids.size)
    options = {
        "reduce": trial.pick(*REDUCERS),
        "axis": case.axis,
        "skipna": trial.flag(),
        "reproducible": True,
    }
    assert_same(
        trial.run(dx.segment_reduce, data, case.ids, n, **options, **case.promises),
        dx.segment_reduce(data.take(order, case.axis), case.ids[order], n, mode="drop", **options),
    )


@for_all
def test_the_error_is_within_the_stated_bound(trial):
    dtype, reduce = trial.dtype(["float32", "float16", "float64"], FLOATS), trial.pick(*REDUCERS)
    data = hard_numbers(trial, (trial.pick(40, 2, 7, 100),), dtype)
    # Neighbours share a segment, so that values meet those which cancel them.
    ids = trial.ids((data.size // 2 + 1,), 0, 4).repeat(2)[: data.size]
    result = trial.run(dx.segment_reduce, data, ids, 4, reduce=reduce, reproducible=True)
    assert result.dtype == dtype
    assert_within_bound(result, data, ids, reduce)


@for_all
def test_special_values_and_integers_give_the_plain_answer(trial):
    case = draw_labelling(trial)
    dtype = trial.dtype(["float32", "float64", "int32"], [*FLOATS, "int32", "bool", "complex64"])
    data = trial.numbers(case.shape, dtype, extremes=dtype.kind == "f")
    arguments = data, case.ids, case.num_segments
    options = {"reduce": trial.pick(*REDUCERS), "axis": case.axis, "skipna": trial.flag()}
    assert_close(
        trial.run(dx.segment_reduce, *arguments, **options, **case.promises, reproducible=True),
        oracle.segment_reduce(*arguments, **options),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_rows_give_the_same_bits_every_time(place, dtype):
    rng = np.random.default_rng(0)
    data = (rng.normal(size=(50_000, 4)) * 10 ** rng.uniform(-6, 6, (50_000, 1))).astype(dtype)
    ids = rng.integers(0, 7, len(data))
    expected = dx.segment_sum(data, ids, 7, reproducible=True)
    assert_within_bound(expected, data, ids)
    for rows in (9_000, 20_011):
        order = rng.permutation(len(data))
        shuffled = place.put(data[order], rows), place.put(ids[order], rows)
        assert_same(place.call(dx.segment_sum, *shuffled, 7, reproducible=True), expected)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_ends_of_the_range(local, dtype):
    top, tiny = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal
    data = np.array([top, top, -top, top, top, tiny, tiny, tiny], dtype)
    result = local.run(dx.segment_sum, data, [0, 0, 0, 1, 1, 2, 2, 2], reproducible=True)
    assert_same(result, [top, np.inf, 3 * tiny])


@for_all
def test_bags_have_the_bits_of_gathering_and_then_reducing(trial):
    table = hard_numbers(trial, (trial.rows(empty=False), trial.side()), "float32")
    case, indices = draw_bags(trial, len(table))
    weights = trial.rng.random(indices.size, "float32")
    n, options = case.num_segments, {"reduce": trial.pick(*REDUCERS), "reproducible": True}
    kept = (indices >= 0) & (indices < len(table))
    rows = table[indices[kept]] * weights[kept, None]
    expected = dx.segment_reduce(rows, case.ids[kept], n, mode="drop", **options)
    assert_within_bound(expected, rows, case.ids[kept], options["reduce"])
    assert_same(
        trial.run(
            dx.embedding_bag,
            table,
            indices,
            case.ids,
            n,
            weights=weights,
            **options | case.promises,
        ),
        expected,
    )


@for_all
def test_the_gradient_of_a_gather_has_the_bits_of_a_sum(trial):
    n = trial.rows(empty=False)
    indices = trial.ids((trial.rows(),), 0, n)
    g = hard_numbers(trial, (indices.size, 2), "float32")
    result = trial.run(dx.grad.gather, g, indices, (n, 2), reproducible=True)
    assert_same(result, dx.segment_sum(g[::-1], indices[::-1], n, reproducible=True))
    assert_within_bound(result, g, indices)
