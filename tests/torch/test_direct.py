"""The direct path: it agrees with the operators and with PyTorch, under all that autograd does."""

import copy
import gc
import weakref
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pytest

import dindex as dx
from dindex._core.programs import program_for

torch = pytest.importorskip("torch")
dt = pytest.importorskip("dindex.torch")
plain = pytest.importorskip("tests.torch.plain")
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint

SIZE, COUNT, WIDTH = 5, 12, 4
IDS = [3, 0, 3, 1, 0, 3, 1, 4, 4, 2, 0, 3]
INDICES = [7, 0, 2, 2, 11, 4, 3, 9, 2, 5, 0, 1]
PLAIN_OPS = [
    "sum",
    "mean",
    "max",
    "softmax",
    "gather",
    "dot",
    "bag sum",
    "bag mean",
    "weighted bag",
]
OPS = [*PLAIN_OPS, "prepared bag sum", "prepared bag mean", "prepared weighted bag"]
FORMS = ["ids", "int32", "sorted", "drop", "Segments", "lengths", "offsets"]
#: The tolerance of each dtype, for sums of a few values of about unit size.
DTYPES = {"float32": 1e-5, "float64": 1e-12, "float16": 1e-2, "bfloat16": 8e-2}


class Case(NamedTuple):
    """A call of some leaves, the same in plain PyTorch, and the integer inputs that it saves."""

    call: Any
    oracle: Any
    leaves: list
    saved: list

    def check(self, result, tolerance=1e-5):
        wide = [x.detach().double().requires_grad_() for x in self.leaves]
        expected = plain.with_gradients(self.oracle(*wide), *wide)
        actual = plain.with_gradients(result, *self.leaves)
        assert {x.dtype for x in actual} == {self.leaves[0].dtype}
        torch.testing.assert_close(
            actual, expected, rtol=tolerance, atol=tolerance, check_dtype=False
        )

    def expected(self, g):
        return torch.autograd.grad(self.oracle(*self.leaves), self.leaves, g)


def ids_of(form, device):
    """Return plain ids, a function that gives them in some form, and the options of that form."""
    ids = torch.tensor(sorted(IDS) if form in ("sorted", "lengths", "offsets") else IDS)
    if form == "drop":
        ids[[0, 4]] = torch.tensor([-1, SIZE])
    ids = ids.to(device)
    given = ids.int() if form == "int32" else ids
    make = {
        "Segments": lambda: dt.Segments.from_ids(ids, SIZE),
        "lengths": lambda: dt.Segments.from_lengths(ids.bincount()),
        "offsets": lambda: dt.Segments.from_offsets(
            torch.cat([ids.new_zeros(1), ids.bincount().cumsum(0)])
        ),
    }.get(form, lambda: given)
    mode = "drop" if form == "drop" else "raise"
    return ids, make, {"num_segments": SIZE, "sorted": form == "sorted", "mode": mode}


def case_of(op, form, device, dtype=torch.float32):
    """Any ``Segments`` or ``Bags`` are made anew by each call, which alone refers to them."""
    ids, make, options = ids_of(form, device)
    leaves = [plain.randn(COUNT, WIDTH, device=device, dtype=dtype)]
    indices = torch.tensor(INDICES, device=device)
    indices = indices.int() if form == "int32" else indices
    if op == "gather":
        indices[0] = -2
        return Case(lambda x: dt.gather(x, indices), lambda x: x[indices], leaves, [indices])
    if op == "dot":
        leaves = [
            x.view(-1, 2, 2)
            for x in (*leaves, plain.randn(SIZE, WIDTH, device=device, dtype=dtype, seed=1))
        ]
        leaves, j = [x.detach().requires_grad_() for x in leaves], ids.to(indices.dtype)
        return Case(
            lambda a, b: dt.gather_dot(a, indices, b, j, mode=options["mode"]),
            lambda a, b: plain.gather_dot(a, indices, b, ids), leaves, [indices, j],
        )  # fmt: skip
    if op == "softmax":
        return Case(
            lambda x: dt.segment_softmax(x, make(), **options),
            lambda x: plain.segment_softmax(x, ids, SIZE), leaves, [ids],
        )  # fmt: skip
    if "bag" not in op:
        return Case(
            lambda x: dt.segment_reduce(x, make(), reduce=op, **options),
            lambda x: plain.segment_reduce(x, ids, SIZE, op), leaves, [ids],
        )  # fmt: skip
    reduce = "mean" if "mean" in op else "sum"
    if form == "drop":
        indices[2] = -1
    if "weighted" in op:
        leaves.append(plain.randn(COUNT, device=device, dtype=dtype, seed=1))

    def bag(x, w=None):
        if "prepared" not in op:
            return dt.embedding_bag(x, indices, make(), reduce=reduce, weights=w, **options)
        bags = dt.Bags(indices, make(), num_rows=COUNT, **options)
        return dt.embedding_bag(x, bags, reduce=reduce, weights=w)

    return Case(
        bag, lambda x, w=None: plain.embedding_bag(x, indices.long(), ids, SIZE, reduce, w),
        leaves, [indices, ids],
    )  # fmt: skip


