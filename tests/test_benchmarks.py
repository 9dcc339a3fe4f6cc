"""The benchmark harness checks answers and survives a failing row, and every suite runs."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks.harness import BEST_PEER, Case, Device, Row, Run
from benchmarks.harness.chart import chart
from benchmarks.harness.check import WrongAnswerError, assert_close
from benchmarks.harness.report import compare
from benchmarks.harness.runner import run_suite

ROOT = Path(__file__).parents[1]

#: For each suite, the rows that its smoke test runs and the peer that it cannot do without.
SMOKE = {
    "bags": ("w32|bags|PageRank", "torch scipy"),
    "chunks": ("20 chunks|rows into|first|256 GiB", "scipy"),
    "cluster": ("default", None),
    "everyday": ("^(?!medium|large)", None),
    "groups": ("Segments|1,000 even|1,000 keys|365", "pandas"),
    "jobs": ("1,000 (keys|values)|4 GiB", "pandas"),
    "kernels": ("w16 uniform|w128|ranges|x 10$", None),
    "layers": (r"10\^4", "torch"),
    "spill": ("", None),
    "startup": ("gather, warm", None),
    "tables": (r"Zipf|SGD, 2\^17", None),
    "traffic": ("1M", None),
    "training": ("", "torch"),
}


def benchmarks(*arguments, **environment):
    line = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    options = {"capture_output": True, "text": True, "timeout": 600, "check": False}
    return subprocess.run(line, cwd=ROOT, env=os.environ | environment, **options)


def run_cases(path, alone=False, **cases):
    rows = [Row(name, lambda case=case: case) for name, case in cases.items()]
    suite = SimpleNamespace(__name__="trial", rows=lambda run: rows)
    run = Run(Device.CPU, scale=0.001, alone=alone)
    return run_suite(suite, run, re.compile(""), path, False), json.loads(path.read_text())["rows"]


def ones():
    return np.ones(3)


def zeros():
    return np.zeros(3)


@pytest.mark.parametrize("found", [[1.1, 2], [np.nan, 2], [np.inf, 2], [[1, 2]], [1]])
def test_a_difference_is_found_on_either_side(found):
    for pair in (found, [1.0, 2]), ([1.0, 2], found):
        with pytest.raises(WrongAnswerError):
            assert_close(*map(np.array, pair), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("alone", [False, True])
def test_a_wrong_answer_fails_its_row_and_no_other(tmp_path, alone):
    cases = {"wrong": Case(zeros, {"peer": ones}), "right": Case(ones, {"peer": ones})}
    status, rows = run_cases(tmp_path / "run.json", alone, **cases)
    assert status == 1
    assert "WrongAnswerError" in rows["wrong"]["error"]
    assert list(rows["right"]["seconds"]) == (["dindex"] if alone else ["dindex", "peer"])


def test_the_ratio_is_the_time_of_the_best_right_peer_over_that_of_dindex(tmp_path):
    peers = {"a": ones, "b": ones, "wrong": zeros, "apart": ones}
    status, rows = run_cases(tmp_path / "run.json", row=Case(ones, peers, uncounted=["apart"]))
    seconds = rows["row"]["seconds"]
    assert status == 0
    assert set(seconds) == {"dindex", "a", "b", "apart"}
    assert rows["row"]["ratios"][BEST_PEER] == min(seconds["a"], seconds["b"]) / seconds["dindex"]
    assert rows["row"]["notes"][0].startswith("wrong left out")


def test_two_saved_runs_are_compared_only_if_their_work_is_the_same(tmp_path, capsys):
    def saved(name, seconds, seed=0):
        options = {"suite": "trial", "device": "cpu", "seed": seed, "scale": 1}
        rows = {"sum": {"seconds": {"dindex": seconds}}}
        run = options | {"machine": {"gpu": None, "cpu": "any"}, "rows": rows}
        (tmp_path / name).write_text(json.dumps(run))
        return tmp_path / name

    assert compare(saved("before", 3), saved("after", 2)) == 0
    assert "Geometric mean: 1.50" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="seed"):
        compare(saved("before", 3), saved("after", 2, seed=1))


def test_a_dindex_on_pythonpath_is_the_one_that_runs(tmp_path):
    (tmp_path / "dindex.py").write_text("raise SystemExit('the other dindex')")
    done = benchmarks("kernels", "--list", "--device", "cpu", PYTHONPATH=str(tmp_path))
    assert "the other dindex" in done.stderr


def test_every_suite_has_a_smoke_test():
    assert set(SMOKE) == {file.stem for file in ROOT.glob("benchmarks/suites/[!_]*.py")}


@pytest.mark.slow
@pytest.mark.parametrize("suite", SMOKE)
def test_a_suite_runs_and_its_peers_agree(suite, tmp_path):
    pattern, peers = SMOKE[suite]
    for peer in (peers or "").split():
        pytest.importorskip(peer)
    path = tmp_path / "run.json"
    done = benchmarks(suite, "--smoke", "--device", "cpu", "-k", pattern, "--json", path)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not any(row["notes"] for row in json.loads(path.read_text())["rows"].values()), (
        done.stdout
    )


def test_the_chart_shows_the_mean_of_a_saved_run(tmp_path):
    pytest.importorskip("matplotlib")
    rows = {n: {"ratios": {BEST_PEER: n}, "best_peer": "a", "in_mean": n < 10} for n in (1, 9, 50)}
    saved = {"suite": "bags", "device": "cpu", "machine": {}, "rows": rows}
    (tmp_path / "run.json").write_text(json.dumps(saved))
    chart([tmp_path / "run.json"], tmp_path / "chart.svg")
    assert ">3.00<" in (tmp_path / "chart.svg").read_text()
