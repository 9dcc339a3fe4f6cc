"""``Bags`` give the answers of the entries that they were made from, in every form and place."""

import copy
import pickle
from contextlib import nullcontext

import dask
import numpy as np
import pytest

import dindex as dx
from tests import oracle
from tests.asserts import assert_close, assert_same, raises_at
from tests.places import Place, hide_sizes
from tests.trials import slow_except

ROWS, BAGS, ENTRIES = 13, 9, 48
RNG = np.random.default_rng(0)
TABLE = RNG.integers(-4, 5, (ROWS, 2, 3)).astype("float32")
INDICES = RNG.integers(0, ROWS - 1, ENTRIES)
# The bags 0 and 8 are empty, and 4 has half the entries.
IDS = np.where(np.arange(ENTRIES) % 2, 4, RNG.integers(1, BAGS - 1, ENTRIES))
LENGTHS = np.bincount(IDS, minlength=BAGS)
PADDED = np.where(np.arange(ENTRIES) % 5, INDICES, RNG.choice([-1, ROWS], ENTRIES))
STRAY = np.where(np.arange(ENTRIES) % 7, IDS, RNG.choice([-1, BAGS], ENTRIES))
REDUCERS = "sum", "mean", "sqrt_n", "min", "max"


class Way:
    """Where the pattern and the other arrays live, and what is done to the pattern first."""

    def __init__(self, name, xp):
        self.data = Place(xp) if name == "whole" else Place(xp, dask.get)
        self.pattern = Place(xp) if name in ("whole", "lazy table") else self.data
        self.persists = name != "lazy"

    def entries(self, x):
        return self.pattern.put(x, 20)

    def bags(self, *args, **kwargs):
        given = (self.entries(x) if isinstance(x, np.ndarray) else x for x in args)
        bags = dx.Bags(*given, **{"num_rows": ROWS} | kwargs)
        return bags.persist() if self.persists else bags

    def run(self, function, *args, **kwargs):
        def put(x):
            return self.data.put(x, (5, *x.shape[1:])) if isinstance(x, np.ndarray) else x

        return self.data.call(function, *map(put, args), **{k: put(v) for k, v in kwargs.items()})

    def check(self, bags, *entries, table=TABLE, heads=None, **options):
        """Compare the bags and the gradient of their table with the oracle's."""
        rng = np.random.default_rng(1)
        if heads is not None:
            options["weights"] = rng.integers(-2, 4, entries[0].shape + heads).astype("float32")
        with np.errstate(invalid="ignore"):
            expected = oracle.embedding_bag(table, *entries, **options)
        assert_close(self.run(dx.embedding_bag, table, bags, **options), expected)
        g = rng.integers(-3, 4, expected.shape).astype("float32")
        assert_close(
            self.run(dx.grad.embedding_bag, g, table, bags, **options),
            oracle.grad_embedding_bag(g, table, *entries, **options),
        )


NAMES = "whole", "lazy table", "lazy", "persisted", "small blocks"


@pytest.fixture(
    params=[
        *slow_except(NAMES, "whole"),
        *(pytest.param(f"{name}, cupy", marks=pytest.mark.gpu) for name in NAMES),
    ]
)
def way(request):
    name, _, gpu = request.param.partition(", ")
    limit = {"dindex.max-task-bytes": 1500} if name == "small blocks" else {}
    with dask.config.set({"scheduler": "synchronous"} | limit):
        yield Way(name, pytest.importorskip("cupy") if gpu else np)


def test_every_reducer(way):
    bags = way.bags(INDICES, IDS, BAGS)
    assert (bags.num_segments, bags.num_rows) == (BAGS, ROWS)
    for reduce in REDUCERS:
        way.check(bags, INDICES, IDS, BAGS, reduce=reduce)


def test_weights_are_in_the_order_of_the_indices(way):
    bags = way.bags(INDICES, IDS, BAGS)
    for heads, reduce in ((), "sum"), ((2,), "mean"), ((2, 3), "sum"), ((), "max"):
        way.check(bags, INDICES, IDS, BAGS, heads=heads, reduce=reduce)


def test_dropped_entries_count_for_nothing(way):
    bags = way.bags(PADDED, STRAY, BAGS, mode="drop")
    for reduce in "mean", "max":
        way.check(bags, PADDED, STRAY, BAGS, heads=(), reduce=reduce)


