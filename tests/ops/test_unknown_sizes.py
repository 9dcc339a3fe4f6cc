"""Dask arrays whose chunk sizes are unknown, as a filter or a DataFrame leaves them."""

import dask
import dask.array as da
import numpy as np
import pytest
from dask.array.utils import meta_from_array

import dindex as dx
from tests.asserts import assert_same, raises_at
from tests.ops.calls import CALLS, IDS, X, arguments, arrays_of, assert_as_in_numpy, function
from tests.places import chunked, forbid_computing, hide_sizes, to_numpy

# Unknown rows in these inputs may be refused. For all others the graph must find the sizes.
MAY_ASK = {
    "gather_nd": {"x"},
    "scatter_nd": {"x"},
    "take_along_axis": {"x", "indices"},
    "scatter_along_axis": {"x", "indices"},
    "reverse_sequence": {"x", "lengths"},
    "gather_dot": {"a", "b"},
    "grad.embedding_bag": {"table"},
}


def assert_answers(lazy, name, given, may_ask):
    """The call gives the right answer: if it asks for the sizes, once it has them."""
    try:
        result = lazy.call(function(name), **given)
    except ValueError as error:
        if not may_ask or "compute_chunk_sizes" not in str(error):
            raise
        for x in given.values():
            if isinstance(x, da.Array):
                x.compute_chunk_sizes()
        result = lazy.call(function(name), **given)
    assert_as_in_numpy(name, result)


@pytest.mark.parametrize("name", CALLS)
def test_every_input_has_unknown_rows(lazy, name):
    assert_answers(lazy, name, arguments(name, lambda x: hide_sizes(lazy.put(x))), name in MAY_ASK)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("lazy", ["dask"], indirect=True)
def test_one_input_has_unknown_rows(lazy, name):
    for key in arrays_of(name):
        for others in (CALLS[name], arguments(name, lazy.put)):
            given = others | {key: hide_sizes(lazy.put(CALLS[name][key], 4))}
            assert_answers(lazy, name, given, key in MAY_ASK.get(name, ()))


def test_the_positives_of_a_lazy_array(lazy):
    x = lazy.put(np.array([4, -1, 7, -2, 9]))
    # Dask gives a masked array a NumPy meta whatever its chunks are, so the result has one too.
    assert_same(to_numpy(dx.gather(x[x > 0], [2, 0]).compute()), [9, 4])
    assert_same(to_numpy(dx.gather(x[x > 0], [-1, -3]).compute()), [9, 4])
    with raises_at(dx.IndexRangeError, 3, 1):
        dx.gather(x[x > 0], [0, 3]).compute()


def test_positions_count_only_the_rows_that_a_filter_kept(lazy):
    x, ids = lazy.put(np.float32([0, 4, 0, 0, 9, 1, 0, 3])), lazy.put(np.arange(8) // 5)
    x, ids = (a[x > 0].map_blocks(lazy.xp.asarray, meta=meta_from_array(a)) for a in (x, ids))
    assert_same(lazy.call(dx.segment_reduce, x, ids, 2, reduce="argmax"), [1, 3])
    assert_same(lazy.call(dx.segment_ranges, ids, 3, sorted=True)[0], [0, 2, 4])
    with raises_at(dx.IndexRangeError, 1, 2):
        lazy.call(dx.segment_sum, x, ids * (x == 1), 1)
    with raises_at(dx.UnsortedIdsError, 0, 2):
        lazy.call(dx.validate_segment_ids, 1 - ids, sorted=True)


@pytest.mark.parametrize("chunks", [(1, 5), (3, 1, 2)])
def test_inputs_whose_unknown_chunks_do_not_line_up(lazy, chunks):
    data, ids = hide_sizes(lazy.put(X, 3)), hide_sizes(lazy.put(IDS, (chunks,)))
    given = {"data": data, "ids": ids, "num_segments": 4}
    assert_answers(lazy, "segment_sum", given, may_ask=data.npartitions == ids.npartitions)


@pytest.mark.parametrize("ids", [IDS[:5], np.append(IDS, 3)])
def test_lengths_that_turn_out_to_differ_are_an_error(lazy, ids):
    with pytest.raises(ValueError):
        lazy.call(dx.segment_sum, hide_sizes(lazy.put(X, 4)), hide_sizes(lazy.put(ids, 4)), 4)


def test_concrete_indices_in_filtered_bags_of_a_sharded_table(lazy):
    table, ids = np.arange(400.0).reshape(100, 4), lazy.put(np.array([0, -1, 0, 1]), 2)
    with dask.config.set({"dindex.max-task-bytes": 300}):
        bags = dx.embedding_bag(lazy.put(table, (10, 4)), np.array([1, 50, 99]), ids[ids >= 0], 2)
    assert_same(lazy.get(bags), np.stack([table[1] + table[50], table[99]]))


def test_unknown_columns(lazy):
    data = hide_sizes(lazy.put(X, (2, 1)), axis=1)
    assert_answers(lazy, "segment_sum", {"data": data, "ids": IDS}, may_ask=True)


def test_a_filter_that_keeps_nothing():
    x = chunked(IDS, 2)
    with forbid_computing():
        nothing = x[x < 0]
        lazy_results = dx.segment_sum(nothing, nothing, 2), dx.gather(X, nothing)
    total, rows = da.compute(*lazy_results)
    assert_same(total, [0, 0])
    assert_same(rows, X[:0])


def test_dataframe_columns_are_ids_and_data():
    pd, dd = pytest.importorskip("pandas"), pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"user": [70, 5, 70, 9, 5, 70, 9], "amount": [1.0, 2, -4, 8, 16, 32, 64]})
    log = dd.from_pandas(frame, npartitions=3)
    log = log[log["amount"] > 0]
    with forbid_computing():
        ids, users = dx.factorize(log["user"].to_dask_array())
        totals = dx.segment_sum(log["amount"].to_dask_array(), ids, 3)
        lazy_results = totals, users, dx.gather(users, ids)
    totals, users, column = dask.compute(*lazy_results)
    assert_same(totals, [18, 72, 33])
    assert_same(users, [5, 9, 70])
    assert_same(column, [70, 5, 9, 5, 70, 9])


def test_unknown_columns_that_do_not_line_up_are_refused(lazy):
    x = hide_sizes(lazy.put(np.zeros((3, 4)), ((3,), (3, 1))), 1)
    rows = hide_sizes(lazy.put(np.ones((3, 4)), ((3,), (1, 3))), 1)
    for call in (
        lambda: dx.scatter(x, [0, 1, 2], rows),
        lambda: dx.scatter(x, [0, 1, 2], rows, reduce="sum"),
        lambda: dx.grad.segment_reduce(rows, x, [0, 1, 2], reduce="max"),
    ):
        with pytest.raises(ValueError, match="compute_chunk_sizes"):
            call().compute()


def test_a_gradient_of_unknown_length_is_not_taken_for_zeros(lazy):
    short, ids = hide_sizes(lazy.put(np.ones(1))), [0, 1, 2]
    data = lazy.put(np.ones(3))
    with pytest.raises(ValueError, match="g has 1 rows"):
        dx.grad.segment_reduce(short, data, ids, reduce="sum").compute()
    with pytest.raises(ValueError, match="g has 1 rows"):
        dx.grad.embedding_bag(short, data, ids, ids).compute()
