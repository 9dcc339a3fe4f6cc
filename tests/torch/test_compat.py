"""dindex.torch.compat against plain loops that follow torch_scatter's rules."""

import itertools
import math

import pytest

import dindex as dx

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")
compat = pytest.importorskip("dindex.torch.compat")

NAN, INF = math.nan, math.inf
SHAPE, SIZE = (2, 5, 3), 4
# The shape of an index into SHAPE, and its dim.
LAYOUTS = [
    ((2,), 0),
    ((5,), 1),
    ((3,), -1),
    ((1,), 1),
    ((1, 5, 1), 1),
    ((2, 5), 1),
    ((2, 5), 0),
    ((2, 1, 3), 2),
    ((2, 1, 3), 1),
    (SHAPE, 0),
    (SHAPE, -2),
]
BATCHES = [(), (1,), (2,), (2, 5), (2, 1)]
SEGMENT_REDUCERS = ["sum", "add", "mean", "min", "max"]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], autouse=True)
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield


def same(got, want):
    torch.testing.assert_close(got, want, equal_nan=True)


def holds(got, values):
    same(got, torch.tensor(values, dtype=got.dtype))


def numbers(shape, dtype=torch.float64):
    """Few distinct values, so that there are ties, zeros and means that need rounding."""
    return torch.randint(-4, 5, shape).to(dtype)


def members(src, index, dim, size):
    """The result's shape, and for each of its places the (position, value) pairs that go there."""
    dim %= src.ndim
    shape = (*src.shape[:dim], size, *src.shape[dim + 1 :])
    groups = {place: [] for place in itertools.product(*map(range, shape))}
    src, index = src.cpu(), index.cpu()
    for at in itertools.product(*map(range, src.shape)):
        along = at[dim : dim + 1] if index.ndim == 1 else at
        label = int(index[tuple(i % n for i, n in zip(along, index.shape, strict=False))])
        if 0 <= label < size:
            groups[(*at[:dim], label, *at[dim + 1 :])].append((at[dim], src[at].item()))
    return shape, groups


def looped(reduce, src, index, dim, size, out=None, rounding=math.floor):
    """What a named function returns: the values, and for an extreme their positions too."""
    shape, groups = members(src, index, dim, size)
    results, positions = [], []
    for place, pairs in groups.items():
        values = [value for _, value in pairs]
        given = [] if out is None else [out[place].item()]
        if reduce in ("min", "max"):
            rivals = [(src.shape[dim], value) for value in given] + pairs
            pick = min if reduce == "min" else max
            position, result = pick(rivals, key=lambda p: p[1], default=(src.shape[dim], 0))
            positions.append(position)
        elif reduce == "mean":
            result = sum(given + values) / max(len(values), 1)
            result = result if src.is_floating_point() else rounding(result)
        else:
            result = math.prod(given + values) if reduce == "mul" else sum(given + values)
        results.append(result)
    results = torch.tensor(results, dtype=src.dtype).view(shape)
    return (results, torch.tensor(positions).view(shape)) if positions else results


def values_of(result):
    return result[0] if isinstance(result, tuple) else result


def strided(x):
    return torch.stack([x, x], -1)[..., 0]


def offsets(batch, rows):
    """Offsets that may leave rows out at both ends, and the index that they stand for."""
    indptr = torch.randint(0, rows + 1, (*batch, SIZE + 1)).sort().values
    return indptr, (indptr[..., None] <= torch.arange(rows)).sum(-2) - 1


def test_the_public_names():
    segments = [f"segment_{r}_{form}" for r in SEGMENT_REDUCERS for form in ("coo", "csr")]
    scatters = [*SEGMENT_REDUCERS, "mul", "std", "logsumexp", "softmax", "log_softmax"]
    plain = ["scatter", "segment_coo", "segment_csr", "gather_coo", "gather_csr"]
    names = {*segments, *plain, *(f"scatter_{name}" for name in scatters)}
    assert set(compat.__all__) == names == {name for name in vars(compat) if name[0].islower()}


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
@pytest.mark.parametrize("reduce", [*SEGMENT_REDUCERS, "mul"])
def test_scatters(reduce, dtype):
    named = getattr(compat, f"scatter_{reduce}")
    for shape, dim in LAYOUTS:
        src, index = numbers(SHAPE, dtype), torch.randint(0, SIZE - 1, shape)
        want = looped(reduce, src, index, dim, SIZE)
        got = named(src, index, dim, dim_size=SIZE)
        same(got, want)
        assert values_of(got).is_contiguous()
        same(compat.scatter(src, index, dim, None, SIZE, reduce), values_of(want))
        same(named(src, index, dim), looped(reduce, src, index, dim, int(index.max()) + 1))

        out = strided(numbers(values_of(want).shape, dtype))
        want = looped(reduce, src, index, dim, SIZE, out)
        got = named(src, index, dim, out, dim_size=1)
        same(got, want)
        assert values_of(got) is out