@pytest.mark.parametrize("form", ["rows", "padded rows", "ids of two axes"])
def test_indices_of_two_axes(way, form):
    indices = (PADDED if form == "padded rows" else INDICES).reshape(8, 6)
    entries = (indices, IDS.reshape(8, 6), BAGS) if form == "ids of two axes" else (indices,)
    bags = way.bags(*entries, mode="drop" if form == "padded rows" else "raise")
    way.check(bags, *entries, heads=(), reduce="mean")


@pytest.mark.parametrize("form", ["ids", "sorted", "lengths", "a slice of offsets"])
def test_segments_as_ids(way, form):
    ids = np.sort(IDS)
    if form == "lengths":
        segments = dx.Segments.from_lengths(way.entries(LENGTHS))
    elif form == "a slice of offsets":
        segments = dx.Segments.from_offsets(way.entries(LENGTHS.cumsum()[1:6]), rows=ENTRIES)
        ids = ids - 2
    else:
        ids = IDS if form == "ids" else ids
        segments = dx.Segments.from_ids(way.entries(ids), BAGS, sorted=form == "sorted")
    bags = way.bags(INDICES, segments)
    way.check(bags, INDICES, ids, segments.num_segments, heads=(), reduce="sqrt_n")


@pytest.mark.parametrize("entries", [(INDICES[:0], IDS[:0], 3), (INDICES * 0 - 1, IDS, BAGS)])
def test_no_entry_is_kept(way, entries):
    way.check(way.bags(*entries, mode="drop"), *entries, heads=())


def test_the_sparse_gradient_and_that_of_the_weights(way):
    bags, table = way.bags(PADDED, STRAY, BAGS, mode="drop"), TABLE[:, 0]
    g, weights = TABLE[:BAGS, 1], np.arange(ENTRIES, dtype="float32")
    kept = (PADDED >= 0) & (PADDED < ROWS) & (STRAY >= 0) & (STRAY < BAGS)
    rows, values = way.run(dx.grad.embedding_bag, g, table, bags, weights=weights, sparse=True)
    assert_same(rows, np.unique(PADDED[kept]))
    dense = oracle.grad_embedding_bag(g, table, PADDED, STRAY, BAGS, weights=weights)
    assert_close(values, dense[rows])
    dots = (table[PADDED.clip(0, ROWS - 1)] * g[STRAY.clip(0, BAGS - 1)]).sum(1) * kept
    actual = way.run(dx.grad.embedding_bag, g, table, bags, weights=weights, wrt="weights")
    assert_close(actual, dots)


def test_the_other_options(way):
    bags, table = way.bags(INDICES, IDS, BAGS), TABLE[:, 0, 0]
    options = {"reduce": "mean", "fill_value": 7}
    expected = oracle.embedding_bag(table, INDICES, IDS, BAGS, **options)
    assert_close(way.run(dx.embedding_bag, table, bags, reproducible=True, **options), expected)
    given = way.data.put(table)
    out = way.data.xp.empty(BAGS, "float32")
    if way.data.lazy:
        assert dx.embedding_bag(given, bags, chunks=4).chunks == ((4, 4, 1),)
    with pytest.raises(TypeError, match="lazy") if way.data.lazy else nullcontext():
        assert dx.embedding_bag(given, bags, out=out, **options) is out
        assert_close(way.data.get(out), expected)


@pytest.mark.parametrize("ids", [IDS, np.sort(IDS)], ids=["unsorted", "sorted"])
@pytest.mark.parametrize("lazy_part", [None, 0, 1])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_it_copies_its_inputs(eager, ids, lazy_part, dtype):
    given = [eager.xp.array(x, dtype) for x in (INDICES, ids)]
    chunked = Place(eager.xp, dask.get)
    parts = [chunked.put(x.copy(), 20) if k == lazy_part else x for k, x in enumerate(given)]
    bags = dx.Bags(*parts, BAGS, num_rows=ROWS)
    for x in given:
        x[:] = 0
    result = dx.embedding_bag(eager.put(TABLE), bags)
    place = eager if lazy_part is None else chunked
    assert_close(place.get(result), oracle.embedding_bag(TABLE, INDICES, ids, BAGS))


