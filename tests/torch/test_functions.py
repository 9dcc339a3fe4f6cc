"""The tensor front end: answers against the oracle, gradients against finite differences."""

import copy
import gc
import inspect
import subprocess
import sys
import weakref
from functools import partial
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, raises_at
from tests.ops import ordering
from tests.ops.calls import (
    CALLS,
    GATHERS,
    SCATTERS,
    answer,
    arguments,
    assert_as_in_numpy,
    calls_with,
    results,
)
from tests.ops.cases import EVERY_CASE, each, moved

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")

NAMES = [name for name in CALLS if not name.startswith("grad.")]
CASES = [case for case in EVERY_CASE if case.name in NAMES]
NO_GRADIENT = (
    "segment_ranges", "sequence_mask", "one_hot", "one_hot_to_index", "factorize", "index_of",
    "segment_scan", "segment_quantile", "segment_argsort",
)  # fmt: skip
SMOOTH = [
    case
    for case in CASES
    if case.name not in NO_GRADIENT
    and case.options.get("reduce")
    not in ("argmin", "argmax", "any", "all", "count", "nunique", "median")
]


def on(device):
    return lambda x: torch.tensor(x, device=device)


def fetched(result):
    return tuple(x.detach().cpu().numpy() for x in results(result))


def smooth(given, dtype):
    """The call with its floats as leaves that have no ties, and their names."""
    names = [k for k, x in given.items() if torch.is_tensor(x) and x.is_floating_point()]
    torch.manual_seed(0)
    fresh = {k: torch.rand_like(given[k], dtype=dtype).add(0.5).requires_grad_() for k in names}
    return given | fresh, names


def oracle_of(name):
    return lambda **given: answer(name, given)


def gradcheck(function, given, reference, dtype=torch.float64, check=torch.autograd.gradcheck):
    """Compare the result with the ``reference``'s, then its derivatives with finite differences."""
    given, names = smooth(given, dtype)
    arrays = {k: fetched(x)[0] if torch.is_tensor(x) else x for k, x in given.items()}
    expected = results(reference(**arrays))[0]
    assert_close(fetched(function(**given))[0], expected, 1e-9)
    # An empty segment's mean or max has no derivative. The reference says where those are.
    finite = torch.tensor(np.isfinite(expected), device=given[names[0]].device)
    assert finite.any()

    def call(*leaves):
        result = function(**given | dict(zip(names, leaves, strict=True)))
        return results(result)[0].where(finite, 0)

    assert check(call, [given[k] for k in names], fast_mode=True, nondet_tol=1e-12)


def test_importing_dindex_leaves_pytorch_alone():
    code = (
        "import sys, dindex as dx; dx.grad.gather([1.], [0], 1); sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", NAMES)
def test_every_function_is_offered_and_answers(name, device):
    function = getattr(dt, name)
    assert inspect.signature(function) == inspect.signature(getattr(dx, name))
    result = function(**arguments(name, on(device)))
    for x in results(result):
        assert x.device.type == device
        assert x.untyped_storage().resizable()
    assert_as_in_numpy(name, fetched(result))


@each(CASES)
def test_every_mode_and_reducer(case, device):
    given = case.arguments()
    case.check(fetched(getattr(dt, case.name)(**moved(given, on(device)))), given)


@each(SMOOTH)
def test_gradients(case, device):
    gradcheck(getattr(dt, case.name), moved(case.arguments(), on(device)), oracle_of(case.name))


@pytest.mark.slow
@each(
    [
        c
        for c in SMOOTH
        if c.options.get("reduce") in ("prod", "std", "set") or c.name == "gather_dot"
    ]
)
def test_complex_gradients(case, device):
    given = moved(case.arguments(), on(device))
    gradcheck(getattr(dt, case.name), given, oracle_of(case.name), torch.complex128)


@each(
    [
        c
        for c in SMOOTH
        if c.name in (*GATHERS, "pad", "segment_sum", "segment_mean")
        or (c.name in SCATTERS and c.options["reduce"] == "sum")
    ]
)
def test_second_derivatives_of_gathers_sums_and_means(case, device):
    def cubed(**given):
        return getattr(dt, case.name)(**given).nan_to_num() ** 3

    def expected(**given):
        return np.nan_to_num(answer(case.name, given)) ** 3

    given = moved(case.arguments(), on(device))
    gradcheck(cubed, given, expected, check=torch.autograd.gradgradcheck)


