"""What holds for every call: laziness, the types of inputs, and the size of chunks."""

import math

import dask
import dask.array as da
import numpy as np
import pytest

import dindex as dx
from tests.asserts import assert_same
from tests.ops.calls import (
    CALLS,
    IDS,
    INDICES,
    INTEGER_ARGUMENTS,
    X,
    arguments,
    arrays_of,
    assert_as_in_numpy,
    calls_with,
    function,
    results,
)
from tests.places import chunked, forbid_computing, peak_bytes

EVERY_CALL = pytest.mark.parametrize("name", CALLS)
ON_THE_CPU = pytest.mark.parametrize("local", ["numpy", "dask"], indirect=True)


@EVERY_CALL
def test_one_lazy_input_makes_the_result_lazy(lazy, name):
    for key in arrays_of(name):
        given = arguments(name, lazy.xp.asarray) | {key: lazy.put(CALLS[name][key])}
        assert_as_in_numpy(name, lazy.call(function(name), **given))


@EVERY_CALL
def test_lists_are_arrays(name):
    integers = INTEGER_ARGUMENTS.intersection(CALLS[name])
    assert_as_in_numpy(name, function(name)(**arguments(name, np.ndarray.tolist, integers)))


@EVERY_CALL
def test_read_only_inputs_are_taken(name):
    def frozen(x):
        return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)

    assert_as_in_numpy(name, function(name)(**arguments(name, frozen)))


@EVERY_CALL
def test_a_result_is_a_new_array(name):
    given = arguments(name, np.copy)
    for result in results(function(name)(**given)):
        assert result.flags.writeable
        assert not any(np.shares_memory(result, given[key]) for key in arrays_of(name))


def test_broadcast_inputs(local):
    def repeated(x, shape):
        return local.put(local.xp.broadcast_to(local.xp.asarray(x), shape))

    data, ids = repeated(X[0], (5, 2)), repeated(np.int64(1), (5,))
    assert_same(local.call(dx.segment_sum, data, ids, 2), [[0, 0], [5, 10]])
    assert_same(local.call(dx.gather, data, ids), [[1, 2]] * 5)


@pytest.mark.parametrize("name", [n for n in CALLS if INTEGER_ARGUMENTS.intersection(CALLS[n])])
@ON_THE_CPU
def test_float_and_bool_ids_are_refused(local, name):
    for key in INTEGER_ARGUMENTS.intersection(CALLS[name]):
        for dtype in ("float64", "bool"):
            given = arguments(name, local.put) | {key: local.put(CALLS[name][key].astype(dtype))}
            with forbid_computing(), pytest.raises(TypeError, match="integer"):
                function(name)(**given)


@pytest.mark.parametrize("values", [[0.0, 1.0], [True, False], 1.0, True, "1"])
def test_so_are_such_lists_and_scalars(values):
    for call in (dx.Segments.from_ids, dx.Segments.from_lengths, dx.Segments.from_offsets):
        with pytest.raises(TypeError):
            call(values)
    with pytest.raises(TypeError):
        dx.gather(X, values)


@EVERY_CALL
@pytest.mark.parametrize("spoil", [np.ma.masked_array, lambda x: x.astype(object)])
def test_masked_and_object_arrays_are_refused(name, spoil):
    for key in arrays_of(name):
        bad = spoil(CALLS[name][key])
        if key in ("labels", "vocabulary") and bad.dtype.hasobject:
            continue  # these may be objects: see test_keys
        for value in (bad, chunked(bad, 2)):
            with forbid_computing(), pytest.raises(TypeError):
                function(name)(**CALLS[name] | {key: value})


@pytest.mark.parametrize("dtype", ["U1", "M8[s]"])
def test_only_numbers_are_reduced(dtype):
    with pytest.raises(TypeError):
        dx.segment_sum(np.zeros(6, dtype), IDS)


@pytest.mark.parametrize("size", ["num_segments", "maxlen"])
def test_a_size_that_comes_from_lazy_values_is_required(size):
    for name in set(calls_with(size)) - {"validate_segment_ids"}:
        given = arguments(name, lambda x: chunked(x, 2)) | {size: None}
        with forbid_computing(), pytest.raises(ValueError, match=rf"(?s){size}.*max\(\)"):
            function(name)(**given)


