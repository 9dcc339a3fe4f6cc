"""What the kernels count on from their tiles, over many shapes and an old and a new card."""

import runpy
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from dindex import _kernels
from dindex._core.terms import LONG_CHAIN

# By its path, since its package imports CuPy.
policy = SimpleNamespace(
    **runpy.run_path(str(Path(_kernels.__file__).parent / "cuda" / "policy.py"))
)

CARDS = {
    "T4": policy.Card(75, 40, 64 << 10, 4 << 20),
    "H100": policy.Card(90, 132, 227 << 10, 50 << 20, adds_four=True),
}
SIZES = [1, 3, 100, 1024, 3632, 8192, 29057, 10**6, 2**32 + 5]
WIDTHS = [1, 2, 3, 4, 12, 33, 60, 128, 1000, 65535, 3 << 20]
COUNTS = [1, 7, 257, 5000, 10**6, 2**33]
#: Work of many shapes whose rows and table could be in memory.
WORKS = [
    policy.Work(rows, width, 4, size, vector, by_columns)
    for size, width, rows in product(SIZES, WIDTHS, COUNTS)
    for vector, by_columns in [(1, False), (2, False), (4, False), (1, True)]
    if width % vector == 0 and max(size, rows) * width < 2**35
]
MOST_BLOCKS = 2**31 - 1


@pytest.fixture(params=CARDS)
def card(request):
    return CARDS[request.param]


def assert_covers(total, step, steps):
    assert (steps - 1) * step < total <= steps * step


@pytest.mark.parametrize(("counted", "contended"), list(product([False, True], repeat=2)))
def test_atomic_tiles_can_be_launched(card, counted, contended):
    cell, precise, kinds = np.dtype("f4"), np.dtype("f8"), set()
    for work in WORKS:
        tiles = policy.atomic_tiles(work, card, cell, precise, counted, contended, dense=True)
        kinds.add(tiles.keeps)
        assert_covers(work.width, tiles.lanes * tiles.vector, tiles.tiles)
        assert 1 <= tiles.lanes <= 32, work
        assert tiles.blocks % tiles.tiles == 0 and 1 <= tiles.blocks <= MOST_BLOCKS, work
        assert 1 <= tiles.passes <= min(policy.MAX_PASSES, work.size), work
        assert tiles.copies.bit_count() == 1, work
        cells = tiles.slots * tiles.copies * tiles.lanes * tiles.vector
        assert cells * tiles.local.itemsize <= tiles.shared_bytes <= card.shared_bytes, work
        if tiles.keeps is policy.Keeps.WHOLE:
            assert tiles.slots == work.size, work
            assert tiles.local == precise or work.rows <= LONG_CHAIN, work
        if tiles.keeps is policy.Keeps.SAMPLED:
            samples = work.rows // policy.SAMPLE_GAP
            assert samples <= tiles.threads, work
            assert samples // (LONG_CHAIN // policy.SAMPLE_GAP) < tiles.slots, work
    assert len(kinds) == 2 + contended


@pytest.mark.parametrize("state_bytes", [4, 16, 48])
def test_a_team_lies_within_a_warp_and_spans_cover_the_rows(card, state_bytes):
    for work in WORKS:
        tiles = policy.grouped_tiles(work, card, state_bytes, not work.by_columns)
        assert_covers(work.width, tiles.vector, tiles.vectors)
        if tiles.packed:
            assert work.vector % tiles.vector == 0, work
        else:
            assert (tiles.vector - 1) * tiles.vectors <= work.width, work
        assert tiles.vectors % tiles.lanes == 32 % (tiles.lanes * tiles.depth) == 0, work
        merged = 1
        for stride, reach, depth in tiles.levels:
            assert stride == merged and 32 % depth == 0 and reach.bit_count() == 1, work
            assert depth < reach // stride <= depth * policy.LAST_MERGE_STEPS, work
            merged = reach
        assert merged >= tiles.spans, work
        if tiles.spans:
            assert_covers(work.rows, 1 << tiles.span_bits, tiles.spans)
        else:
            assert work.rows <= 1 << tiles.span_bits, work


def test_a_scan_covers_the_rows_in_whole_tiles(card):
    for work in WORKS:
        tiles = policy.scan_tiles(work, card)
        assert_covers(work.width, tiles.lanes * tiles.vector, tiles.tiles)
        assert_covers(work.rows, tiles.span_rows, tiles.spans)
        assert tiles.span_rows % (32 // tiles.lanes * tiles.rows) == 0, work
        # A scan calls itself on one row for each span.
        assert tiles.spans == 1 or tiles.spans < work.rows, work


def test_a_vector_divides_every_multiple():
    for most, a, b in product([1, 4, 16], range(-8, 40), range(20)):
        fitting = [n for n in (1, 2, 4, 8, 16) if n <= most and a % n == b % n == 0]
        assert policy.vector_for(most, a, b) == fitting[-1]


@pytest.mark.parametrize(
    ("rows", "vector", "adds_four", "expected"),
    [
        (1 << 17, 4, False, True),
        (1 << 19, 4, False, False),
        (1 << 19, 4, True, True),
        (1 << 19, 2, True, False),
        (1 << 20, 4, True, False),
    ],
)
def test_atomics_of_four_values_serve_more_data(rows, vector, adds_four, expected):
    work = policy.Work(rows, 64, 4, rows // 8, vector)
    assert policy.prefers_atomics(work, False, adds_four) is expected
