"""Saving, loading and copying models that have table modules."""

import copy
import io
import pickle
import re
from pathlib import Path

import pytest

import dindex as dx
from tests.torch.tables import (
    Model,
    assert_alike,
    batch,
    dt,
    new_table,
    ours,
    theirs,
    torch,
    weights,
)

OPTIMIZERS = [dx.optim.SGD(0.1), dx.optim.RowwiseAdagrad(0.1), dx.optim.Adam(0.1)]


def train(model, *seeds):
    for seed in seeds:
        model(batch(seed)).backward()
        dt.TableOptimizer(model).step()
    return model


def stored(value, **how):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), **how)


@pytest.mark.parametrize("modules", [1, 2])
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=lambda x: type(x).__name__)
def test_training_resumes_from_a_state_dict(optimizer, modules):
    model = train(ours(optimizer, modules), 0, 1)
    saved = model.state_dict()
    train(model, 2)
    assert len({x.data_ptr() for key, x in saved.items() if key.endswith("weight")}) == 2
    resumed = ours(modules=modules, table=new_table(optimizer, seed=5))
    resumed.load_state_dict(stored(saved))
    assert resumed.module.table.steps == 2
    assert_alike(train(resumed, 2), model, 0)


@pytest.mark.parametrize("where", ["numpy", pytest.param("cupy", marks=pytest.mark.gpu)])
def test_bfloat16_rows_keep_their_bits_and_device(where):
    from ml_dtypes import bfloat16

    from dindex._table.rebuild import is_on_gpu

    start = pytest.importorskip(where).asarray(weights().numpy().astype(bfloat16))
    module = dt.Embedding(dx.Table(start, dx.optim.Adam(0.1)))
    saved = stored(module.state_dict())
    assert torch.equal(saved["weight"], weights().bfloat16())
    module([1]).sum().backward()
    module.step()
    module.load_state_dict(saved)
    for each in module, stored(module, weights_only=False), copy.deepcopy(module):
        torch.testing.assert_close(each.state_dict(), saved, rtol=0, atol=0)
        assert is_on_gpu(each.table) == (where == "cupy")


def test_a_state_dict_that_does_not_fit_is_refused():
    model = ours(dx.optim.Adam(0.1))
    saved = train(ours(dx.optim.Adam(0.1)), 0).state_dict()
    with pytest.raises(RuntimeError, match=r"embeddings\.0.*shape \(2, 3\)"):
        model.load_state_dict(saved | {"embeddings.0.weight": torch.zeros(2, 3)})
    assert torch.equal(model.rows, weights())
    with pytest.raises(RuntimeError, match=r"Unexpected.*embeddings\.0\.moment"):
        ours().load_state_dict(saved)
    for key in [key for key in saved if key.startswith("embeddings")]:
        del saved[key]
    with pytest.raises(RuntimeError, match=r"Missing.*embeddings\.0\.weight"):
        model.load_state_dict(saved)


def test_the_rows_of_nn_embedding_load_if_the_rest_may_be_missing():
    model = ours(table=new_table(dx.optim.Adagrad(0.1), seed=5))
    result = model.load_state_dict(theirs().state_dict(), strict=False)
    assert result.missing_keys == ["embeddings.0.squares", "embeddings.0.steps"]
    assert torch.equal(model.rows, weights())


@pytest.mark.parametrize("plain", [False, True])
def test_a_state_dict_from_before_rows_were_saved_loads_with_a_warning(plain):
    saved, model = Model(torch.nn.Module()).state_dict(), ours()
    with pytest.warns(UserWarning, match=r"no rows.*Table\.load"):
        model.load_state_dict(dict(saved) if plain else saved)
    assert torch.equal(model.rows, weights())


def test_the_rest_of_a_model_is_saved_after_its_table_is_closed():
    model = ours()
    model.module.table.close()
    with pytest.warns(UserWarning, match="closed"):
        saved = model.state_dict()
    with pytest.warns(UserWarning, match="no rows"):
        ours().load_state_dict(saved)


def test_the_changelogs_way_to_load_a_dense_state_from_before_the_anchor():
    text = (Path(__file__).parents[2] / "CHANGELOG.md").read_text()
    (recipe,) = [code for code in re.findall("```python(.*?)```", text, re.S) if "saved" in code]
    before, model = ours(), ours()
    earlier = torch.optim.Adam(before.head.parameters(), 0.05)
    before(batch(0)).backward()
    earlier.step()
    model.head.load_state_dict(before.head.state_dict())
    optimizer, saved = torch.optim.Adam(model.parameters()), stored(earlier.state_dict())
    with pytest.raises(ValueError, match="size"):
        optimizer.load_state_dict(saved)
    exec(recipe, {"optimizer": optimizer, "saved": saved})
    for each, dense in (before, earlier), (model, optimizer):
        dense.zero_grad()
        each(batch(1)).backward()
        dense.step()
    assert_alike(model, before, 0)
    assert len(optimizer.param_groups[0]["params"]) == len(list(model.parameters()))


COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda x: pickle.loads(pickle.dumps(x)),
    "torch.save": lambda x: stored(x, weights_only=False),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_of_a_model_has_its_own_table(how):
    model = train(ours(dx.optim.Adam(0.1), modules=2), 0)
    model(batch(7)).backward()
    other, optimizer = COPIES[how]((model, dt.TableOptimizer(model)))
    assert other.embeddings[0].table is other.embeddings[1].table
    other(batch(1)).backward()
    optimizer.step()
    assert (model.module.table.steps, other.module.table.steps) == (1, 2)
    model.zero_grad()
    assert_alike(other, train(model, 1), 0)


def test_a_shallow_copy_and_a_copy_of_the_table_share():
    module = dt.Embedding(new_table())
    copy.copy(module)([1]).sum().backward()
    module.step()
    assert copy.deepcopy(module.table).steps == 1


def test_a_pickle_from_before_the_anchor_opens():
    attributes = vars(torch.nn.Module()) | {"table": new_table(), "reduce": "mean", "_pending": []}
    kind = pickle.loads(b"cdindex.torch._modules\nEmbeddingBag\n.")
    module = kind.__new__(kind)
    module.__setstate__(attributes)
    module([1], [1], 2).sum().backward()
    module.step()
    assert module.table.steps == 1


def test_the_format_that_reads_tensors_last_is_refused():
    torch.save(ours(), file := io.BytesIO(), _use_new_zipfile_serialization=False)
    with pytest.raises(RuntimeError, match="unzipped"):
        torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def test_a_table_on_workers_loads_only_its_own_state(tmp_path):
    local = train(ours(), 0)
    local.module.table.save(tmp_path / "local")
    with dx.cluster("cpu", n_workers=2, processes=False):
        model = train(ours(), 0)
        saved = stored(model.state_dict())
        model.load_state_dict(saved)
        model.module.table.save(tmp_path / "table")
        other, sent = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        train(model, 1)
        assert (other.module.table.steps, sent.module.table.steps) == (1, 2)
        for earlier in saved, local.state_dict():
            with pytest.raises(RuntimeError, match=r"Table\.load"):
                model.load_state_dict(earlier)
        for name, earlier in ("table", saved), ("local", local.state_dict()):
            model.module.table = dx.Table.load(tmp_path / name)
            model.load_state_dict(earlier)
            assert_alike(model, local)
    ours(table=dx.Table.load(tmp_path / "table")).load_state_dict(saved)
    with pytest.raises(RuntimeError, match=r"Table\.load"):
        local.load_state_dict(saved)
