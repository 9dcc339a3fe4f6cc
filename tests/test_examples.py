"""Each example runs as a script, and gives the right answer."""

import doctest
import re
import runpy
import subprocess
import sys
from pathlib import Path

import dask
import pandas as pd
import pytest

pytestmark = pytest.mark.extended

EXAMPLES = Path(__file__).parents[1] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")


def test_embedding_lookup_learns(capsys):
    run("embedding_lookup")
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", capsys.readouterr().out)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 20


def test_graph_attention_is_the_same_in_chunks(capsys):
    run("graph_attention")
    assert "the same answer: True" in capsys.readouterr().out


@pytest.mark.slow
def test_the_attention_network_learns_as_plain_pytorch_does(capsys):
    pytest.importorskip("torch")
    run("train_attention")
    printed = capsys.readouterr().out
    assert int(re.search(r"accuracy (\d+)%", printed)[1]) > 90
    assert "the same losses: True" in printed


@pytest.mark.slow
def test_the_recommender_resumes_and_learns_as_plain_pytorch_does():
    pytest.importorskip("torch")
    script = [sys.executable, EXAMPLES / "train_recommender.py"]
    printed = subprocess.run(script, stdout=subprocess.PIPE, text=True, check=True).stdout
    (_, first), (workers, last) = re.findall(r"on (\d) workers: loss (\S+)", printed)
    assert workers == "3"
    assert float(last) < min(float(first), 0.1)
    assert "the same rows: True" in printed


@pytest.mark.slow
def test_user_features_prints_a_table(capsys):
    run("user_features")
    assert "median" in capsys.readouterr().out


@pytest.mark.parametrize("further", [0, 3])
def test_user_features_equal_a_groupby(tmp_path, further):
    example = runpy.run_path(str(EXAMPLES / "user_features.py"))
    example["write_log"](tmp_path)
    for file in tmp_path.iterdir():
        log = pd.read_parquet(file)
        log.assign(**{f"other{n}": log["amount"] + n for n in range(further)}).to_parquet(file)
    with dask.config.set(scheduler="synchronous"):
        features = example["features"](tmp_path)
    users = pd.read_parquet(tmp_path).groupby("user")
    expected = users["amount"].agg(["count", "mean", "median", "max"])
    expected["p90"], expected["items"] = users["amount"].quantile(0.9), users["item"].nunique()
    expected["latest"] = users["item"].agg(lambda items: items.tolist()[-3:])
    pd.testing.assert_frame_equal(features, expected)


def test_the_page_on_groups_runs():
    page = str(EXAMPLES.parent / "docs" / "groups.md")
    outcome = doctest.testfile(
        page, module_relative=False, optionflags=doctest.NORMALIZE_WHITESPACE, encoding="utf-8"
    )
    assert outcome.attempted
    assert not outcome.failed
