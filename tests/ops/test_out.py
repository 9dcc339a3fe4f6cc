"""Results written to ``out``, and scatters in place."""

import math

import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_close, assert_same, raises_at
from tests.ops.calls import CALLS, X, arguments, arrays_of, calls_with, function
from tests.ops.cases import COMBINERS, EVERY_CASE, SCATTERS, answer, each, moved
from tests.places import chunked, forbid_computing, peak_bytes, to_numpy
from tests.trials import LAYOUTS, lay_out

TAKE_OUT = calls_with("out")
EVERY_CALL = pytest.mark.parametrize("name", TAKE_OUT)
EVERY_SCATTER = pytest.mark.parametrize("name", SCATTERS)
STRIDED = [layout for layout in LAYOUTS if layout != "swapped"]
NAMES_OUT = r"\bout\b"


def blank(xp, name):
    return xp.asarray(np.ones_like(answer(name, CALLS[name])))


def assert_only_the_view_changed(buffer, view, layout):
    """A stepped or offset view leaves gaps in its buffer, which hold zeros."""
    assert_same(to_numpy(buffer), lay_out(to_numpy(view), layout, np)[0])


@each([case for case in EVERY_CASE if case.name in TAKE_OUT])
def test_out_of_any_strides_is_overwritten_and_returned(eager, case):
    given = case.arguments(width=4)
    stale = np.full_like(answer(case.name, given), 77)
    for layout in STRIDED:
        buffer, out = lay_out(stale, layout, eager.xp)
        assert case.function(**moved(given, eager.put), out=out) is out
        case.check(eager.get(out), given)
        assert_only_the_view_changed(buffer, out, layout)


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("gather", {"x": X, "indices": np.array([[1], [0], [-1]]), "axis": 1}),
        ("gather", {"x": X, "indices": np.ones((6, 3), int), "axis": 1, "batch_dims": 1}),
        ("gather", {"x": X[:, 0], "indices": np.array(3)}),
        ("gather", {"x": X, "indices": np.zeros(0, int)}),
        ("scatter", {"x": X, "indices": np.array([1]), "updates": 5.0, "axis": 1}),
        ("scatter", {"x": X, "indices": np.zeros(0, int), "updates": 5.0}),
        ("segment_max", {"data": X, "ids": np.array([2, 0]), "num_segments": 3, "axis": 1}),
        ("segment_sum", {"data": X[:0], "ids": np.zeros(0, int), "num_segments": 3}),
        ("segment_mean", {"data": X.astype("float16"), "ids": np.arange(6) % 2, "num_segments": 3}),
        ("embedding_bag", {"table": X, "indices": np.array([[1, 2], [5, 5]])}),
    ],
)
def test_out_on_other_axes_and_of_odd_shapes(eager, name, given):
    expected = answer(name, given)
    for layout in ("plain", "stepped"):
        _, out = lay_out(np.full_like(expected, 77), layout, eager.xp)
        assert function(name)(**moved(given, eager.put), out=out) is out
        assert_close(eager.get(out), expected)


@EVERY_CALL
def test_an_out_that_does_not_fit_is_refused(eager, name):
    given, out = arguments(name, eager.put), blank(eager.xp, name)
    host = to_numpy(out).copy()
    wrong = [
        (ValueError, out[1:]),
        (ValueError, out[None]),
        (TypeError, eager.put(host.astype("complex128"))),
        (TypeError, host.tolist()),
        (TypeError, chunked(out, 2)),
        (TypeError, np.ma.masked_array(host)),
    ]
    if eager.xp is np:
        wrong.append((ValueError, np.frombuffer(host.tobytes(), host.dtype).reshape(host.shape)))
        wrong.append((TypeError, host.astype(host.dtype.newbyteorder())))
    # A call that has just worked must not let the next one past the checks.
    function(name)(**given, out=out.copy())
    for kind, bad in wrong:
        with forbid_computing(), pytest.raises(kind, match=NAMES_OUT):
            function(name)(**given, out=bad)
    assert_same(eager.get(out), host)


@EVERY_CALL
@pytest.mark.gpu
def test_out_must_be_where_the_result_is(name):
    import cupy

    for xp, other in [(np, cupy), (cupy, np)]:
        with pytest.raises((TypeError, ValueError), match=NAMES_OUT):
            function(name)(**arguments(name, xp.asarray), out=blank(other, name))


@EVERY_CALL
@pytest.mark.gpu(2)
def test_out_on_another_gpu_is_refused(name):
    import cupy

    with cupy.cuda.Device(1):
        out = blank(cupy, name)
    with pytest.raises((TypeError, ValueError), match=NAMES_OUT):
        function(name)(**arguments(name, cupy.asarray), out=out)