@pytest.mark.parametrize("dtype", [torch.float64, torch.int32])
@pytest.mark.parametrize("reduce", SEGMENT_REDUCERS)
@pytest.mark.parametrize("batch", BATCHES)
def test_segments(batch, reduce, dtype):
    src, dim = numbers(SHAPE, dtype), len(batch)
    coo, csr = (getattr(compat, f"segment_{reduce}_{form}") for form in ("coo", "csr"))

    index = torch.randint(0, SIZE, (*batch, SHAPE[dim])).sort().values
    want = looped(reduce, src, index, dim, SIZE, rounding=math.trunc)
    same(coo(src, index, dim_size=SIZE), want)
    same(compat.segment_coo(src, index, None, SIZE, reduce), values_of(want))
    out = numbers(values_of(want).shape, dtype)
    want = looped(reduce, src, index, dim, SIZE, out, math.trunc)
    same(coo(src, index, out), want)
    same(out, values_of(want))

    indptr, index = offsets(batch, SHAPE[dim])
    want = looped(reduce, src, index, dim, SIZE, rounding=math.trunc)
    same(csr(src, indptr), want)
    assert compat.segment_csr(src, indptr, out, reduce) is out
    same(out, values_of(want))


@pytest.mark.parametrize("batch", BATCHES)
def test_gathers(batch):
    dim = len(batch)
    indptr, index = offsets(batch, SHAPE[dim])
    shape, groups = members(torch.zeros(SHAPE), index, dim, SIZE)
    src, want = torch.rand(shape) + 1, torch.full(SHAPE, -1.0)
    for place, pairs in groups.items():
        for position, _ in pairs:
            want[(*place[:dim], position, *place[dim + 1 :])] = src[place]

    out = torch.full(SHAPE, -1.0)
    assert compat.gather_csr(src, indptr, out) is out
    same(out, want)
    same(compat.gather_csr(src, indptr), want.clamp(min=0).narrow(dim, 0, int(indptr.max())))
    assert compat.gather_coo(src, index.clamp(0, SIZE - 1), out) is out
    assert out.min() > 0
    same(out[want > 0], want[want > 0])


@pytest.mark.parametrize(("shape", "dim"), LAYOUTS)
def test_composites(shape, dim):
    src = torch.randn(SHAPE, dtype=torch.float64) + 1000
    index, axis = torch.randint(0, SIZE - 1, shape), dim % src.ndim
    reduced, groups = members(src, index, dim, SIZE)
    out = torch.rand(reduced, dtype=src.dtype) + 1000
    std, biased, lse = (torch.zeros_like(out) for _ in range(3))
    lse_with_out, logs = out.clone(), torch.empty_like(src)
    for place, pairs in groups.items():
        if values := [value for _, value in pairs]:
            squares = sum((value - sum(values) / len(values)) ** 2 for value in values)
            std[place] = math.sqrt(squares / (max(len(values) - 1, 1) + 1e-6))
            biased[place] = math.sqrt(squares / (len(values) + 1e-6))
            total = sum(math.exp(value - 1000) for value in values)
            lse[place] = 1000 + math.log(total)
            lse_with_out[place] = 1000 + math.log(total + math.exp(out[place] - 1000))
        for position, value in pairs:
            logs[(*place[:axis], position, *place[axis + 1 :])] = value - lse[place]

    same(compat.scatter_std(src, index, dim, dim_size=SIZE), std)
    same(compat.scatter_std(src, index, dim, dim_size=SIZE, unbiased=False), biased)
    same(compat.scatter_logsumexp(src, index, dim, dim_size=SIZE), lse)
    assert compat.scatter_logsumexp(src, index, dim, out) is out
    same(out, lse_with_out)
    same(compat.scatter_softmax(src, index, dim), logs.exp())
    same(compat.scatter_log_softmax(src, index, dim), logs)


def test_std_adds_squared_deviations_to_out():
    out = torch.tensor([1.0, 4.0])
    got = compat.scatter_std(torch.tensor([1.0, 5.0]), torch.tensor([0, 0]), out=out)
    holds(got, [3, 2])
    holds(out, [9, 4])


