"""``dindex run`` and ``dindex info`` give the right answers."""

import inspect
import re
from pathlib import Path

import click
import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

from dindex._cli import info
from dindex._cli.operations import Operation, operation_names
from dindex._cluster.gpus import Gpus, find_gpus
from tests.cli.files import DATA, IDS, SUMS, save, save_parquet
from tests.ops.calls import answer, function

ARRAYS = {
    "x": DATA[:6],
    "rows": np.array([2, 0, 2, 5, 1, 0]),
    "vocabulary": np.array([5, 1, 0, 2]),
    "pairs": np.array([[5, 1], [0, 2]]),
    "two": np.array([7, 8], "float32"),
    "columns": np.arange(18).reshape(6, 3) % 2,
    "ids": np.array([0, 0, 1, 3, 3, 3]),
    "lengths": np.array([2, 0, 1, 3, 0, 0]),
    "weights": np.arange(6, dtype="float32"),
    "g": DATA[:4],
}
SMOOTHED = {"on_value": 0.625, "off_value": 0.125}
# For each operation: its inputs, its options as typed, and the same options for the oracle.
CALLS = {
    "gather": ("x rows", "--axis -1 --mode wrap", {"axis": -1, "mode": "wrap"}),
    "gather_nd": ("x pairs", "--mode fill --fill-value true", {}),
    "take_along_axis": ("x columns", "", {}),
    "scatter": ("x rows x", "--reduce sum", {"reduce": "sum"}),
    "scatter_nd": ("x pairs two", "", {}),
    "scatter_along_axis": ("x columns x", "", {}),
    "sequence_mask": ("lengths", "--dtype int8", {"dtype": "int8"}),
    "one_hot": ("ids", "--depth 4 --smoothing 0.5", {"depth": 4, **SMOOTHED}),
    "one_hot_to_index": ("x", "--mode argmax", {"mode": "argmax"}),
    "segment_ranges": ("ids", "--sorted", {}),
    "segment_reduce": ("x ids", "--reduce var --chunks 3,1", {"reduce": "var"}),
    "segment_sum": ("x rows", "", {"num_segments": 6}),
    "segment_prod": ("x ids", "", {}),
    "segment_mean": ("x ids", "--fill-value -inf", {"fill_value": -np.inf}),
    "segment_min": ("x ids", "", {}),
    "segment_max": ("x ids", "--num-segments 2 --mode drop", {"num_segments": 2, "mode": "drop"}),
    "segment_softmax": ("x ids", "", {}),
    "segment_cumsum": ("x ids", "", {}),
    "embedding_bag": ("x rows ids", "--weights weights.npy", {"weights": ARRAYS["weights"]}),
    "gather_dot": ("x rows x ids", "", {}),
    "factorize": ("rows", "", {}),
    "index_of": ("rows vocabulary", "", {}),
    "pad": ("x lengths", "", {}),
    "unpad": ("x lengths", "", {}),
    "reverse_sequence": ("x lengths", "", {}),
    "grad.gather": ("x rows", "--x-shape 7,3", {"x_shape": (7, 3)}),
    "grad.segment_reduce": ("g x ids", "--reduce max", {"reduce": "max"}),
    "grad.segment_softmax": ("x x ids", "", {}),
    "grad.embedding_bag": ("g x rows ids", "--num-segments 4", {}),
}


def test_every_operation_is_a_command():
    # test_groups.py has those that have no loop in the oracle.
    ordered = [f"segment_{name}" for name in ("argsort", "quantile", "scan", "topk")]
    assert operation_names() == sorted([*CALLS, *ordered, "validate_segment_ids"])


@pytest.mark.parametrize("name", CALLS)
def test_command_agrees_with_the_oracle(run, name):
    inputs, flags, options = CALLS[name]
    save(**ARRAYS)
    run(f"{name} {' '.join(f'{n}.npy' for n in inputs.split())} {flags} -o out.zarr")
    signature = inspect.signature(function(name))
    given = signature.bind(*map(ARRAYS.get, inputs.split()), **options).arguments
    sizes = {"num_segments": 4, "maxlen": 3}
    expected = answer(name, {k: n for k, n in sizes.items() if k in signature.parameters} | given)
    written = zarr.open("out.zarr")
    groups = {"segment_ranges": ["starts", "lengths"], "factorize": ["ids", "uniques"]}
    if name in groups:
        assert sorted(written) == sorted(groups[name])
        for member, values in zip(groups[name], expected, strict=True):
            assert_array_equal(written[member][...], values, strict=True)
    else:
        np.testing.assert_allclose(written[...], expected, rtol=1e-6, strict=True)


