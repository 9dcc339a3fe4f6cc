"""Results are ordinary Dask arrays, for Dask and for the libraries built on it."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import dindex as dx
from dindex._dask.maps import rowwise
from tests import oracle
from tests.asserts import assert_close, assert_same
from tests.ops.calls import (
    CALLS,
    IDS,
    INDICES,
    X,
    arguments,
    arrays_of,
    expected_of,
    function,
    results,
)
from tests.places import to_numpy

GIVE_ARRAYS = [name for name in CALLS if name != "validate_segment_ids"]
MAIN = pytest.mark.parametrize("name", ["gather", "scatter", "one_hot", "segment_sum"])


def build(name, **changes):
    given = arguments(name, lambda x: da.from_array(x, 2))
    return results(function(name)(**given | changes))


def all_keys():
    graphs = [x.__dask_graph__() for name in GIVE_ARRAYS for x in build(name)]
    graphs.append(dx.gather(da.from_array(X, 2), INDICES).__dask_graph__())
    return sorted(repr(key) for graph in graphs for key in graph)


@MAIN
def test_slicing_rechunking_and_persisting(place, name):
    expected = expected_of(name)
    result = function(name)(**arguments(name, place.put))
    assert_same(place.get(result[1:, ::-1]), expected[1:, ::-1])
    if place.lazy:
        assert_same(place.get(result.rechunk((3, 1), method="tasks")), expected)
        assert_same(place.get(result.persist(scheduler=place.scheduler)), expected)


@MAIN
def test_to_backend_and_to_zarr(lazy, name, tmp_path):
    result = function(name)(**arguments(name, lazy.put))
    result.to_backend("numpy").to_zarr(tmp_path / "result.zarr")
    assert_same(zarr.load(tmp_path / "result.zarr"), expected_of(name))


@pytest.mark.gpu
def test_chunks_go_to_the_gpu_and_back():
    rows = dx.gather(da.from_array(X, 2), INDICES).to_backend("cupy")
    result = dx.segment_sum(rows, IDS).to_backend("numpy").compute(scheduler="synchronous")
    assert_same(result, oracle.segment_reduce(X[INDICES], IDS, 4, reduce="sum"))


def test_every_graph_can_be_pickled_and_computed_with_the_others():
    lazy_results = pickle.loads(pickle.dumps([build(name) for name in GIVE_ARRAYS]))
    for name, computed in zip(GIVE_ARRAYS, dask.compute(*lazy_results), strict=True):
        for actual, expected in zip(computed, results(expected_of(name)), strict=True):
            assert_close(actual, expected)


def test_shared_work_is_done_once():
    made = []

    def record(block):
        made.append(block)
        return block

    x, ids = (da.from_array(a, 2).map_blocks(record, meta=a) for a in (X, IDS))
    rows = dx.gather(x, ids)
    dask.compute(dx.segment_sum(rows, ids, 4), dx.segment_max(rows, ids, 4), rows)
    assert len(made) == x.npartitions + ids.npartitions
    made.clear()
    dask.compute(*dx.segment_ranges(ids, 4))
    assert len(made) == ids.npartitions


def test_keys_are_the_same_in_another_process():
    code = f"from {__name__} import all_keys; print(*all_keys(), sep='\\n')"
    out = subprocess.check_output(
        [sys.executable, "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        text=True,
    )
    assert out.splitlines() == all_keys()


@pytest.mark.parametrize(
    ("name", "variants"),
    [
        ("gather", [{}, {"mode": "clip"}, {"axis": 1}, {"indices": INDICES}, {"indices": IDS}]),
        ("gather", [{"mode": "fill", "fill_value": value} for value in (0.0, -0.0, 1)]),
        ("scatter", [{}, {"reduce": "sum"}, {"mode": "drop"}, {"updates": 1}, {"updates": 2}]),
        ("sequence_mask", [{}, {"maxlen": 4}, {"dtype": "int8"}]),
        ("one_hot", [{}, {"on_value": 2}, {"off_value": 2}, {"smoothing": 0.1}, {"axis": 0}]),
        ("segment_sum", [{}, {"sorted": True}, {"mode": "drop"}, {"fill_value": 1}, {"chunks": 1}]),
        ("segment_sum", [{}, {"skipna": True}, {"reproducible": True}, {"dtype": "float64"}]),
        ("segment_reduce", [{"reduce": "var"}, {"reduce": "var", "ddof": 1}, {"reduce": "std"}]),
        ("embedding_bag", [{}, {"weights": None}, {"reduce": "mean"}]),
        ("pad", [{}, {"fill_value": 1}]),
        ("grad.segment_reduce", [{}, {"ties": "all"}]),
    ],
)
def test_different_calls_have_different_names(name, variants):
    assert len({build(name, **changes)[0].name for changes in variants}) == len(variants)


def test_a_square_array_and_its_transpose_are_different_inputs(lazy):
    square, ids = lazy.xp.asarray(X[:2]), lazy.put(np.array([1]))
    rows, columns = da.compute(dx.gather(square, ids), dx.gather(square.T, ids))
    assert_same(to_numpy(rows), [[3, 4]])
    assert_same(to_numpy(columns), [[2, 4]])


def test_updates_and_their_transpose_are_different_inputs(lazy):
    x, updates = lazy.put(np.zeros((4, 2, 2)), 2), np.arange(8.0).reshape(2, 2, 2)
    both = updates, updates.transpose(0, 2, 1)
    written = da.compute(*(dx.scatter(x, [0, 3], given) for given in both))
    assert_same(np.stack([to_numpy(x)[[0, 3]] for x in written]), np.stack(both))


def test_under_xarray():
    xr = pytest.importorskip("xarray")
    data = xr.DataArray(da.from_array(X, 2), dims=("row", "feature"))
    ids = xr.DataArray(da.from_array(IDS, 4), dims="row")

    def apply(op, x, source, target, **options):
        dims = {"input_core_dims": [[source], ["row"]], "output_core_dims": [[target]]}
        options = {"axis": -1, **options}
        return xr.apply_ufunc(op, x, ids, kwargs=options, dask="allowed", **dims)

    sums = apply(dx.segment_sum, data, "row", "segment", num_segments=4)
    spread = apply(dx.gather, sums, "segment", "row")
    assert isinstance(spread.data, da.Array)
    assert_same(spread.transpose("row", "feature").values, expected_of("segment_sum")[IDS])


def mislabelled(lazy, values, declared="int64"):
    """A chunk of integers and one of floats, as a column has if nulls come late in it."""

    def read(block, block_id=None):
        return block if block_id[0] else block.astype("int64")

    return lazy.put(np.array(values, float), 2).map_blocks(read, meta=lazy.xp.empty(0, declared))


def test_chunks_that_do_not_fit_their_declared_dtype_are_refused(lazy):
    x, ids = mislabelled(lazy, [1, 2, 3, np.nan]), lazy.put(np.array([0, 0, 1, 3]), 2)
    for op, arrays in [
        (dx.segment_sum, (x, ids, 4)),
        (dx.segment_sum, (ids, x, 4)),
        (dx.segment_sum, (lazy.put(np.ones((4, 3)), 4), x, 4)),
        (dx.gather, (x, ids)),
        (dx.one_hot, (x, 4)),
    ]:
        with pytest.raises(TypeError, match="int64 has a chunk of float64"):
            op(*arrays).compute()


def test_chunks_that_fit_their_declared_dtype_are_cast(lazy):
    x = mislabelled(lazy, [1, 2, 3, 0])
    assert_same(lazy.call(dx.gather, x, x), np.array([2, 3, 0, 1]))


def test_a_chunk_of_integers_among_floats_cuts_no_fractions(lazy):
    weights = mislabelled(lazy, [1, 2, 2.5, np.nan], "float64")
    table, indices = lazy.put(np.ones((4, 1)), 4), lazy.put(np.arange(4), 4)
    result = lazy.call(dx.embedding_bag, table, indices, indices, 4, weights=weights)
    assert_close(result, [[1], [2], [2.5], [np.nan]])


@pytest.mark.parametrize(
    ("values", "declared"),
    [
        (np.array(["9999-12-31", "NaT"], "M8[us]"), "M8[ns]"),
        (np.array([1e300, np.nan]), "float32"),
        (np.array(["long", "longer"]), "U1"),
    ],
)
def test_other_chunks_are_gathered_as_they_are(values, declared):
    x = da.from_array(values, 1).map_blocks(lambda block: block, meta=np.empty(0, declared))
    assert_same(dx.gather(x, [1, 0]).compute(), values[::-1])


@pytest.mark.parametrize("name", CALLS)
def test_masked_chunks_that_are_declared_plain_are_refused(name):
    def mask_the_second(block, block_id=None):
        return np.ma.masked_array(block, True) if block_id[0] == 1 else block

    # The gradient of a sum would not read the table.
    options = {"reduce": "max"} if name == "grad.embedding_bag" else {}
    for key in arrays_of(name):
        x = CALLS[name][key]
        hidden = da.from_array(x, 2).map_blocks(mask_the_second, meta=x[:0])
        with dask.config.set(scheduler="sync"), pytest.raises(TypeError, match="masked array"):
            dask.compute(build(name, **{key: hidden}, **options))


def test_functions_of_one_name_make_different_tasks():
    x = da.from_array(X, 2)
    both = rowwise(lambda a: a + 1, X.dtype, x), rowwise(lambda a: a * 2, X.dtype, x)
    assert_same(np.stack(dask.compute(*both)), np.stack([X + 1, X * 2]))


@pytest.mark.parametrize("_", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_first_lazy_calls_of_a_process_may_come_from_threads(_):
    code = """
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import dindex as dx

sys.setswitchinterval(1e-5)
start = threading.Barrier(4)

def shape(name):
    start.wait()
    import dask.array as da
    sizes = {"num_segments": 4} if "segment" in name else {"maxlen": 2} if name == "pad" else {}
    return getattr(dx, name)(da.ones(6, chunks=2), da.ones(6, dtype=int, chunks=3), **sizes).shape

print(*ThreadPoolExecutor(4).map(shape, ["gather", "segment_sum", "segment_softmax", "pad"]))
"""
    out = subprocess.check_output(
        [sys.executable, "-c", code], cwd=Path(__file__).parents[2], text=True
    )
    assert out == "(6,) (4,) (6,) (6, 2)\n"
