"""Each example runs as a script, and gives the right answer."""

import re
import runpy
from pathlib import Path

import dask
import pandas as pd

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


def test_user_features_equal_a_groupby(tmp_path):
    example = run("user_features")
    example["write_log"](tmp_path)
    with dask.config.set(scheduler="synchronous"):
        features = example["features"](tmp_path)
    amounts = pd.read_parquet(tmp_path).groupby("user")["amount"]
    expected = amounts.agg(events="size", sum="sum", mean="mean", max="max", last="last")
    pd.testing.assert_frame_equal(features, expected)
