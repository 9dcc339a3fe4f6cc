"""Bags whose ``Segments`` come with the same indices again, which are then kept in order."""

import numpy as np
import pytest

import dindex as dx
from dindex._blocks import edges
from tests.asserts import assert_close, raises_at
from tests.places import Place

ROWS, BAGS, ENTRIES = 7, 6, 2501
DROP = {"mode": "drop"}


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(edges, "FEW_ON_GPU", edges.FEW_ON_CPU)
    monkeypatch.setattr(edges, "PATIENCE", 1)


class Graph:
    """Bag 0 is empty, and the table's last row is never read."""

    def __init__(self, place, form="ids"):
        rng, self.place = np.random.default_rng(0), place
        self.table, self.g = (rng.integers(-9, 9, (n, 2, 5)).astype("f8") for n in (ROWS, BAGS))
        self.indices, self.ids = rng.integers(0, ROWS - 1, ENTRIES), rng.integers(1, BAGS, ENTRIES)
        self.weights = rng.integers(-3, 3, (ENTRIES, 2)).astype("f8")
        if form == "ids":
            self.segments = dx.Segments.from_ids(place.put(self.ids), BAGS)
        elif form == "dropping":
            self.ids[[3, 900]] = -1, 2**32 + 1
            self.segments = dx.Segments.from_ids(place.put(self.ids), BAGS, mode="drop")
        else:
            self.ids.sort()
            self.segments = dx.Segments.from_lengths(place.put(np.bincount(self.ids)))
        self.placed = place.put(self.indices.copy())

    def call(self, function, **options):
        first = [self.g] if function is dx.grad.embedding_bag else []
        given = *map(self.place.put, [*first, self.table]), self.placed
        if options.get("weights") is not None:
            options["weights"] = self.place.put(options["weights"])
        return self.place.get(function(*given, self.segments, **options))

    def check(self, function, **options):
        """Against the same call with plain ids on the host."""
        first = [self.g] if function is dx.grad.embedding_bag else []
        expected = function(*first, self.table, self.indices, self.ids, BAGS, **options | DROP)
        assert_close(self.call(function, **options), expected)

    def change(self, at, value):
        self.indices[at] = self.placed[at] = value

    @property
    def sides(self):
        kept = self.segments._index.prepared.edges
        return bool(kept.by_bag), bool(kept.by_row)


BOTH = dx.embedding_bag, dx.grad.embedding_bag


@pytest.mark.parametrize("form", ["ids", "dropping", "lengths"])
@pytest.mark.parametrize("reduce", ["sum", "mean", "sqrt_n", "max"])
def test_later_calls_give_the_same_with_other_values_and_weights(eager, form, reduce):
    graph = Graph(eager, form)
    for weights in None, None, graph.weights, graph.weights[::-1, 0], None:
        for function in BOTH:
            graph.check(function, reduce=reduce, weights=weights)
        graph.table, graph.g = graph.table[::-1], graph.g[::-1]
    if reduce != "max":
        assert graph.sides == (form != "lengths", True)


@pytest.mark.parametrize("function", BOTH)
@pytest.mark.parametrize("at", [0, 1500, ENTRIES - 1])
def test_a_changed_index_is_seen(eager, function, at):
    graph = Graph(eager)
    first = graph.indices[at]
    for value in first, first, ROWS - 1, ROWS - 1, first:
        graph.change(at, value)
        graph.check(function)
    assert graph.sides == tuple(function is each for each in BOTH)
    graph.change(at, ROWS)
    with raises_at(dx.IndexRangeError, ROWS, at):
        graph.call(function)


@pytest.mark.parametrize("function", BOTH)
def test_bad_indices_are_not_kept(eager, function):
    graph = Graph(eager)
    graph.change(9, -1)
    for _ in range(3):
        with raises_at(dx.IndexRangeError, -1, 9):
            graph.call(function)


@pytest.mark.parametrize("function", BOTH)
def test_indices_that_were_dropped_still_raise(eager, function):
    graph = Graph(eager)
    graph.change(9, 2**32 + 1)
    for reduce in "mean", "sum", "mean":
        graph.check(function, reduce=reduce, weights=graph.weights, **DROP)
    with raises_at(dx.IndexRangeError, 2**32 + 1, 9):
        graph.call(function)


@pytest.mark.parametrize("function", BOTH)
def test_the_bits_on_a_cpu_do_not_depend_on_earlier_calls(function):
    graph, weights = Graph(Place(np)), np.random.default_rng(1).random(ENTRIES)
    first, value = graph.call(function, weights=weights), graph.indices[0]
    for other in value, ROWS - 1, value:
        graph.change(0, other)
        assert (graph.call(function, weights=weights) == first).all() == (other == value)


@pytest.mark.parametrize("function", BOTH)
def test_the_same_indices_with_another_table_or_dtype(eager, function):
    graph = Graph(eager)
    for dtype in "i8", "i8", "u1", "i8":
        graph.placed = graph.placed.astype(dtype)
        graph.check(function)
    graph.table = np.concatenate([graph.table] * 2)
    graph.check(function)
    graph.table = graph.table[: ROWS - 2]
    with raises_at(dx.IndexRangeError, ROWS - 2, (graph.indices == ROWS - 2).argmax()):
        graph.call(function)


def test_out_and_a_fill_value(eager):
    graph, out = Graph(eager), eager.put(np.zeros((BAGS, 2, 5), "f8"))
    expected = dx.embedding_bag(graph.table, graph.indices, graph.ids, fill_value=7)
    for _ in range(3):
        out[...] = 0
        graph.call(dx.embedding_bag, fill_value=7, out=out)
        assert_close(eager.get(out), expected)
    assert graph.sides == (True, False)
