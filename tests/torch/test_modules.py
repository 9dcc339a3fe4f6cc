"""The modules over a table, against PyTorch's own sparse embeddings."""

import copy
from functools import partial

import pytest

import dindex as dx
from tests.asserts import raises_at

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")
pooling = pytest.importorskip("dindex.torch._modules.pooling")

ROWS, WIDTH = 9, 3


def start():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.rand(ROWS, WIDTH, dtype=torch.float64))
    table = dx.Table(weight.detach().numpy(), optimizer=dx.optim.Adam(0.1))
    return table, weight, torch.optim.SparseAdam([weight], 0.1)


def assert_rows(table, weight):
    torch.testing.assert_close(torch.tensor(table.lookup(range(ROWS))), weight.detach())


@pytest.mark.parametrize("mode", ["raise", "fill", "clip", "wrap"])
def test_all_lookups_since_a_step_are_one_update(mode, device):
    table, weight, optimizer = start()
    module, reach = dt.Embedding(table), 0 if mode == "raise" else 3
    for _ in range(4):
        for shape in (2, 3), (2,):
            indices = torch.randint(-reach, ROWS + reach, shape)
            module(indices.to(device), mode=mode, fill_value=0).mul_(2).sin().sum().backward()
            valid = indices[(indices >= 0) & (indices < ROWS)]
            read = {"clip": indices.clip(0, ROWS - 1), "wrap": indices % ROWS}.get(mode, valid)
            (2 * torch.nn.functional.embedding(read, weight, sparse=True)).sin().sum().backward()
        module.step()
        optimizer.step()
        optimizer.zero_grad()
    module.step()
    assert table.steps == 4
    assert_rows(table, weight)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_bags_train_the_rows_that_count_and_their_weights(reduce, device):
    table, weight, optimizer = start()
    module = dt.EmbeddingBag(table, reduce)
    for _ in range(4):
        indices, ids = torch.randint(-1, ROWS, (8,)), torch.randint(-1, 2, (8,))
        indices[:2], ids[:2] = torch.tensor([4, 5]), torch.tensor([0, 1])
        factors = torch.rand(8, dtype=torch.float64, requires_grad=True)
        bags = module(indices.to(device), ids, 2, weights=factors.to(device), mode="drop")
        bags.sin().sum().backward()
        slopes, factors.grad, expected = factors.grad, None, []
        for bag in 0, 1:
            kept = (indices >= 0) & (ids == bag)
            rows = torch.nn.functional.embedding(indices[kept], weight, sparse=True)
            expected.append(
                getattr(torch, reduce.replace("max", "amax"))(rows * factors[kept, None], 0)
            )
        torch.stack(expected).sin().sum().backward()
        torch.testing.assert_close((bags.cpu(), slopes), (torch.stack(expected), factors.grad))
        module.step()
        optimizer.step()
        optimizer.zero_grad()
    assert_rows(table, weight)


#: Calls that all make the bags [[4, 0], [], [4, 2, 7]], given a function that makes tensors.
SAME_BAGS = {
    "ids": lambda t: (t([4, 4, 0, 2, 7]), t([2, 0, 0, 2, 2])),
    "ids of two axes": lambda t: (
        t([[4, 4, 0], [2, 7, 1]]),
        dt.Segments.from_ids(t([[2, 0, 0], [2, 2, -1]]), 3, mode="drop"),
    ),
    "sliced offsets": lambda t: (
        t([1, 4, 0, 4, 2, 7, 3]),
        dt.Segments.from_offsets(t([1, 3, 3, 6]), rows=7),
    ),
    "Bags": lambda t: (dt.Bags(t([4, 4, 0, 2, 7]), t([2, 0, 0, 2, 2]), num_rows=ROWS),),
    "sorted Bags": lambda t: (dt.Bags(t([4, 0, 4, 2, 7]), t([0, 0, 2, 2, 2]), num_rows=ROWS),),
    "padded Bags": lambda t: (
        dt.Bags(t([[4, -1, 0], [-1, -1, ROWS], [4, 2, 7]]), num_rows=ROWS, mode="drop"),
    ),
}


@pytest.mark.parametrize("limit", [-1, 1 << 20], ids=["by row", "by entry"])
@pytest.mark.parametrize("reduce", ["mean", "max"])
@pytest.mark.parametrize("form", SAME_BAGS)
def test_every_form_of_bags_trains_alike(form, reduce, limit, device, monkeypatch):
    monkeypatch.setitem(pooling.UNCOALESCED_BYTES, device, limit)
    table, weight, optimizer = start()
    module, given = (
        dt.EmbeddingBag(table, reduce),
        SAME_BAGS[form](partial(torch.tensor, device=device)),
    )
    # Adam would go on moving these rows if a dropped entry made them count.
    module([[1], [3]]).sum().backward()
    torch.nn.functional.embedding(torch.tensor([1, 3]), weight, sparse=True).sum().backward()
    for _ in range(3):
        module.step()
        optimizer.step()
        optimizer.zero_grad()
        assert_rows(table, weight)
        rows = torch.nn.functional.embedding(torch.tensor([4, 0, 4, 2, 7]), weight, sparse=True)
        first, last = (x.mean(0) if reduce == "mean" else x.amax(0) for x in (rows[:2], rows[2:]))
        bags, expected = module(*given), torch.stack([first, torch.zeros_like(first), last])
        assert bags.untyped_storage().resizable()
        torch.testing.assert_close(bags.cpu(), expected)
        (bags.sin().sum().cpu() + expected.sin().sum()).backward()


