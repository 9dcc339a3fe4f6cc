"""``EmbeddingBagCollection``, against a loop over the bags of each feature in plain PyTorch."""

import copy
import io
import pickle
from functools import partial

import numpy as np
import pytest

import dindex as dx
from tests.asserts import raises_at
from tests.torch.tables import ROWS, WIDTH, dt, new_table, rows_of, torch, weights

pooling = pytest.importorskip("dindex.torch._modules.pooling")

FEATURES = {"user": 4, "none": 0, "tag": 2, "item": 3}
REDUCERS = {
    "sum": lambda rows: rows.sum(0),
    "mean": lambda rows: rows.mean(0),
    "sqrt_n": lambda rows: rows.sum(0) / len(rows) ** 0.5,
    "max": lambda rows: rows.amax(0),
}


def draw(seed, batch=5, reach=0):
    """Return values and lengths. Values lie up to ``reach`` outside their features."""
    random = torch.Generator().manual_seed(seed)
    lengths = torch.randint(4, (len(FEATURES), batch), generator=random)
    lengths[1] *= bool(reach)
    values = [
        torch.randint(-reach, max(size + reach, 1), (int(own.sum()),), generator=random)
        for size, own in zip(FEATURES.values(), lengths, strict=True)
    ]
    return torch.cat(values), lengths


def by_loop(weight, values, lengths, factors=None, reduce="sum"):
    factors = torch.ones(len(values)) if factors is None else factors
    pooled, at, first = weight.new_zeros(lengths.shape[1], len(FEATURES), WIDTH), 0, 0
    for feature, size in enumerate(FEATURES.values()):
        for sample, length in enumerate(lengths[feature].tolist()):
            if kept := [k for k in range(at, at + length) if 0 <= values[k] < size]:
                rows = torch.nn.functional.embedding(first + values[kept], weight, sparse=True)
                pooled[sample, feature] = REDUCERS[reduce](rows * factors[kept].view(len(kept), -1))
            at += length
        first += size
    return pooled


def loss_of(pooled):
    return (pooled.flatten().cpu() * torch.linspace(1, 2, pooled.numel())).sin().sum()


def table_on(device, optimizer):
    xp = pytest.importorskip("cupy") if device == "cuda" else np
    return dx.Table(xp.asarray(weights().numpy()), optimizer)


def train_beside_pytorch(module, device, *, mode="raise", heads=None, clip=False):
    """Adam moves a row whose gradient is 0, so it also shows a row that should not count."""
    weight = torch.nn.Parameter(weights())
    ours, theirs = dt.TableOptimizer(module), torch.optim.SparseAdam([weight], 0.1)
    for step in range(3):
        values, lengths = draw(step, 6 - step, reach=int(mode == "drop"))
        factors = None
        if heads is not None:
            factors = torch.rand(len(values), *heads, generator=torch.Generator().manual_seed(0))
            factors[values < 0] = torch.nan
        pooled = module(values.to(device), lengths.to(device), weights=factors, mode=mode)
        expected = by_loop(weight, values, lengths, factors, module.reduce)
        assert pooled.is_contiguous() and pooled.device.type == device
        torch.testing.assert_close(pooled.cpu(), expected, rtol=1e-4, atol=1e-4)
        (loss_of(pooled) + loss_of(expected)).backward()
        if clip:
            norm = torch.nn.utils.clip_grad_norm_(module.parameters(), 0.1)
            torch.testing.assert_close(norm.cpu(), weight.grad.to_dense().norm(), rtol=1e-4, atol=0)
            weight.grad *= 0.1 / (norm.cpu() + 1e-6)
        for optimizer in ours, theirs:
            optimizer.step()
            optimizer.zero_grad()
    assert module.table.steps == 3
    torch.testing.assert_close(rows_of(module.table), weight.detach(), rtol=1e-4, atol=1e-4)


@pytest.fixture(params=["by entry", "by row"])
def either_backward(request, monkeypatch):
    limit = -1 if request.param == "by row" else 1 << 20
    monkeypatch.setattr(pooling, "UNCOALESCED_BYTES", {"cpu": limit, "cuda": limit})