GRID, IDS = np.array([[0, 2, 2], [1, -1, 0]]), np.array([0, 0, 2, 2])
#: The ids that the offsets 1, 3, 3, 4 give to five rows.
DROPPING = np.array([-1, 0, 0, 2, -1])


def shaped_calls(device):
    def floats(*shape):
        return torch.ones(shape, device=device)

    put = on(device)
    grid, ids = put(GRID), put(IDS)
    dropping = dt.Segments.from_offsets(put([1, 3, 3, 4]), rows=5)
    scattered = dt.Segments.from_ids(grid, 3, mode="drop")
    return [
        (dt.gather, {"x": floats(2, 2, 3), "indices": grid, "axis": 2, "batch_dims": 1}),
        (
            dt.gather,
            {
                "x": floats(3),
                "indices": grid,
                "mode": "fill",
                "fill_value": 0,
                "wrap_negative": False,
            },
        ),
        (dt.gather_nd, {"x": floats(2, 3, 2), "indices": grid[..., None], "batch_dims": 1}),
        (dt.take_along_axis, {"x": floats(1, 3, 2), "indices": grid[..., None], "axis": 1}),
        (dt.take_along_axis, {"x": floats(2, 2), "indices": ids, "axis": None}),
        (dt.scatter, {"x": floats(2, 3), "indices": ids, "updates": floats(4), "axis": 1}),
        (
            dt.scatter,
            {
                "x": floats(3),
                "indices": grid,
                "updates": floats(),
                "reduce": "sum",
                "mode": "drop",
                "wrap_negative": False,
            },
        ),
        (dt.segment_max, {"data": floats(2, 2, 3), "ids": grid.abs(), "axis": -2}),
        (dt.segment_mean, {"data": floats(5, 2), "ids": dropping}),
        (dt.segment_softmax, {"data": floats(2, 4), "ids": dt.Segments.from_ids(ids), "axis": 1}),
        (dt.segment_cumsum, {"data": floats(2, 5), "ids": dropping, "axis": 1}),
        (
            dt.embedding_bag,
            {"table": floats(3, 2, 4), "indices": grid, "weights": floats(2, 3, 2), "mode": "drop"},
        ),
        (
            dt.embedding_bag,
            {"table": floats(3, 2), "indices": ids, "ids": dt.Segments.from_lengths(put([3, 1]))},
        ),
        (dt.gather_dot, {"a": floats(3, 2, 4), "i": ids, "b": floats(3, 1, 4), "j": ids.flip(0)}),
        (dt.pad, {"values": floats(4, 2), "lengths": put([3, 0, 1])}),
        (dt.pad, {"values": floats(2, 3, 2), "lengths": scattered, "maxlen": 1, "keep": "last"}),
        (dt.segment_topk, {"data": floats(2, 2, 3, 2), "ids": scattered, "k": 3, "axis": 1}),
        (
            dt.segment_reduce,
            {
                "data": floats(2, 2, 3),
                "ids": scattered,
                "weights": floats(6),
                "reduce": "mean",
                "axis": 1,
            },
        ),
    ]


#: For each of ``shaped_calls``, its oracle, which has the ids of any ``Segments`` built in.
SHAPED_ORACLES = [
    oracle.gather,
    oracle.gather,
    oracle.gather_nd,
    lambda x, indices, axis: np.take_along_axis(x, indices, axis),
    lambda x, indices, axis: np.take_along_axis(x, indices, axis),
    oracle.scatter,
    oracle.scatter,
    partial(oracle.segment_reduce, num_segments=3, reduce="max"),
    lambda data, ids: oracle.segment_reduce(data, DROPPING, 3, reduce="mean"),
    lambda data, ids, axis: oracle.segment_softmax(data, IDS, 3, axis=axis),
    lambda data, ids, axis: oracle.segment_cumsum(data, DROPPING, axis=axis),
    oracle_of("embedding_bag"),
    lambda table, indices, ids: oracle.embedding_bag(table, indices, np.array([0, 0, 0, 1]), 2),
    oracle.gather_dot,
    partial(oracle.pad, maxlen=3),
    lambda values, lengths, **more: ordering.pad_by_ids(
        values.reshape(6, 2), GRID.ravel(), 3, **more
    ),
    lambda data, ids, k, axis: np.stack(
        [ordering.segment_topk(x.reshape(6, 2), GRID.ravel(), 3, k=k)[0] for x in data]
    ),
    lambda data, ids, **more: oracle.segment_reduce(data, GRID, 3, **more),
]


