"""Ordinary training loops give a table module what they give ``nn.Embedding``."""

import gc
import weakref
from functools import partial

import pytest

import dindex as dx
from tests.torch.tables import (
    ROWS,
    assert_alike,
    batch,
    dense_parameters,
    dt,
    new_table,
    ours,
    rows_of,
    table_optimizer,
    theirs,
    torch,
    weights,
)

clip_norm, clip_value = torch.nn.utils.clip_grad_norm_, torch.nn.utils.clip_grad_value_


def compare(train, device="cpu", modules=1, tolerance=1e-5):
    """Run ``train(model, dense, tables)`` on both models, and compare them and what it returns."""
    models, results = (ours(modules=modules).to(device), theirs(modules).to(device)), []
    for model in models:
        dense = torch.optim.Adam(dense_parameters(model), 0.01)
        results.append(train(model, dense, table_optimizer(model)))
    assert not torch.equal(models[1].rows, weights())
    assert_alike(*models, tolerance)
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)


def test_each_table_has_one_group_and_one_update():
    shared, other = new_table(dx.optim.Adagrad(0.3)), new_table()
    model = torch.nn.ModuleList([dt.Embedding(shared), dt.Embedding(other), dt.Embedding(shared)])
    optimizer = dt.TableOptimizer(model)
    assert [group["lr"] for group in optimizer.param_groups] == [0.3, 0.1]
    (model[0]([1]) + model[2]([1])).sum().backward()
    optimizer.step()
    assert (shared.steps, other.steps) == (1, 0)
    torch.testing.assert_close(rows_of(shared)[1], weights()[1] - 0.3)


def test_an_optimizer_refuses_what_it_cannot_follow():
    model = ours()
    with pytest.raises(TypeError, match="model itself"):
        dt.TableOptimizer(model.parameters())
    with pytest.raises(ValueError, match="no dindex table module"):
        dt.TableOptimizer(model.head)
    optimizer = dt.TableOptimizer(model)
    with pytest.raises(TypeError, match="only tables"):
        optimizer.add_param_group({"params": model.head.parameters()})
    optimizer.param_groups[0]["weight_decay"] = 0.1
    with pytest.raises(ValueError, match="weight_decay"):
        optimizer.step()


def test_a_scheduler_sets_the_rate_and_a_closure_runs():
    def train(model, dense, tables):
        scheduler, losses = torch.optim.lr_scheduler.StepLR(tables, 1, 0.5), []

        def closure():
            tables.zero_grad()
            (loss := model(batch(k))).backward()
            return loss.detach()

        for k in range(3):  # noqa: B007
            losses.append(tables.step(closure))
            scheduler.step()
            tables.load_state_dict(tables.state_dict())
        return losses

    compare(train)


@pytest.mark.parametrize(("gradient", "expected"), [(0.25, 0.875), (1e38, 1)])
def test_a_scaler_unscales_or_skips(gradient, expected, device):
    module = dt.Embedding(dx.Table([[1.0]], dx.optim.SGD(0.5))).to(device, torch.float32)
    optimizer, scaler = dt.TableOptimizer(module), torch.amp.GradScaler(device)
    scaler.scale(module(torch.tensor([0], device=device)).sum() * gradient).backward()
    scaler.step(optimizer)
    scaler.update()
    assert module.table.lookup([0]).item() == expected
    assert scaler.get_scale() == (2**16 if expected < 1 else 2**15)


@pytest.mark.parametrize("modules", [1, 2])
@pytest.mark.parametrize("clip", [False, True])
def test_mixed_precision_with_accumulation_and_overflows(clip, modules, device):
    def train(model, dense, tables):
        scaler, scales = torch.amp.GradScaler(device, 2.0**18), []
        for k in range(8):
            model.zero_grad()
            for micro in range(2):
                with torch.autocast(device, torch.float16):
                    loss = model(batch(2 * k + micro).to(device))
                scaler.scale(loss).backward()
            if clip:
                scaler.unscale_(dense)
                scaler.unscale_(tables)
                clip_norm(model.parameters(), 0.5)
            scaler.step(dense)
            scaler.step(tables)
            scaler.update()
            scales.append(scaler.get_scale())
        assert scales[-1] < 2**18
        return scales

    compare(train, device, modules, 2e-3)


def test_a_skipped_step_leaves_no_gradient_behind():
    model, scaler = ours(), torch.amp.GradScaler("cpu")
    dense, tables = torch.optim.SGD(model.parameters(), 0), dt.TableOptimizer(model)
    # The first overflows in the table alone, and the second in the head too.
    for factors in (1e38, 1), (1e38, 1e38), (1, 1):
        loss = model.module([2]).sum() * factors[0] + model.head.bias.sum() * factors[1]
        scaler.scale(loss).backward()
        scaler.step(dense)
        dense.zero_grad()
        scaler.step(tables)
        scaler.update()
    assert model.module.table.steps == 1
    torch.testing.assert_close(model.rows[2], weights()[2] - 0.1)