def is_direct(result):
    return result.grad_fn.name() == "DirectCallBackward"


def strided(x):
    """Return the same values in a tensor that is not contiguous, which only an operator takes."""
    return torch.stack([x, x], -1)[..., 0]


def check_both_paths(op, form, device, name):
    case = case_of(op, form, device, dtype := getattr(torch, name))
    direct, by_operator = case.call(*case.leaves), case.call(*map(strided, case.leaves))
    assert is_direct(direct) == ("weighted" not in op or dtype.itemsize > 2)
    assert not is_direct(by_operator)
    case.check(direct, DTYPES[name])
    case.check(by_operator, DTYPES[name])


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("form", ["ids", "Segments"])
def test_both_paths_agree_with_pytorch(op, form, device):
    check_both_paths(op, form, device, "float32")


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_both_paths_agree_for_every_dtype_and_form_of_ids(op, dtype, device):
    for form in FORMS[:2] if op == "gather" else FORMS:
        if (op, form) != ("softmax", "drop"):
            check_both_paths(op, form, device, dtype)


def test_both_paths_agree_on_the_softmax_of_dropped_rows(device):
    case = case_of("softmax", "drop", device)
    (x,) = case.leaves
    torch.testing.assert_close(
        *(plain.with_gradients(case.call(y), x) for y in (x, strided(x))), equal_nan=True
    )


@pytest.mark.parametrize("mode", ["raise", "drop"])
@pytest.mark.parametrize("prepared", [False, True])
def test_both_paths_agree_on_bags_of_rows_with_heads(mode, prepared, device):
    indices = torch.tensor(INDICES, device=device).view(4, 3)
    indices[1, 1] = -1 if mode == "drop" else 0
    ids = torch.arange(4, device=device)[:, None].expand(4, 3)
    given = dt.Bags(indices, num_rows=COUNT, mode=mode) if prepared else indices
    case = Case(
        lambda x, w: dt.embedding_bag(x, given, weights=w, reduce="mean", mode=mode),
        lambda x, w: plain.embedding_bag(x, indices, ids, 4, "mean", w),
        [plain.randn(COUNT, 2, 2, device=device), plain.randn(4, 3, 2, device=device, seed=1)], [],
    )  # fmt: skip
    direct = case.call(*case.leaves)
    assert is_direct(direct)
    case.check(direct)
    case.check(case.call(*map(strided, case.leaves)))


@pytest.fixture(params=[(op, form) for op in OPS for form in ("ids", "Segments")], ids=" of ".join)
def case(request, device):
    return case_of(*request.param, device)


def gradient_for(result):
    return plain.randn(*result.shape, device=result.device, seed=2).detach()


def test_a_retained_graph_has_a_second_backward(case):
    g = gradient_for(result := case.call(*case.leaves))
    for retain in (True, True, False):
        actual = torch.autograd.grad(result, case.leaves, g, retain_graph=retain)
        torch.testing.assert_close(actual, case.expected(g))
    with pytest.raises(RuntimeError, match="a second time"):
        torch.autograd.grad(result, case.leaves, g)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("form", ["ids", "lengths"])