def test_gradients_of_batches_broadcasts_heads_and_segments(device):
    for (function, given), expected in zip(shaped_calls(device), SHAPED_ORACLES, strict=True):
        gradcheck(function, given, expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "var", "std"])
@pytest.mark.parametrize("dtype", ["float64", pytest.param("complex128", marks=pytest.mark.slow)])
def test_gradients_with_weights(reduce, dtype, device):
    def reduced(data, weights):
        return dt.segment_reduce(data + gaps, ids, 3, weights=weights.real + 1, mode="drop", **more)

    def expected(data, weights):
        holes, labels = fetched((gaps, ids))
        return oracle.segment_reduce(data + holes, labels, 3, weights=weights.real + 1, **more)

    more = {"reduce": reduce, "skipna": True, "ddof": 1, "fill_value": 0}
    ids, gaps = on(device)([0, 2, 0, -1, 2, 0]), torch.zeros(6, 2, device=device)
    gaps[0, 1] = gaps[3, 0] = torch.nan
    gradcheck(reduced, {"data": gaps, "weights": gaps[:, 0]}, expected, getattr(torch, dtype))


def test_a_weighted_variance_has_its_gradient_far_from_zero(device):
    x, w = on(device)([[1e7, 1e7 + 1, 1e7 + 1], [1, 1, 1]]).requires_grad_()
    found = torch.autograd.grad(dt.segment_reduce(x, [0, 0, 0], reduce="var", weights=w), (x, w))
    np.testing.assert_allclose(fetched(found), np.array([[-12, 6, 6], [2, -1, -1]]) / 27, 1e-5)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_a_second_derivative_with_weights_is_refused(reduce, device):
    def reduced(x):
        return dt.segment_reduce(x, [0, 0], reduce=reduce, weights=[1.0, 2])

    x = torch.ones(2, device=device)
    with pytest.raises(NotImplementedError, match="second derivative"):
        torch.autograd.functional.jvp(reduced, x, x)


def test_several_reducers_keys_and_quantiles(device):
    x, ids = on(device)([1.0, 5, 3, 8]).requires_grad_(), [0, 0, 0, 2]
    names, more = ("count", "sum", "max"), {"weights": [1, 2, 0, 1], "fill_value": (None, 7, -1)}
    found = dt.segment_reduce(x, ids, reduce=names, **more)
    assert [y.tolist() for y in found] == [[3, 0, 1], [11, 7, 8], [5, -1, 8]]
    assert torch.autograd.grad(found[1].sum() + found[2].sum(), x)[0].tolist() == [1, 3, 0, 2]
    with pytest.raises(ValueError, match="weights are for"):
        dt.segment_reduce(x, ids, reduce=("min", "max"), weights=x)
    assert dt.segment_quantile(x, ids, q=[0, 0.75], fill_value=0).tolist() == [[1, 0, 8], [4, 0, 8]]
    places, uniques = dt.factorize(on(device)([2, 1, 2, 2]), [0.5, 9, torch.nan, 0.25])
    assert places.tolist() == [2, 0, -1, 1]
    assert [y.tolist() for y in uniques] == [[1, 2, 2], [9, 0.25, 0.5]]
    for y in (
        dt.segment_reduce(x, ids, reduce="median"),
        dt.segment_quantile(x, ids, q=0.5),
        dt.segment_scan(x, ids),
        dt.factorize(x, ids)[1][0],
    ):
        with pytest.raises(NotImplementedError, match="no gradient"):
            y.sum().backward()


def loss_and_gradients(function, given):
    given, names = smooth(given, torch.float32)
    result = results(function(**given))[0]
    weights = torch.arange(result.numel(), device=result.device).view(result.shape)
    loss = (result.nan_to_num(0, 0, 0) * weights).sum()
    return result, torch.autograd.grad(loss, [given[k] for k in names])


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_function_compiles_whole(name, device):
    torch.compiler.reset()
    function, given = getattr(dt, name), arguments(name, on(device))
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_as_in_numpy(name, fetched(compiled(**given)))
    if name not in (*NO_GRADIENT, "validate_segment_ids"):
        expected = loss_and_gradients(function, given)
        torch.testing.assert_close(loss_and_gradients(compiled, given), expected, equal_nan=True)


@pytest.mark.slow
def test_other_shapes_compile_whole(device):
    for function, given in shaped_calls(device):
        torch.compiler.reset()
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
        expected = loss_and_gradients(function, given)
        torch.testing.assert_close(loss_and_gradients(compiled, given), expected, equal_nan=True)