def test_a_modules_own_step_refuses_a_gradient_that_may_be_scaled(device):
    model = ours().to(device)
    with torch.autocast(device, torch.float16):
        loss = model(batch(0).to(device))
    loss.backward()
    with pytest.raises(RuntimeError, match="TableOptimizer"):
        model.module.step()
    model.module.zero_grad()
    scaler = torch.amp.GradScaler(device)
    scaler.scale(model(batch(0).to(device))).backward()
    scaler.step(torch.optim.SGD(model.parameters(), 0.1))
    with pytest.raises(RuntimeError, match="TableOptimizer"):
        model.module.step()
    assert model.module.table.steps == 0
    model.module.zero_grad()
    with torch.autocast(device, torch.bfloat16):
        loss = model(batch(0).to(device))
    loss.backward()
    model.module.step()
    assert model.module.table.steps == 1


DENSE = {
    "Adam": torch.optim.Adam,
    "fused AdamW": partial(torch.optim.AdamW, fused=True),
    "foreach SGD": partial(
        torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=0.1, foreach=True
    ),
    "Adafactor": torch.optim.Adafactor,
}


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("zero_first", [True, False])
@pytest.mark.parametrize("name", DENSE)
def test_a_dense_optimizer_may_zero_before_or_after_the_step(name, zero_first, set_to_none, device):
    model, twin = ours().to(device), theirs().to(device)
    optimizers = [DENSE[name](dense_parameters(each), lr=0.01) for each in (model, twin)]
    rows = table_optimizer(twin)
    for k in range(3):
        for each, dense in zip((model, twin), optimizers, strict=True):
            each(batch(k).to(device)).backward()
            dense.step()
        if zero_first:
            optimizers[0].zero_grad(set_to_none)
        model.module.step()
        optimizers[0].zero_grad(set_to_none)
        rows.step()
        twin.zero_grad()
    assert_alike(model, twin)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("who", ["parent", "dense", "foreach"])
def test_zero_grad_discards_a_bad_batch(who, set_to_none):
    model, twin = ours(), theirs()
    dense = torch.optim.SGD(model.parameters(), 0.0, foreach=who == "foreach")
    zero_grad = partial((model if who == "parent" else dense).zero_grad, set_to_none)
    for step in model.module.step, dt.TableOptimizer(model).step:
        model(batch(0)).backward()
        zero_grad()
        with pytest.raises(RuntimeError, match="discarded"):
            step()
        step()
    model(batch(0)).mul(torch.nan).backward()
    loss = model(batch(1))
    zero_grad()
    loss.backward()
    dense.step()
    model(batch(2)).mul(torch.nan).backward()
    zero_grad()
    model.module.step()
    twin(batch(1)).backward()
    table_optimizer(twin).step()
    assert_alike(model, twin)


def test_a_dense_optimizers_closure_may_zero_and_clip():
    def train(model, dense, tables):
        def closure():
            model.zero_grad()
            model(batch(1)).backward()
            return clip_norm(model.parameters(), 0.1)

        model(batch(0)).backward()
        norm = dense.step(closure)
        dense.zero_grad()
        tables.step()
        return norm

    compare(train)


@pytest.mark.parametrize("kind", [dt.Embedding, dt.EmbeddingBag])
def test_a_frozen_module_keeps_no_gradient(kind):
    table = new_table()
    parent = torch.nn.Sequential(kind(table))
    parent([[1]]).sum().backward()
    parent.requires_grad_(False)
    assert not parent([[1]]).requires_grad
    parent[0].step()
    parent.requires_grad_(True)
    parent[0].step()
    assert table.steps == 0
    parent([[1]]).sum().backward()
    parent[0].step()
    assert table.steps == 1


def test_the_weights_of_frozen_bags_still_train():
    module, factors = dt.EmbeddingBag(new_table()).requires_grad_(False), torch.ones(1, 2)
    module([[1, 2]], weights=factors.requires_grad_()).sum().backward()
    module.step()
    assert module.table.steps == 0
    torch.testing.assert_close(factors.grad[0], weights()[1:3].sum(1))


def clip_by_hand(parameters):
    gradients = [p.grad for p in parameters]
    norm = sum(g.pow(2).sum() for g in gradients).sqrt()
    for g in gradients:
        g.data.div_(norm)
        g *= 0.5
    return norm, [g.detach().norm(1) for g in gradients], [g.abs().max() for g in gradients]


CLIPS = {
    "2-norm": partial(clip_norm, max_norm=0.1),
    "1-norm": partial(clip_norm, max_norm=0.1, norm_type=1, foreach=False),
    "inf-norm": partial(clip_norm, max_norm=0.1, norm_type="inf", foreach=True),
    "value": partial(clip_value, clip_value=0.05),
    "foreach value": partial(clip_value, clip_value=0.05, foreach=True),
    "by hand": clip_by_hand,
}


@pytest.mark.parametrize(
    ("name", "modules"), [(name, 1) for name in CLIPS] + [(name, 2) for name in list(CLIPS)[:3]]
)
def test_clipping_counts_and_clips_the_tables_gradient(name, modules, device):
    def train(model, dense, tables):
        results = []
        for k in range(2):
            model.zero_grad()
            model(batch(k).to(device)).backward()
            model(batch(k + 5).to(device)).backward()
            results.append(CLIPS[name](model.parameters()))
            dense.step()
            tables.step()
        return results

    compare(train, device, modules)