@EVERY_CALL
def test_out_is_refused_with_a_dask_input(lazy, name):
    for key in arrays_of(name):
        given = arguments(name, lazy.xp.asarray) | {key: lazy.put(CALLS[name][key])}
        with forbid_computing(), pytest.raises((TypeError, ValueError), match=NAMES_OUT):
            function(name)(**given, out=blank(lazy.xp, name))


def test_out_is_refused_with_lazy_segments(lazy):
    segments = dx.Segments.from_lengths(lazy.put(np.array([2, 3, 0, 1])))
    with forbid_computing(), pytest.raises((TypeError, ValueError), match=NAMES_OUT):
        dx.segment_sum(lazy.xp.asarray(X), segments, out=blank(lazy.xp, "segment_sum"))


@EVERY_CALL
def test_an_out_that_overlaps_an_input_is_refused(eager, name):
    def within(memory, start, like):
        return memory[start : start + like.nbytes].view(like.dtype).reshape(like.shape)

    like = blank(np, name)
    for key in arrays_of(name):
        value, memory = CALLS[name][key], np.zeros(256, np.uint8)
        within(memory, 0, value)[...] = value
        memory = eager.put(memory)
        given = arguments(name, eager.put) | {key: within(memory, 0, value)}
        # Right behind the input is fine.
        behind = within(memory, value.nbytes, like)
        assert_close(eager.get(function(name)(**given, out=behind)), answer(name, CALLS[name]))
        with pytest.raises(ValueError, match=NAMES_OUT):
            function(name)(**given, out=within(memory, value.nbytes - 8, like))


def test_only_a_scatter_may_write_to_x_and_only_to_x_itself(eager):
    before = np.arange(8, dtype="float32").reshape(2, 2, 2)
    both, indices = eager.put(before.copy()), eager.put(np.array([1, 0]))
    x = both[..., 0]
    for out in (x.T, x[::-1], both[..., 1]):
        with pytest.raises(ValueError, match=NAMES_OUT):
            dx.scatter(x, indices, 9.0, out=out)
    with pytest.raises(ValueError, match=NAMES_OUT):
        dx.scatter(x, indices, x, out=x)
    with pytest.raises(ValueError, match=NAMES_OUT):
        dx.scatter(indices, indices, 0, out=indices)
    for call in (dx.gather, dx.segment_sum):
        with pytest.raises(ValueError, match=NAMES_OUT):
            call(x, indices, out=x)
    assert_same(eager.get(both), before)


@each([case for case in EVERY_CASE if case.name in SCATTERS])
def test_a_scatter_in_place(eager, case):
    given = case.arguments(width=4)
    for layout in STRIDED:
        buffer, x = lay_out(given["x"], layout, eager.xp)
        # Another view of the same elements is as good as x.
        out = x[...] if layout == "stepped" else x
        assert case.function(**moved(given, eager.put) | {"x": x}, out=out) is out
        case.check(eager.get(x), given)
        assert_only_the_view_changed(buffer, x, layout)


@EVERY_SCATTER
@pytest.mark.parametrize("reduce", COMBINERS)
def test_a_bad_index_leaves_x_as_it_was(eager, name, reduce):
    # Last of many, so that a kernel which checks as it writes has written by then.
    indices = np.concatenate([CALLS[name]["indices"]] * 5000)
    for value, wrap_negative in [(6, True), (-1, False)]:
        indices.flat[-1] = value
        given = arguments(name, eager.put) | {"indices": eager.put(indices), "updates": 0.5}
        given["x"] = x = eager.put(X.copy())
        with raises_at(dx.IndexRangeError, value, indices.size - 1):
            function(name)(**given | {"reduce": reduce}, out=x, wrap_negative=wrap_negative)
        assert_same(eager.get(x), X)


@pytest.mark.parametrize(
    ("name", "shape", "indices", "options"),
    [
        ("scatter", (2**22,), [5, -1, 5], {}),
        ("scatter", (2**18, 16), [5, -1, 5], {}),
        ("scatter", (16, 2**18), [5, -1, 5], {"axis": 1}),
        ("scatter_nd", (2**11, 2**11), [[5, 1], [-1, 0], [5, 1]], {}),
        ("scatter_along_axis", (2, 2**21), [[5, 5], [-1, 0]], {}),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_memory_in_place_follows_the_updates(eager, name, shape, indices, options, order):
    x, indices = eager.xp.zeros(shape, "float32", order), eager.put(np.array(indices))

    def update():
        for reduce in COMBINERS:
            function(name)(x, indices, 2.0, reduce=reduce, out=x, **options)

    # Less than a bit for each element.
    assert peak_bytes(eager.xp, update) < math.prod(shape) / 16