def test_eps_joins_the_shifted_sum():
    src, index = torch.tensor([5.0, 5.0]), torch.tensor([0, 0])
    holds(compat.scatter_logsumexp(src, index, dim_size=2, eps=1.0), [5 + math.log(3), 0])
    holds(compat.scatter_log_softmax(src, index, eps=1.0), [-math.log(3)] * 2)


def test_values_that_are_not_finite():
    src = torch.tensor([NAN, 2, NAN, -INF, INF, 1], requires_grad=True)
    index, indptr = torch.tensor([0, 0, 1, 2, 3, 3]), torch.tensor([0, 2, 3, 4, 6, 6])
    largest = torch.finfo(src.dtype).max
    for x in (src, src.detach()):
        holds(compat.scatter(x, index, reduce="max"), [2, 0, -INF, INF])
        holds(compat.scatter(x, index, reduce="min"), [2, 0, -INF, 1])
        holds(compat.segment_csr(x, indptr, reduce="max"), [2, -largest, -INF, INF, 0])
    holds(compat.scatter_max(src, index)[1], [1, 6, 3, 4])
    out = torch.tensor([NAN, -INF, -INF, 0])
    holds(compat.scatter_max(src, index, out=out)[0], [NAN, -INF, -INF, INF])
    holds(compat.scatter_logsumexp(src, index), [2, 0, -INF, INF])
    out = torch.tensor([-INF, 7, -INF, 0, NAN])
    holds(compat.scatter_logsumexp(src, index, out=out), [2, 7, -INF, INF, NAN])
    holds(compat.scatter_softmax(src, index), [NAN] * 6)
    holds(compat.scatter_log_softmax(src, index), [NAN, NAN, NAN, -INF, NAN, NAN])
    holds(torch.autograd.grad(compat.scatter_logsumexp(src, index).sum(), src)[0], [0, 1] + [0] * 4)


