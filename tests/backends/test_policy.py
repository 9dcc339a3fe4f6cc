"""What the kernels count on from their tiles, over many shapes and an old and a new card."""

import runpy
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dindex import _backends
from dindex._spec.terms import Op

# By its path, since its package imports CuPy.
policy = SimpleNamespace(
    **runpy.run_path(str(Path(_backends.__file__).parent / "cuda" / "policy.py"))
)
Route, Local = policy.Route, policy.Local

CARDS = {
    "T4": policy.Card(75, 40, 64 << 10, 4 << 20),
    "H100": policy.Card(90, 132, 227 << 10, 50 << 20),
}
FOLDS = [(Op.ADD, "f4"), (Op.ADD, "i8"), (Op.MUL, "f4"), (Op.MAX, "f4"), (Op.MIN, "f8")]
FOLDS += [(Op.MUL, "c8"), (Op.MUL, "c16")]
SIZES = [1, 3, 100, 1024, 3632, 8192, 29056, 29057, 10**6, 2**32 + 5]
WIDTHS = [1, 2, 3, 4, 12, 33, 60, 128, 1000, 65535, 3 << 20]
COUNTS = [1, 7, 257, 5000, 10**6, 2**33]
MOST_BLOCKS = 2**31 - 1, 65535


@pytest.fixture(params=CARDS)
def card(request):
    return CARDS[request.param]


def works(card, route=None):
    """Work of many shapes whose rows and table could be in memory, perhaps of one route only."""
    found = [
        policy.Work(op, np.dtype(cell), size, width, count, vector)
        for (op, cell), size, width, count in product(FOLDS, SIZES, WIDTHS, COUNTS)
        for vector in (1, 2, 4)
        if width % vector == 0 and max(size, count) * width < 2**36
    ]
    found = [work for work in found if route in (None, policy.route(work, card))]
    assert found
    return found


def assert_covers(total, step, steps):
    assert (steps - 1) * step < total <= steps * step


def assert_columns_are_tiled(work, tiles, across):
    assert tiles.lanes in (1, 2, 4, 8, 16, 32), work
    assert work.vector % tiles.vector == 0, work
    assert_covers(work.width, tiles.lanes * tiles.vector, across)


def assert_can_launch(work, tiles, card):
    assert_columns_are_tiled(work, tiles, tiles.grid[1])
    assert all(1 <= n <= most for n, most in zip(tiles.grid, MOST_BLOCKS, strict=True)), work
    assert tiles.threads in range(32, 1025, 32), work
    assert tiles.shared_bytes <= card.shared_bytes, work


def test_spans_cover_the_rows_in_whole_tiles(card):
    for work in works(card):
        tiles = policy.sorted_tiles(work, card)
        assert_columns_are_tiled(work, tiles, tiles.across)
        assert_covers(work.rows, tiles.span_rows, tiles.spans)
        assert tiles.span_rows % (32 // tiles.lanes * tiles.rows) == 0, work
        assert tiles.spans * tiles.across <= MOST_BLOCKS[0], work
        # A scan calls itself on one row for each span.
        assert tiles.spans == 1 or tiles.spans < work.rows, work


@pytest.mark.parametrize("long", [False, True])
def test_a_shared_table_fits(card, long):
    for work in works(card, Route.SHARED):
        tiles = policy.shared_tiles(work, card, long)
        assert_can_launch(work, tiles, card)
        assert (tiles.local, tiles.slots, tiles.passes) == (Local.WHOLE, work.size, 1), work
        assert tiles.total == (work.op.precise(work.cell) if long else work.cell), work
        assert tiles.copies.bit_count() == 1, work
        cells = tiles.slots * tiles.copies * tiles.lanes * tiles.vector
        assert cells * tiles.total.itemsize <= tiles.shared_bytes, work


@pytest.mark.parametrize("long", [False, True])
def test_global_tiles_fit(card, long):
    for work in works(card, Route.GLOBAL):
        tiles = policy.global_tiles(work, card, long)
        assert_can_launch(work, tiles, card)
        assert 1 <= tiles.passes <= min(policy.MAX_PASSES, work.size), work
        # A slot names its owner in 32 bits.
        assert (tiles.local is Local.HOT) == (long and work.size < 2**32), work
        if tiles.local is Local.HOT:
            slot_bytes = tiles.copies * tiles.lanes * tiles.vector * tiles.total.itemsize + 4
            assert 0 < tiles.slots * slot_bytes <= tiles.shared_bytes, work


def test_complex_numbers_never_meet_atomics(card):
    routes = {policy.route(work, card) for work in works(card) if work.cell.kind == "c"}
    assert routes == {Route.SORT}


def test_only_new_cards_add_four_floats_at_once():
    work = policy.Work(Op.ADD, np.dtype("f4"), 10**6, 16, 10**6, 4)
    assert [policy.global_tiles(work, card, False).vector for card in CARDS.values()] == [1, 4]


def test_a_vector_divides_every_multiple():
    for most, a, b in product([1, 4, 16], range(-8, 40), range(20)):
        fitting = [n for n in (1, 2, 4, 8, 16) if n <= most and a % n == b % n == 0]
        assert policy.vector_for(most, a, b) == fitting[-1]
