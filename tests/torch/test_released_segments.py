"""Pickles of ``Segments`` that commit a5984b3 wrote open, or say what to do."""

import pickle
from pathlib import Path

import pytest

from tests.torch.tables import dt, torch

STORED = Path(__file__).with_name("released_segments")


@pytest.mark.parametrize(
    ("form", "sums"), [("ids", [2, 0, 5]), ("lengths", [1, 0, 14]), ("offsets", [2, 0, 4])]
)
def test_segments_of_tensors_open(form, sums):
    segments = torch.load(STORED.with_suffix(".pt"), weights_only=False)[form]
    assert dt.segment_sum(torch.tensor([1.0, 2, 4, 8]), segments).tolist() == sums


def test_segments_of_arrays_say_how_to_make_them_again():
    with pytest.raises(pickle.UnpicklingError, match=r"earlier version.*from their ids"):
        pickle.loads(STORED.with_suffix(".pickle").read_bytes())