@pytest.mark.usefixtures("either_backward")
@pytest.mark.parametrize("heads", [None, (), (WIDTH,)], ids=["unweighted", "weights", "columns"])
@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("reduce", REDUCERS)
def test_all_features_train_in_one_step(reduce, mode, heads, device):
    module = dt.EmbeddingBagCollection(table_on(device, dx.optim.Adam(0.1)), FEATURES, reduce)
    train_beside_pytorch(module, device, mode=mode, heads=heads)


@pytest.mark.usefixtures("either_backward")
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_clipping_sees_the_summed_gradient(mode, device):
    module = dt.EmbeddingBagCollection(new_table(dx.optim.Adam(0.1)), FEATURES, "mean")
    train_beside_pytorch(module, device, mode=mode, clip=True)


def test_a_table_on_workers_trains_alike():
    with dx.cluster("cpu", n_workers=2, processes=False):
        for reduce, mode, heads in ("sum", "raise", None), ("mean", "drop", (WIDTH,)):
            module = dt.EmbeddingBagCollection(new_table(dx.optim.Adam(0.1)), FEATURES, reduce)
            train_beside_pytorch(module, "cpu", mode=mode, heads=heads)
        with pytest.raises(dx.IndexRangeError, match="'tag', value 2 at position 1"):
            module([0, 2], [[1], [0], [1], [0]])


@pytest.mark.parametrize("frozen", [False, True])
def test_weights_get_their_gradient(frozen, device):
    module = dt.EmbeddingBagCollection(new_table(), FEATURES, "mean").requires_grad_(not frozen)
    (values, lengths), weight = draw(0), weights().requires_grad_()
    factors, twins = (torch.linspace(1, 2, len(values)).requires_grad_() for _ in range(2))
    loss_of(module(values.to(device), lengths, factors)).backward()
    loss_of(by_loop(weight, values, lengths, twins, "mean")).backward()
    module.step()
    torch.testing.assert_close(factors.grad, twins.grad)
    step = 0 if frozen else 0.1 * weight.grad.to_dense()
    torch.testing.assert_close(rows_of(module.table), weights() - step)


@pytest.mark.parametrize("reduce", ["sum", "mean", "sqrt_n"])
def test_a_step_is_one_bag_and_one_update(reduce, monkeypatch):
    calls = []

    def count(name, method):
        def counted(*args, **kwargs):
            calls.append(name)
            return method(*args, **kwargs)

        monkeypatch.setattr(dx.Table, name, counted)

    for name in "lookup", "bag", "update", "update_bags":
        count(name, getattr(dx.Table, name))
    for module, inputs in [
        (dt.EmbeddingBagCollection(new_table(), FEATURES, reduce), draw(0)),
        (dt.EmbeddingBag(new_table(), reduce), ([[1, 2]],)),
    ]:
        module(*inputs).sum().backward()
        module.step()
    assert calls == ["bag", "update"] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["raise", "drop"])
def test_pytorch_never_waits_in_a_step(mode):
    module = dt.EmbeddingBagCollection(table_on("cuda", dx.optim.Adagrad(0.1)), FEATURES, "mean")
    optimizer, (values, lengths) = dt.TableOptimizer(module.cuda()), (x.cuda() for x in draw(0))
    try:
        for level in "default", "error":
            torch.cuda.set_sync_debug_mode(level)
            module(values, lengths, mode=mode).sum().backward()
            optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert module.table.steps == 2


def test_the_inputs_may_change_before_the_backward(device):
    module, (values, lengths) = dt.EmbeddingBagCollection(new_table(), FEATURES), draw(0)
    weight, given = weights().requires_grad_(), [x.to(device, copy=True) for x in (values, lengths)]
    loss = loss_of(module(*given).mul_(2)) + loss_of(by_loop(weight, values, lengths) * 2)
    for x in given:
        x.zero_()
    loss.backward(retain_graph=True)
    loss.backward()
    module.step()
    torch.testing.assert_close(rows_of(module.table), weights() - 0.1 * weight.grad.to_dense())


@pytest.mark.parametrize("dtype", ["int32", "uint8", "uint64"])
def test_any_integers_serve(dtype, device):
    table = dx.Table(np.arange(400.0)[:, None])
    module = dt.EmbeddingBagCollection(table, {"first": 300, "second": 100})
    values = torch.from_numpy(np.array([255, 7, 99], dtype)).to(device)
    pooled = module(values, np.array([[1, 0], [0, 2]], dtype))
    assert pooled.tolist() == [[[255], [0]], [[0], [307 + 399]]]