def test_a_backward_can_create_a_graph(op, form, device):
    case = case_of(op, form, device)

    def slopes(function):
        return torch.autograd.grad(
            function(*case.leaves).sin().sum(), case.leaves, create_graph=True
        )

    actual, expected = slopes(case.call), slopes(case.oracle)
    torch.testing.assert_close(actual, expected)
    if op in ("sum", "mean", "gather", "dot"):
        losses = (sum(x.square().sum() for x in own) for own in (actual, expected))
        second = (torch.autograd.grad(loss, case.leaves) for loss in losses)
        torch.testing.assert_close(*second)
    else:
        with pytest.raises(NotImplementedError, match="second derivative"):
            actual[0].sum().backward()


def test_a_hook_may_move_the_saved_tensors(case):
    leaves = [x.clone() for x in case.leaves]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        result = case.call(*leaves)
    kept, integers = result.clone(), [x.clone() for x in case.saved]
    for x in (*leaves, *case.saved, result):
        x.data.zero_()
    g = gradient_for(result)
    actual = torch.autograd.grad(kept, case.leaves, g)
    for x, values in zip(case.saved, integers, strict=True):
        x.copy_(values)
    torch.testing.assert_close(actual, case.expected(g))


def test_a_hook_may_put_another_layout_at_a_saved_tensors_address(device):
    a, b = (plain.randn(WIDTH, WIDTH, device=device, seed=seed) for seed in (0, 1))
    b, rows, values = b.detach(), torch.arange(WIDTH, device=device), b.detach().clone()

    def unpack(x):
        return x.data.copy_(values.T).T if x.data_ptr() == b.data_ptr() else x

    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, unpack):
        result = dt.gather_dot(a, rows, b, rows)
    assert is_direct(result)
    torch.testing.assert_close(torch.autograd.grad(result.sum(), a), (values,))


def test_bags_of_one_entry_with_no_axes(device):
    one, weight = torch.tensor(1, device=device), torch.tensor(2.0, device=device)
    table, bags = plain.randn(3, 2, device=device), dt.Bags(one, one, 2, num_rows=3)
    result = dt.embedding_bag(table, bags, weights=weight.requires_grad_())
    torch.testing.assert_close(torch.autograd.grad(result.sum(), weight), (table[1].sum(),))


@pytest.mark.parametrize("part", ["_make", "_sorted", "_unsorted"])
def test_a_part_of_bags_that_two_threads_make_at_once_is_kept_once(part, device, monkeypatch):
    """The first thread has done its whole step by the time that the second has made its part."""
    indices, ids = (torch.tensor(own, device=device) for own in (INDICES, IDS))
    bags = copy.deepcopy(dt.Bags(indices, ids, SIZE, num_rows=COUNT))
    case = case_of("weighted bag", "ids", device)
    owner = dt.Bags if part == "_make" else import_module("dindex._ops.bag.prepared")
    make, parts = getattr(owner, part), []

    def step():
        case.check(dt.embedding_bag(case.leaves[0], bags, weights=case.leaves[1]))
        parts.append([bags._made, bags._made._coo, *bags._made._patterns.values()])

    def make_while_another_thread_steps(*args):
        monkeypatch.setattr(owner, part, make)
        with torch.enable_grad():
            step()
        return make(*args)

    if part != "_make":
        dt.embedding_bag(case.leaves[0], bags)
    monkeypatch.setattr(owner, part, make_while_another_thread_steps)
    step()
    assert all(first is second for first, second in zip(*parts, strict=True))


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_call_can_be_checkpointed(case, reentrant):
    def layer(*leaves):
        return case.call(*(x * 1 for x in leaves)) * 1

    result = checkpoint(layer, *case.leaves, use_reentrant=reentrant)
    result.backward(g := gradient_for(result))
    torch.testing.assert_close([x.grad for x in case.leaves], case.expected(g))