def attention(x, source, target):
    edges = dt.Segments.from_ids(target, x.shape[0])
    dt.validate_segment_ids(source, x.shape[0])
    weights = dt.segment_softmax(dt.gather_dot(x, source, x, target).tanh(), edges)
    return dt.embedding_bag(x, source, edges, weights=weights)


def plain_attention(x, source, target):
    scores = (x[source] * x[target]).sum(-1).tanh().exp()
    weights = scores / scores.new_zeros(x.shape[:2]).index_add(0, target, scores)[target]
    return torch.zeros_like(x).index_add(0, target, x[source] * weights[..., None])


@pytest.mark.slow
def test_a_layer_compiles_once_for_all_sizes(device):
    torch.compiler.reset()
    compiled = torch.compile(attention, fullgraph=True, dynamic=True)
    for nodes, edges, stance in [(5, 12, "default"), (9, 31, "fail_on_recompile")]:
        source, target = (torch.randint(nodes, (edges,), device=device) for _ in range(2))
        given = {"x": torch.ones(nodes, 3, 4, device=device), "source": source, "target": target}
        with torch.compiler.set_stance(stance):
            actual = loss_and_gradients(compiled, given)
        torch.testing.assert_close(
            actual, loss_and_gradients(plain_attention, given), rtol=1e-4, atol=1e-4
        )


@pytest.mark.slow
def test_a_compiled_check_is_kept(device):
    def checked(ids):
        dt.validate_segment_ids(ids, 2)
        return ids + 1

    with raises_at(dx.IndexRangeError, 2, 1):
        torch.compile(checked, fullgraph=True)(on(device)([0, 2]))


def test_bfloat16_under_autocast(device):
    torch.manual_seed(0)
    layer, x = torch.nn.Linear(4, 6, device=device), torch.rand(7, 4, device=device)
    source, target = torch.randint(7, (2, 30), device=device)
    with torch.autocast(device, torch.bfloat16):
        result = attention(layer(x).view(7, 2, 3), source, target)
    expected = plain_attention(layer(x).view(7, 2, 3), source, target)
    assert result.dtype == torch.bfloat16
    torch.testing.assert_close(result.float(), expected, rtol=0.03, atol=0.03)
    gradients = [torch.autograd.grad(y.sum(), layer.weight) for y in (result, expected)]
    torch.testing.assert_close(*gradients, rtol=0.03, atol=0.03)


@pytest.mark.parametrize("name", [name for name in calls_with("out") if name in NAMES])
def test_out(name, device):
    function, given = getattr(dt, name), arguments(name, on(device))
    out = torch.empty_like(function(**given))
    assert function(**given, out=out) is out
    assert_as_in_numpy(name, fetched(out))
    with pytest.raises(ValueError, match="where a gradient is required"):
        function(**smooth(given, torch.float32)[0], out=out)


def test_a_write_in_place_is_seen_by_autograd(device):
    weight = torch.nn.Parameter(torch.ones(3, device=device))
    loss = (weight * weight).sum()
    with torch.no_grad():
        dt.scatter(weight, [2], 0.5, reduce="sum", out=weight)
    assert weight.tolist() == [1, 1, 1.5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_sum_does_not_keep_its_data(device):
    x = torch.ones(3, device=device, requires_grad=True)
    data = x * 2
    seen, total = weakref.ref(data), dt.segment_sum(data, [0, 1, 1])
    del data
    assert seen() is None
    total.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_segments_keep_their_own_ids_and_outlive_their_name(device):
    ids, x = on(device)([1, 0, 1]), torch.ones(3, device=device, requires_grad=True)
    segments = dt.Segments.from_ids(ids)
    ids.zero_()
    means = dt.segment_mean(x, segments)
    del segments
    means.sum().backward()
    assert x.grad.tolist() == [0.5, 1, 0.5]


def test_derivatives_that_are_not_built_are_refused(device):
    x = torch.rand(3, device=device, requires_grad=True)
    (slope,) = torch.autograd.grad(dt.segment_prod(x, [0, 0, 0]), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="second derivative"):
        slope.sum().backward()
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: dt.gather(x, [1]), (x,), (x,))


