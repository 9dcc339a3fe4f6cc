"""``dindex check`` says what works, and fails if anything does not."""

import numpy as np
import pytest

import dindex as dx
from dindex._cli import check, check_cases


@pytest.fixture
def checked(dindex, dindex_client):
    return lambda: dindex(f"check --cluster {dindex_client.scheduler.address}", "128MiB")


@pytest.mark.slow
def test_every_family_is_right_on_the_suites_cluster(checked):
    outcome = checked()
    assert outcome.status == 0, outcome.out + outcome.err
    assert [line.split()[:2] for line in outcome.out.splitlines()[1:13]] == [
        [family, "ok"] for family in check_cases.FAMILIES
    ]


def refuse(*args):
    raise RuntimeError("no kernel")


@pytest.mark.parametrize(
    ("sequence_mask", "cause"),
    [
        (lambda lengths, width: np.zeros((len(lengths), width), bool), "False at (0, 0)"),
        (lambda lengths, width: lengths, "the shape (4096,)"),
        (refuse, "no kernel"),
    ],
    ids=["value", "shape", "error"],
)
def test_a_wrong_answer_is_named_and_the_rest_runs(checked, monkeypatch, sequence_mask, cause):
    def fine(sample):
        yield "copy", sample.lazy(sample.x), sample.x

    monkeypatch.setattr(check, "FAMILIES", {"masks": check_cases.FAMILIES["masks"], "fine": fine})
    monkeypatch.setattr(dx, "sequence_mask", sequence_mask)
    outcome = checked()
    _, first, second, *_, last = outcome.out.splitlines()
    assert outcome.status == 1
    assert first.split()[:2] == ["masks", "FAILED"] and cause in first
    assert second.split()[:2] == ["fine", "ok"]
    assert last.startswith("1 of")