def test_bags_with_no_ids(run):
    save(**ARRAYS)
    run("embedding-bag x.npy pairs.npy -o out.npy")
    assert_array_equal(np.load("out.npy"), ARRAYS["x"][ARRAYS["pairs"]].sum(axis=1), strict=True)


def test_mixed_formats_first_pass_and_summary(run):
    zarr.create_array("data.zarr", data=DATA, chunks=(9, 2))
    save_parquet("log.parquet", user=IDS)
    outcome = run("segment-sum data.zarr log.parquet:user -o sums.npy")
    assert_array_equal(np.load("sums.npy"), SUMS, strict=True)
    assert "A first pass over log.parquet:user found num_segments = 5" in outcome.err
    assert "Dashboard: http://127.0.0.1:" in outcome.err
    assert outcome.out.startswith("Wrote sums.npy: float32 (5, 3), 60 B, on ")


def test_verbose_shows_the_plan_once(run):
    save(data=DATA, ids=IDS)
    found = run("segment-sum data.npy ids.npy -o a.npy -v").err.splitlines()
    given = run("segment-sum data.npy ids.npy -o b.npy -v --num-segments 5").err.splitlines()
    assert len(found) - 1 == len(given) > 1


def test_no_rows(run):
    save(data=DATA[:0], ids=IDS[:0])
    run("segment-sum data.npy ids.npy -o sums.npy")
    assert np.load("sums.npy").shape == (0, 3)


def test_a_check_needs_no_output(run):
    save(ids=IDS)
    assert "passed" in run("validate-segment-ids ids.npy --num-segments 5").out
    assert "id 4 at" in run("validate-segment-ids ids.npy --num-segments 4", status=1).err


def test_performance_report(run):
    pytest.importorskip("bokeh")
    save(ids=IDS)
    run("sequence-mask ids.npy -o mask.npy --report report.html")
    assert "Dask Performance Report" in Path("report.html").read_text()


@pytest.mark.parametrize("name", operation_names())
def test_help_describes_every_parameter(dindex, name):
    operation = Operation(name)
    text = dindex(f"run {name} --help").out
    for parameter in inspect.signature(operation.function).parameters.keys() - {"out", "sparse"}:
        assert f"{parameter.upper()}: " in text or f"--{parameter.replace('_', '-')}" in text
    assert all(p.help for p in operation.click_parameters() if isinstance(p, click.Option))
    assert "Required with Dask" not in " ".join(text.split())


def test_info(dindex):
    rows = dict(re.split(r"  +", line, maxsplit=1) for line in dindex("info").out.splitlines())
    assert rows["numpy"] == np.__version__
    assert rows["CPU back end"] == "works"
    assert ("works" if find_gpus().visible else "install") in rows["GPU back end"]


@pytest.mark.parametrize("gpus", [1, 2])
def test_info_names_the_check_to_those_with_several_gpus(monkeypatch, gpus):
    monkeypatch.setattr(info, "find_gpus", lambda: Gpus(gpus, "not real"))
    advice = dict(info.describe()).get("between GPUs", "")
    assert ("dindex check" in advice) == (gpus > 1)


@pytest.mark.gpu
@pytest.mark.parametrize("inputs", ["data.zarr ids.zarr", "log.parquet:data log.parquet:user"])
def test_job_on_a_gpu_cluster(dindex, inputs):
    zarr.create_array("data.zarr", data=DATA, chunks=(9, 3))
    zarr.create_array("ids.zarr", data=IDS, chunks=(11,))
    save_parquet("log.parquet", data=DATA, user=IDS)
    outcome = dindex(f"run segment-sum {inputs} -o sums.zarr --cluster gpu")
    assert "on 1 GPU worker" in outcome.out, outcome.err
    assert_array_equal(zarr.open_array("sums.zarr")[...], SUMS, strict=True)