@pytest.mark.filterwarnings("ignore")
def test_tracers_and_transforms_see_the_call(device):
    def picked(x):
        return dt.gather(x, indices) * 2

    def written(x):
        return dt.gather(x, indices, out=x.new_zeros(2)) * 2

    indices, x, other = on(device)([2, 0]), *torch.rand(2, 3, device=device)
    make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx
    for traced in (t for f in (picked, written) for t in (make_fx(f)(x), torch.jit.trace(f, x))):
        torch.testing.assert_close(traced(other), other[indices] * 2)
    both = torch.stack([x, other])
    torch.testing.assert_close(torch.vmap(picked)(both), both[:, indices] * 2)
    slopes = torch.autograd.functional.jacobian(picked, x, vectorize=True)
    assert slopes.tolist() == [[0, 0, 2], [2, 0, 0]]
    assert dt.gather(x.to("meta"), indices.to("meta")).shape == (2,)


def test_a_tensor_without_memory_is_refused(device):
    x = torch.ones(3, device=device)
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="x has no memory"):
        dt.gather(x, [0])


def test_views_are_read_as_they_stand(device):
    x = torch.randn(4, 6, dtype=torch.complex64, device=device)
    views = (
        x.T,
        x[1:, ::2],
        x.conj(),
        x.conj().imag,
        x[:1].expand(3, 6),
        x.real.bfloat16().T,
        x[:, :0],
    )
    for view in views:
        torch.testing.assert_close(dt.gather(view, [2, 0]), view[[2, 0]], rtol=0, atol=0)


def test_a_tangent_in_a_backward_is_refused():
    x, forward_ad = torch.ones(2, requires_grad=True), torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        factor = forward_ad.make_dual(torch.ones(1), torch.ones(1))
        torch.autograd.grad((dt.gather(x, [0]) * factor).sum(), x)


@pytest.mark.parametrize(
    "backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("warm", [False, True])
def test_a_dual_tensor_into_a_compiled_function_is_refused(backend, warm):
    torch.compiler.reset()
    x, ids, forward_ad = torch.arange(3.0), torch.tensor([0, 1, 1]), torch.autograd.forward_ad
    compiled = torch.compile(
        lambda x: dt.segment_sum(2 * x, ids, 2) + x[:2], fullgraph=True, backend=backend
    )
    if warm:
        compiled(x)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        compiled(forward_ad.make_dual(x, torch.ones(3)))
    assert compiled(x).tolist() == [0, 7]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["gather", "segment_sum", "segment_cumsum"])
def test_a_dual_gradient_into_a_compiled_backward_is_refused(name):
    x, forward_ad = torch.ones(2, requires_grad=True), torch.autograd.forward_ad
    size = [2] * (name == "segment_sum")
    y = torch.compile(getattr(dt, name), backend="aot_eager")(x, torch.tensor([0, 1]), *size)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward-mode"):
        torch.autograd.grad(y, x, forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_a_dual_option_is_refused():
    x, forward_ad = torch.ones(2), torch.autograd.forward_ad
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.tensor(0.5), torch.tensor(1.0))
        with pytest.raises(NotImplementedError, match="forward-mode"):
            dt.segment_quantile(x, [0, 0], q=dual)
        with pytest.raises(NotImplementedError, match="forward-mode"):
            dt.gather(x, [2], mode="fill", fill_value=dual)


def test_constants_pass_through_forward_mode():
    x, ids = torch.tensor([1.0, 2], requires_grad=True), torch.tensor([0, 0])
    assert torch.func.jvp(lambda y: y * dt.gather(x, ids), (x,), (x,))[1].tolist() == [1, 2]
    with torch.autograd.forward_ad.dual_level():
        assert dt.factorize(x, ids)[0].tolist() == [0, 1]
        assert dt.segment_scan(x, ids).tolist() == [1, 3]
        assert torch.autograd.grad(dt.segment_cumsum(x, ids).sum(), x)[0].tolist() == [2, 1]
        (slope,) = torch.autograd.grad(dt.gather(x, ids).square().sum(), x, create_graph=True)
        assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [4, 0]


@pytest.mark.slow
def test_what_is_refused_is_refused_when_compiled():
    x = torch.ones(1)
    slope = torch.compile(
        lambda x: torch.func.jvp(lambda x: dt.gather(x, [0]) + x, (x,), (x,)), backend="aot_eager"
    )
    with pytest.raises(NotImplementedError, match="forward-mode"):
        slope(x)
    with pytest.raises(ValueError, match="do not fit"):
        torch.compile(lambda x: dt.scatter(x, [0], 300), backend="aot_eager")(x.byte())