@pytest.mark.parametrize("name", sorted(set(calls_with("num_segments")) & set(calls_with("mode"))))
def test_num_segments_is_inferred_unless_ids_may_be_dropped(name):
    given = CALLS[name] | {"num_segments": None}
    assert_as_in_numpy(name, function(name)(**given))
    with pytest.raises(ValueError, match="num_segments"):
        function(name)(**given, mode="drop")


WIDE = {
    "gather": lambda ids: dx.gather(da.zeros((10, 4096), chunks=(5, -1)), ids),
    "gather-numpy-ids": lambda ids: dx.gather(da.zeros((10, 4096)), np.zeros(ids.shape, int)),
    "gather-numpy-table": lambda ids: dx.gather(np.zeros((10, 4096)), ids),
    "mask": lambda ids: dx.sequence_mask(ids, 10_000),
    "mask-row": lambda ids: dx.sequence_mask(ids[:3], 10**7),
    "one-hot": lambda ids: dx.one_hot(ids, 10_000),
    "one-hot-row": lambda ids: dx.one_hot(ids[:3], 10**7, axis=0),
    "ranges": lambda ids: dx.segment_ranges(ids, 10**7)[0],
    "sum": lambda ids: dx.segment_sum(da.zeros((ids.size, 64)), ids, 10**6),
    "bag": lambda ids: dx.embedding_bag(da.zeros((10, 64)), ids, ids, 10**6),
}


@pytest.mark.parametrize("name", WIDE)
def test_no_chunk_of_a_wide_result_passes_the_chunk_size(name):
    with dask.config.set({"array.chunk-size": "1MiB"}):
        result = WIDE[name](da.zeros(2000, dtype=int, chunks=1000))
    assert result.nbytes > 2**23
    assert math.prod(result.chunksize) * result.itemsize <= 2**20


@pytest.mark.parametrize(("chunks", "expected"), [(2, (2, 2, 1)), (-1, (5,)), ((1, 4), (1, 4))])
def test_chunks_sets_the_segment_axis(chunks, expected):
    assert dx.segment_sum(chunked(X.T, 2), IDS, 5, axis=1, chunks=chunks).chunks[1] == expected
    assert dx.embedding_bag(chunked(X, 2), INDICES, IDS, 5, chunks=chunks).chunks[0] == expected


@pytest.mark.extended
def test_wide_rows_go_into_very_many_groups_in_bounded_memory():
    groups, limit = 2**19, 2**22
    ids = chunked(np.random.default_rng(0).integers(0, groups, 4096), 512)
    data = chunked(np.ones((ids.size, 128), "float32"), (512, -1))
    settings = {"array.chunk-size": limit, "dindex.max-task-bytes": limit, "scheduler": "sync"}
    with dask.config.set(settings):
        result = dx.segment_sum(data, ids, groups)
        assert result.sum().compute() == data.size
        peak = peak_bytes(np, result.sum().compute)
    assert peak < result.nbytes / 8


@pytest.mark.parametrize(
    "call",
    [
        lambda ids: dx.segment_sum([1, 2], ids, ids.max() + 1),
        lambda ids: dx.segment_sum([1, 2], ids, 2, fill_value=ids.max()),
        lambda ids: dx.one_hot(ids, ids.max() + 1),
        lambda ids: dx.gather([1, 2], [0, ids[0]]),
    ],
)
def test_a_lazy_scalar_is_refused_and_not_computed(call):
    with forbid_computing(), pytest.raises(TypeError, match=r"lazy|Dask"):
        call(da.arange(2))


@pytest.mark.parametrize("chunks", [0, -2, (1, 1), (), "16B", 1.5])
def test_bad_chunks_are_named(local, chunks):
    with pytest.raises((TypeError, ValueError), match="chunks"):
        dx.segment_sum(local.put(np.ones(2)), [0, 2], chunks=chunks)
