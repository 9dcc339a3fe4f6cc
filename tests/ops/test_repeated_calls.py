"""What is kept from one call for the next holds no values, no arrays and no verdicts."""

import gc
import weakref
from contextlib import nullcontext

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same, raises_at
from tests.ops.calls import CALLS, IDS, INDICES, X, arguments, calls_with, function
from tests.ops.cases import EVERY_CASE, ONE_OF_EACH, SEGMENTS, answer, each, moved
from tests.trials import LAYOUTS, lay_out

# Options that are constants of a kernel, each in a call whose answer shows them.
CONSTANTS = [
    ("gather", "fill_value", {"indices": INDICES + 1, "mode": "fill"}),
    ("gather_nd", "fill_value", {"indices": np.array([[6, 0]]), "mode": "fill"}),
    ("take_along_axis", "fill_value", {"indices": np.array([[6, 0]]), "mode": "fill"}),
    ("scatter", "updates", {}),
    ("one_hot", "on_value", {}),
    ("one_hot", "off_value", {}),
    ("segment_sum", "fill_value", {}),
    ("segment_max", "fill_value", {}),
    ("embedding_bag", "fill_value", {}),
    ("pad", "fill_value", {}),
]


def test_every_function_with_a_result_has_a_case():
    assert {case.name for case in ONE_OF_EACH} == CALLS.keys() - {"validate_segment_ids"}


@each(EVERY_CASE)
def test_other_values_in_the_same_arrays(eager, case):
    first, second = case.arguments(seed=0), case.arguments(seed=1)
    placed = moved(first, lambda x: eager.put(x.copy()))
    earlier = case.function(**placed)
    for key, value in second.items():
        if isinstance(value, np.ndarray):
            placed[key][...] = eager.put(value)
    case.check(eager.call(case.function, **placed), second)
    case.check(eager.get(earlier), first)


@each(ONE_OF_EACH)
def test_other_strides_and_alignment(eager, case):
    # Rows of this width are read as vectors, where they are aligned.
    given = case.arguments(rows=16, width=8)
    plain = moved(given, eager.put)
    case.check(eager.call(case.function, **plain), given)
    for layout in LAYOUTS[1:]:
        for key, value in given.items():
            if isinstance(value, np.ndarray):
                _, view = lay_out(value, layout, eager.xp)
                case.check(eager.call(case.function, **plain | {key: view}), given)


@pytest.mark.parametrize(("name", "option", "changes"), CONSTANTS)
def test_constants_that_compare_equal_keep_their_own_bits(local, name, option, changes):
    for value in (0.0, -0.0, 0, False, 1, True, np.float32(-0.0), np.nan, 2):
        given = CALLS[name] | changes | {option: value}
        assert_same(local.run(function(name), **given), answer(name, given))


def test_a_fill_value_that_is_changed_in_place(eager):
    x, fill = eager.put(X[0]), np.zeros((), "float32")
    for value in (3, 4):
        fill[...] = value
        assert_same(eager.call(dx.gather, x, [9], mode="fill", fill_value=fill), [value])


@pytest.mark.parametrize(("dtype", "valid", "invalid"), [("int32", 1, 1.0), ("bool", True, 1)])
def test_updates_that_equal_valid_ones_are_still_refused(eager, dtype, valid, invalid):
    x = np.zeros(2, dtype)
    assert_same(eager.run(dx.scatter, x, [1], valid), [0, 1])
    with pytest.raises(TypeError):
        eager.run(dx.scatter, x, [1], invalid)


@pytest.mark.parametrize(
    ("option", "valid", "invalid"),
    [
        ("axis", 0, 0.0),
        ("axis", 0, False),
        ("seq_axis", 1, True),
        ("num_segments", 4, 4.0),
        ("depth", 4, 4.0),
        ("maxlen", 1, True),
        ("chunks", 2, 2.0),
        ("chunks", (2, 2), (2.0, 2.0)),
    ],
)
def test_an_option_that_equals_a_valid_one_is_still_refused(eager, option, valid, invalid):
    for name in calls_with(option):
        given = arguments(name, eager.put)
        if name == "one_hot_to_index":
            given["mode"] = "fill"
        function(name)(**given | {option: valid})
        with pytest.raises(TypeError, match=option):
            function(name)(**given | {option: invalid})


@pytest.mark.parametrize("name", [name for name in calls_with("ids") if name != "segment_cumsum"])
def test_ids_that_were_good_are_checked_again(eager, name):
    given = arguments(name, lambda x: eager.put(x.copy())) | {"sorted": True}
    for kind, value in [(dx.IndexRangeError, 4), (dx.UnsortedIdsError, 0)]:
        given["ids"][-1] = IDS[-1]
        function(name)(**given)
        given["ids"][-1] = value
        with raises_at(kind, value, 5):
            function(name)(**given)


@each(ONE_OF_EACH)
def test_no_call_keeps_its_arrays(eager, case):
    # No other test has these shapes, so the first call is one that prepares.
    given = case.arguments(rows=19, width=11)
    pool = None if eager.xp is np else eager.xp.cuda.MemoryPool()
    with eager.xp.cuda.using_allocator(pool.malloc) if pool else nullcontext():
        placed = moved(given, eager.xp.array)
    watched = [weakref.ref(x) for x in placed.values() if isinstance(x, eager.xp.ndarray)]
    results = [case.function(**placed) for _ in range(2)]
    del placed
    if any(ref() is not None for ref in watched):
        gc.collect()  # Numba leaves cycles of frames behind when it compiles.
    assert all(ref() is None for ref in watched)
    assert not pool or not pool.used_bytes()
    for result in results:
        case.check(eager.get(result), given)


def test_segments_keep_neither_data_nor_results(eager):
    segments = dx.Segments.from_ids(eager.put(IDS[::-1].copy()), SEGMENTS)
    dx.segment_max(eager.put(X), segments)
    data = eager.xp.array(X)
    watched = [weakref.ref(data), weakref.ref(dx.segment_max(data, segments))]
    del data
    assert all(ref() is None for ref in watched)