@pytest.mark.usefixtures("either_backward")
@pytest.mark.parametrize("batch", [0, 2])
def test_a_batch_may_have_no_values(batch, device):
    module = dt.EmbeddingBagCollection(new_table(), FEATURES, "mean", fill_value=7)
    lengths = torch.zeros(len(FEATURES), batch, dtype=torch.int32, device=device)
    for values in [], lengths.new_zeros(0):
        pooled = module(values, lengths, weights=[])
        assert pooled.shape == (batch, len(FEATURES), WIDTH) and (pooled == 7).all()
        pooled.sum().backward()
        module.step()
    assert torch.equal(rows_of(module.table), weights())


@pytest.mark.usefixtures("either_backward")
@pytest.mark.parametrize("longest", [1, 3])
def test_a_large_batch_of_strided_inputs_trains_as_one_joined_table(longest, device):
    random, sizes = torch.Generator().manual_seed(0), {"a": 3, "b": 3, "c": 3}
    lengths = torch.randint(longest + 1, (7001, 3), generator=random).T
    values = torch.randint(3, (int(lengths.sum()), 2), generator=random)
    rows = values[:, 0] + torch.tensor([0, 3, 6]).repeat_interleave(lengths.sum(1))
    weight, g = weights().requires_grad_(), torch.randn(3, 7001, WIDTH, generator=random)
    starts = lengths.flatten().cumsum(0) - lengths.flatten()
    expected = torch.nn.functional.embedding_bag(rows, weight, starts, mode="mean").view(g.shape)
    expected.backward(g)
    module = dt.EmbeddingBagCollection(table_on(device, dx.optim.SGD(0.01)), sizes, "mean")
    pooled = module(values.to(device)[:, 0], lengths.to(device))
    torch.testing.assert_close(pooled.cpu(), expected.transpose(0, 1))
    pooled.backward(g.to(device).transpose(0, 1))
    module.step()
    stepped = weights() - 0.01 * weight.grad
    torch.testing.assert_close(rows_of(module.table), stepped, rtol=1e-4, atol=1e-4)


def test_one_feature_is_a_collection_too(device):
    module = dt.EmbeddingBagCollection(new_table(), {"item": ROWS})
    pooled = module(torch.tensor([8, 0], device=device), [[1, 1]])
    assert torch.equal(pooled.cpu(), weights()[[8, 0], None])


@pytest.mark.parametrize("reduce", ["sum", "max"])
@pytest.mark.parametrize(
    ("at", "value", "name"), [(0, 4, "user"), (1, -1, "tag"), (2, 2, "tag"), (3, 2**62, "item")]
)
def test_a_value_outside_its_feature_is_named(at, value, name, reduce, device):
    module = dt.EmbeddingBagCollection(new_table(), FEATURES, reduce)
    values = torch.zeros(4, dtype=torch.int64, device=device)
    values[at] = value
    with raises_at(dx.IndexRangeError, value, at) as caught:
        module(values, [[1, 0], [0, 0], [1, 1], [0, 1]])
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert repr(name) in message and f"0 to {FEATURES[name] - 1}" in message


@pytest.mark.parametrize(
    ("arguments", "error", "match"),
    [
        (([0, 0], [[1], [0], [0], [0]]), ValueError, "lengths"),
        (([0], [[1], [0], [1], [1]]), ValueError, "lengths"),
        (([0], torch.zeros(4, 0, dtype=torch.int64)), ValueError, "lengths"),
        (([9, 9], [[1], [0], [0], [0]]), ValueError, "lengths"),
        (([0], [[2], [0], [-1], [0]]), ValueError, "length -1"),
        (([0], [1, 0, 0, 0]), ValueError, r"\(features, batch\)"),
        (([0], [[1, 0, 0, 0]]), ValueError, "4 features"),
        (([[0]], [[1], [0], [0], [0]]), ValueError, "one axis"),
        (([0.0], [[1], [0], [0], [0]]), TypeError, "values must be integers"),
        (([0], torch.ones(4, 1)), TypeError, "lengths must be integers"),
        (([0], [[1], [0], [0], [0]], [1.0, 2.0]), ValueError, "weights"),
        (([0], [[1], [0], [0], [0]], None, "clip"), ValueError, "mode"),
    ],
)
def test_bad_calls_are_refused(arguments, error, match, device):
    values, *others = arguments
    with pytest.raises(error, match=match):
        dt.EmbeddingBagCollection(new_table(), FEATURES)(torch.tensor(values).to(device), *others)