@pytest.mark.parametrize("op", ["dot", "weighted bag", "prepared weighted bag"])
@pytest.mark.parametrize("wanted", [0, 1])
def test_one_input_of_two_may_want_a_gradient(op, wanted, device):
    case = case_of(op, "ids", device)
    result = case.call(*(x if k == wanted else x.detach() for k, x in enumerate(case.leaves)))
    assert is_direct(result)
    (actual,) = torch.autograd.grad(result, case.leaves[wanted], g := gradient_for(result))
    torch.testing.assert_close(actual, case.expected(g)[wanted])


def test_a_table_may_be_both_sides_of_a_dot_product(device):
    i, j = (torch.tensor(own, device=device).view(3, 4) for own in (INDICES, IDS))
    leaves = [plain.randn(COUNT, WIDTH, device=device)]
    case = Case(lambda h: dt.gather_dot(h, i, h, j), lambda h: (h[i] * h[j]).sum(-1), leaves, [])
    result = case.call(*leaves)
    assert is_direct(result)
    case.check(result)


@pytest.mark.parametrize("reduce", ["sum", "mean"])
def test_attention_on_a_skewed_graph(reduce, device):
    nodes, generator = 900, torch.Generator().manual_seed(0)
    i, j = (nodes * torch.rand(2, 70_000, generator=generator) ** 4).long().to(device).unbind()
    i, j = i.clone(), j.clone()
    edges = dt.Bags(i, j, nodes, num_rows=nodes)

    def layer(h):
        scores = dt.gather_dot(h, i, h, j)
        result = dt.embedding_bag(h, edges, weights=scores, reduce=reduce, fill_value=0)
        assert is_direct(scores) and is_direct(result)
        return result

    def oracle(h):
        return plain.embedding_bag(h, i, j, nodes, reduce, plain.gather_dot(h, i, h, j))

    h = plain.randn(nodes, 2, 8, device=device, dtype=torch.float64)
    Case(layer, oracle, [h], []).check(layer(h), 1e-9)


def test_bags_whose_entries_are_all_dropped_give_zeros(device):
    table, indices = plain.randn(COUNT, WIDTH, device=device), torch.full((2, 3), -1, device=device)
    result = dt.embedding_bag(table, dt.Bags(indices, num_rows=COUNT, mode="drop"))
    assert [x.count_nonzero() for x in plain.with_gradients(result, table)] == [0, 0]


@pytest.mark.gpu
def test_bags_on_a_gpu_are_not_read_from_the_host():
    segments = dt.Segments.from_ids(torch.tensor(IDS, device="cuda"), SIZE)
    with pytest.raises(TypeError, match="on the GPU"):
        bags = dt.Bags(torch.tensor(INDICES), segments, num_rows=COUNT)
        dt.embedding_bag(torch.ones(COUNT, WIDTH), bags)


@pytest.mark.parametrize("op", PLAIN_OPS)
def test_ids_that_change_before_the_backward_are_refused(op, device):
    for k in range(2 if "bag" in op or op == "dot" else 1):
        case = case_of(op, "ids", device)
        result = case.call(*case.leaves)
        case.saved[k].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            result.sum().backward()


def test_a_gradient_may_be_misaligned_expanded_or_transposed(case):
    g = gradient_for(case.oracle(*case.leaves))
    misaligned = torch.cat([g.new_zeros(1), g.flatten()])[1:].view_as(g)
    for given in (misaligned, g[:1].expand_as(g), g[0, 0].expand_as(g), g.T.contiguous().T):
        actual = torch.autograd.grad(case.call(*case.leaves), case.leaves, given)
        torch.testing.assert_close(actual, case.expected(given))


def test_inputs_may_be_misaligned(case):
    case.check(
        case.call(*(torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x) for x in case.leaves))
    )


