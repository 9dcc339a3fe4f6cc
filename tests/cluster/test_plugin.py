"""The pytest plugin, in a user's own test run."""

import subprocess
import sys

import pytest

from dindex._cluster.gpus import find_gpus


def run_pytest(folder, source, *options):
    (folder / "test_user.py").write_text(source)
    only_ours = ["--disable-plugin-autoload", "-p", "dindex._pytest_plugin", "--strict-markers"]
    command = [sys.executable, "-m", "pytest", *only_ours, "-rs", *options, str(folder)]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout


def test_costs_nothing_unless_used(tmp_path):
    source = """
import sys

def test_imports():
    assert "dindex._pytest_plugin" in sys.modules
    assert not {"numpy", "dask", "distributed", "numba", "cupy", "yaml"} & set(sys.modules)
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_fixture_and_marker(tmp_path):
    (config := tmp_path / "c.yaml").write_text("type: cpu\nprocesses: no\nthreads_per_worker: 3")
    source = f"""
import dask, distributed, pytest

def test_computes_on_the_chosen_cluster(dindex_client):
    assert dask.delayed(lambda: distributed.get_worker().state.nthreads)().compute() == 3

def test_later_tests_keep_their_own_scheduler():
    assert dask.base.get_scheduler() is None

@pytest.mark.gpu({find_gpus().visible + 1})
def test_needs_one_gpu_too_many():
    raise AssertionError
"""
    report = run_pytest(tmp_path, source, f"--dindex-cluster={config}")
    assert "2 passed, 1 skipped" in report
    assert "dindex skipped 1 test marked gpu" in report
    assert "-p no:dindex._pytest_plugin" in report
    assert f"needs {find_gpus().visible + 1} GPU" in report


@pytest.mark.parametrize(("needs", "outcome"), [("PyTorch", "1 passed"), ("CuPy", "1 skipped")])
def test_leaves_a_gpu_marker_that_is_registered_for_something_else(tmp_path, needs, outcome):
    source = "import pytest\n@pytest.mark.gpu(99)\ndef test_it(): pass"
    report = run_pytest(tmp_path, source, "-o", f"markers=gpu: needs {needs}")
    assert outcome in report
    assert ("dindex skipped" in report) == (needs == "CuPy")


def test_leaves_a_gpu_marker_with_other_arguments(tmp_path):
    source = """
import pytest

@pytest.mark.gpu("a100")
@pytest.mark.gpu(memory=99)
def test_it(): pass
"""
    assert "1 passed" in run_pytest(tmp_path, source)