def test_features_must_cover_the_table():
    make = partial(dt.EmbeddingBagCollection, new_table())
    for features in {}, {"user": ROWS - 1}, {"user": ROWS, "item": 1}:
        with pytest.raises(ValueError, match=f"the table has {ROWS} rows"):
            make(features)
    with pytest.raises(ValueError, match="feature 'item'"):
        make({"user": ROWS + 1, "item": -1})
    with pytest.raises(TypeError, match="feature 'user'"):
        make({"user": float(ROWS)})
    with pytest.raises(TypeError, match="name"):
        make([ROWS])
    module = make(FEATURES)
    with pytest.raises(ValueError, match="the table has 1 rows"):
        module.table = dx.Table([[1.0]])
    with pytest.raises(TypeError, match="EmbeddingBag"):
        module(dt.Bags([[0]], num_rows=ROWS), [[1], [0], [0], [0]])
    assert module.features == FEATURES
    assert list(module.ranges.values()) == [range(4), range(4, 4), range(4, 6), range(6, 9)]


def test_a_copy_or_a_state_dict_goes_on_alike():
    def make(seed):
        return dt.EmbeddingBagCollection(new_table(dx.optim.Adam(0.1), seed), FEATURES, "mean")

    def step(module, seed):
        loss_of(module(*draw(seed))).backward()
        module.step()

    module, resumed = make(0), make(1)
    step(module, 0)
    resumed.load_state_dict(module.state_dict())
    assert list(module.state_dict()) == ["weight", "moment", "squares", "steps"]
    others = resumed, copy.deepcopy(module), pickle.loads(pickle.dumps(module))
    for each in module, *others:
        step(each, 1)
        torch.testing.assert_close(each.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert module.table.steps == 2


def test_a_state_dict_with_the_features_in_another_order_is_refused():
    def make(features, seed):
        return torch.nn.Sequential(dt.EmbeddingBagCollection(new_table(seed=seed), features))

    torch.save(make(FEATURES, 1).state_dict(), file := io.BytesIO())
    saved, model = torch.load(io.BytesIO(file.getvalue())), make(dict(sorted(FEATURES.items())), 0)
    with pytest.raises(RuntimeError, match=r"'item' was saved at the rows range\(6, 9\)"):
        model.load_state_dict(saved)
    assert torch.equal(rows_of(model[0].table), weights())


@pytest.mark.usefixtures("either_backward")
@pytest.mark.parametrize("factor", [1, 1e38])
def test_a_scaler_unscales_or_skips_and_ignores_dropped_values(factor, device):
    module = dt.EmbeddingBagCollection(new_table(), FEATURES, "mean").to(device)
    optimizer, scaler = dt.TableOptimizer(module), torch.amp.GradScaler(device)
    pooled = module(torch.tensor([1, 7], device=device), [[1], [0], [1], [0]], mode="drop")
    scaler.scale(pooled.sum() * factor).backward()
    scaler.step(optimizer)
    expected = weights()
    expected[1] -= 0.1 * (factor == 1)
    torch.testing.assert_close(rows_of(module.table), expected)


@pytest.mark.usefixtures("either_backward")
def test_the_gradient_of_a_float16_table_is_summed_in_float32():
    table = dx.Table(np.zeros((2, 1), np.float16), dx.optim.SGD(2.0**-17))
    module = dt.EmbeddingBagCollection(table, {"user": 1, "item": 1})
    pooled = module([0] * 4, [[1] * 4, [0] * 4])
    pooled.backward(torch.full_like(pooled, 2.0**15))
    module.step()
    assert (pooled.dtype, rows_of(table).tolist()) == (torch.float16, [[-1], [0]])
    assert module.double()([0], [[1], [0]]).dtype == torch.float64


@pytest.mark.slow
def test_a_compiled_model_trains_alike():
    module = dt.EmbeddingBagCollection(new_table(dx.optim.Adam(0.1)), FEATURES)
    train_beside_pytorch(torch.compile(module, backend="aot_eager"), "cpu")