def test_a_pickle_or_a_copy_of_used_bags(way):
    bags = way.bags(PADDED, STRAY, BAGS, mode="drop")
    for restore in lambda x: x, lambda x: pickle.loads(pickle.dumps(x)), copy.deepcopy:
        way.check(restore(bags), PADDED, STRAY, BAGS, heads=())


def test_bad_entries_are_named(way):
    def use(*args, **kwargs):
        way.run(dx.embedding_bag, TABLE, way.bags(*args, **kwargs))

    at = np.arange(ENTRIES)
    for bad in -1, ROWS:
        with raises_at(dx.IndexRangeError, bad, 31):
            use(np.where(at == 31, bad, INDICES), IDS, BAGS)
    with raises_at(dx.IndexRangeError, BAGS, 44):
        use(INDICES, np.where(at == 44, BAGS, IDS), BAGS)
    with raises_at(dx.UnsortedIdsError, 0, 20):
        use(INDICES, np.where(at < 20, 1, 0), BAGS, sorted=True)


def test_bad_arguments_are_named(way):
    for error, words, args, options in [
        (ValueError, "ids", (INDICES, IDS[1:], BAGS), {}),
        (ValueError, "two axes", (INDICES,), {}),
        (ValueError, "mode", (INDICES, IDS, BAGS), {"mode": "clip"}),
        (ValueError, "num_rows", (INDICES, IDS, BAGS), {"num_rows": -1}),
        (TypeError, "integers", (INDICES / 2, IDS, BAGS), {}),
    ]:
        with pytest.raises(error, match=words):
            way.bags(*args, **options)
    bags = way.bags(INDICES, IDS, BAGS)
    for error, words, table, options in [
        (ValueError, f"num_rows={ROWS}", TABLE[1:], {}),
        (TypeError, "own ids", TABLE, {"ids": IDS}),
        (ValueError, "num_segments=3", TABLE, {"num_segments": 3}),
        (ValueError, "weights", TABLE, {"weights": np.ones(ENTRIES - 1)}),
        (ValueError, "reduce", TABLE, {"reduce": "prod"}),
    ]:
        with pytest.raises(error, match=words):
            way.run(dx.embedding_bag, table, bags, **options)
        with pytest.raises(error, match=words):
            way.run(dx.grad.embedding_bag, TABLE[:BAGS], table, bags, **options)
    with pytest.raises(ValueError, match="shape"):
        way.run(dx.grad.embedding_bag, TABLE[:3], TABLE, bags)


def test_chunks_of_unknown_size(lazy):
    bags = dx.Bags(*(hide_sizes(lazy.put(x, 20)) for x in (INDICES, IDS)), BAGS, num_rows=ROWS)
    bags, table, weights = bags.persist(), lazy.put(TABLE, 5), np.arange(ENTRIES, dtype="float32")
    expected = oracle.embedding_bag(TABLE, INDICES, IDS, BAGS, weights=weights)
    for given in weights, hide_sizes(lazy.put(weights, 20)):
        assert_close(lazy.call(dx.embedding_bag, table, bags, weights=given), expected)
    with pytest.raises(ValueError, match="lengths differ"):
        lazy.call(dx.embedding_bag, table, bags, weights=weights[1:])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["whole", "lazy table", "persisted"])
def test_a_pattern_weights_and_g_on_the_host_serve_a_table_on_a_gpu(name):
    way, weights = Way(name, pytest.importorskip("cupy")), np.arange(ENTRIES, dtype="float32")
    way.pattern = Place(np, way.pattern.scheduler)
    bags, table, g = way.bags(INDICES, IDS, BAGS), way.data.put(TABLE, 5), TABLE[:BAGS]
    options = {"weights": weights, "reduce": "mean"}
    assert_close(
        way.data.call(dx.grad.embedding_bag, g, table, bags, **options),
        oracle.grad_embedding_bag(g, TABLE, INDICES, IDS, BAGS, **options),
    )
    assert_close(
        way.data.call(dx.embedding_bag, table, bags, weights=weights),
        oracle.embedding_bag(TABLE, INDICES, IDS, BAGS, weights=weights),
    )
