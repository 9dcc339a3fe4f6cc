"""Two gloo ranks against one process with the whole batch. One pair of ranks runs all cases."""

import copy
import os
from contextlib import nullcontext
from datetime import timedelta

import pytest

import dindex as dx
from tests.torch.tables import (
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

dist, DDP = torch.distributed, torch.nn.parallel.DistributedDataParallel
clip_norm = torch.nn.utils.clip_grad_norm_
CASES = []


def case(function):
    CASES.append(function)
    return function


def follow(rank, model, *, skips=(), scaled=False, **options):
    """Train with accumulation and clipping. Rank 1 skips the table at the steps in ``skips``."""
    twin, ddp = theirs(len(model.embeddings)), DDP(model, **options)
    results = []
    for each in model, twin:
        dense, tables = torch.optim.SGD(dense_parameters(each), 0.1), table_optimizer(each)
        scaler, norms = torch.amp.GradScaler("cpu", enabled=scaled), []
        for k in range(4):
            each.zero_grad()
            for micro in range(2):
                ranks, run = ([rank], ddp) if each is model else ([0, 1], twin)
                with ddp.no_sync() if not micro and not ddp.static_graph else nullcontext():
                    loss = sum(
                        run(batch(10 * k + 2 * micro + r), r == 1 and k in skips)
                        * (1e38 if scaled and (r, k) == (0, 1) else 1)
                        for r in ranks
                    )
                    scaler.scale(loss / len(ranks)).backward()
            scaler.unscale_(dense)
            scaler.unscale_(tables)
            norms.append(clip_norm(each.parameters(), 0.5).nan_to_num(-1, -1))
            scaler.step(dense)
            scaler.step(tables)
            scaler.update()
        results.append((norms, scaler.get_scale()))
    torch.testing.assert_close(*results)
    assert_alike(model, twin)
    assert model.module.table.steps == 4 - scaled


@case
def own_tables_start_from_rank_0s_rows(rank):
    follow(rank, ours(table=new_table(seed=rank)))


@case
def modules_share_a_table(rank):
    follow(rank, ours(modules=2), gradient_as_bucket_view=True)


@case
def a_static_graph(rank):
    follow(rank, ours(), static_graph=True)


@case
def a_rank_skips_the_table(rank):
    for find in False, True:
        follow(rank, ours(table=new_table(seed=rank)), skips=(0, 2), find_unused_parameters=find)


@case
def one_rank_overflows_while_the_other_has_no_gradient(rank):
    follow(rank, ours(), skips=(1,), scaled=True)


@case
def the_ranks_share_a_table_on_workers(rank):
    with dx.cluster("cpu", n_workers=2, processes=False) if not rank else nullcontext():
        sent = [None if rank else new_table()]
        dist.broadcast_object_list(sent)
        follow(rank, ours(table=sent[0]), skips=(2,))
        dist.barrier()


@case
def own_tables_on_workers_must_be_equal(rank):
    with dx.cluster("cpu", n_workers=1, processes=False):
        follow(rank, ours())
        with pytest.raises(ValueError, match=r"Table\.load"):
            DDP(ours(table=new_table(seed=rank)))


@case
def a_table_module_is_the_whole_model(rank):
    for options in {}, {"gradient_as_bucket_view": True}, {"find_unused_parameters": True}:
        module = dt.Embedding(dx.Table([[0.0], [0.0]], dx.optim.SGD(1)))
        ddp = DDP(module, **options)
        for steps in 1, 2, 3:
            ddp(torch.tensor([rank])).sum().backward()
            module.step()
            assert rows_of(module.table).tolist() == [[-0.5 * steps]] * 2


@case
def a_model_has_only_tables_and_each_rank_reads_one(rank):
    class Either(torch.nn.ModuleList):
        def forward(self, k):
            return self[k]([1]).sum()

    for view in False, True:
        model = Either([dt.Embedding(new_table()) for _ in range(2)])
        ddp = DDP(model, find_unused_parameters=True, gradient_as_bucket_view=view)
        ddp(1 - rank).backward()
        model.zero_grad()
        ddp(rank).backward()
        dt.TableOptimizer(ddp).step()
        for module in model:
            torch.testing.assert_close(rows_of(module.table)[1], weights()[1] - 0.05)


@case
def the_optimizers_state_is_rank_0s_too(rank):
    model, twin = ours(dx.optim.Adam(0.1)), ours(dx.optim.Adam(0.1))
    for each, seeds in (model, range(1 + rank)), (twin, [0]):
        for seed in seeds:
            each(batch(seed)).backward()
            each.module.step()
    DDP(model).forward(batch(rank + 5)).backward()
    model.module.step()
    ((twin(batch(5)) + twin(batch(6))) / 2).backward()
    twin.module.step()
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@case
def a_step_outside_ddp_is_local(rank):
    model = ours()
    ddp = DDP(model)
    ddp(batch(rank)).backward()
    model.module.step()
    if rank:
        model.module([1]).sum().backward()
        model.module.step()
    assert model.module.table.steps == 1 + rank
    DDP(model)
    assert model.module.table.steps == 1


@case
def a_rank_has_an_empty_batch(rank):
    for kind in dt.Embedding, dt.EmbeddingBag:
        module = kind(new_table())
        ddp = DDP(module)
        ddp(torch.ones(rank, 1, dtype=torch.int64)).sum().backward()
        with pytest.raises(RuntimeError, match="all_reduce cannot reach"):
            dist.all_reduce(module.anchor.grad)
        module.step()
        torch.testing.assert_close(rows_of(module.table)[1], weights()[1] - 0.05)


@case
def a_collection_takes_the_mean_of_the_ranks(rank):
    for options in {}, {"gradient_as_bucket_view": True}:
        module = dt.EmbeddingBagCollection(new_table(seed=rank), {"user": 4, "item": 5}, "mean")
        values, lengths = ([1, 0, 4], [[1], [2]]) if rank else ([1, 9], [[2], [0]])
        DDP(module, **options)(values, lengths, mode="drop").sum().backward()
        dt.TableOptimizer(module).step()
        expected = weights()
        expected[[1, 4, 8]] -= torch.tensor([[0.1], [0.025], [0.025]])
        torch.testing.assert_close(rows_of(module.table), expected)


@case
def a_compiled_or_copied_wrapper(rank):
    model, twin = ours(), theirs()
    (twin(batch(0)) + twin(batch(1))).div(2).backward()
    expected = clip_norm(twin.parameters(), 0.1)
    table_optimizer(twin).step()
    ddp = DDP(model)
    for run in copy.deepcopy(ddp), torch.compile(ddp, backend="eager"):
        run(batch(rank)).backward()
        torch.testing.assert_close(clip_norm(run.parameters(), 0.1), expected)
        dt.TableOptimizer(run).step()
        assert_alike(run.module, twin)


@case
def a_process_group_needs_no_ddp(rank):
    module = dt.Embedding(new_table(seed=rank))
    optimizer = dt.TableOptimizer(module, process_group=dist.group.WORLD)
    for step in optimizer.step, lambda: module.step(process_group=dist.group.WORLD):
        if rank:
            module([1]).sum().backward()
        step()
        step()
    assert module.table.steps == 2
    torch.testing.assert_close(rows_of(module.table)[1], weights()[1] - 0.1)


@case
def clipping_needs_the_averaged_gradient(rank):
    module = dt.Embedding(new_table())
    optimizer = dt.TableOptimizer(module, process_group=dist.group.WORLD)
    if rank:
        module([1]).sum().backward()
        clip_norm(module.parameters(), 0.1)
    with pytest.raises(RuntimeError, match="synchronize"):
        optimizer.step()
    optimizer.zero_grad()
    if rank:
        module([1]).sum().backward()
    optimizer.synchronize()
    assert clip_norm(module.parameters(), 0.1, "inf") == 0.5
    optimizer.step()
    torch.testing.assert_close(rows_of(module.table)[1], weights()[1] - 0.01)


@case
def every_rank_hears_of_an_error(rank):
    with pytest.raises(ValueError, match="differ"):
        DDP(ours(dx.optim.SGD(1 + rank)))
    module = dt.Embedding(new_table())
    with torch.autocast("cpu", torch.float16, enabled=bool(rank)):
        module([1]).sum().backward()
    with pytest.raises(RuntimeError, match="TableOptimizer"):
        module.step(process_group=dist.group.WORLD)
    module.zero_grad()
    module([1]).sum().backward()
    with pytest.raises(ValueError if rank else RuntimeError, match="lr" if rank else "rank 1"):
        module.step(lr=-rank, process_group=dist.group.WORLD)


@case
def uneven_inputs_are_refused(rank):
    ddp = DDP(ours())
    with pytest.raises(RuntimeError, match="same number of batches"), ddp.join():
        ddp(batch(0))


def run_cases(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo" if os.uname().sysname == "Linux" else "lo0"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", timedelta(seconds=120), 2, rank)
    for function in CASES:
        function(rank)
    dist.destroy_process_group()


@pytest.mark.slow
def test_every_case_on_two_ranks(tmp_path):
    torch.multiprocessing.spawn(run_cases, (tmp_path / "store",), nprocs=2)


@pytest.mark.gpu
def test_one_rank_with_nccl(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    dist.init_process_group("nccl", f"file://{tmp_path / 'store'}", world_size=1, rank=0)
    try:
        model, twin = ours().cuda(), theirs().cuda()
        for each, run in (model, DDP(model, [0])), (twin, twin):
            for k in range(2):
                each.zero_grad()
                run(batch(k).cuda()).backward()
                clip_norm(each.parameters(), 0.1)
                table_optimizer(each).step()
        assert_alike(model, twin)
    finally:
        dist.destroy_process_group()