def test_the_parameters_of_the_optimizer_can_be_clipped_too():
    def train(model, dense, tables):
        model(batch(0)).backward()
        norm = clip_norm(tables.param_groups[0]["params"], 0.1)
        tables.step()
        return norm

    compare(train, modules=2)


def test_changes_that_would_miss_the_table_are_refused():
    model = ours(modules=2)
    model(batch(0)).backward()
    anchor = next(model.parameters())
    with pytest.raises(RuntimeError, match="add_ cannot reach"):
        anchor.grad.add_(torch.randn_like(anchor))
    clip_value(model.parameters(), 0.01)
    with pytest.raises(RuntimeError, match="clipped by value"):
        dt.TableOptimizer(model).step()
    anchor.grad = anchor.grad / 2
    with pytest.raises(RuntimeError, match="assigning"):
        model.module.step()
    assert model.module.table.steps == 0


def test_loops_over_all_parameters_pass_over_the_anchor():
    model = ours()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model(batch(0)).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.1 * parameter.grad
    assert sum(parameter.numel() for parameter in model.parameters()) == 4
    assert torch.equal(model.rows, weights())


def test_only_a_backward_into_the_parameters_counts():
    def train(model, dense, tables):
        loss = model(batch(0))
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True)
        loss.backward(inputs=list(model.head.parameters()), retain_graph=True)
        loss.backward(inputs=list(model.parameters()))
        tables.step()

    compare(train)


def test_a_backward_that_fails_leaves_nothing():
    def train(model, dense, tables):
        early, late = model.module(batch(0)), model.module(batch(1))
        early.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            (early + late).sum().backward()
        del early, late
        gc.collect()
        model.zero_grad()
        model(batch(2)).backward()
        tables.step()

    compare(train)


@pytest.mark.parametrize("swap", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_conversion_sets_the_results_dtype_and_keeps_the_gradient(dtype, swap, request):
    request.addfinalizer(partial(torch.__future__.set_swap_module_params_on_conversion, False))
    torch.__future__.set_swap_module_params_on_conversion(swap)
    module = dt.Embedding(new_table())
    module([1]).sum().backward()
    rows = module.to(dtype)([1])
    assert torch.equal(rows[0], weights()[1].to(dtype))
    rows.sum().backward()
    module.step()
    torch.testing.assert_close(rows_of(module.table)[1], weights()[1] - 0.2)


def test_a_local_table_cannot_move_to_shared_memory():
    with pytest.raises(RuntimeError, match="cluster"):
        ours().share_memory()


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant):
    from torch.utils.checkpoint import checkpoint

    def train(model, dense, tables):
        one = torch.ones((), requires_grad=True)
        checkpoint(lambda x: x * model(batch(0)), one, use_reentrant=reentrant).backward()
        tables.step()

    compare(train)


@pytest.mark.slow
def test_a_compiled_model_and_a_compiled_step():
    def train(model, dense, tables):
        compiled, step = (torch.compile(f, backend="aot_eager") for f in (model, dense.step))
        for k in range(2):
            compiled(batch(k)).backward()
            step()
            dense.zero_grad()
            tables.step()
            tables.zero_grad()

    compare(train)


@pytest.mark.parametrize("default", ["meta", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kind", [dt.Embedding, dt.EmbeddingBag])
def test_the_default_device_is_never_relied_on(kind, default):
    table, device = new_table(), "cpu" if default == "meta" else default
    with torch.device(default):
        module = kind(table)
        optimizer = dt.TableOptimizer(module)
        for indices in [[1]], torch.tensor([[1]], device=device):
            module(indices).sum().backward()
        clip_norm(module.parameters(), 100)
        optimizer.step()
        module.load_state_dict(module.state_dict())
    torch.testing.assert_close(rows_of(table)[1], weights()[1] - 0.2)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:The AccumulateGrad node's stream")
@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("kind", [dt.Embedding, dt.EmbeddingBag])
def test_a_step_waits_for_a_backward_on_a_side_stream(kind, on_gpu):
    import cupy

    start = weights().numpy()
    table = dx.Table(cupy.asarray(start) if on_gpu else start, dx.optim.SGD(0.1))
    module, side, busy = kind(table), torch.cuda.Stream(), torch.ones(4096, 4096, device="cuda")

    def delay(g):
        for _ in range(20):
            g = g + 0 * (busy @ busy)[0, 0]
        return g

    for k in range(1, 4):
        with torch.cuda.stream(side):
            side.wait_stream(torch.cuda.default_stream())
            rows = module(torch.arange(ROWS, device="cuda")[:, None]) * 1
        rows.register_hook(delay)
        torch.cuda.current_stream().wait_stream(side)
        (k * rows).sum().backward()
        module.step()
    torch.testing.assert_close(rows_of(table), weights() - 0.6)


def test_a_table_is_freed_with_its_module():
    model = ours()
    model(batch(0)).backward()
    table = weakref.ref(model.module.table)
    del model
    assert table() is None