@pytest.mark.parametrize("op", ["mean", "max", "softmax", "weighted bag", "prepared weighted bag"])
@pytest.mark.parametrize("form", ["Segments", "lengths"])
def test_segments_may_die_before_the_backward(op, form, device):
    case = case_of(op, form, device)
    result = case.call(*case.leaves)
    # These take over whatever memory the first segments have given up.
    others = [dt.Segments.from_ids(torch.zeros_like(case.saved[0]), SIZE) for _ in range(4)]
    assert all(other.lengths[0] == COUNT for other in others)
    case.check(result)


@pytest.mark.parametrize("op", ["sum", "max", "softmax", "bag", "prepared bag"])
@pytest.mark.parametrize("backward", [False, True])
def test_a_call_leaks_nothing(op, backward, device):
    """It needs no garbage collection, and after a backward even a result keeps nothing alive."""
    data = plain.randn(COUNT, WIDTH, device=device) * 2
    indices = torch.tensor(INDICES, device=device)
    segments = dt.Segments.from_ids(torch.tensor(IDS, device=device), SIZE)
    if op == "prepared bag":
        indices, segments = dt.Bags(indices, segments, num_rows=COUNT), None
    prepared = segments or indices
    inputs = [weakref.ref(x) for x in (data, indices, prepared, prepared._tensors[0])]
    gc.disable()
    try:
        if "bag" in op:
            result = dt.embedding_bag(data, indices, segments)
        else:
            result = getattr(dt, f"segment_{op}")(data, segments)
        del data, indices, segments, prepared
        if backward:
            result.sum().backward()
            assert [x() for x in inputs] == [None] * 4
        inputs.append(weakref.ref(result))
        del result
        assert [x() for x in inputs] == [None] * 5
    finally:
        gc.enable()


def test_batches_of_new_lengths_plan_nothing_new(device):
    generator = torch.Generator().manual_seed(0)

    def step(nodes, edges):
        source, target = torch.randint(nodes, (2, edges), generator=generator).to(device).unbind()
        source, target = source.clone(), target.clone()
        x, incoming = plain.randn(nodes, WIDTH, device=device), dt.Segments.from_ids(target, nodes)
        scores = dt.gather(x, source).sum(1) + dt.gather_dot(x, source, x, target)
        weights = dt.segment_softmax(scores, incoming)
        y = dt.embedding_bag(x, source, incoming, weights=weights)
        graphs = dt.Segments.from_lengths(torch.tensor([3, nodes - 3], device=device))
        loss = (
            dt.segment_mean(y, graphs).sum()
            + dt.segment_max(x[source], target, nodes)[target].sum()
        )
        loss.backward()

    step(40, 300)
    misses = program_for.cache_info().misses
    for nodes, edges in [(41, 257), (33, 411), (64, 512)]:
        step(nodes, edges)
    assert program_for.cache_info().misses == misses


def test_a_fill_value_need_only_fit_the_result():
    data, ids = torch.ones(2, dtype=torch.float16), torch.tensor([0, 0])
    positions = dt.segment_reduce(data, ids, 2, reduce="argmax", fill_value=100_000)
    assert positions.tolist() == [0, 100_000]
    for module, convert in (dt, torch.as_tensor), (dx, np.asarray):
        table, own, weights = map(convert, (data, ids, torch.ones(2)))
        bags = module.embedding_bag(table, own, own, 2, weights=weights, fill_value=1e5)
        assert bags.tolist() == [2, 1e5]


@pytest.mark.parametrize(
    ("given", "options", "cause"), [(1, {}, "missing.*'ids'"), (2, {"reduce": "max"}, "'reduce'")]
)
def test_a_call_that_does_not_fit_the_signature_names_no_other_function(given, options, cause):
    with pytest.raises(TypeError, match=cause) as raised:
        dt.segment_sum(*(torch.ones(COUNT), torch.tensor(IDS))[:given], **options)
    assert "segment_reduce" not in str(raised.value)


def test_a_fixed_option_is_refused_while_an_exception_is_handled():
    """There Python 3.11 reports a keyword that is given twice as a ``KeyError``."""
    try:
        raise OSError
    except OSError:
        with pytest.raises(TypeError, match="'reduce'"):
            dt.segment_sum(torch.ones(COUNT), torch.tensor(IDS), reduce="max")