def test_bags_that_do_not_fit_are_refused():
    table, bags = start()[0], dt.Bags([[0]], num_rows=ROWS)
    with pytest.raises(ValueError, match="num_rows=2"):
        dt.EmbeddingBag(table)(dt.Bags([[0]], num_rows=2))
    with pytest.raises(TypeError, match="their own ids"):
        dt.EmbeddingBag(table)(bags, offsets=[0])
    with pytest.raises(TypeError, match="EmbeddingBag"):
        dt.Embedding(table)(bags)


@pytest.mark.parametrize("kind", [dt.Embedding, dt.EmbeddingBag])
def test_indices_may_change_before_the_backward(kind, device):
    table, weight, _ = start()
    module, indices = kind(table), torch.tensor([[2]], device=device)
    loss = module(indices).sum()
    indices.zero_()
    loss.backward()
    module.step()
    weight.data[2] -= 0.1
    assert_rows(table, weight)


def test_a_bad_index_or_id_is_named_where_it_stands():
    module = dt.EmbeddingBag(start()[0])
    with raises_at(dx.IndexRangeError, ROWS, 1):
        module([[3, ROWS], [3, 0]])
    with raises_at(dx.IndexRangeError, -1, 1):
        module([3, 3], [0, -1], 2)


def test_only_a_whole_backward_counts_and_only_once():
    table = start()[0]
    module, weights = dt.EmbeddingBag(table), torch.ones(1, 2, requires_grad=True)
    loss = module([[1, 2]], weights=weights).sum()
    torch.autograd.grad(loss, weights, retain_graph=True)
    module.step()
    loss.backward()
    copy.deepcopy(module).step()
    module.zero_grad()
    module.step()
    assert table.steps == 0


def test_a_step_that_is_refused_keeps_its_gradients():
    table, weight, _ = start()
    module = dt.Embedding(table)
    module([2]).sum().backward()
    with pytest.raises(ValueError, match="lr"):
        module.step(lr=-1)
    module.step(lr=0.5)
    assert table.lookup([2])[0] == pytest.approx((weight[2] - 0.5).tolist(), abs=1e-5)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_offsets_and_empty_bags_are_pytorchs(reduce, device):
    table, weight, _ = start()
    module = dt.EmbeddingBag(table, reduce)
    twin = torch.nn.EmbeddingBag.from_pretrained(weight.detach(), freeze=False, mode=reduce)
    indices, starts = torch.tensor([1, 2, 4, 5, 3]), torch.tensor([0, 0, 2, 2, 5])
    bags, expected = module(indices.to(device), offsets=starts.to(device)), twin(indices, starts)
    torch.testing.assert_close(bags.cpu(), expected)
    bags.square().sum().backward()
    expected.square().sum().backward()
    module.step()
    torch.optim.Adam(twin.parameters(), 0.1).step()
    torch.testing.assert_close(
        torch.tensor(table.lookup(range(ROWS))), twin.weight.detach(), rtol=0, atol=1e-5
    )


@pytest.mark.parametrize("reduce", ["sum", "mean", "sqrt_n", "min", "max"])
def test_an_empty_bag_has_the_fill_value(reduce):
    table, weight, _ = start()
    for given, fill in ({}, 0), ({"fill_value": -2}, -2):
        module = dt.EmbeddingBag(table, reduce, **given)
        for bags in module([4], [1], 2), module([[-1], [4]], mode="drop"):
            assert bags.tolist() == [[fill] * WIDTH, weight[4].tolist()]
        assert module([], offsets=[0]).tolist() == [[fill] * WIDTH]


@pytest.mark.parametrize(
    ("indices", "offsets", "error"),
    [
        ([1, 2], [1], ValueError),
        ([1, 2], [0, 3], ValueError),
        ([1, 2], [0, 2, 1], ValueError),
        ([1, 2], [], ValueError),
        ([[1, 2]], [0], ValueError),
        ([1, 2], torch.zeros(1), TypeError),
    ],
)
def test_bad_offsets_are_refused(indices, offsets, error):
    module = dt.EmbeddingBag(start()[0])
    with pytest.raises(error, match="offset"):
        module(indices, offsets=offsets)
    with pytest.raises(TypeError, match="not both"):
        module([1], [0], offsets=[0])