@pytest.mark.parametrize("reduce", ["min", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_group_of_the_dtype_s_extreme_is_not_empty(reduce, dtype):
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    finite, infinite = (info.max, INF) if reduce == "min" else (info.min, -INF)
    want = [finite, 0, infinite if dtype.is_floating_point else finite]
    src, index = torch.tensor([want[0], want[2], want[2]], dtype=dtype), torch.tensor([0, 2, 2])
    for general, named, groups in [
        (compat.scatter, f"scatter_{reduce}", index),
        (compat.segment_coo, f"segment_{reduce}_coo", index),
        (compat.segment_csr, f"segment_{reduce}_csr", torch.tensor([0, 1, 1, 3])),
    ]:
        assert general(src, groups, reduce=reduce).tolist() == want
        assert [x.tolist() for x in getattr(compat, named)(src, groups)] == [want, [0, 3, 1]]


@pytest.mark.parametrize("eps", [1e-12, 1e-6])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_logsumexp_of_infinities_is_pytorch_s(dtype, eps):
    rows = torch.tensor([[-INF, -INF], [-INF, 1], [INF, 1], [INF, -INF]], dtype=dtype)
    src, index = rows.flatten().requires_grad_(), torch.arange(8) // 2
    got = compat.scatter_logsumexp(src, index, dim_size=5, eps=eps)
    holds(got, [*rows.logsumexp(1).tolist(), 0])
    holds(torch.autograd.grad(got.sum(), src)[0], [0, 0, 0, 1, 0, 0, 0, 0])
    for start in -INF, 2, INF:
        out = torch.full((4,), start, dtype=dtype)
        want = torch.cat([rows, out[:, None]], 1).logsumexp(1)
        same(compat.scatter_logsumexp(src.detach(), index, out=out, eps=eps), want)


def test_a_product_of_no_rows_is_one():
    holds(compat.scatter_mul(torch.ones(0), torch.zeros(0, dtype=torch.int64), dim_size=2), [1, 1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_group_of_narrow_floats(dtype):
    src = torch.tensor([1, 3], dtype=dtype).repeat(40_000)
    index = torch.zeros(len(src), dtype=torch.int64)
    for got, want in [
        (compat.scatter_mean(src, index), 2),
        (compat.scatter_max(src, index)[0], 3),
        (compat.scatter_std(src, index), 1),
        (compat.scatter_logsumexp(src * 0, index), math.log(len(src))),
    ]:
        same(got, torch.tensor([want], dtype=dtype))


@pytest.mark.parametrize("reduce", SEGMENT_REDUCERS)
@pytest.mark.parametrize("shape", [(0,), (0, 3), (0, 0, 2)])
def test_no_rows(shape, reduce):
    src, none = torch.ones(shape, requires_grad=True), torch.zeros(0, dtype=torch.int64)
    for got, size in [
        (compat.scatter(src, none, 0, reduce=reduce), 0),
        (compat.scatter(src, none, 0, dim_size=2, reduce=reduce), 2),
        (compat.segment_coo(src, none, dim_size=2, reduce=reduce), 2),
        (compat.segment_csr(src, none, reduce=reduce), 0),
        (compat.segment_csr(src, none.new_zeros(3), reduce=reduce), 2),
        (compat.gather_coo(src, none), 0),
        (compat.gather_csr(src, none), 0),
    ]:
        same(got, torch.zeros(size, *shape[1:]))
        assert torch.autograd.grad(got.sum(), src)[0].shape == shape


def test_rows_of_no_width():
    src, index = torch.ones(2, 0), torch.tensor([0, 2])
    assert compat.scatter(src, index, 0).shape == (0, 0)
    assert compat.scatter(src, index, 0, dim_size=3, reduce="max").shape == (3, 0)
    assert compat.segment_coo(src, index).shape == (3, 0)


def passes_gradcheck(function, shape=SHAPE):
    src = torch.randn(shape, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(function, src, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize(("shape", "dim"), [((5,), 1), ((2, 1, 3), 2), (SHAPE, 1)])
@pytest.mark.parametrize("name", ["sum", "mul", "mean", "min", "max", "std", "logsumexp"])
def test_gradients_of_scatters(name, shape, dim):
    function, index = getattr(compat, f"scatter_{name}"), torch.randint(0, SIZE - 1, shape)
    passes_gradcheck(lambda src: values_of(function(src, index, dim, dim_size=SIZE)))
    start = torch.rand(members(torch.zeros(SHAPE), index, dim, SIZE)[0], dtype=torch.float64) + 1
    passes_gradcheck(lambda src: values_of(function(src, index, dim, start + src.mean())))


@pytest.mark.parametrize(("shape", "dim"), [((5,), 1), ((2, 1, 3), 2)])
def test_gradients_of_softmax(shape, dim):
    index = torch.randint(0, 2, shape)
    passes_gradcheck(lambda src: compat.scatter_softmax(src, index, dim))
    passes_gradcheck(lambda src: compat.scatter_log_softmax(src, index, dim, eps=0.5))


@pytest.mark.parametrize("batch", [(1,), (2,)])
def test_gradients_of_segments_and_gathers(batch):
    indptr, index = offsets(batch, 5)
    index = index.clamp(0, SIZE - 1)
    for reduce in SEGMENT_REDUCERS:
        passes_gradcheck(lambda src, r=reduce: compat.segment_coo(src, index, reduce=r))
        passes_gradcheck(lambda src, r=reduce: compat.segment_csr(src, indptr, reduce=r))
    passes_gradcheck(lambda src: compat.gather_coo(src, index), (2, SIZE, 3))
    passes_gradcheck(lambda src: compat.gather_csr(src, indptr), (2, SIZE, 3))


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_second_derivatives(reduce):
    src, index = torch.randn(5, 2, dtype=torch.float64), torch.tensor([2, 0, 2, 2, 0])
    assert torch.autograd.gradgradcheck(
        lambda src: compat.scatter(src, index, 0, reduce=reduce).square(),
        src.requires_grad_(),
        nondet_tol=1e-12,
    )


@pytest.mark.parametrize("name", ["sum", "mean", "max", "softmax", "log_softmax", "logsumexp"])
def test_a_result_may_be_changed_in_place(name):
    function, index = getattr(compat, f"scatter_{name}"), torch.tensor([2, 0, 2])
    passes_gradcheck(lambda src: values_of(function(src, index)).mul_(3))


def test_gradients_where_a_formula_would_divide_by_zero():
    src, index = torch.tensor([0.0, 3.0, 5.0], requires_grad=True), torch.tensor([0, 0, 1])
    holds(torch.autograd.grad(compat.scatter_mul(src, index).sum(), src)[0], [3, 0, 1])
    std = compat.scatter_std(src, index, unbiased=False)
    holds(torch.autograd.grad(std.sum(), src)[0], [-0.5, 0.5, 0])


def test_the_first_of_a_tie_gets_the_gradient():
    src = torch.tensor([1.0, 7.0, 7.0], requires_grad=True)
    compat.scatter(src, torch.tensor([0, 0, 0]), reduce="max").backward()
    holds(src.grad, [0, 1, 0])


@pytest.mark.parametrize("expand", [False, True])
def test_a_broadcast_index_labels_whole_rows(expand, monkeypatch):
    shapes, reduce = [], dt.segment_reduce

    def spy(data, ids, *args, **options):
        shapes.append(ids.shape)
        return reduce(data, ids, *args, **options)

    monkeypatch.setattr(dt, "segment_reduce", spy)
    src, index = numbers(SHAPE), torch.randint(0, SIZE, (1, 5, 1))
    got = compat.scatter_sum(src, index.expand(SHAPE) if expand else index, 1, dim_size=SIZE)
    same(got, looped("sum", src, index, 1, SIZE))
    assert shapes == [(5,)]


@pytest.mark.parametrize("bad", [-1, 2])
@pytest.mark.parametrize("batched", [False, True])
def test_a_bad_index_raises(bad, batched):
    # In a batch, the flat place of either value exists: it is that of a neighbouring batch.
    index = torch.tensor([[0, 1], sorted([1, bad]), [0, 1]])
    src, index = torch.ones(3, 2), index if batched else index[1:2]
    for name in compat.__all__:
        if not name.endswith("csr"):
            size = {} if name == "gather_coo" else {"dim_size": 2}
            with pytest.raises(dx.IndexRangeError, match=f" {bad} at position"):
                getattr(compat, name)(src, index, **size)


@pytest.mark.parametrize("bad", [[0, 2, 1], [-1, 1, 2], [0, 1, 3]])
def test_a_bad_indptr_raises(bad):
    src = torch.ones(2, 2)
    for indptr in (torch.tensor(bad), torch.tensor([bad, [0, 1, 2]])):
        with pytest.raises(ValueError, match=r"indptr|offset"):
            compat.segment_csr(src, indptr)
        with pytest.raises(ValueError, match="indptr"):
            compat.gather_csr(src, indptr, torch.ones(2, 2))


def test_bad_arguments():
    src, index = torch.ones(3, 2), torch.tensor([0, 1, 0])
    for error, message, call in [
        (dx.UnsortedIdsError, "position 2", lambda: compat.segment_coo(src, index)),
        (ValueError, "does not broadcast", lambda: compat.scatter(src, index)),
        (ValueError, "does not broadcast", lambda: compat.scatter(src, index.view(3, 1, 1))),
        (IndexError, "dim 2", lambda: compat.scatter(src, index, 2)),
        (ValueError, "dim_size", lambda: compat.scatter(src, index, 0, dim_size=-1)),
        (ValueError, "out has the shape", lambda: compat.scatter(src, index, 0, src[:, :1])),
        (TypeError, "out is", lambda: compat.scatter(src, index, 0, src.double())),
        (TypeError, "integer", lambda: compat.scatter(src, index.float(), 0)),
        (ValueError, "'prod'", lambda: compat.scatter(src, index, 0, reduce="prod")),
        (ValueError, "'mul'", lambda: compat.segment_csr(src, index, reduce="mul")),
        (ValueError, "out has the shape", lambda: compat.segment_csr(src, index[:2], src)),
        (ValueError, "1 to 2 axes", lambda: compat.segment_coo(src, index.view(3, 1, 1))),
        (ValueError, "2 runs", lambda: compat.gather_csr(src, index)),
        (ValueError, "floating point", lambda: compat.scatter_softmax(index, index)),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(1, 5), (2, 5)])
@pytest.mark.parametrize("name", sorted(set(compat.__all__) - {"gather_csr"}))
def test_a_call_traces_whole(name, shape):
    src = torch.randn(SHAPE, requires_grad=True)
    index, options = torch.randint(0, SIZE, shape).sort().values, {}
    if name.startswith("scatter"):
        options["dim"] = 1
    if not name.endswith(("csr", "gather_coo")):
        options["dim_size"] = SIZE

    def call(src, index):
        return values_of(getattr(compat, name)(src, index, **options))

    torch.compiler.reset()
    got = torch.compile(call, fullgraph=True, backend="aot_eager")(src, index)
    want = call(src, index)
    same(got, want)
    g = torch.randn_like(want)
    same(torch.autograd.grad(got, src, g), torch.autograd.grad(want, src, g))