def test_segments_that_have_moved_are_not_taken_for_others():
    kept = []
    for k in range(40):
        kept.append(dt.Segments.from_lengths(torch.tensor([k, 40 - k])))
        assert dt.segment_sum(torch.ones(40), kept[-1]).tolist() == [k, 40 - k]
        ForkingPickler.dumps(kept[-1])
    assert dt.segment_sum(torch.ones(40), copy.deepcopy(kept[7])).tolist() == [7, 33]


def test_segments_from_inference_mode_serve_in_training(device):
    with torch.inference_mode():
        segments = dt.Segments.from_ids(on(device)([0]))
    x = torch.ones(1, 4, device=device, requires_grad=True)
    dt.segment_cumsum(x, segments).sum().backward()
    assert x.grad.tolist() == [[1] * 4]


def test_host_values_are_read_as_dindex_reads_them():
    assert dt.gather(np.array([5, 6], ">i4"), [1], np.int64(0)).tolist() == [6]
    assert dt.pad([], [0], 1, fill_value=np.float32(2.5)).tolist() == [[2.5]]
    with pytest.raises(TypeError, match="masked array"):
        dt.segment_sum(np.ma.array([1.0, 100], mask=[0, 1]), [0, 0])
    with pytest.raises(ValueError, match="do not fit"):
        dt.scatter(torch.zeros(1, dtype=torch.uint64), [0], -1)
    with pytest.raises(TypeError, match="num_segments must be an integer"):
        dt.segment_sum([1], [0], 3.0)
    with pytest.raises(TypeError, match="ids has dtype object"):
        dt.segment_sum([1], None)


def test_python_numbers_keep_their_value():
    assert dt.scatter(torch.zeros(1, dtype=torch.float64), [0], 0.1).item() == 0.1
    assert dt.scatter(torch.zeros(1, dtype=torch.uint8), [0], 200).item() == 200
    with pytest.raises(ValueError, match="do not fit"):
        dt.scatter(torch.zeros(1, dtype=torch.uint8), [0], 300)
    assert dt.one_hot([1], torch.tensor(2), dtype=np.int8).tolist() == [[0, 1]]


def test_bad_calls_are_named(device):
    x = torch.ones(3, device=device)
    with raises_at(dx.IndexRangeError, 3, 1):
        dt.gather(x, [0, 3])
    with raises_at(dx.IndexRangeError, -1, 0):
        dt.Segments.from_ids(on(device)([-1]), 2)
    with pytest.raises(TypeError, match="unexpected keyword argument 'dim'"):
        dt.gather(x, [0], dim=0)
    with pytest.raises(TypeError, match=r"missing.* argument: 'indices'"):
        dt.gather(x)
    with pytest.raises(TypeError, match=r"dindex\.torch\.Segments"):
        dt.segment_sum(x, dx.Segments.from_lengths([3]))


@pytest.mark.gpu
@pytest.mark.parametrize("edges", [40, 100_000])
def test_forward_and_backward_replay_in_a_cuda_graph(edges):
    source, target = torch.randint(9, (2, edges), device="cuda")
    x, incoming = torch.ones(9, 3, 4, device="cuda"), dt.Segments.from_ids(target, 9)

    def layer(x):
        scores = dt.gather_dot(x, source, x, target, mode="drop").tanh()
        weights = dt.segment_softmax(scores, incoming)
        return dt.embedding_bag(x, source, incoming, weights=weights, mode="drop")

    graphed = torch.cuda.make_graphed_callables(layer, (x.clone().requires_grad_(),))
    source.random_(9)
    x, g = torch.randn_like(x).requires_grad_(), torch.randn_like(x)
    actual, expected = graphed(x), plain_attention(x, source, target)
    torch.testing.assert_close(
        *((y, *torch.autograd.grad(y, x, g)) for y in (actual, expected)), rtol=1e-3, atol=1e-3
    )


@pytest.mark.gpu
def test_work_follows_the_current_stream_and_allocator():
    ids = torch.arange(2**20, device="cuda") // 4
    gc.collect()  # Or what other tests have left could be freed between the readings.
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        scores = torch.ones(2**20, 16, device="cuda")
        for _ in range(50):
            scores = scores.cos()
        before = torch.cuda.memory_allocated()
        shares = dt.segment_softmax(scores, ids, 2**18)
        assert torch.cuda.memory_allocated() - before >= shares.nbytes
        torch.testing.assert_close(shares, torch.full_like(shares, 0.25))
